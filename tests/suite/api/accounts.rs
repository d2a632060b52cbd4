//! Built-in accounts.

use futures_util::future::join_all;

use crate::support::*;

const ON: (&str, &str) = ("ACCOUNTS__ENABLED", "true");
const PASSWORD: &str = "planted caf\u{e9}";

async fn ask(server: &Server, action: &str, username: &str, password: &str) -> Answer {
    server
        .client("")
        .post(&format!("/v1/auth/{action}"), json!({"username": username, "password": password}))
        .await
}

async fn present(server: &Server, action: &str, login: &Value) -> Answer {
    server
        .client("")
        .post(&format!("/v1/auth/{action}"), json!({"refresh_token": login["refresh_token"]}))
        .await
}

#[tokio::test]
async fn accounts_are_off_unless_turned_on() {
    let server = Server::start().await;
    for (begin, go_on) in [("register", "refresh"), ("login", "logout")] {
        ask(&server, begin, "ann", PASSWORD).await.forbidden("setting");
        present(&server, go_on, &json!({"refresh_token": "a.b"})).await.forbidden("setting");
    }
}

#[tokio::test]
async fn one_registers_once_and_logs_in_however_the_keyboard_spells_it() {
    let server = Server::with(&[ON]).await;
    let mut answers = join_all((0..3).map(|_| ask(&server, "register", "Ann", PASSWORD))).await;
    answers.sort_by_key(|answer| answer.status);
    answers[1..].iter().for_each(|answer| answer.refused(409, "conflict").naming("taken"));
    let login = ask(&server, "login", "\u{ff41}NN", "planted cafe\u{301}").await.ok();
    let me = server.client(login["token"].as_str().unwrap()).get("/v1/me").await.ok();
    assert_has(&me, json!({"id": answers[0].ok()["user"], "name": "Ann"}));

    let refusals = [
        ask(&server, "login", "ann", "wrong password").await,
        ask(&server, "login", "nobody", PASSWORD).await,
    ];
    assert_eq!(
        refusals[0].refused(401, "unauthenticated").json["detail"],
        refusals[1].refused(401, "unauthenticated").json["detail"]
    );
    for username in ["", "a b", "a\0", &"é".repeat(33), &"\u{fdfa}".repeat(20)] {
        ask(&server, "register", username, PASSWORD).await.invalid("username");
    }
    for password in ["ééééééé", &"x".repeat(1025)] {
        ask(&server, "register", "bo", password).await.invalid("password");
    }
    assert_eq!(
        server
            .store
            .number("SELECT COUNT(*) FROM accounts WHERE CAST(password_hash AS CHAR) LIKE '$argon2id$%'")
            .await,
        1
    );
    for secret in ["planted", login["refresh_token"].as_str().unwrap().split('.').next().unwrap()] {
        assert!(server.store.places_with(secret).await.is_empty() && !server.log().contains(secret));
    }
}

#[tokio::test]
async fn a_refresh_token_that_is_used_twice_ends_its_login_and_no_other() {
    let server = Server::with(&[ON]).await;
    let (phone, laptop) = (
        ask(&server, "register", "ann", PASSWORD).await.ok(),
        ask(&server, "login", "ann", PASSWORD).await.ok(),
    );
    let second = present(&server, "refresh", &phone).await.ok();
    let third = present(&server, "refresh", &second).await.ok();
    assert_eq!(server.client(third["token"].as_str().unwrap()).get("/v1/me").await.ok()["id"], phone["user"]);
    present(&server, "refresh", &phone).await.refused(401, "token_revoked");
    present(&server, "refresh", &third).await.refused(401, "unauthenticated");

    let racers = join_all((0..4).map(|_| present(&server, "refresh", &laptop))).await;
    assert!(racers.iter().all(|answer| answer.ok()["refresh_token"] == racers[0].json["refresh_token"]));
    present(&server, "refresh", &json!({"refresh_token": "nonsense"})).await.refused(401, "unauthenticated");
}

#[tokio::test]
async fn a_refresh_whose_answer_was_lost_can_be_repeated_after_a_crash_but_only_for_a_while() {
    let mut server = Server::with(&[ON, ("ACCOUNTS__REFRESH_GRACE_SECONDS", "600")]).await;
    let login = ask(&server, "register", "ann", PASSWORD).await.ok();
    let lost = present(&server, "refresh", &login).await.ok();
    server.crash_and_restart().await;
    let repeated = present(&server, "refresh", &login).await.ok();
    assert_eq!(repeated["refresh_token"], lost["refresh_token"]);
    server.client(repeated["token"].as_str().unwrap()).get("/v1/me").await.ok();

    server.store.execute("UPDATE logins SET expires_at = expires_at - 600000").await;
    present(&server, "refresh", &login).await.refused(401, "token_revoked");
    present(&server, "refresh", &repeated).await.refused(401, "unauthenticated");
}

