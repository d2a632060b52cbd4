//! Bans and slow mode, which the conversation's lock decides.

use futures_util::future::join_all;

use super::*;

#[tokio::test]
async fn a_ban_holds_against_every_way_in_until_it_ends_or_is_lifted() {
    let server = Server::start().await;
    let ([ann, bo, spam], chat) = town(&server).await;
    let system = server.system();
    let (bans, ban) = (format!("{chat}/bans"), format!("{chat}/bans/spam"));
    let code = invite(&ann, &chat, json!({"max_uses": 1})).await;
    bo.put(&ban, json!({})).await.forbidden("role");
    bo.get(&bans).await.forbidden("role");
    ann.put(&ban, json!({"until": "2020-01-01T00:00:00Z"})).await.invalid("until");
    ann.put(&format!("{bans}/nobody"), json!({})).await.refused(404, "user_not_found");
    system.put(&format!("{}/bans/bo", ann.direct(&bo).await), json!({})).await.refused(409, "conflict");
    ann.patch(&format!("{chat}/members/bo"), json!({"role": "admin"})).await.ok();
    for target in ["ann", "bo"] {
        bo.put(&format!("{bans}/{target}"), json!({})).await.forbidden("role");
    }

    // Leaving first does not help.
    spam.remove(&chat, &spam).await.expect(204);
    bo.put(&ban, json!({"until": "2999-01-01T00:00:00Z"})).await.expect(204);
    let assert_kept_out = async || {
        for answer in [
            join(&spam, &chat).await,
            accept(&spam, &code).await,
            ann.add(&chat, &spam).await,
            system.add(&chat, &spam).await,
        ] {
            answer.forbidden("banned");
        }
    };
    assert_kept_out().await;
    let listed =
        json!([{"user": "spam", "until": "2999-01-01T00:00:00.000Z", "banned_by": "bo", "purging": false}]);
    assert_has(&json!(ann.get(&bans).await.items()), listed);
    server.store.execute("UPDATE bans SET banned_until = 1").await;
    assert_eq!(ann.get(&bans).await.items(), [""; 0]);
    accept(&spam, &code).await.ok();

    system.put(&ban, json!({})).await.expect(204);
    assert_has(
        spam.timeline().await.last().unwrap(),
        json!({"type": "member.removed", "data": {"banned": true}}),
    );
    spam.send(&chat, json!({"text": "hi"})).await.no_conversation();
    erase(&server, "spam").await;
    let token = system.post("/v1/users/spam/tokens", json!({})).await.expect(201)["token"].take();
    let spam = server.client(token.as_str().unwrap());
    eventually("both replicas to take the new token", async || {
        [spam.get("/v1/me").await.status, spam.get("/v1/me").await.status] == [200; 2]
    })
    .await;
    join(&spam, &chat).await.forbidden("banned");
    for _ in 0..2 {
        system.delete(&ban).await.expect(204);
    }
    join(&spam, &chat).await.expect(204);
    assert_eq!(told(&bo, "moderation.updated").await, json!(vec![json!({"list": "bans"}); 3]));
    let actions = pluck(&system.get("/admin/v1/actions?user=spam").await.items(), "/action");
    assert_eq!(actions, json!(["member.unban", "token.mint", "user.erase", "member.ban"]));
}

#[tokio::test]
async fn slow_mode_lets_one_of_a_burst_through_and_never_slows_a_repeat_or_an_admin() {
    let server = Server::start().await;
    let ([ann, bo, spam], chat) = town(&server).await;
    ann.patch(&chat, json!({"slow_mode_seconds": 21601})).await.invalid("slow_mode_seconds");
    assert_eq!(ann.patch(&chat, json!({"slow_mode_seconds": 600})).await.ok()["slow_mode_seconds"], 600);
    // A refused send starts no wait.
    spam.send(&chat, json!({"text": "hi", "reply_to": 99})).await.refused(404, "message_not_found");
    let body = |n: usize| json!({"text": "buy", "client_id": n.to_string()});
    let burst = join_all((0..20).map(|n| spam.send(&chat, body(n)))).await;
    let stored = Vec::from_iter((0..20).filter(|n| burst[*n].status == 201));
    assert_eq!(stored.len(), 1);
    let refusal = &burst[(stored[0] + 1) % 20];
    refusal.refused(429, "rate_limited").naming("slow mode");
    assert!((560..=600).contains(&refusal.json["retry_after"].as_u64().unwrap()));
    let message = spam.send(&chat, body(stored[0])).await.ok();
    spam.patch(&format!("{chat}/messages/{}", message["seq"]), json!({"text": "sorry"})).await.ok();

    spam.remove(&chat, &spam).await.expect(204);
    join(&spam, &chat).await.expect(204);
    let mut socket = spam.connect("phone").await;
    socket.post(&chat, "1", body(99)).await;
    assert_has(
        &socket.frame().await,
        json!({"type": "error", "code": "rate_limited", "reason": "slow_mode"}),
    );
    for sender in [&bo, &ann, &ann, &server.system(), &server.system()] {
        sender.say(&chat, "in order").await;
    }
    server.store.execute("UPDATE slow_sends SET sent_at = sent_at - 600000").await;
    spam.say(&chat, "later").await;
    ann.patch(&chat, json!({"slow_mode_seconds": 0})).await.ok();
    spam.say(&chat, "at once").await;
}

#[tokio::test]
#[ignore = "needs MySQL and Redis"]
async fn both_hold_on_another_replica_from_their_commit_while_redis_is_down() {
    let redis = Proxy::to(service_url("REDIS_URL").trim_start_matches("redis://")).await;
    let (first, second) = Server::two(&[("REDIS_URL", &format!("redis://{}", redis.address))]).await;
    let ann = first.user("ann").await;
    let spams = [first.user("spam").await, second.user("spam").await];
    let chat = ann.create(json!({"kind": "group", "join": "open", "members": ["spam"]})).await;
    spams[1].say(&chat, "this warms the second replica's cache").await;
    redis.cut();

    ann.patch(&chat, json!({"slow_mode_seconds": 600})).await.ok();
    let burst = || join_all((0..20).map(|n| spams[n % 2].send(&chat, json!({"text": "buy"}))));
    assert_eq!(burst().await.iter().filter(|answer| answer.status == 201).count(), 1);
    ann.patch(&chat, json!({"slow_mode_seconds": 0})).await.ok();
    let ban = format!("{chat}/bans/spam");
    let rejoin = join_all((0..10).map(|n| join(&spams[n % 2], &chat)));
    tokio::join!(burst(), ann.put(&ban, json!({})), rejoin).1.expect(204);
    burst().await.iter().for_each(Answer::no_conversation);
    join(&spams[1], &chat).await.forbidden("banned");
    assert_has(
        ann.events(&chat).await.last().unwrap(),
        json!({"type": "member.removed", "data": {"banned": true}}),
    );
}
