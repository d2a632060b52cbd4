//! Reports: their evidence, who may see them, and what deletes them.

use super::*;

#[tokio::test]
async fn a_report_keeps_its_evidence_and_the_reported_user_learns_nothing() {
    let hooks = Hooks::start().await;
    let server =
        Server::with(&[("WEBHOOKS", &json!([hooks.setting("app", &["report.created"])]).to_string())]).await;
    let ([ann, bo, spam], chat) = town(&server).await;
    let (system, cy) = (server.system(), server.user("cy").await);
    ann.patch(&format!("{chat}/members/spam"), json!({"role": "admin"})).await.ok();
    let file = spam.upload(&chat, "proof.txt", "text/plain", "the proof").await.expect(201);
    let message =
        spam.send(&chat, json!({"text": "abuse", "attachments": [{"id": file["id"]}]})).await.expect(201);
    let route = format!("{chat}/messages/{}", message["seq"]);
    report(&cy, &chat, &message).await.no_conversation();
    report(&spam, &chat, &message).await.invalid("your own");
    bo.post(&format!("{route}/reports"), json!({"reason": " "})).await.invalid("reason");
    bo.post(&format!("{route}/reports"), json!({"reason": "x".repeat(2049)})).await.refused(413, "too_large");
    let before = (spam.timeline().await.len(), spam.events(&chat).await.len());

    let made = report(&bo, &chat, &message).await.expect(201);
    let expected = json!({"id": made["id"], "conversation_id": chat.id, "reporter": "bo", "reason": "rude words", "state": "open", "message": {"text": "abuse", "sender": "spam"}});
    assert_has(
        &hooks.await_taken(1).await[0],
        json!({"type": "report.created", "actor": "bo", "data": {"report": expected}}),
    );
    assert_eq!((spam.timeline().await.len(), spam.events(&chat).await.len()), before);
    assert_eq!(told(&ann, "moderation.updated").await, json!([{"list": "reports"}]));
    spam.patch(&route, json!({"text": "kind words"})).await.ok();
    spam.delete(&route).await.expect(204);
    report(&ann, &chat, &message).await.refused(409, "conflict");
    assert_has(&report(&bo, &chat, &message).await.ok(), expected.clone());

    let (own, of_chat) = (
        format!("/v1/reports/{}", made["id"].as_str().unwrap()),
        format!("/v1/reports?conversation_id={}", chat.id),
    );
    for user in [&spam, &bo, &cy] {
        assert_eq!(user.get("/v1/reports").await.items(), [""; 0]);
        user.patch(&own, json!({"state": "dismissed"})).await.refused(404, "not_found");
    }
    assert_eq!(spam.get(&of_chat).await.items(), [""; 0]);
    bo.get(&of_chat).await.forbidden("role");
    let export = system.get("/v1/users/spam/export").await.text;
    assert!(
        !export.contains("abuse") && !export.contains("rude words") && !export.contains(r#""bo""#),
        "{export}"
    );
    for reader in [&ann, &system] {
        let listed = reader.get(&format!("{of_chat}&state=open")).await.items();
        assert_has(&json!(listed), json!([expected]));
        let copy = &listed[0]["message"]["attachments"][0];
        assert_eq!(reader.download(copy).await.text, "the proof");
        spam.get(&format!("/v1/files/{}", copy["id"].as_str().unwrap())).await.expect(404);
    }
    assert_eq!(ann.patch(&own, json!({"state": "actioned"})).await.ok()["state"], "actioned");
    assert_eq!(ann.get("/v1/reports?state=open").await.items(), [""; 0]);

    // An owner cannot destroy the evidence by dissolving the conversation.
    ann.delete(&chat).await.expect(204);
    let kept = system.patch(&own, json!({"state": "open"})).await.ok();
    assert_eq!(system.download(&kept["message"]["attachments"][0]).await.text, "the proof");
    system.delete(&format!("{chat}?purge=true")).await.expect(204);
    assert_eq!(system.get("/v1/reports").await.items(), [""; 0]);
    eventually("the copies to go", async || server.store.uploads().is_empty()).await;
    assert_eq!(server.store.number("SELECT COUNT(*) FROM reports").await, 0);
}

#[tokio::test]
async fn reports_are_limited_and_go_with_either_user_or_after_their_time() {
    let server = Server::alone(&[
        ("LIMITS__RATE", "true"),
        ("LIMITS__REPORTS_PER_MINUTE", "3"),
        ("RETENTION__REPORT_SECONDS", "3"),
        ("RETENTION__INTERVAL_SECONDS", "0.1"),
    ])
    .await;
    let ([ann, bo, spam], chat) = town(&server).await;
    let cy = server.user("cy").await;
    join(&cy, &chat).await.expect(204);
    let of_spam = spam.share(&chat, "zebra of spam").await;
    let of_ann = [ann.say(&chat, "one").await, ann.say(&chat, "two").await, ann.say(&chat, "three").await];
    let mut made = Vec::new();
    for message in [&of_spam, &of_ann[0], &of_ann[1]] {
        made.push(report(&bo, &chat, message).await.expect(201)["id"].take());
    }
    report(&bo, &chat, &of_ann[2]).await.refused(429, "rate_limited");
    report(&bo, &chat, &of_spam).await.ok();
    cy.post(&format!("{chat}/messages/{}/reports", of_ann[0]["seq"]), json!({"reason": "zebra of cy"}))
        .await
        .expect(201);

    let system = server.system();
    system
        .patch(&format!("/v1/reports/{}", made[1].as_str().unwrap()), json!({"state": "dismissed"}))
        .await
        .ok();
    tokio::join!(erase(&server, "spam"), erase(&server, "cy"));
    assert_eq!(server.store.uploads().len(), 0);
    let left = async || pluck(&system.list("/v1/reports?limit=1").await, "/id");
    eventually("the closed report to go", async || left().await == json!([made[2]])).await;
    assert_eq!(server.store.number("SELECT COUNT(*) FROM reports").await, 1);
}

#[tokio::test]
async fn a_report_is_hidden_from_a_first_author_and_from_exports_and_is_taken_without_room_for_its_files() {
    let server = Server::with(&[("LIMITS__USER_FILE_BYTES", "10")]).await;
    let ([ann, bo, spam], chat) = town(&server).await;
    let words = ann.say(&ann.direct(&spam).await, "her own words").await;
    let copy = spam.send(&chat, forward_of(&words)).await.expect(201);
    report(&bo, &chat, &copy).await.expect(201);
    assert_eq!(ann.get("/v1/reports").await.items(), [""; 0]);
    assert_eq!(told(&ann, "moderation.updated").await, json!([]));
    let export = server.system().get("/v1/users/spam/export").await.text;
    assert!(export.contains("her own words") && !export.contains("report"), "{export}");

    let mut kept = Vec::new();
    for sender in [&spam, &ann, &server.system()] {
        let made = report(&bo, &chat, &sender.share(&chat, "8 bytes.").await).await.expect(201);
        kept.push(made["message"].get("attachments").is_some());
    }
    assert_eq!(kept, [true, true, false]);
}