#[tokio::test]
async fn one_address_cannot_lock_a_user_out_and_many_cannot_guess_without_limit() {
    let limits = [("ACCOUNTS__LOGINS_PER_MINUTE", "1"), ("ACCOUNTS__USERNAME_TRIES_PER_MINUTE", "2")];
    let server = Server::alone(&[
        ON,
        ("LIMITS__RATE", "true"),
        ("TRUSTED_PROXIES", "127.0.0.1"),
        limits[0],
        limits[1],
    ])
    .await;
    ask(&server, "register", "ann", PASSWORD).await.ok();
    for (host, password, status) in
        [(1, "wrong", 401), (1, "wrong", 429), (1, "wrong", 429), (2, PASSWORD, 200), (3, "wrong", 429)]
    {
        let request = server.client("").request(reqwest::Method::POST, "/v1/auth/login");
        let request = request.header("x-forwarded-for", format!("192.0.2.{host}"));
        Answer::of(request.json(&json!({"username": "ann", "password": password}))).await.expect(status);
    }
}

#[tokio::test]
async fn a_login_ends_by_logout_by_revocation_by_age_and_to_make_room() {
    let server = Server::alone(&[ON, ("LIMITS__USER_DEVICES", "2")]).await;
    let log_in = async || ask(&server, "login", "ann", PASSWORD).await;
    let oldest = ask(&server, "register", "ann", PASSWORD).await.ok();
    let left = log_in().await.ok();
    let aged = log_in().await.ok();
    for _ in 0..2 {
        present(&server, "logout", &left).await.expect(204);
    }
    server.store.execute("UPDATE logins SET expires_at = 1").await;
    present(&server, "refresh", &aged).await.refused(401, "token_expired");
    let revoked = log_in().await.ok();
    let user = format!("/v1/users/{}", oldest["user"].as_str().unwrap());
    for login in [&oldest, &left] {
        present(&server, "refresh", login).await.refused(401, "unauthenticated");
    }
    server.system().post(&format!("{user}/revoke"), json!({})).await.expect(204);
    present(&server, "refresh", &revoked).await.refused(401, "unauthenticated");
    server.client(log_in().await.ok()["token"].as_str().unwrap()).get("/v1/me").await.ok();

    server.system().put(&user, json!({"banned_until": "2999-01-01T00:00:00Z"})).await.ok();
    log_in().await.forbidden("banned");
    assert!(server.system().get(&format!("{user}/export")).await.text.contains(r#""username":"ann""#));
    server.system().delete(&user).await.expect(202);
    log_in().await.refused(401, "unauthenticated");
    assert_ne!(ask(&server, "register", "ann", PASSWORD).await.ok()["user"], oldest["user"]);
}

#[tokio::test]
async fn logins_are_throttled_alike_whether_or_not_the_username_exists() {
    let limits = [("ACCOUNTS__LOGINS_PER_MINUTE", "1"), ("ACCOUNTS__REGISTRATIONS_PER_MINUTE", "1")];
    let server = Server::alone(&[ON, ("LIMITS__RATE", "true"), limits[0], limits[1]]).await;
    ask(&server, "register", "ann", PASSWORD).await.ok();
    ask(&server, "register", "bo", PASSWORD).await.refused(429, "rate_limited");
    for username in ["ann", "nobody"] {
        ask(&server, "login", username, "wrong password").await.refused(401, "unauthenticated");
        ask(&server, "login", &username.to_uppercase(), PASSWORD).await.refused(429, "rate_limited");
    }
}

#[tokio::test]
async fn tries_are_limited_by_address_and_only_a_trusted_proxy_may_name_one() {
    let limits = [ON, ("LIMITS__RATE", "true"), ("ACCOUNTS__ADDRESS_TRIES_PER_MINUTE", "1")];
    for (proxies, statuses) in
        [("10.0.0.0/8", [401, 429, 429, 429, 429]), ("127.0.0.1", [401, 401, 429, 401, 429])]
    {
        let server = Server::alone(&[&limits[..], &[("TRUSTED_PROXIES", proxies)]].concat()).await;
        let claims = ["192.0.2.1", "192.0.2.2", "192.0.2.3, 192.0.2.2", "2001:db8::1", "2001:db8::2"];
        for (claim, status) in claims.into_iter().zip(statuses) {
            let request = server.client("").request(reqwest::Method::POST, "/v1/auth/login");
            let request = request
                .header("x-forwarded-for", claim)
                .json(&json!({"username": "ann", "password": PASSWORD}));
            assert_eq!(Answer::of(request).await.status, status, "{claim} through {proxies}");
        }
    }
}
