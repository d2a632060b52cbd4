//! The settings and the before-write hook, as they bind communities.

use super::*;

#[tokio::test]
async fn the_hook_sees_a_description_a_forwarded_message_and_a_reports_reason() {
    let hook = CheckHook::start().await;
    let server = hook.server(&[]).await;
    let ([ann, bo, _], chat) = town(&server).await;
    let message = ann.share(&chat, "call me").await;
    hook.take();
    hook.answer(|check| match check["action"].as_str().unwrap() {
        "conversation.write" => {
            json!({"allow": true, "replace": {"description": "clean", "avatar_url": null}})
        }
        "report.create" => json!({"allow": true, "replace": {"reason": "clean"}}),
        _ => json!({"allow": false, "detail": "not here"}),
    });
    let written = json!({"description": "0123", "avatar_url": "https://a.example/0123"});
    assert_has(
        &ann.patch(&chat, written.clone()).await.ok(),
        json!({"description": "clean", "avatar_url": null}),
    );
    bo.send(&chat, forward_of(&message)).await.forbidden("refused");
    assert_eq!(report(&bo, &chat, &message).await.expect(201)["reason"], "clean");
    let seen = json!([
        written,
        {"forwarded_from": {"sender": "ann"}, "attachments": [{"name": "call me.txt"}]},
        {"message_seq": 2, "reason": "rude words"},
    ]);
    assert_has(&pluck(&hook.take(), "/data"), seen);
}

#[tokio::test]
async fn members_of_a_channel_show_typing_only_while_it_is_small() {
    let server = Server::with(&[("LIMITS__TYPING_MEMBERS", "3")]).await;
    let ([ann, bo, _], chat) = town(&server).await;
    let signal =
        async |user: &Client, name: &str| user.post(&format!("{chat}/signals"), json!({"name": name})).await;
    let mut phone = ann.connect("phone").await;
    signal(&bo, "wave").await.forbidden("role");
    signal(&bo, "typing").await.expect(204);
    assert_has(&phone.signal().await, json!({"name": "typing", "user": "bo"}));
    join(&server.user("cy").await, &chat).await.expect(204);
    signal(&bo, "typing").await.forbidden("role");
    signal(&ann, "typing").await.expect(204);
}

#[tokio::test]
async fn each_setting_binds_users_and_not_the_system() {
    let off = ["REACT", "SIGNAL", "ADD_MEMBERS", "RECALL"].map(|name| format!("USERS_MAY__{name}"));
    let server = Server::with(&off.each_ref().map(|name| (&**name, "false"))).await;
    let ([ann, _], system) = (server.users(["ann", "bo"]).await, server.system());
    let chat = ann.group(&[]).await;
    ann.say(&chat, "hi").await;
    ann.put(&format!("{chat}/messages/2/reactions/x"), json!({})).await.forbidden("setting");
    ann.delete(&format!("{chat}/messages/2/reactions/x")).await.expect(204);
    for (caller, is_bound) in [(&ann, true), (&system, false)] {
        for answer in [
            caller.post(&format!("{chat}/signals"), json!({"name": "typing"})).await,
            caller.post(&format!("{chat}/invites"), json!({})).await,
            caller.patch(&chat, json!({"join": "open"})).await,
            caller.put(&format!("{chat}/bans/bo"), json!({"purge": true})).await,
        ] {
            if is_bound { answer.forbidden("setting") } else { assert!(answer.status < 300, "{answer:?}") }
        }
    }
    ann.patch(&chat, json!({"name": "An admin may still rename it"})).await.ok();
}

#[tokio::test]
async fn a_user_cannot_start_a_direct_conversation_in_which_the_other_may_not_write_freely() {
    let server = Server::start().await;
    let [ann, _] = server.users(["ann", "bo"]).await;
    for (field, value) in
        [("slow_mode_seconds", json!(60)), ("posting", json!("admins")), ("posting", json!("nobody"))]
    {
        let new = json!({"kind": "direct", "members": ["bo"], field: value});
        ann.post("/v1/conversations", new).await.forbidden("role");
    }
}
