//! Search, webhooks, notifications and exports, which get the finished text.

use super::*;

#[tokio::test]
async fn search_finds_a_stream_once_it_has_ended() {
    let server = Server::with(&[("SEARCH__ENABLED", "true")]).await;
    let (ann, bo, chat) = server.chatting().await;
    let message = &open(&ann, &chat, json!({"text": "opening "})).await;
    let words = String::from_iter((0..16_000).map(|n| format!("w{n:06} ")));
    append(&ann, message, 8, &words).await.ok();
    server.await_drained().await;
    assert_eq!(
        (bo.get("/v1/search?q=opening").await.items(), server.audit().await),
        (Vec::new(), Vec::new())
    );
    stop(&bo, message).await.ok();
    for word in ["opening", "w015999"] {
        eventually(word, async || bo.get(&format!("/v1/search?q={word}")).await.items().len() == 1).await;
    }
    server.await_drained().await;
    assert_eq!(server.audit().await, [""; 0]);
}

#[tokio::test]
async fn the_end_notifies_whoever_has_not_acknowledged_it_once_and_with_the_whole_text() {
    let (hooks, expo) = (Hooks::start().await, ExpoStandIn::start().await);
    let webhooks = json!([hooks.setting("app", &["message.edited", "message.notify"])]).to_string();
    let server = Server::with(&[&expo.settings()[..], &[("WEBHOOKS", &webhooks)]].concat()).await;
    let system = server.system();
    let bo = server.user("bo").await;
    let chat = system.create(json!({"kind": "group", "members": ["bo"]})).await;
    let mut phone = bo.connect("phone").await;
    bo.want_notifications("phone").await;
    let trace = async |seq: u64| {
        server.await_drained().await;
        system.get(&format!("/admin/v1/conversations/{}/messages/{seq}/trace", chat.id)).await.ok()
    };
    let outcome = |trace: Value| trace["recipients"][0]["devices"][0]["notification"].clone();

    // Bo sees the answer begin, and puts his phone away.
    let message = &open_as_bot(&server, &chat).await;
    append(&system, message, 0, "It left").await.ok();
    let begun = phone.event().await;
    phone.ack(begun["user_seq"].clone()).await;
    bo.mark_read(&chat, 2).await.expect(204);
    server.await_device("bo", "phone", "acked", begun["user_seq"].clone()).await;
    let traced = trace(2).await;
    assert_eq!((&traced["stream"], hooks.taken().len()), (&json!("open"), 0));
    assert_has(&outcome(traced), json!({"state": "pending", "reason": "streaming"}));

    finish_with(&system, message, 7, " on Monday.").await.ok();
    let traced = trace(2).await;
    assert!(pluck(traced["jobs"].as_array().unwrap(), "/destination").to_string().contains("notify:expo"));
    assert_has(&outcome(traced), json!({"state": "accepted"}));
    let whole = json!({"text": "It left on Monday.", "stream": stream("complete", 18)});
    assert_has(
        &json!(hooks.await_taken(2).await),
        json!([
            {"type": "message.notify", "seq": 2, "data": {"message": whole, "recipients": [{"user": "bo"}]}},
            {"type": "message.edited", "seq": 3, "data": {"message": whole}},
        ]),
    );

    // The webhook hears of these ends, and nobody is notified.
    stop(&bo, &open_as_bot(&server, &chat).await).await.ok();
    finish_with(&system, &open(&system, &chat, json!({"silent": true})).await, 0, "hush").await.ok();
    assert_has(&outcome(trace(4).await), json!({"state": "suppressed", "reason": "empty"}));
    assert_has(&outcome(trace(6).await), json!({"state": "suppressed", "reason": "silent"}));
    assert_eq!(
        pluck(&hooks.await_taken(4).await[2..], "/data/message/stream/state"),
        json!(["stopped", "complete"])
    );
}

#[tokio::test]
async fn an_export_carries_long_empty_and_open_streams_to_another_server() {
    let (source, target) = tokio::join!(Server::start(), Server::start());
    let (ann, _, chat) = source.chatting().await;
    let long = "a line\n".repeat((128 << 10) / 7);
    finish_with(&ann, &open(&ann, &chat, json!({})).await, 0, &long).await.ok();
    stop(&ann, &open(&ann, &chat, json!({})).await).await.ok();
    append(&ann, &open(&ann, &chat, json!({})).await, 0, "half").await.ok();
    let folder = tempfile::tempdir().unwrap();
    finish(source.operator().arg("export").arg(folder.path())).await.unwrap();
    finish(target.operator().arg("import").arg(folder.path())).await.unwrap();
    assert_has(
        &json!(target.system().history(&chat).await),
        json!([
            {"text": long, "stream": stream("complete", long.len())},
            {"text": "", "stream": stream("stopped", 0)},
            {"text": "half", "stream": stream("interrupted", 4)},
        ]),
    );
    let unended = json!({"client_id": "k", "stream": "open", "created_at": "2021-01-01T00:00:00Z"});
    target.system().post(&format!("{chat}/import"), json!({"messages": [unended]})).await.invalid("stream");
}
