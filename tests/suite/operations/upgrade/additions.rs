//! The kinds of data that version 0.2.0 added, which the scene cannot have because 0.1.0 must be able to read it.

use crate::support::*;

const ROUTES: [&str; 11] = [
    "conversations/town",
    "conversations/town/messages",
    "conversations/town/events",
    "conversations/town/bans",
    "conversations/town/invites",
    "conversations/unfinished",
    "contacts",
    "directory",
    "me",
    "me/notifications",
    "reports",
];

/// Creates the data in a tenant of its own, and returns what its admin sees.
pub async fn plant(server: &Server) -> Value {
    let system = server.system();
    let town = json!({
        "kind": "channel", "id": "town", "tenant": "acme", "owner": "di", "members": ["ed", "spam"], "name": "Town",
        "description": "For all", "join": "open", "metadata": {"order": 17},
    });
    let chat = system.create(town).await;
    let [di, ed, spam] = ["di", "ed", "spam"].map(|id| server.client_in("acme", id));
    let old =
        json!({"client_id": "old", "sender": "ed", "text": "imported", "created_at": "2021-01-01T00:00:00Z"});
    system.post(&format!("{chat}/import"), json!({"messages": [old]})).await.ok();
    ed.send(&chat, json!({"forward": {"conversation_id": "town", "seq": 3}, "silent": true}))
        .await
        .expect(201);
    let seq = ed.send(&chat, json!({"streaming": true, "text": "stopped"})).await.expect(201)["seq"].take();
    di.post(&format!("{chat}/messages/{seq}/stop"), json!({})).await.ok();
    let seq = spam.say(&chat, "buy").await["seq"].take();
    ed.post(&format!("{chat}/messages/{seq}/reports"), json!({"reason": "spam"})).await.expect(201);
    di.put(&format!("{chat}/bans/spam"), json!({"purge": true})).await.expect(204);
    eventually("the purge", async || server.store.number("SELECT COUNT(*) FROM member_purges").await == 0)
        .await;
    di.post(&format!("{chat}/invites"), json!({"max_uses": 3})).await.expect(201);
    di.patch(&chat, json!({"slow_mode_seconds": 5, "message_ttl_seconds": 3600})).await.ok();
    ed.put("/v1/contacts/di", json!({})).await.expect(204);
    di.patch("/v1/me/notifications", json!({"level": "mentions"})).await.ok();

    let unfinished = system.create(json!({"kind": "group", "id": "unfinished", "members": ["di"]})).await;
    system.send(&unfinished, json!({"streaming": true, "text": "a block ".repeat(64)})).await.expect(201);
    system
        .post(&format!("{unfinished}/messages/2/append"), json!({"offset": 512, "text": "a tail"}))
        .await
        .ok();
    server.await_drained().await;
    look(server).await
}

/// The stream that was open has been open for too long by now, so it must end with its whole text.
pub async fn assert_whole(server: &Server, mut seen: Value) {
    server.store.execute("UPDATE streams SET opened_at = 1").await;
    eventually("the stream's end", async || server.store.number("SELECT COUNT(*) FROM streams").await == 0)
        .await;
    let text = seen["conversations/unfinished"]["last_message"]["text"].take();
    seen["conversations/unfinished"] =
        json!({"last_message": {"text": text, "stream": {"state": "interrupted", "length": 518}}});
    assert_has(&look(server).await, seen);
}

async fn look(server: &Server) -> Value {
    let (di, mut seen) = (server.client_in("acme", "di"), json!({}));
    for route in ROUTES {
        seen[route] = di.get(&format!("/v1/{route}")).await.ok();
    }
    seen
}
