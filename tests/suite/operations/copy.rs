//! `tidings copy`, from SQLite to MySQL.

use crate::support::*;

async fn copy(server: &Server, target: &Store) -> Result<String, String> {
    finish(server.command().args(["copy", "--to", &target.database_url().unwrap()])).await
}

async fn killed_at(point: &str, server: &Server, target: &Store) {
    let abort = server.arm(point, Fault::Abort);
    copy(server, target).await.unwrap_err();
    abort.reached().await;
}

#[tokio::test]
#[ignore = "needs MySQL and SeaweedFS"]
async fn everything_carries_on_in_mysql_and_a_bucket_after_a_copy_that_was_killed_twice() {
    let (before, after, target, s3) =
        tokio::join!(Hooks::start(), Hooks::start(), Store::mysql(), Service::s3());
    let mut server = Server::on(Store::sqlite(), &Scene::settings(&Scene::webhooks(&before))).await;
    let (scene, held) = Scene::plant(&server, &before).await;
    // Version 0.1.0 has none of these, so the scene cannot.
    let system = server.system();
    let order = json!({"kind": "group", "tenant": "acme", "members": ["di"], "metadata": {"order": 17}, "message_ttl_seconds": 3600});
    let order = system.create(order).await;
    let passing = system.say(&order, "for an hour").await;
    system.post("/v1/users/di/tokens", json!({})).await.expect(201);
    assert!(copy(&server, &target).await.unwrap_err().contains("another tidings process"));
    server.kill().await;
    drop(held);
    // The scene leaves these tables empty, so each gets a row that belongs to nothing.
    let planted = [
        ("deletions", "9999, 0, 1, 1, 1"),
        ("dissolutions", "9999"),
        ("imported_messages", "9999, x'00', 1"),
        ("kept_silences", "9999, 9999, 1"),
        ("notification_preferences", "9999, 1, 1, NULL, NULL"),
        ("notifications", "9999, 1, 1, 9999999999999, x''"),
        ("push_tokens", "9999, 9999, 1, '{}', x'00', NULL, 1, NULL, 0, NULL, NULL"),
        ("provider_keys", "x'00', x'7B7D'"),
        ("bans", "99, 99, NULL, 0, 1"),
        ("contacts", "99, 98, 1, 1"),
        ("directory_terms", "99, 'term', ''"),
        ("forwards", "99, 99, 2"),
        ("invites", "'code', 99, 0, 1, NULL, NULL, 0"),
        ("member_purges", "99, 99, 1, 1"),
        ("reports", "1, 99, 2, 99, 99, 98, 1, 1, NULL, 0, 'é', '{}', '[]'"),
        ("slow_sends", "99, 99, 1"),
        ("streams", "99, 2, 99, 0, 1, 1, 4, 'é'"),
        ("stream_blocks", "99, 2, 0, 'é'"),
    ];
    for (table, row) in planted {
        server.store.execute(&format!("INSERT INTO {table} VALUES ({row})")).await;
    }
    let endpoint = format!("http://127.0.0.1:{}", s3.port);
    for (name, value) in Service::s3_settings(&endpoint) {
        server.set(name, value);
    }
    for point in ["copy.after_events", "copy.before_verify"] {
        killed_at(point, &server, &target).await;
        assert!(finish(&mut target.command()).await.unwrap_err().contains("unfinished copy"));
    }
    let said = copy(&server, &target).await.unwrap();
    assert!(said.contains("this run wrote 0.") && said.contains("The bucket has 1 file"), "{said}");
    let tables =
        "SELECT CAST(table_name AS CHAR) FROM information_schema.tables WHERE table_schema = DATABASE()";
    for table in target.tuples::<String>(tables).await {
        let is_filled = target.number(&format!("SELECT COUNT(*) FROM {table}")).await > 0;
        assert_eq!(
            is_filled,
            !["replicas", "leases", "commit_counters", "lost_commits"].contains(&&*table),
            "the scene should have rows in {table}"
        );
    }
    for (table, _) in planted {
        target.execute(&format!("DELETE FROM {table}")).await;
    }
    assert!(finish(&mut server.command()).await.unwrap_err().contains("has moved to"));

    std::fs::remove_dir_all(server.store.data_dir()).unwrap();
    let webhooks = Scene::webhooks(&after);
    let server =
        Server::on(target, &[&Scene::settings(&webhooks)[..], &Service::s3_settings(&endpoint)].concat())
            .await;
    scene.assert_whole(&server, &after).await;
    scene.assert_resumes(&server).await;
    let system = server.system();
    let found = system.get("/v1/conversations?tenant=acme&metadata=%7B%22order%22:17%7D").await.items();
    assert_eq!(pluck(&found, "/id"), json!([order.id]));
    assert_eq!(system.history(&order).await, [passing]);
    assert_eq!(
        pluck(&system.get("/admin/v1/actions?user=di").await.items(), "/action"),
        json!(["token.mint"])
    );
}

