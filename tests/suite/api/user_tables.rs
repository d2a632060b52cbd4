//! Every table is accounted for in a user's export and erasure, and in a purge. A new table fails here until it is listed.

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
const USER_TABLES: [(&str, &str, Export); 27] = [
    ("accounts", "user_key = ?", As("account")),
    ("blocks", "user_key = ?", As("block")),
    ("cleared_histories", "user_key = ?", Omitted("a position, which holds no content")),
    ("contacts", "user_key = ? OR other_key = ?", As("contact")),
    ("conversations", "creator_key = ? AND client_id IS NOT NULL", As("membership")),
    ("device_skips", "device_key > 0", Omitted("a position, which holds no content")),
    ("devices", "user_key = ?", As("device")),
    ("events", "actor_key = ? AND (text <> '' OR client_id IS NOT NULL)", As("message")),
    ("files", "uploader_key = ?", As("file")),
    ("forwards", "user_key = ?", Omitted("where others have sent copies of `message`")),
    ("hidden_messages", "user_key = ?", Omitted("a position, which holds no content")),
    ("invites", "user_key = ?", As("invite")),
    ("kept_silences", "user_key = ?", As("silence")),
    ("logins", "user_key = ?", Omitted("hashes of refresh tokens")),
    ("members", "user_key = ?", As("membership")),
    ("name_terms", "user_key = ?", Omitted("derived from the name")),
    ("notification_preferences", "user_key = ?", As("notification_preferences")),
    ("push_tokens", "user_key = ?", As("push_token")),
    ("private_events", "user_key = ?", Omitted("changes whose result is in `membership`")),
    ("reactions", "user_key = ?", As("reaction")),
    ("reports", "reporter_key = ? OR sender_key = ?", As("report")),
    ("search_documents", "sender_key = ? AND terms <> ''", Omitted("derived from messages")),
    ("slow_sends", "user_key = ?", Omitted("the time of a message")),
    ("stream_blocks", "1 = 1", As("message")),
    ("streams", "author_key = ?", As("message")),
    ("timeline_blocks", "user_key = ?", Omitted("references to events")),
    ("users", "user_key = ? AND name IS NOT NULL", As("user")),
];

