//! Migrations.

use std::collections::BTreeSet;

use futures_util::future::join_all;

use crate::support::*;

#[tokio::test]
async fn migrate_can_be_repeated_and_a_newer_database_is_refused_untouched() {
    let store = Store::new().await;
    for _ in 0..2 {
        assert!(finish(store.command().arg("migrate")).await.unwrap().contains("schema version 9"));
    }
    store.execute("INSERT INTO tidings_migrations VALUES (99, 1, 1)").await;
    for command in ["serve", "migrate"] {
        let error = finish(store.command().arg(command)).await.unwrap_err();
        assert!(error.contains("version 99, newer than this build"), "{error}");
    }
    assert_eq!(store.number("SELECT COUNT(*) FROM server_state").await, 0);
}

#[tokio::test]
async fn a_migration_on_sqlite_that_stops_half_way_leaves_nothing() {
    let store = Store::sqlite();
    std::fs::create_dir(store.data_dir()).unwrap();
    std::fs::write(store.data_dir().join("tidings.db"), "").unwrap();
    store.execute("CREATE TABLE devices (in_the_way INTEGER)").await;
    assert!(finish(store.command().arg("migrate")).await.unwrap_err().contains("migration 1"));
    assert_eq!(store.number("SELECT COUNT(*) FROM sqlite_schema").await, 1);
    store.execute("DROP TABLE devices").await;
    Server::on(store, &[]).await.user("ann").await.connect("phone").await;
}

#[test]
fn both_dialects_define_the_same_columns() {
    let columns = |dialect: &str| {
        let folder =
            std::fs::read_dir(format!("{}/migrations/{dialect}", env!("CARGO_MANIFEST_DIR"))).unwrap();
        let mut files: Vec<_> = folder.map(|entry| entry.unwrap().path()).collect();
        files.retain(|file| !file.to_string_lossy().ends_with(".down.sql"));
        let text: String = files.iter().map(|file| std::fs::read_to_string(file).unwrap()).collect();
        let mut table = "";
        let mut columns = BTreeSet::new();
        for line in text.lines() {
            match line.split_whitespace().collect::<Vec<_>>()[..] {
                ["CREATE" | "ALTER", "TABLE", name, ..] => table = name,
                [column, ..] if column.starts_with(char::is_lowercase) => {
                    columns.insert(format!("{table}.{column} {}", line.contains("NOT NULL")));
                }
                _ => {}
            }
        }
        columns
    };
    assert!(columns("sqlite").len() > 100);
    assert_eq!(columns("sqlite"), columns("mysql"));
}

#[tokio::test]
#[ignore = "needs MySQL"]
async fn replicas_that_start_together_agree_on_one_schema_and_one_epoch() {
    let store = Store::mysql().await;
    let servers = join_all((0..4).map(|_| Server::on(store.clone(), &[]))).await;
    let epochs =
        join_all(servers.iter().map(async |server| server.system().get("/admin/v1/status").await.ok())).await;
    assert!(epochs.iter().all(|status| status["epoch"] == epochs[0]["epoch"]));
    assert_eq!(servers.iter().filter(|server| server.log().contains("migrated")).count(), 1);
    let collated = "SELECT COUNT(*) FROM information_schema.columns \
                    WHERE table_schema = DATABASE() AND collation_name IS NOT NULL AND column_name <> 'terms'";
    assert_eq!(store.number(collated).await, 0);
}

#[tokio::test]
#[ignore = "needs MySQL"]
async fn a_migration_on_mysql_that_is_killed_half_way_is_finished_by_the_next_start() {
    let store = Store::mysql().await;
    let tables = "SELECT COUNT(*) FROM information_schema.tables WHERE table_schema = DATABASE()";
    for reached in [3, 8] {
        let mut migrating =
            store.command().arg("migrate").stdout(std::process::Stdio::null()).spawn().unwrap();
        eventually("some tables", async || store.number(tables).await >= reached).await;
        migrating.kill().await.unwrap();
    }
    finish(store.command().arg("migrate")).await.unwrap();

    // A kill can miss the narrowest gap, so here it is for certain: a statement ran and was not recorded.
    finish(store.command().args(["migrate", "--to", "1"])).await.unwrap();
    store.execute("DROP TABLE device_skips").await;
    store.execute("UPDATE tidings_migrations SET steps = steps - 2, finished = 0").await;
    let server = Server::on(store, &[]).await;
    let ann = server.user("ann").await;
    ann.group(&[]).await;
    assert_eq!(ann.connect("phone").await.ready["reset"], true);
    assert_eq!(server.store.number("SELECT COUNT(*) FROM device_skips").await, 1);
}

#[tokio::test]
#[ignore = "needs MySQL"]
async fn another_programs_database_is_refused() {
    let store = Store::mysql().await;
    store.execute("CREATE TABLE users (id INT)").await;
    assert!(finish(&mut store.command()).await.unwrap_err().contains("another program's tables"));
}