#[tokio::test]
#[ignore = "needs MySQL"]
async fn a_source_that_served_on_after_half_a_copy_is_copied_as_it_now_is() {
    let mut server = Server::on(Store::sqlite(), &[]).await;
    let target = Store::mysql().await;
    let (ann, bo, chat) = server.chatting().await;
    let file = ann.share(&chat, "stays in the folder").await["attachments"][0].take();
    ann.say(&chat, "zebramarker").await;
    ann.put("/v1/blocks/bo", json!({})).await.expect(204);
    server.stop().await;
    // More than one stretch of a table with a key of three columns, and more than one of bytes.
    let many = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 4500)";
    server
        .store
        .execute(&format!("{many} INSERT INTO hidden_messages SELECT 100 + i % 3, i % 7, i FROM n"))
        .await;
    let users = "INSERT INTO users (user_id, metadata, created_at) SELECT i, json_object('m', hex(zeroblob(1000))), 1 FROM n";
    server.store.execute(&format!("{many} {users}")).await;
    killed_at("copy.before_verify", &server, &target).await;

    server.store.execute("DELETE FROM hidden_messages WHERE seq % 1000 = 0").await;
    server.launch().await;
    ann.delete(&format!("{chat}/messages/3")).await.expect(204);
    ann.delete("/v1/blocks/bo").await.expect(204);
    ann.say(&chat, "later").await;
    let log = bo.events(&chat).await;
    server.stop().await;
    copy(&server, &target).await.unwrap();
    for (table, rows) in [("hidden_messages", 4496), ("users", 4502), ("blocks", 0)] {
        assert_eq!(target.number(&format!("SELECT COUNT(*) FROM {table}")).await, rows, "{table}");
    }
    assert_eq!(target.places_with("zebramarker").await, [""; 0]);
    server.set("DATABASE_URL", &target.database_url().unwrap());
    server.launch().await;
    assert_eq!(bo.events(&chat).await[2..], log[2..]);
    assert_eq!(bo.download(&file).await.text, "stays in the folder");
    target.assert_invariants().await;
}

#[tokio::test]
#[ignore = "needs MySQL"]
async fn a_copy_overwrites_no_other_data_fails_if_it_differs_and_leaves_one_history_to_an_epoch() {
    let (mut server, mut other) =
        tokio::join!(Server::on(Store::sqlite(), &[]), Server::on(Store::sqlite(), &[]));
    let target = Store::mysql().await;
    let used = Server::on(Store::mysql().await, &[]).await;
    let (ann, _, chat) = server.chatting().await;
    let epoch = server.status().await["epoch"].take();
    tokio::join!(server.stop(), other.stop());
    assert!(copy(&server, &used.store).await.unwrap_err().contains("give an empty database"));

    let pause = server.arm("copy.before_verify", Fault::Pause);
    let meddle = async {
        pause.reached().await;
        target.execute("UPDATE members SET read_seq = 9").await;
        drop(pause);
    };
    let error = tokio::join!(copy(&server, &target), meddle).0.unwrap_err();
    assert!(error.contains("members") && error.contains("differs from the source"), "{error}");
    assert!(copy(&other, &target).await.unwrap_err().contains("other data"));
    let abandoned = Store::mysql().await;
    let folder = server.store.folder.path().to_owned();
    killed_at("copy.after_events", &server, &abandoned).await;
    let run =
        async |command: &str| finish(server.command().current_dir(&folder).args(command.split(' '))).await;
    run("backup before").await.unwrap();
    copy(&server, &target).await.unwrap();
    for again in [&target, &abandoned] {
        assert!(copy(&server, again).await.unwrap_err().contains("already moved"));
    }
    for command in ["backup after", "restore --replace before"] {
        assert!(run(command).await.unwrap_err().contains("has moved to"), "{command}");
    }

    finish(server.command().arg("renew-epoch")).await.unwrap();
    server.launch().await;
    ann.say(&chat, "back on SQLite").await;
    assert_ne!(server.status().await["epoch"], epoch);
}