/// These hold numbers and references at most, or what other users wrote.
/// An erasure keeps `actions` and `bans`, which have only the user's id, as `users` does.
const OTHER_TABLES: [&str; 24] = [
    "actions",
    "bans",
    "commit_counters",
    "conversation_heads",
    "deletions",
    "directory_terms",
    "dissolutions",
    "expiries",
    "imported_messages",
    "leases",
    "lost_commits",
    "member_purges",
    "mentions",
    "metadata_terms",
    "notifications",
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

/// Each table with a `conversation_key`, and the rows that a purge must remove or blank. `None` is for a table that
/// holds only positions, times and hashes of ids.
const CONVERSATION_TABLES: [(&str, Option<&str>); 30] = [
    ("bans", None),
    ("cleared_histories", None),
    ("conversation_heads", None),
    (
        "conversations",
        Some(
            "COALESCE(name, description, avatar_url) IS NOT NULL OR metadata <> '{}' OR client_id IS NOT NULL",
        ),
    ),
    ("deletions", None),
    ("directory_terms", Some("1 = 1")),
    ("dissolutions", None),
    (
        "events",
        Some(
            "COALESCE(text, metadata, mentions, attachments, reactions, client_id, forwarded_from) IS NOT NULL OR data LIKE '%own%words%'",
        ),
    ),
    ("expiries", None),
    ("files", Some("1 = 1")),
    ("forwards", None),
    ("hidden_messages", None),
    ("imported_messages", None),
    ("invites", None),
    ("kept_silences", None),
    ("member_purges", None),
    ("members", Some("1 = 1")),
    ("mentions", Some("1 = 1")),
    ("metadata_terms", Some("1 = 1")),
    ("notifications", None),
    ("pins", Some("1 = 1")),
    ("private_events", None),
    ("reactions", Some("1 = 1")),
    ("reports", Some("1 = 1")),
    ("search_documents", Some("terms <> ''")),
    ("sender_blocks", None),
    ("slow_sends", None),
    ("stream_blocks", Some("1 = 1")),
    ("streams", Some("1 = 1")),
    ("thread_replies", Some("1 = 1")),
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
    ann.send(&chat, json!({"streaming": true, "text": "a block ".repeat(100)})).await.expect(201);
    ann.hide(&chat, &[3]).await.expect(204);

    let left = bo.group(&[&ann]).await;
    bo.send(&left, json!({"forward": {"conversation_id": chat.id, "seq": 2}})).await.expect(201);
    bo.patch(&left, json!({"slow_mode_seconds": 60})).await.ok();
    ann.say(&left, "hello").await;
    ann.post(&format!("{left}/messages/2/reports"), json!({"reason": "copied"})).await.expect(201);
    ann.post(&format!("{chat}/invites"), json!({})).await.expect(201);
    server.user("cy").await.put(&format!("/v1/contacts/{}", ann.id), json!({})).await.expect(204);
    ann.post(&format!("{left}/clear"), json!({})).await.expect(204);
    let silence = json!({"silenced_until": "2999-01-01T00:00:00Z"});
    bo.patch(&format!("{left}/members/{}", ann.id), silence).await.ok();
    ann.remove(&left, &ann).await.expect(204);

    bo.put(&format!("{left}/bans/{}", ann.id), json!({})).await.expect(204);
    ann.put("/v1/blocks/bo", json!({})).await.expect(204);
    ann.connect("phone").await;
    ann.want_notifications("phone").await;
    server.store.execute("INSERT INTO device_skips SELECT device_key, 0, 1 FROM devices").await;
    server.await_drained().await;
    ann
}

#[tokio::test]
async fn every_table_with_a_users_data_is_exported_and_erased() {
    let expo = ExpoStandIn::start().await;
    let settings =
        [&[("SEARCH__ENABLED", "true"), ("ACCOUNTS__ENABLED", "true")], &expo.settings()[..]].concat();
    let server = Server::with(&settings).await;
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

    assert!(export.contains(r#"{"type":"ban""#));

    system.delete(&route).await.expect(202);
    eventually("the erasure", async || system.get(&route).await.status == 404).await;
    for (table, rows, _) in &USER_TABLES {
        assert_eq!(count(table, rows).await, 0, "{table} is not erased");
    }
}

#[tokio::test]
async fn every_table_with_a_conversations_content_is_purged() {
    let server = Server::with(&[("SEARCH__ENABLED", "true")]).await;
    let store = &server.store;
    let tables = store.pick(
        "SELECT t.name FROM sqlite_schema t, pragma_table_info(t.name) c WHERE t.type = 'table' AND c.name = 'conversation_key'",
        "SELECT CAST(table_name AS CHAR) FROM information_schema.columns \
         WHERE table_schema = DATABASE() AND column_name = 'conversation_key'",
    );
    let listed = CONVERSATION_TABLES.iter().map(|(table, _)| table.to_string());
    assert_eq!(BTreeSet::from_iter(store.tuples::<String>(tables).await), BTreeSet::from_iter(listed));

    let ann = server.user("ann").await;
    let chat = ann
        .create(json!({"kind": "group", "name": "own words", "description": "own words", "avatar_url": "own words", "join": "open", "metadata": {"a": 1}, "client_id": "c"}))
        .await;
    ann.share(&chat, "a file").await;
    ann.send(&chat, json!({"text": "hi", "thread": 2, "mentions": ["ann"], "client_id": "m"}))
        .await
        .expect(201);
    for route in ["messages/2/reactions/own%20words", "pins/2"] {
        ann.put(&format!("{chat}/{route}"), json!({})).await.expect(204);
    }
    let copy = server
        .system()
        .send(&chat, json!({"forward": {"conversation_id": chat.id, "seq": 2}}))
        .await
        .expect(201);
    ann.post(&format!("{chat}/messages/{}/reports", copy["seq"]), json!({"reason": "own words"}))
        .await
        .expect(201);
    ann.send(&chat, json!({"streaming": true, "text": "a block ".repeat(100)})).await.expect(201);
    server.await_drained().await;
    let with_content = async || {
        let mut found = 0;
        for (table, rows) in CONVERSATION_TABLES.iter().filter_map(|(table, rows)| Some((table, (*rows)?))) {
            found += store.number(&format!("SELECT COUNT(*) FROM {table} WHERE {rows}")).await.min(1);
        }
        found
    };
    assert_eq!(with_content().await, 14);
    server.system().delete(&format!("{chat}?purge=true")).await.expect(204);
    eventually("the purge", async || with_content().await == 0).await;
}
