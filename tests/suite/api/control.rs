//! Blocks, bans, and a user's own devices.

use crate::support::*;

#[tokio::test]
async fn a_block_stops_direct_messages_both_ways_at_once_and_nothing_else() {
    let server = Server::with(&[("LIMITS__USER_BLOCKS", "2")]).await;
    let [ann, bo, cy, _] = server.users(["ann", "bo", "cy", "di"]).await;
    let direct = ann.direct(&bo).await;
    let group = ann.group(&[&bo]).await;
    let block = async |user: &str| ann.put(&format!("/v1/blocks/{user}"), json!({})).await;
    for sender in [&ann, &bo] {
        sender.say(&direct, "this warms the cache").await;
    }
    for user in ["bo", "cy", "bo"] {
        block(user).await.expect(204);
    }
    for (field, words) in [("name", json!("hear me")), ("metadata", json!({"hear": "me"}))] {
        let founding = json!({"kind": "direct", "members": ["ann"], field: words});
        cy.post("/v1/conversations", founding).await.forbidden("blocked");
    }
    for (sender, chat) in [(&ann, &direct), (&bo, &direct), (&cy, &cy.direct(&ann).await)] {
        sender.send(chat, json!({"text": "x"})).await.forbidden("blocked");
    }
    bo.patch(&format!("{direct}/messages/3"), json!({"text": "x"})).await.forbidden("blocked");
    bo.put(&format!("{direct}/messages/2/reactions/x"), json!({})).await.forbidden("blocked");
    bo.say(&group, "still here").await;
    server.system().say(&direct, "and so is the system").await;
    assert_eq!(bo.events(&direct).await.len(), 4, "the other is not told");

    assert_eq!(pluck(&ann.list("/v1/blocks?limit=1").await, "/user"), json!(["bo", "cy"]));
    assert!(bo.get("/v1/blocks").await.items().is_empty());
    block("di").await.refused(409, "limit_reached");
    block("ann").await.invalid("yourself");
    block("nobody").await.refused(404, "user_not_found");
    bo.delete("/v1/blocks/ann").await.expect(204);
    bo.send(&direct, json!({"text": "x"})).await.forbidden("blocked");
    ann.delete("/v1/blocks/bo").await.expect(204);
    for sender in [&ann, &bo] {
        sender.say(&direct, "again").await;
    }
}

#[tokio::test]
async fn a_ban_closes_sockets_refuses_everything_survives_a_restart_and_ends() {
    let mut server = Server::start().await;
    let [ann, bo] = server.users(["ann", "bo"]).await;
    let system = server.system();
    let chat = ann.direct(&bo).await;
    bo.put("/v1/users/bo", json!({"name": "Bo"})).await.ok();
    let sockets = [bo.connect("phone").await, bo.connect("laptop").await];
    let mut bystander = ann.connect("phone").await;
    let route = "/v1/users/bo";
    let ban = json!({"banned_until": "2999-01-01T00:00:00.000Z"});
    bo.put(route, json!({"banned_until": null})).await.forbidden("role");
    assert_has(
        &system.put(route, ban.clone()).await.ok(),
        json!({"name": "Bo", "banned_until": ban["banned_until"]}),
    );
    for mut socket in sockets {
        let (code, frames) = socket.closed().await;
        assert_eq!((code, pluck(&frames, "/reason")), (Some(4401), json!(["banned"])));
    }
    bystander.round_trip().await;

    server.crash_and_restart().await;
    assert_has(&system.put(route, json!({"name": "Renamed"})).await.ok(), ban);
    bo.send(&chat, json!({"text": "x"})).await.forbidden("banned");
    bo.get("/v1/me").await.forbidden("banned");
    assert_has(&ann.get(route).await.ok(), json!({"name": "Renamed", "banned_until": null}));
    ann.say(&chat, "kept for later").await;

    for lift in [json!(null), json!("2020-01-01T00:00:00Z")] {
        system.put(route, json!({"banned_until": lift})).await.ok();
    }
    let bo = bo.at(server.address());
    eventually("the ban to end", async || bo.get("/v1/me").await.status == 200).await;
    assert_eq!(bo.connect("phone").await.text().await, "kept for later");
}

#[tokio::test]
async fn a_user_lists_their_devices_and_removes_one_which_closes_it_and_forgets_its_cursor() {
    let server = Server::start().await;
    let [ann, bo] = server.users(["ann", "bo"]).await;
    let (mut phone, mut laptop) = (ann.connect("old phone").await, ann.connect("laptop").await);
    let devices = ann.list("/v1/devices?limit=1").await;
    assert_has(
        &json!(devices),
        json!([{"device": "old phone", "online": true, "acked": 0}, {"device": "laptop", "replica": null}]),
    );

    bo.delete("/v1/devices/laptop").await.refused(404, "not_found");
    ann.delete("/v1/devices/old%20phone").await.expect(204);
    assert_eq!(phone.closed().await.0, Some(4409));
    laptop.round_trip().await;
    assert_eq!(pluck(&ann.get("/v1/devices").await.items(), "/device"), json!(["laptop"]));
    assert_eq!(ann.connect("old phone").await.ready["reset"], true);
}
