//! Exporting a user, and erasing them.

use futures_util::future::join_all;

use crate::support::*;

const MARKER: &str = "zebramarker";
const SEARCH: (&str, &str) = ("SEARCH__ENABLED", "true");

struct Scene {
    ann: Client,
    bo: Client,
    /// A group that Ann owns, a direct conversation and a channel.
    chats: [Conversation; 3],
    file: Value,
}

/// Ann leaves the marker wherever a user can.
async fn plant(server: &Server) -> Scene {
    let [ann, bo] = server.users(["ann", "bo"]).await;
    ann.put("/v1/users/ann", json!({"name": MARKER, "avatar_url": MARKER, "metadata": {"m": MARKER}}))
        .await
        .ok();
    ann.connect(MARKER).await;
    let group = ann.create(json!({"kind": "group", "members": ["bo"], "client_id": MARKER})).await;
    let chats =
        [group, ann.direct(&bo).await, bo.create(json!({"kind": "channel", "members": ["ann"]})).await];
    let (left, dissolved) = (bo.group(&[&ann]).await, bo.group(&[&ann]).await);
    for chat in chats.iter().chain([&left, &dissolved]) {
        bo.say(chat, "kept").await;
        ann.put(&format!("{chat}/messages/2/reactions/x"), json!({})).await.expect(204);
        let draft = format!(
            "{{\"text\":\"a {MARKER}\",\"client_id\":\"{MARKER}\",\"metadata\":{{\n\"m\":\"{MARKER}\"}}}}"
        );
        ann.post_raw(&format!("{chat}/messages"), draft).await.expect(201);
        let edited = ann.say(chat, "plain").await["seq"].take();
        ann.patch(&format!("{chat}/messages/{edited}"), json!({"text": MARKER})).await.ok();
        ann.patch(&format!("{chat}/settings"), json!({"draft": MARKER})).await.ok();
        ann.hide(chat, &[2]).await.expect(204);
    }
    bo.put(&format!("{}/messages/2/reactions/x", chats[0]), json!({})).await.expect(204);
    ann.delete(&format!("{left}/messages/4")).await.expect(204);
    ann.remove(&left, &ann).await.expect(204);
    bo.delete(&dissolved).await.expect(204);
    ann.put("/v1/blocks/bo", json!({})).await.expect(204);
    ann.upload(&chats[0], MARKER, "a/b", MARKER).await.expect(201);
    let file = ann.share(&chats[0], MARKER).await["attachments"][0].take();
    server.await_drained().await;
    Scene { ann, bo, chats, file }
}

async fn await_erased(server: &Server) {
    eventually("the erasure", async || server.system().get("/v1/users/ann").await.status == 404).await;
}

async fn assert_gone(server: &Server, Scene { bo, chats, file, .. }: &Scene) {
    assert_eq!(server.store.places_with(MARKER).await, [""; 0]);
    let theirs = "search_documents WHERE terms <> '' AND sender_key = (SELECT user_key FROM users WHERE user_id = 'ann')";
    for rows in [
        theirs,
        "files",
        "hidden_messages",
        "blocks",
        "private_events",
        "events WHERE request_hash IS NOT NULL",
    ] {
        assert_eq!(server.store.number(&format!("SELECT COUNT(*) FROM {rows}")).await, 0, "{rows}");
    }
    assert!(server.store.uploads().is_empty() && !server.log().contains(MARKER));
    bo.download(file).await.refused(404, "not_found");
    assert!(server.system().get(&format!("/v1/search?q={MARKER}")).await.items().is_empty());
    for (chat, reactions) in chats.iter().zip([json!({"x": 1}), Value::Null, Value::Null]) {
        let history = bo.history(chat).await;
        assert_eq!((&history[0]["text"], &history[0]["reactions"]), (&json!("kept"), &reactions));
        assert!(history[1..].iter().all(|message| message["recalled_at"].is_string()));
        assert_eq!(pluck(&bo.get(&format!("{chat}/members")).await.items(), "/user"), json!(["bo"]));
        let log = bo.events(chat).await;
        let view = bo.get(chat).await.ok();
        assert_eq!(pluck(&log, "/seq"), Value::from_iter(1..=log.len()));
        assert_has(&view, json!({"member_count": 1, "last_seq": log.len(), "me": {"unread_count": 0}}));
    }
    let timeline = bo.timeline().await;
    assert_eq!(pluck(&timeline, "/user_seq"), Value::from_iter(1..=timeline.len()));
    server.await_drained().await;
    assert_eq!(server.audit().await, [json!(null); 0]);
}

