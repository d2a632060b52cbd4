//! Reading a dissolved conversation, and purging one.

use super::retention::{await_deleted, write_secrets};
use crate::support::*;

const SECRET: &str = "zqsecret";

async fn with_secrets(server: &Server, kind: &str) -> (Client, Client, Conversation) {
    let [ann, bo] = server.users(["ann", "bo"]).await;
    let chat =
        ann.create(json!({"kind": kind, "members": ["bo"], "name": SECRET, "client_id": SECRET})).await;
    ann.patch(&chat, json!({"name": "renamed", "metadata": {"a": SECRET}})).await.ok();
    write_secrets(&ann, &bo, &chat).await;
    ann.upload(&chat, SECRET, "text/plain", SECRET).await.expect(201);
    (ann, bo, chat)
}

#[tokio::test]
async fn the_system_reads_a_dissolved_conversation_until_it_purges_it() {
    let server = Server::with(&[("SEARCH__ENABLED", "true")]).await;
    let system = server.system();
    let (ann, bo, chat) = with_secrets(&server, "group").await;
    let kept = ann.group(&[&bo]).await;
    ann.say(&kept, "kept").await;
    let purge = format!("{chat}?purge=true");
    ann.delete(&purge).await.forbidden("role");
    system.delete(&format!("{chat}?purge=yes")).await.invalid("purge");
    system.delete("/v1/conversations/none?purge=true").await.no_conversation();

    ann.delete(&chat).await.expect(204);
    let reads = ["/messages", "/messages/3", "/messages?seqs=3", "/messages?thread=3", "/events"]
        .map(|route| format!("{chat}{route}"));
    for route in &reads {
        assert!(system.get(route).await.ok().to_string().contains(SECRET), "{route}");
        ann.get(route).await.no_conversation();
    }
    for _ in 0..2 {
        system.delete(&purge).await.expect(204);
    }
    for route in &reads {
        system.get(route).await.no_conversation();
    }
    assert!(!system.get("/v1/users/ann/export").await.text.contains(SECRET));
    await_deleted(&server).await;
    assert_eq!(bo.history(&kept).await[0]["text"], "kept");
    assert_eq!(server.metric(r#"tidings_retention_deleted_total{cause="purge"}"#).await, 3);
    server.store.assert_invariants().await;
}

#[tokio::test]
async fn a_purge_ends_a_live_conversation_for_its_members_and_finishes_after_a_crash() {
    for kind in ["group", "channel"] {
        let mut server = Server::alone(&[("SEARCH__ENABLED", "true"), ("OUTBOX__LEASE_SECONDS", "1")]).await;
        let (ann, bo, chat) = with_secrets(&server, kind).await;
        for _ in 0..40 {
            ann.say(&chat, SECRET).await;
        }
        let mut socket = bo.connect("phone").await;
        let paused = server.arm("retention.after_delete", Fault::Pause);
        server.system().delete(&format!("{chat}?purge=true")).await.expect(204);
        let dissolved = json!({"type": "conversation.dissolved", "data": {"conversation": {"name": null, "metadata": {}}}});
        assert_has(&socket.event().await, dissolved);
        paused.reached().await;
        server.kill().await;
        drop(paused);
        server.launch().await;
        await_deleted(&server).await;
        assert!(bo.get("/v1/conversations").await.items().is_empty());
    }
}
