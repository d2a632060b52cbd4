//! The database's contents are replaced while the replicas' connections to it stay open.

use super::{insist, readiness};
use crate::support::*;

/// As `.restore` in the SQLite shell does, but by statements, since the tests have no binding for that.
async fn restore_under_server(store: &Store, snapshot: &str) {
    let tables = "SELECT name FROM pragma_table_list WHERE type = 'table' AND name <> 'sqlite_schema' AND schema = 'main'";
    let replace =
        |table| format!("DELETE FROM main.{table}; INSERT INTO main.{table} SELECT * FROM old.{table};");
    let mut tables = store.tuples::<String>(tables).await;
    // The other inserts write to it.
    tables.sort_by_key(|table| table == "sqlite_sequence");
    let all = String::from_iter(tables.into_iter().map(replace));
    store.execute(&format!("ATTACH '{snapshot}' AS old; BEGIN IMMEDIATE; {all} COMMIT")).await;
}

async fn await_another_epoch(server: &Server, epoch: &Value) -> Value {
    eventually("the replica to start again", async || server.log().contains("serving again")).await;
    assert_eq!(readiness(server).await, Some(200));
    let status = server.status().await;
    assert_ne!(status["epoch"], *epoch);
    status
}

#[tokio::test]
async fn a_restore_under_a_running_server_is_a_loss_and_the_status_keeps_it_across_a_crash() {
    let mut server = Server::on(Store::sqlite(), &[]).await;
    let (ann, bo, chat) = server.chatting().await;
    let snapshot = server.store.folder.path().join("older.db").display().to_string();
    server.store.execute(&format!("VACUUM INTO '{snapshot}'")).await;
    let mut phone = bo.connect("phone").await;
    let eve = server.user("eve").await;
    for text in ["lost", "lost too"] {
        ann.say(&chat, text).await;
    }
    restore_under_server(&server.store, &snapshot).await;

    let status = await_another_epoch(&server, &phone.ready["epoch"]).await;
    assert_eq!(phone.closed().await.0, Some(1012));
    assert_eq!(status["last_loss"]["messages"], 2);
    assert_eq!(server.metric("tidings_database_lost_messages_total").await, 2);
    assert!(server.run("status").await.unwrap().contains("Warning: the database lost"));
    let dan = server.client_for("dan", 60.0);
    let private = dan.create(json!({"kind": "group"})).await;
    eve.get(&private).await.no_conversation();

    // Another program that finds the file unlocked takes itself for its last user, and deletes its log.
    server.store.number("SELECT COUNT(*) FROM users").await;
    ann.say(&chat, "kept").await;
    server.crash_and_restart().await;
    assert_eq!(pluck(&ann.history(&chat).await, "/text"), json!(["kept"]));
    assert_has(&server.status().await, json!({"epoch": status["epoch"], "last_loss": status["last_loss"]}));
}

#[tokio::test]
async fn an_earlier_epoch_that_comes_back_is_not_served() {
    let server = Server::alone(&[]).await;
    let (ann, _, chat) = server.chatting().await;
    let epoch = server.status().await["epoch"].take();
    server.store.execute("UPDATE server_state SET value = 'earlier' WHERE name = 'epoch'").await;
    let status = await_another_epoch(&server, &epoch).await;
    assert!(status["epoch"] != "earlier" && status["last_loss"].is_null());
    insist(&ann, &chat, "and on").await;
}

#[tokio::test]
async fn a_replica_stores_a_loss_and_goes_on_though_a_later_version_has_migrated() {
    let server = Server::alone(&[]).await;
    let (ann, _, chat) = server.chatting().await;
    let epoch = server.status().await["epoch"].take();
    server.store.execute("INSERT INTO tidings_migrations VALUES (99, 1, 1)").await;
    server.store.execute("DELETE FROM commit_counters").await;
    assert!(await_another_epoch(&server, &epoch).await["last_loss"]["commits"].as_u64() > Some(0));
    insist(&ann, &chat, "and on").await;
}

#[tokio::test]
async fn a_replica_that_cannot_store_a_loss_yet_serves_nothing_and_can_be_scraped() {
    let server = Server::alone(&[]).await;
    let ann = server.user("ann").await;
    let epoch = server.status().await["epoch"].take();
    server.store.execute("ALTER TABLE lost_commits RENAME TO away").await;
    server.store.execute("DELETE FROM commit_counters").await;
    eventually("a failed try", async || server.log().contains("cannot start again")).await;
    assert_eq!(server.metric("tidings_database_losses_total").await, 1);
    assert_eq!((server.client("").get("/healthz").await.status, readiness(&server).await), (200, Some(503)));
    ann.get("/v1/me").await.refused(503, "unavailable");
    server.store.execute("ALTER TABLE away RENAME TO lost_commits").await;
    await_another_epoch(&server, &epoch).await;
}