#[tokio::test]
async fn the_export_has_all_that_the_erasure_then_leaves_nowhere() {
    let server = Server::with(&[SEARCH]).await;
    let scene = plant(&server).await;
    let ann = &scene.ann;
    let system = server.system();
    ann.get("/v1/users/ann/export").await.forbidden("role");
    ann.delete("/v1/users/ann").await.forbidden("role");
    system.delete("/v1/users/nobody").await.refused(404, "user_not_found");

    let export = system.get("/v1/users/ann/export").await;
    assert_eq!(export.headers["content-type"], "application/x-ndjson");
    let lines = Vec::from_iter(export.text.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()));
    let of = |kind: &str| {
        Vec::from_iter(lines.iter().filter(|line| line["type"] == kind).map(|line| &line["data"]))
    };
    let counts = ["user", "device", "block", "membership", "message", "reaction", "file", "action"]
        .map(|kind| of(kind).len());
    assert_eq!((counts, lines.len()), ([1, 1, 1, 3, 11, 5, 2, 1], 26));
    assert_eq!(of("notification_preferences").len(), 1);
    assert_eq!(
        of("message").iter().filter(|message| message["text"].to_string().contains(MARKER)).count(),
        9
    );
    assert_eq!([&of("user")[0]["name"], &of("membership")[0]["me"]["draft"]], [MARKER; 2]);
    assert_eq!(system.download(of("file")[0]).await.text, MARKER);
    assert!(!export.text.contains("kept") && !server.store.places_with(MARKER).await.is_empty());

    let mut theirs = ann.connect("phone").await;
    let mut others = scene.bo.connect("phone").await;
    scene.bo.put("/v1/blocks/ann", json!({})).await.expect(204);
    system.delete("/v1/users/ann").await.expect(202);
    theirs.refused(4401, "token_revoked").await;
    await_erased(&server).await;
    scene.bo.delete("/v1/blocks/ann").await.expect(204);
    while others.event().await["type"] != "message.recalled" {}
    assert_gone(&server, &scene).await;
    ann.get("/v1/me").await.refused(401, "token_revoked");
    system.get("/v1/users/ann/export").await.refused(404, "user_not_found");
    assert!(system.get("/v1/users?q=an").await.items().is_empty());
    assert_eq!(server.status().await["erasures"], 0);
}

#[tokio::test]
async fn an_erasure_goes_on_after_a_crash_at_any_step_and_the_id_can_then_start_afresh() {
    let mut server = Server::alone(&[SEARCH, ("OUTBOX__LEASE_SECONDS", "2")]).await;
    let scene = plant(&server).await;
    let system = server.system();
    let points =
        ["change.after_commit", "erasure.after_recall", "file.after_delete", "erasure.before_finish"];
    let mut armed = Vec::from(points.map(|point| server.arm(point, Fault::Pause)));
    system.delete("/v1/users/ann").await.expect(202);
    while !armed.is_empty() {
        armed[0].reached().await;
        assert_eq!(server.status().await["erasures"], 1);
        system.post("/v1/users/ann/tokens", json!({})).await.refused(409, "conflict");
        system.put("/v1/users/ann", json!({"name": MARKER})).await.refused(409, "conflict");
        scene.bo.add(&scene.chats[2], &scene.ann).await.refused(404, "user_not_found");
        server.kill().await;
        drop(armed.remove(0));
        server.store.execute("UPDATE files SET collect_at = 0 WHERE state = 3").await;
        server.launch().await;
    }
    await_erased(&server).await;
    assert_gone(&server, &scene).await;

    let token = system.post("/v1/users/ann/tokens", json!({})).await.expect(201)["token"].take();
    let ann = server.client(token.as_str().unwrap());
    assert_has(&ann.get("/v1/me").await.ok(), json!({"id": "ann", "name": null, "metadata": {}}));
    assert!(ann.get("/v1/conversations").await.items().is_empty());
    let mut socket = ann.connect("phone").await;
    let chat = ann.direct(&scene.bo).await;
    assert_eq!(socket.event().await["conversation_id"], chat.id);
    scene.ann.get("/v1/me").await.refused(401, "token_revoked");
}

