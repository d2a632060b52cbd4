//! What binds a stream while it is open: a stop, membership, recall, expiry, erasure and the before-write hook.

use futures_util::future::join_all;

use super::*;

/// Long enough to fill a block, and then a word in the tail.
async fn say_secrets(author: &Client, message: &str) -> usize {
    append(author, message, 0, &"secret ".repeat(100)).await.ok();
    append(author, message, 700, "secret").await.ok();
    706
}

#[tokio::test]
async fn a_member_who_may_post_stops_it_and_the_bot_learns_from_its_next_append() {
    let server = Server::start().await;
    let (ann, bo, chat) = server.chatting().await;
    let system = server.system();
    let message = &open_as_bot(&server, &chat).await;
    append(&system, message, 0, "Once").await.ok();
    ann.patch(&chat, json!({"posting": "admins"})).await.ok();
    stop(&bo, message).await.forbidden("role");
    ann.patch(&chat, json!({"posting": "members"})).await.ok();

    for _ in 0..2 {
        assert_eq!(stop(&bo, message).await.ok(), stream("stopped", 4));
    }
    assert_eq!(append(&system, message, 4, " upon").await.ok(), stream("stopped", 4));
    assert_eq!(finish_with(&system, message, 9, " a time").await.ok(), stream("stopped", 4));
    let ended = json!({"text": "Once", "stream": stream("stopped", 4), "edited_at": null});
    assert_has(
        &json!(ann.events(&chat).await[4..]),
        json!([{"type": "message.edited", "actor": "bo", "data": {"message": ended}}]),
    );
}

#[tokio::test]
async fn a_silence_and_a_removal_bind_the_next_append_and_leave_nobody_notified() {
    let hooks = Hooks::start().await;
    let webhooks = json!([hooks.setting("app", &["message.notify"])]).to_string();
    let server = Server::with(&[("WEBHOOKS", &webhooks), ("WEBHOOK_DELIVERY__NOTIFY_SECONDS", "0.05")]).await;
    let (ann, bo, chat) = server.chatting().await;
    let message = &open(&bo, &chat, json!({"text": "a"})).await;
    let given_up = open(&bo, &chat, json!({"text": "a"})).await;
    let member = &format!("{chat}/members/bo");
    ann.patch(member, json!({"silenced_until": "2999-01-01T00:00:00Z"})).await.ok();
    append(&bo, message, 1, "b").await.forbidden("silenced");
    append(&bo, message, 1, "").await.forbidden("silenced");
    assert_eq!(
        append(&bo, message, 0, "a").await.ok(),
        stream("open", 1),
        "what was stored is still acknowledged"
    );
    let abort = bo.post(&format!("{given_up}/append"), json!({"offset": 1, "text": "", "abort": true})).await;
    assert_eq!(abort.ok(), stream("interrupted", 1));
    ann.patch(member, json!({"silenced_until": null})).await.ok();
    append(&bo, message, 1, "b").await.ok();
    ann.remove(&chat, &bo).await.expect(204);
    append(&bo, message, 2, "c").await.no_conversation();
    assert_eq!(stop(&ann, message).await.ok(), stream("stopped", 2));
    server.await_drained().await;
    assert_eq!(hooks.taken(), [""; 0]);
}

#[tokio::test]
async fn a_repeated_report_gains_the_text_that_was_streamed_since_and_loses_none() {
    let server = Server::start().await;
    let (ann, bo, chat) = server.chatting().await;
    let message = &open(&bo, &chat, json!({"text": "you are "})).await;
    let report = async || ann.post(&format!("{message}/reports"), json!({"reason": "rude"})).await;
    let route = format!("/v1/reports/{}", report().await.expect(201)["id"].as_str().unwrap());
    ann.patch(&route, json!({"state": "dismissed"})).await.ok();
    assert_eq!(report().await.ok()["state"], "dismissed");
    append(&bo, message, 8, "a fool").await.ok();
    let renewed = json!({"state": "open", "message": {"text": "you are a fool"}});
    assert_has(&report().await.ok(), renewed.clone());
    bo.delete(message).await.expect(204);
    assert_has(&report().await.ok(), renewed);
}

