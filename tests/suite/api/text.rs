//! Names, usernames and reactions as people type them, and the indexes that an upgrade rebuilds. The folding itself is
//! tested in `src/text`.

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

use crate::support::*;

const ACCOUNTS: (&str, &str) = ("ACCOUNTS__ENABLED", "true");

fn encoded(text: &str) -> String {
    utf8_percent_encode(text, NON_ALPHANUMERIC).to_string()
}

async fn users_found(server: &Server, query: &str) -> Value {
    pluck(&server.system().list(&format!("/v1/users?limit=1&q={}", encoded(query))).await, "/id")
}

async fn account(server: &Server, action: &str, username: &str) -> Answer {
    let credentials = json!({"username": username, "password": "correct horse"});
    server.client("").post(&format!("/v1/auth/{action}"), credentials).await
}

#[tokio::test]
async fn a_user_is_found_by_any_word_of_their_name_until_it_changes() {
    let server = Server::start().await;
    let system = server.system();
    for (id, name) in
        [("1", "İpek Demir"), ("2", "Émile Roux"), ("3", "王小明"), ("4", "Émile O’Brien-Roux ⭐")]
    {
        system.put(&format!("/v1/users/{id}"), json!({"name": name})).await.ok();
    }
    let token = sign(&json!({"sub": "5", "name": "محمد أحمد", "exp": unix_time() + 600.0}), JWT_SECRET);
    server.client(&token).get("/v1/me").await.ok();
    for (query, found) in [
        ("ipek", json!(["1"])),
        ("DEM", json!(["1"])),
        ("emile", json!(["2", "4"])),
        ("roux emi", json!(["2", "4"])),
        ("\"emile roux\"", json!(["2"])),
        ("obrien", json!(["4"])),
        ("brien ⭐ roux emile", json!(["4"])),
        ("brien zz roux emile", json!([])),
        ("小明", json!(["3"])),
        ("احمد", json!(["5"])),
        ("oux", json!([])),
        ("3", json!(["3"])),
    ] {
        assert_eq!(users_found(&server, query).await, found, "{query}");
    }
    system.put("/v1/users/2", json!({"name": "Zoé"})).await.ok();
    assert_eq!(
        [users_found(&server, "roux").await, users_found(&server, "zoe").await],
        [json!(["4"]), json!(["2"])]
    );

    system.delete("/v1/users/1").await.expect(202);
    eventually("the erasure", async || system.get("/v1/users/1").await.status == 404).await;
    assert_eq!(server.store.number("SELECT COUNT(*) FROM name_terms WHERE term = 'zwipek'").await, 0);
}

#[tokio::test]
async fn a_username_that_looks_like_another_is_refused_even_in_a_race() {
    let server = Server::with(&[ACCOUNTS]).await;
    let racers =
        tokio::join!(account(&server, "register", "mary"), account(&server, "register", "m\u{430}ry"));
    assert_eq!(racers.0.status + racers.1.status, 200 + 409);
    let casey = account(&server, "register", "ca\u{200B}sey").await.ok();
    for lookalike in ["casey", "casey\u{200B}", "c\u{430}sey", "ＣＡＳＥＹ"] {
        account(&server, "register", lookalike).await.refused(409, "conflict").naming("taken");
    }
    assert_eq!(account(&server, "login", "\u{200E}Casey").await.ok()["user"], casey["user"]);
    account(&server, "login", "c\u{430}sey").await.refused(401, "unauthenticated");
    for deceptive in ["\u{200B}", "\u{202E}yesac"] {
        account(&server, "register", deceptive).await.invalid("username");
    }
    account(&server, "register", "Вера").await.ok();
    account(&server, "register", "Bepa").await.refused(409, "conflict");
    account(&server, "register", "cásey").await.ok();
}

#[tokio::test]
async fn one_emoji_is_one_reaction_however_it_is_spelled() {
    let server = Server::start().await;
    let (ann, bo, chat) = server.chatting().await;
    ann.say(&chat, "hi").await;
    let message = format!("{chat}/messages/2");
    let [bare, selected] = ["❤", "❤\u{FE0F}"].map(|emoji| format!("{message}/reactions/{}", encoded(emoji)));
    for (user, route) in [(&ann, &bare), (&bo, &selected), (&bo, &bare)] {
        user.put(route, json!({})).await.expect(204);
    }
    let seen = bo.get(&message).await.ok();
    assert_eq!([&seen["reactions"], &seen["my_reactions"]], [&json!({"❤": 2}), &json!(["❤"])]);
    ann.delete(&selected).await.expect(204);
    assert_eq!(bo.get(&message).await.ok()["reactions"], json!({"❤": 1}));
}

#[tokio::test]
async fn after_an_upgrade_old_data_is_indexed_again_through_a_crash_and_old_lookalikes_still_log_in() {
    let mut server =
        Server::alone(&[ACCOUNTS, ("SEARCH__ENABLED", "true"), ("OUTBOX__LEASE_SECONDS", "1")]).await;
    let ann = server.user("ann").await;
    ann.say(&ann.group(&[]).await, "well done ⭐").await;
    let logins =
        [account(&server, "register", "mary").await.ok(), account(&server, "register", "other").await.ok()];
    for number in 0..70 {
        server
            .system()
            .put(&format!("/v1/users/n{number}"), json!({"name": format!("A Zoé{number}")}))
            .await
            .ok();
    }
    server.await_drained().await;
    server.stop().await;
    finish(server.command().args(["migrate", "--to", "0.1.0"])).await.unwrap();
    server.store.execute("UPDATE search_documents SET terms = 'zwdone zwwell'").await;
    server.store.execute("UPDATE accounts SET username = 'mary\u{200B}' WHERE username = 'other'").await;

    let paused = server.arm("stale_names.after_step", Fault::Pause);
    server.launch().await;
    paused.reached().await;
    assert_eq!(ann.get("/v1/search?q=well").await.items().len(), 1);
    server.kill().await;
    server.store.execute("DELETE FROM leases").await;
    server.launch().await;
    server.await_upgraded().await;
    assert_eq!(ann.get(&format!("/v1/search?q={}", encoded("⭐"))).await.items().len(), 1);
    assert_eq!(users_found(&server, "zoe69").await, json!(["n69"]));
    for (username, login) in ["mary", "mary\u{200B}"].into_iter().zip(logins) {
        assert_eq!(account(&server, "login", username).await.ok()["user"], login["user"]);
    }
    account(&server, "register", "m\u{430}ry").await.refused(409, "conflict");
}