#[tokio::test]
async fn many_pages_are_exported_and_erased_while_the_user_is_still_sending() {
    let server = Server::start().await;
    let [ann, bo] = server.users(["ann", "bo"]).await;
    let chat = ann.group(&[&bo]).await;
    for burst in 0..10 {
        let draft = |number: usize| json!({"text": MARKER, "client_id": number.is_multiple_of(2).then(|| format!("{burst}-{number}"))});
        join_all((0..44).map(|number| ann.send(&chat, draft(number)))).await;
    }
    assert_eq!(server.system().get("/v1/users/ann/export").await.text.matches(MARKER).count(), 440);
    let flood = async { while ann.send(&chat, json!({"text": MARKER})).await.status == 201 {} };
    tokio::join!(flood, async { server.system().delete("/v1/users/ann").await.expect(202) });
    await_erased(&server).await;
    assert_eq!(server.store.places_with(MARKER).await, [""; 0]);
    assert_eq!(server.audit().await, [json!(null); 0]);
}

#[tokio::test]
async fn a_send_in_the_users_name_that_was_queued_before_their_erasure_is_refused() {
    let server = Server::alone(&[]).await;
    let [ann, bo] = server.users(["ann", "bo"]).await;
    let chat = ann.group(&[&bo]).await;
    let system = server.system();
    let paused = server.arm("send.before_write", Fault::Pause);
    let erase = async {
        paused.reached().await;
        system.delete("/v1/users/ann").await.expect(202);
        drop(paused);
    };
    tokio::join!(system.send(&chat, json!({"text": MARKER, "sender": "ann"})), erase)
        .0
        .refused(409, "conflict");
}

#[tokio::test]
#[ignore = "needs MySQL, Redis and OpenSearch"]
async fn an_erasure_waits_for_opensearch_and_leaves_nothing_there_or_in_redis() {
    let redis = Service::redis().await;
    let opensearch = service_url("OPENSEARCH_URL");
    let network = Proxy::to(opensearch.trim_start_matches("http://")).await;
    let server = Server::with(&[
        SEARCH,
        ("REDIS_URL", &redis.url()),
        ("OPENSEARCH_URL", &format!("http://{}", network.address)),
    ])
    .await;
    let scene = plant(&server).await;
    let index =
        format!("{opensearch}/tidings-{}", server.status().await["epoch"].as_str().unwrap().to_lowercase());
    let indexed = async || {
        let http = reqwest::Client::builder().no_proxy().build().unwrap();
        http.post(format!("{index}/_refresh")).send().await.unwrap();
        Answer::of(http.get(format!("{index}/_count?q=sender:1%20AND%20terms:%2F.%2B%2F"))).await.ok()["count"].take()
    };
    assert_eq!(indexed().await, 9);

    network.cut();
    server.system().delete("/v1/users/ann").await.expect(202);
    eventually("the erasure to stall", async || server.log().contains(r#""task":"erasure""#)).await;
    server.system().get("/v1/users/ann").await.ok();
    network.restore();
    await_erased(&server).await;
    assert_eq!(indexed().await, 0);
    assert_gone(&server, &scene).await;
    redis.ask::<()>(&["CONFIG", "SET", "rdbcompression", "no"]).await;
    for key in redis.ask::<Vec<String>>(&["KEYS", "*"]).await {
        let dump = redis.ask::<Option<bytes::Bytes>>(&["DUMP", &key]).await.unwrap_or_default();
        assert!(
            !(String::from_utf8_lossy(&dump) + key.as_str()).contains(MARKER) && !key.contains("ledger"),
            "{key}"
        );
    }
}
