//! Forwarding a message.

use super::*;

#[tokio::test]
async fn a_forward_copies_only_what_its_sender_may_see_and_keeps_its_files() {
    let server = Server::with(&[("LIMITS__USER_FILE_BYTES", "20")]).await;
    let ([ann, bo, spam], town) = town(&server).await;
    let source = ann.create(json!({"kind": "group", "history": "since_joined"})).await;
    let early = ann.say(&source, "before Bo").await;
    ann.add(&source, &bo).await.expect(204);
    let file = ann.upload(&source, "plan.txt", "text/plain", "the plan").await.expect(201);
    let body = json!({"text": "look", "metadata": {"a": 1}, "mentions": ["bo"], "attachments": [{"id": file["id"]}]});
    let original = ann.send(&source, body).await.expect(201);
    spam.send(&town, forward_of(&original)).await.no_conversation();
    bo.send(&town, forward_of(&early)).await.refused(404, "message_not_found");
    let with = |message: &Value, field: &str, value: Value| {
        let mut body = forward_of(message);
        body[field] = value;
        body
    };
    let system = server.system();
    system.send(&town, with(&original, "sender", json!("spam"))).await.no_conversation();
    let foreign = server.client_in("evil", "eve").group(&[]).await;
    system.send(&foreign, forward_of(&original)).await.refused(409, "conflict");
    bo.send(&town, with(&original, "text", json!("more"))).await.invalid("forward");
    // A refused forward gives its copies' space back.
    for _ in 0..3 {
        bo.send(&town, with(&original, "reply_to", json!(99))).await.refused(404, "message_not_found");
    }

    // A send that needs no copy does not overtake it.
    let request = with(&original, "client_id", json!("f"));
    let mut socket = bo.connect("phone").await;
    socket.post(&town, "1", request.clone()).await;
    socket.post(&town, "2", json!({"text": "see above"})).await;
    let (copy, next) = (socket.frame().await["message"].take(), socket.frame().await["message"].take());
    assert_eq!((&copy["seq"], &next["seq"]), (&json!(2), &json!(3)));
    let origin = json!({"sender": "ann", "created_at": original["created_at"]});
    assert_has(
        &copy,
        json!({"sender": "bo", "text": "look", "metadata": {"a": 1}, "mentions": null, "forwarded_from": origin}),
    );
    bo.send(&town, forward_of(&original)).await.expect(201);
    bo.send(&town, forward_of(&original)).await.refused(409, "limit_reached");
    bo.patch(&format!("{town}/messages/2"), json!({"text": "forged"})).await.refused(409, "conflict");

    ann.delete(&format!("{source}/messages/{}", original["seq"])).await.expect(204);
    bo.download(&original["attachments"][0]).await.expect(404);
    bo.send(&town, forward_of(&original)).await.refused(409, "conflict");
    assert_eq!(bo.send(&town, request).await.ok()["seq"], 2);
    bo.send(&town, with(&early, "client_id", json!("f"))).await.refused(409, "idempotency_conflict");
    let own = spam.group(&[]).await;
    let again = spam.send(&own, forward_of(&copy)).await.expect(201);
    assert_eq!(again["forwarded_from"], origin);
    bo.delete(&format!("{town}/messages/2")).await.expect(204);
    assert_eq!(bo.get(&format!("{town}/messages/2")).await.ok().get("forwarded_from"), None);
    assert_eq!(spam.download(&spam.history(&own).await[0]["attachments"][0]).await.text, "the plan");

    erase(&server, "ann").await;
    assert_has(
        &spam.history(&own).await[0],
        json!({"text": null, "forwarded_from": null, "attachments": null}),
    );
    assert_eq!(bo.seqs(&town, "recalled=false").await.0, json!([3]));
}

#[tokio::test]
async fn a_forwarded_picture_has_its_own_thumbnail() {
    let server = Server::start().await;
    let (ann, bo, chat) = server.chatting().await;
    let picture = include_bytes!("../../../static/chat/icons/192.png").to_vec();
    let file = ann.upload(&chat, "icon.png", "image/png", picture).await.expect(201);
    let original = ann.send(&chat, json!({"attachments": [{"id": file["id"]}]})).await.expect(201);
    let copy =
        bo.send(&bo.group(&[]).await, forward_of(&original)).await.expect(201)["attachments"][0].take();
    ann.delete(&format!("{chat}/messages/2")).await.expect(204);
    assert_has(&copy, json!({"width": 192, "name": "icon.png"}));
    bo.download(&json!({"url": copy["thumbnail_url"]})).await.ok();
    assert_eq!(server.store.number("SELECT COUNT(*) FROM files WHERE collect_at IS NULL").await, 2);
}
