//! Every table is accounted for in a user's export and erasure. A new table fails here until it is listed.

use std::collections::BTreeSet;

use crate::support::*;

enum Export {
    /// The `type` of the export's lines.
    As(&'static str),
    /// Why the export leaves the rows out.
    Omitted(&'static str),
}
use Export::*;

/// Each table with a user's data, and the rows that erasure must remove or blank. `?` stands for the user's key.
const USER_TABLES: [(&str, &str, Export); 18] = [
    ("accounts", "user_key = ?", As("account")),
    ("blocks", "user_key = ?", As("block")),
    ("cleared_histories", "user_key = ?", Omitted("a position, which holds no content")),
    ("conversations", "creator_key = ? AND client_id IS NOT NULL", As("membership")),
    ("device_skips", "device_key > 0", Omitted("a position, which holds no content")),
    ("devices", "user_key = ?", As("device")),
    ("events", "actor_key = ? AND (text <> '' OR client_id IS NOT NULL)", As("message")),
    ("files", "uploader_key = ?", As("file")),
    ("hidden_messages", "user_key = ?", Omitted("a position, which holds no content")),
    ("kept_silences", "user_key = ?", As("silence")),
    ("logins", "user_key = ?", Omitted("hashes of refresh tokens")),
    ("members", "user_key = ?", As("membership")),
    ("name_terms", "user_key = ?", Omitted("derived from the name")),
    ("private_events", "user_key = ?", Omitted("changes whose result is in `membership`")),
    ("reactions", "user_key = ?", As("reaction")),
    ("search_documents", "sender_key = ? AND terms <> ''", Omitted("derived from messages")),
    ("timeline_blocks", "user_key = ?", Omitted("references to events")),
    ("users", "user_key = ? AND name IS NOT NULL", As("user")),
];

/// These hold numbers and references at most, or what other users wrote.
const OTHER_TABLES: [&str; 15] = [
    "commit_counters",
    "conversation_heads",
    "dissolutions",
    "leases",
    "lost_commits",
    "mentions",
    "outbox",
    "pins",
    "provider_keys",
    "replicas",
    "sender_blocks",
    "server_state",
    "thread_replies",
    "tidings_migrations",
    "timeline_heads",
];

/// Registers a user who has rows in every one of [`USER_TABLES`].
async fn busy_user(server: &Server) -> Client {
    let credentials = json!({"username": "ann", "password": "a long password"});
    let login = server.client("").post("/v1/auth/register", credentials).await.ok();
    let mut ann = server.client(login["token"].as_str().unwrap());
    ann.id = login["user"].as_str().unwrap().to_owned();
    let bo = server.user("bo").await;

    let chat = ann.create(json!({"kind": "group", "members": ["bo"], "client_id": "c"})).await;
    // A timeline is stored in blocks of 32 entries.
    for _ in 0..33 {
        ann.say(&chat, "hello").await;
    }
    ann.share(&chat, "a file").await;
    ann.put(&format!("{chat}/messages/2/reactions/x"), json!({})).await.expect(204);
    ann.hide(&chat, &[3]).await.expect(204);

    let left = bo.group(&[&ann]).await;
    bo.say(&left, "hello").await;
    ann.post(&format!("{left}/clear"), json!({})).await.expect(204);
    let silence = json!({"silenced_until": "2999-01-01T00:00:00Z"});
    bo.patch(&format!("{left}/members/{}", ann.id), silence).await.ok();
    ann.remove(&left, &ann).await.expect(204);

    ann.put("/v1/blocks/bo", json!({})).await.expect(204);
    ann.connect("phone").await;
    server.store.execute("INSERT INTO device_skips SELECT device_key, 0, 1 FROM devices").await;
    server.await_drained().await;
    ann
}

#[tokio::test]
async fn every_table_with_a_users_data_is_exported_and_erased() {
    let server = Server::with(&[("SEARCH__ENABLED", "true"), ("ACCOUNTS__ENABLED", "true")]).await;
    let store = &server.store;
    let system = server.system();
    let tables = store.pick(
        "SELECT name FROM sqlite_schema WHERE type = 'table' AND name NOT LIKE 'sqlite_%'",
        "SELECT CAST(table_name AS CHAR) FROM information_schema.tables WHERE table_schema = DATABASE()",
    );
    let listed = USER_TABLES.iter().map(|(table, ..)| *table).chain(OTHER_TABLES).map(String::from);
    assert_eq!(BTreeSet::from_iter(store.tuples::<String>(tables).await), BTreeSet::from_iter(listed));

    let ann = busy_user(&server).await;
    let route = format!("/v1/users/{}", ann.id);
    let key = store.number(&format!("SELECT user_key FROM users WHERE user_id = '{}'", ann.id)).await;
    let count = async |table: &str, rows: &str| {
        store
            .number(&format!("SELECT COUNT(*) FROM {table} WHERE {}", rows.replace('?', &key.to_string())))
            .await
    };

    let export = system.get(&format!("{route}/export")).await.text;
    for (table, rows, exported) in &USER_TABLES {
        assert!(count(table, rows).await > 0, "the user has no rows in {table}");
        match exported {
            As(kind) => assert!(export.contains(&format!(r#"{{"type":"{kind}""#)), "{table} is not exported"),
            Omitted(reason) => println!("{table} is not exported: {reason}"),
        }
    }

    system.delete(&route).await.expect(202);
    eventually("the erasure", async || system.get(&route).await.status == 404).await;
    for (table, rows, _) in &USER_TABLES {
        assert_eq!(count(table, rows).await, 0, "{table} is not erased");
    }
}
