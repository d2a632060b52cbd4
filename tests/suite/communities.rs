//! Joining, contacts, forwarding and moderation.

mod bans;
mod contacts;
mod crashes;
mod forwarding;
mod joining;
mod purges;
mod reports;
mod rules;

use crate::support::*;

/// Ann's open channel, with Bo and Spam in it.
async fn town(server: &Server) -> ([Client; 3], Conversation) {
    let users = server.users(["ann", "bo", "spam"]).await;
    let new = json!({"kind": "channel", "name": "Town", "join": "open", "members": ["bo", "spam"]});
    let chat = users[0].create(new).await;
    (users, chat)
}

async fn join(user: &Client, chat: &Conversation) -> Answer {
    user.post(&format!("{chat}/join"), json!({})).await
}

/// Returns the invite's route.
async fn invite(admin: &Client, chat: &Conversation, body: Value) -> String {
    let invite = admin.post(&format!("{chat}/invites"), body).await.expect(201);
    format!("/v1/invites/{}", invite["code"].as_str().unwrap())
}

async fn accept(user: &Client, invite: &str) -> Answer {
    user.post(&format!("{invite}/accept"), json!({})).await
}

async fn report(user: &Client, chat: &Conversation, message: &Value) -> Answer {
    user.post(&format!("{chat}/messages/{}/reports", message["seq"]), json!({"reason": "rude words"})).await
}

fn forward_of(message: &Value) -> Value {
    json!({"forward": {"conversation_id": message["conversation_id"], "seq": message["seq"]}})
}

async fn await_purged(server: &Server) {
    eventually("the purge", async || server.store.number("SELECT COUNT(*) FROM member_purges").await == 0)
        .await;
}

async fn erase(server: &Server, id: &str) {
    let (system, route) = (server.system(), format!("/v1/users/{id}"));
    system.delete(&route).await.expect(202);
    eventually("the erasure", async || system.get(&route).await.status == 404).await;
}

/// The `data` of the user's events of this type.
async fn told(user: &Client, kind: &str) -> Value {
    pluck(user.timeline().await.iter().filter(|event| event["type"] == kind), "/data")
}
