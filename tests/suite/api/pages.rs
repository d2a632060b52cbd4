//! What the binary serves to browsers, and the demo. `tests/web/` runs these in Node and in Chromium.

use reqwest::Method;

use crate::support::*;

#[tokio::test]
async fn pages_come_under_a_strict_policy_and_are_not_sent_twice() {
    let server = Server::start().await;
    let anyone = server.client("");
    for (path, kind) in [
        ("/", "text/html"),
        ("/admin", "text/html"),
        ("/sdk/tidings.js", "text/javascript"),
        ("/ui/theme.css", "text/css"),
    ] {
        let answer = anyone.get(path).await;
        let header = |name| answer.headers[name].to_str().unwrap();
        assert_eq!((answer.status, header("content-type")), (200, &*format!("{kind}; charset=utf-8")));
        let policy = header("content-security-policy");
        assert!(policy.starts_with("default-src 'none'") && !policy.contains("unsafe"), "{policy}");
        for (known, status) in [(format!("W/{}", header("etag")), 304), ("\"other\"".to_owned(), 200)] {
            let again = anyone.request(Method::GET, path).header("if-none-match", known);
            assert_eq!(Answer::of(again).await.status, status);
        }
    }
    assert_eq!(anyone.get("/sdk/tidings.js").await.headers["access-control-allow-origin"], "*");
    for path in ["/sdk/package.json", "/sdk/..%2f..%2fCargo.toml", "/chat/", "/chat/index.html"] {
        anyone.get(path).await.refused(404, "not_found");
    }
}

#[tokio::test]
async fn the_console_moves_with_the_admin_routes_and_the_chat_can_be_turned_off() {
    let server = Server::with(&[("ADMIN_LISTEN", "127.0.0.1:0"), ("WEB_CHAT", "false")]).await;
    let first = server.client("");
    let second = server.client("").at(server.banner_address("  admin  "));
    for (path, statuses) in [
        ("/", [404, 404]),
        ("/chat/index.html", [404, 404]),
        ("/chat/views/app.js", [200, 200]),
        ("/admin", [404, 200]),
        ("/console/main.js", [404, 200]),
        ("/sdk/tidings.js", [200, 200]),
    ] {
        assert_eq!([first.get(path).await.status, second.get(path).await.status], statuses, "{path}");
    }
}

#[tokio::test]
async fn features_tell_what_is_turned_on() {
    let server = Server::with(&[
        ("SEARCH__ENABLED", "false"),
        ("USERS_MAY__EDIT", "false"),
        ("LIMITS__TEXT_BYTES", "99"),
    ])
    .await;
    let users_may =
        ["create", "add_members", "leave", "recall", "edit_profile", "react", "signal", "message_strangers"];
    let expected =
        json!({"accounts": false, "demo": false, "search": false, "users_may": users_may, "text_bytes": 99});
    assert_has(&server.client("").get("/v1/features").await.ok(), expected);
}

#[tokio::test]
async fn a_demo_puts_newcomers_in_the_lobby_and_takes_them_when_it_is_full() {
    let server = Server::with(&[("DEMO", "true"), ("LIMITS__GROUP_MEMBERS", "2")]).await;
    let mut seen = Vec::new();
    for username in ["ann", "bo", "cy"] {
        let credentials = json!({"username": username, "password": "long enough"});
        let login = server.client("").post("/v1/auth/register", credentials).await.ok();
        let user = server.client(login["token"].as_str().unwrap());
        assert_eq!(pluck(&user.get("/v1/users?q=an").await.items(), "/name"), json!(["ann"]));
        seen.push(pluck(&user.get("/v1/conversations").await.items(), "/me/role"));
    }
    assert_eq!(seen, [json!(["owner"]), json!(["member"]), json!([])]);
}
