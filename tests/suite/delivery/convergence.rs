//! Model-based test: several users make random changes while their devices connect and disconnect, and each device's
//! state must match a small model. Half way through, the group becomes a channel.
//!
//! Set `TEST_SEED` to try a different sequence of operations.

mod community;
mod device;
mod model;

use rand::{Rng, SeedableRng, rngs::StdRng, seq::IteratorRandom};

use self::{device::Device, model::Model};
use crate::support::*;

const USERS: [&str; 3] = ["ann", "bo", "cy"];
const STEPS: usize = 300;

#[tokio::test]
async fn old_state_plus_events_is_a_fresh_fetch_unread_is_a_recount_and_nothing_forbidden_is_sent() {
    let seeds = std::env::var("TEST_SEED").map_or(vec![1, 2], |seed| vec![seed.parse().unwrap()]);
    for seed in seeds {
        eprintln!("seed {seed}");
        run(StdRng::seed_from_u64(seed)).await;
    }
}

async fn run(mut random: StdRng) {
    let server = Server::start().await;
    let users = server.users(USERS).await;
    let system = server.system();
    let chat = system.create(json!({"kind": "group", "members": USERS, "join": "open"})).await;
    let mut model = Model::of(&USERS);
    let mut devices = Vec::new();
    for (user, name) in users.iter().flat_map(|user| [(user, "phone"), (user, "laptop")]) {
        devices.push(Device::new(user, name, &chat).await);
    }
    for step in 0..STEPS {
        let user = users.iter().choose(&mut random).unwrap();
        if step == STEPS / 2 {
            system.patch(&chat, json!({"kind": "channel"})).await.ok();
            model.concern(model.last_seq + 1, None);
            model.is_channel = true;
        } else if random.random_bool(0.2) {
            community::operate(&mut random, user, &server, &chat, &mut model).await;
        } else {
            operate(&mut random, user, &system, &chat, &mut model).await;
        }
        if let Some(counts) = model.unread(&user.id) {
            assert_has(&user.get(&chat).await.ok()["me"], counts);
        }
        for device in &mut devices {
            let flip = random.random_bool(0.08);
            if step + 1 < STEPS && device.is_online() == flip {
                device.disconnect();
            } else {
                device.catch_up(&model).await;
                if flip || step + 1 == STEPS {
                    device.assert_fresh().await;
                }
            }
        }
    }
    assert!(model.last_seq > STEPS as u64 / 3, "too much was refused for this to prove anything");
    server.await_drained().await;
    server.store.assert_invariants().await;
}

/// Does one thing, which may well be refused, and tells the model what came of it.
async fn operate(
    random: &mut StdRng,
    user: &Client,
    system: &Client,
    chat: &Conversation,
    model: &mut Model,
) {
    let id = &*user.id;
    let target = model.recent_messages().choose(random).unwrap_or(1);
    let route = format!("{chat}/messages/{target}");
    let mentions = USERS.into_iter().choose_multiple(random, 1);
    let body = json!({"text": random.random::<u32>().to_string(), "mentions": mentions});
    let method = if random.random_bool(0.7) { "PUT" } else { "DELETE" };
    let emoji = random.random_range(0..2);
    let toggle = async |client: &Client, route: String| {
        Answer::of(client.request(method.parse().unwrap(), &route)).await
    };
    let kind = if model.is_member(id) || random.random_bool(0.4) { random.random_range(0..24) } else { 23 };
    let mark = random.random_range(model.last_seq.saturating_sub(6)..=model.last_seq);
    let answer = match kind {
        0..5 => user.send(chat, body).await,
        5..7 => user.send(chat, json!({"text": "reply", "thread": target})).await,
        7..10 => user.patch(&route, body).await,
        10..12 => user.delete(&route).await,
        12..15 => toggle(user, format!("{route}/reactions/{emoji}")).await,
        15 => toggle(system, format!("{chat}/pins/{target}")).await,
        16 => user.hide(chat, &[target]).await,
        17..20 => user.mark_read(chat, mark).await,
        20 => {
            user.patch(&format!("{chat}/settings"), json!({"muted": emoji == 0, "draft": body["text"]})).await
        }
        21 if emoji == 0 => user.post(&format!("{chat}/clear"), json!({})).await,
        21 | 22 => {
            system
                .patch(chat, json!({"history": if model.since_joined { "all" } else { "since_joined" }}))
                .await
        }
        _ if model.is_member(id) => system.remove(chat, user).await,
        _ => system.add(chat, user).await,
    };
    assert!(answer.status < 500, "{answer:?}");
    let last_seq = system.get(chat).await.ok()["last_seq"].as_u64().unwrap();
    model.concern(last_seq, (kind < 16).then_some(if kind < 7 { last_seq } else { target }));
    match kind {
        _ if answer.status >= 300 => {}
        0..10 => model.store(&answer.json),
        10..12 => model.recall(target),
        16 => model.hide(id, target),
        17..=19 => model.read(id, mark),
        21 if emoji == 0 => model.clear(id),
        21 | 22 => model.since_joined = !model.since_joined,
        23 => model.toggle_member(id),
        _ => {}
    }
}