#[tokio::test]
async fn a_recall_a_purge_an_expiry_and_an_erasure_each_leave_none_of_the_text() {
    let server = Server::with(&[("RETENTION__INTERVAL_SECONDS", "0.1"), ("SEARCH__ENABLED", "true")]).await;
    let system = server.system();
    for cause in ["recall", "ban", "expiry", "purge", "erasure"] {
        let (ann, bo, chat) = server.chatting().await;
        if cause == "expiry" {
            ann.patch(&chat, json!({"message_ttl_seconds": 3600})).await.ok();
        }
        let message = &open(&bo, &chat, json!({})).await;
        let length = say_secrets(&bo, message).await;
        assert!(system.get("/v1/users/bo/export").await.text.contains(&"secret ".repeat(100)));
        match cause {
            "recall" => drop(ann.delete(message).await.expect(204)),
            "ban" => drop(ann.put(&format!("{chat}/bans/bo"), json!({"purge": true})).await.expect(204)),
            "purge" => drop(system.delete(&format!("{chat}?purge=true")).await.expect(204)),
            "erasure" => drop(system.delete("/v1/users/bo").await.expect(202)),
            _ => {
                server.store.execute("UPDATE events SET expires_at = 1 WHERE expires_at IS NOT NULL").await;
                append(&bo, message, length, "secret").await.refused(404, "message_not_found");
                assert_eq!(rows(&server).await, 2, "the expiry binds before retention has come");
                server.store.execute("UPDATE expiries SET expires_at = 1").await;
            }
        }
        eventually(cause, async || rows(&server).await == 0).await;
        assert!(matches!(append(&system, message, length, "secret").await.status, 404 | 409), "{cause}");
        assert_has(&system.get(message).await.json, json!({"text": null, "stream": null}));
        let left = "SELECT COUNT(*) FROM events WHERE stream_state IS NOT NULL OR text IS NOT NULL";
        assert_eq!((rows(&server).await, server.store.number(left).await), (0, 0), "{cause}");
    }
    eventually("the erasure", async || system.get("/v1/users/bo").await.status == 404).await;
    assert_eq!(server.store.places_with("secret secret").await, [""; 0]);
}

#[tokio::test]
async fn steps_that_share_a_batch_take_effect_in_order() {
    let server = Server::alone(&[]).await;
    let (ann, bo, chat) = server.chatting().await;
    let mut messages = Vec::new();
    for _ in 0..12 {
        messages.push(open(&ann, &chat, json!({"text": "a"})).await);
    }
    // Each stream gets an append, and either a stop or a recall, in either order. They queue up behind a paused batch.
    let held = server.arm("send.before_write", Fault::Pause);
    let race = async |(index, message): (usize, &String)| {
        let end = async { if index % 2 == 0 { stop(&bo, message).await } else { ann.delete(message).await } };
        let (appended, ended) = if index % 4 < 2 {
            tokio::join!(append(&ann, message, 1, "b"), end)
        } else {
            let (ended, appended) = tokio::join!(end, append(&ann, message, 1, "b"));
            (appended, ended)
        };
        assert!(ended.status < 300, "{ended:?}");
        let text = match appended.json["state"].as_str() {
            _ if index % 2 == 1 => Value::Null,
            Some("open") => json!("ab"),
            _ => json!("a"),
        };
        assert_eq!(ann.get(message).await.ok()["text"], text);
    };
    let release = async {
        held.reached().await;
        // A read that has come back has given the requests before it time to reach the queue.
        ann.history(&chat).await;
        drop(held);
    };
    tokio::join!(ann.say(&chat, "first"), join_all(messages.iter().enumerate().map(race)), release);
    assert_eq!((rows(&server).await, ann.events(&chat).await.len()), (0, 1 + 12 + 1 + 12));
    assert_eq!(server.audit().await, [""; 0]);
}

#[tokio::test]
async fn a_users_appends_pass_the_hook_with_the_text_before_them() {
    let hook = CheckHook::start().await;
    let server = hook.server(&[]).await;
    let (ann, _, chat) = server.chatting().await;
    hook.take();
    let message = &open(&ann, &chat, json!({"text": "é".repeat(400)})).await;
    assert_has(&hook.take()[0], json!({"action": "message.create", "data": {"streaming": true}}));
    hook.answer(|check| {
        let [preceding, text] = ["preceding", "text"].map(|field| check["data"][field].as_str().unwrap());
        json!({"allow": !format!("{preceding}{text}").contains("bad")})
    });
    append(&ann, message, 800, " ba").await.ok();
    append(&ann, message, 803, "d").await.forbidden("refused");
    let data = json!({"message_seq": 2, "offset": 803, "text": "d", "preceding": "é".repeat(255) + " ba"});
    assert_has(&hook.take()[1], json!({"action": "message.append", "user": "ann", "data": data}));

    hook.answer(|_| json!({"allow": true, "replace": {"text": "other"}}));
    append(&ann, message, 803, "t").await.forbidden("refused");
    hook.take();
    // None of these has anything new of hers to check.
    append(&ann, message, 800, " ba").await.ok();
    append(&ann, message, 900, "bad").await.refused(409, "conflict");
    append(&server.system(), message, 803, "d").await.ok();
    assert_eq!(finish_with(&ann, message, 804, "").await.ok(), stream("complete", 804));
    assert_eq!(hook.take(), [""; 0]);
}

#[tokio::test]
async fn users_who_may_not_edit_may_not_stream_and_can_still_stop_a_bot() {
    let server = Server::with(&[("USERS_MAY__EDIT", "false")]).await;
    let (ann, _, chat) = server.chatting().await;
    ann.send(&chat, json!({"streaming": true})).await.forbidden("setting");
    assert_eq!(stop(&ann, &open_as_bot(&server, &chat).await).await.ok(), stream("stopped", 0));
}
