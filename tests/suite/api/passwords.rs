//! Changing a password, closed registration, and looking up a username.

use crate::support::*;

const ON: (&str, &str) = ("ACCOUNTS__ENABLED", "true");
const OLD: &str = "the old password";
const NEW: &str = "the new password";

struct Login {
    client: Client,
    refresh_token: Value,
}

async fn enter(server: &Server, by: &Client, route: &str, username: &str, password: &str) -> Login {
    let login = by.post(route, json!({"username": username, "password": password})).await.ok();
    let mut client = server.client(login["token"].as_str().unwrap());
    client.id = login["user"].as_str().unwrap().to_owned();
    Login { client, refresh_token: login["refresh_token"].clone() }
}

async fn log_in(server: &Server, password: &str) -> Answer {
    server.client("").post("/v1/auth/login", json!({"username": "ann", "password": password})).await
}

impl Login {
    async fn refresh(&self, server: &Server) -> Answer {
        server.client("").post("/v1/auth/refresh", json!({"refresh_token": self.refresh_token})).await
    }

    async fn assert_ended(&self, server: &Server) {
        eventually("the revocation", async || {
            self.client.get("/v1/me").await.json["code"] == "token_revoked"
        })
        .await;
        self.refresh(server).await.refused(401, "unauthenticated");
    }
}

#[tokio::test]
async fn changing_a_password_ends_every_login_but_the_callers() {
    let mut server = Server::with(&[ON]).await;
    let anyone = server.client("");
    let laptop = enter(&server, &anyone, "/v1/auth/register", "ann", OLD).await;
    let stolen = enter(&server, &anyone, "/v1/auth/login", "ann", OLD).await;
    let (mut own_socket, mut thiefs_socket) =
        (laptop.client.connect("laptop").await, stolen.client.connect("thief").await);
    let route = format!("/v1/users/{}/password", laptop.client.id);
    let change = async |client: &Client, body| client.put(&route, body).await;

    change(&laptop.client, json!({"password": NEW})).await.invalid("current_password");
    change(&laptop.client, json!({"password": NEW, "current_password": "a wrong guess"}))
        .await
        .forbidden("password");
    change(&laptop.client, json!({"password": "short", "current_password": OLD})).await.invalid("at least 8");
    change(&server.user("bo").await, json!({"password": NEW, "current_password": OLD}))
        .await
        .forbidden("role");
    change(&server.system().acting_as(&laptop.client.id), json!({"password": NEW}))
        .await
        .invalid("current_password");
    stolen.client.get("/v1/me").await.ok();

    change(&laptop.client, json!({"password": NEW, "current_password": OLD})).await.expect(204);
    assert_eq!(thiefs_socket.closed().await.1[0]["code"], "token_revoked");
    own_socket.round_trip().await;
    server.crash_and_restart().await;
    stolen.assert_ended(&server).await;
    laptop.client.get("/v1/me").await.ok();
    laptop.refresh(&server).await.ok();
    log_in(&server, OLD).await.refused(401, "unauthenticated");
    log_in(&server, NEW).await.ok();

    // The system needs no current password, and spares no login, not even the one that was spared before.
    change(&server.system(), json!({"password": "set by support"})).await.expect(204);
    laptop.assert_ended(&server).await;
    let login = log_in(&server, "set by support").await.ok();
    server.client(login["token"].as_str().unwrap()).get("/v1/me").await.ok();
    server
        .system()
        .put("/v1/users/bo/password", json!({"password": NEW}))
        .await
        .refused(404, "not_found")
        .naming("no built-in account");
    server
        .system()
        .put("/v1/users/nobody/password", json!({"password": NEW}))
        .await
        .refused(404, "user_not_found");
}

#[tokio::test]
async fn guesses_at_the_current_password_count_as_tries_to_log_in() {
    let server = Server::alone(&[ON, ("LIMITS__RATE", "true"), ("ACCOUNTS__LOGINS_PER_MINUTE", "2")]).await;
    let ann = enter(&server, &server.client(""), "/v1/auth/register", "ann", OLD).await.client;
    let guess = async || {
        ann.put(&format!("/v1/users/{}/password", ann.id), json!({"password": NEW, "current_password": NEW}))
            .await
    };
    guess().await.forbidden("password");
    guess().await.forbidden("password");
    guess().await.refused(429, "rate_limited");
}

#[tokio::test]
async fn only_the_system_registers_while_registration_is_closed_and_anyone_finds_a_username() {
    let limits = [("LIMITS__RATE", "true"), ("ACCOUNTS__REGISTRATIONS_PER_MINUTE", "1")];
    let server = Server::with(&[&[ON, ("ACCOUNTS__REGISTRATION", "Closed")], &limits[..]].concat()).await;
    let (system, bo) = (server.system(), server.user("bo").await);
    assert_has(&bo.get("/v1/features").await.ok(), json!({"accounts": true, "registration": false}));
    for caller in [server.client(""), bo.clone(), system.acting_as("bo")] {
        caller
            .post("/v1/auth/register", json!({"username": "ann", "password": OLD}))
            .await
            .forbidden("setting");
    }
    let ann = enter(&server, &system, "/v1/auth/register", "Änn", OLD).await.client;
    enter(&server, &system, "/v1/auth/register", "annie", OLD).await;

    let found = bo.get(&format!("/v1/users?username={}", escaped("A\u{308}NN"))).await.items();
    assert_has(&json!(found), json!([{"id": ann.id, "username": "änn", "name": "Änn"}]));
    assert!(bo.get("/v1/users?username=an").await.items().is_empty());
    bo.get("/v1/users?username=").await.invalid("username");
    bo.get("/v1/users?username=annie&q=a").await.invalid("either");
    let route = format!("/v1/users/{}", ann.id);
    assert_eq!(ann.put(&route, found[0].clone()).await.ok(), found[0]);
    ann.put(&route, json!({"username": "another"})).await.invalid("cannot be changed");
}
