//! The operations of communities: joining, forwarding, moderation, contacts and blocks.

use rand::{Rng, rngs::StdRng, seq::IteratorRandom};

use super::{Model, USERS};
use crate::support::*;

/// Does one thing, which may well be refused, and tells the model what came of it.
pub async fn operate(
    random: &mut StdRng,
    user: &Client,
    server: &Server,
    chat: &Conversation,
    model: &mut Model,
) {
    let (id, system) = (&*user.id, server.system());
    let target = model.recent_messages().choose(random).unwrap_or(1);
    let other = USERS.into_iter().choose(random).unwrap();
    let was_member = model.is_member(id);
    let kind = if was_member { random.random_range(0..10) } else { random.random_range(8..12) };
    let answer = match kind {
        0 => {
            let ban = format!("{chat}/bans/{id}");
            system.put(&ban, json!({"purge": true})).await.expect(204);
            eventually("the purge", async || {
                system.get(&format!("{chat}/bans")).await.items()[0]["purging"] == false
            })
            .await;
            system.delete(&ban).await
        }
        1..3 => user.send(chat, json!({"forward": {"conversation_id": chat.id, "seq": target}})).await,
        3 => system.delete(&format!("{chat}/messages/{target}/reactions/0?user={other}")).await,
        4 => user.post(&format!("{chat}/messages/{target}/reports"), json!({"reason": "rude"})).await,
        5 => user.delete(&format!("/v1/contacts/{other}")).await,
        6 => user.put(&format!("/v1/blocks/{other}"), json!({})).await,
        7 => user.delete(&format!("/v1/blocks/{other}")).await,
        8..10 => user.put(&format!("/v1/contacts/{other}"), json!({})).await,
        10 => user.post(&format!("{chat}/join"), json!({})).await,
        _ => {
            let invite = system.post(&format!("{chat}/invites"), json!({})).await.expect(201);
            user.post(&format!("/v1/invites/{}/accept", invite["code"].as_str().unwrap()), json!({})).await
        }
    };
    assert!(answer.status < 500, "{answer:?}");
    for event in system.get(&format!("{chat}/events?limit=200&after={}", model.last_seq)).await.items() {
        let about = event["data"]["message_seq"].as_u64().or(event["data"]["message"]["seq"].as_u64());
        model.concern(event["seq"].as_u64().unwrap(), about);
    }
    match kind {
        0 => model.purge(id),
        1..3 if answer.status == 201 => model.store(&answer.json),
        10.. => model.toggle_member(id),
        _ => {}
    }
}
