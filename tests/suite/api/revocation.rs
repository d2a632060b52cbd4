//! Revoking a user's tokens.

use std::time::Duration;

use tokio::time::timeout;

use crate::support::*;

const PROMISED: Duration = Duration::from_secs(5);

async fn fresh(server: &Server, user: &str) -> Client {
    let issued = server.system().post(&format!("/v1/users/{user}/tokens"), json!({})).await.expect(201);
    server.client(issued["token"].as_str().unwrap())
}

#[tokio::test]
async fn every_earlier_token_fails_and_its_socket_closes_and_a_later_one_works_at_once() {
    let mut server = Server::start().await;
    let [ann, undated] = server.users(["ann", "bo"]).await;
    let dated = fresh(&server, "bo").await;
    let mut other = ann.connect("phone").await;
    let sockets = [undated.connect("a").await, dated.connect("b").await];
    ann.post("/v1/users/bo/revoke", json!({})).await.forbidden("role");
    dated.post("/v1/users/bo/revoke", json!({})).await.expect(204);
    let later = fresh(&server, "bo").await;
    let mut kept = later.connect("c").await;
    for mut socket in sockets {
        socket.refused(4401, "token_revoked").await;
    }
    server.system().post("/v1/users/unseen/revoke", json!({})).await.expect(204);
    kept.round_trip().await;
    other.round_trip().await;

    server.crash_and_restart().await;
    for client in [&undated, &dated, &server.client_for("unseen", 600.0)] {
        client.get("/v1/me").await.refused(401, "token_revoked");
    }
    later.get("/v1/me").await.ok();
}

#[tokio::test]
async fn a_socket_is_judged_by_its_latest_token() {
    let server = Server::alone(&[]).await;
    let dated = |ahead: f64| sign(&json!({"sub": "bo", "iat": unix_time() + ahead, "exp": 1e12}), JWT_SECRET);
    let (mut renewed, mut stale) =
        (server.client(&dated(0.0)).connect("a").await, server.client(&dated(0.0)).connect("b").await);
    renewed.send(json!({"type": "token", "token": dated(55.0)})).await;
    assert_eq!(renewed.frame().await["type"], "renewed");
    server.system().post("/v1/users/bo/revoke", json!({})).await.expect(204);
    stale.refused(4401, "token_revoked").await;
    renewed.round_trip().await;
}

#[tokio::test]
async fn a_long_poll_gives_nothing_that_came_after_the_revocation() {
    let server = Server::alone(&[]).await;
    let [ann, bo] = server.users(["ann", "bo"]).await;
    let chat = ann.direct(&bo).await;
    let meanwhile = async {
        server.system().post("/v1/users/bo/revoke", json!({})).await.expect(204);
        ann.say(&chat, "too late").await;
    };
    tokio::join!(bo.get("/v1/sync?after=1&wait=30"), meanwhile).0.refused(401, "token_revoked");
}

#[tokio::test]
#[ignore = "needs MySQL and Redis"]
async fn revocations_and_bans_reach_another_replicas_sockets_with_redis_down() {
    let mut redis = Service::redis().await;
    let Pair { first, second, ann, bo, mut phone, .. } = Pair::with(&[("REDIS_URL", &redis.url())]).await;
    let mut laptop = ann.connect("laptop").await;
    redis.freeze();
    let system = first.system();
    let closed = timeout(PROMISED, phone.refused(4401, "token_revoked"));
    let (revoked, closed) = tokio::join!(system.post("/v1/users/bo/revoke", json!({})), closed);
    assert_eq!((revoked.status, closed), (204, Ok(())));
    redis.kill().await;
    bo.get("/v1/me").await.refused(401, "token_revoked");
    second.system().put("/v1/users/ann", json!({"banned_until": "2999-01-01T00:00:00Z"})).await.ok();
    timeout(PROMISED, laptop.refused(4401, "forbidden")).await.unwrap();
}
