//! `tidings backup` and `tidings restore`.

use std::{
    cell::Cell,
    fs,
    os::unix::fs::{PermissionsExt, symlink},
    path::PathBuf,
};

use crate::support::*;

async fn embedded() -> Server {
    Server::on(Store::sqlite(), &[("RETENTION__INTERVAL_SECONDS", "0.1")]).await
}

/// Runs `tidings backup` or `tidings restore` on the folder `name`, beside the data folder.
async fn run(server: &Server, command: &str, name: &str) -> Result<String, String> {
    finish(server.command().args(command.split(' ')).arg(beside(server, name))).await
}

fn beside(server: &Server, name: &str) -> PathBuf {
    server.store.folder.path().join(name)
}

#[tokio::test]
async fn a_backup_of_a_running_server_restores_whole_on_another_machine_with_its_secrets() {
    let (before, after) = (Hooks::start().await, Hooks::start().await);
    let server = Server::on(Store::sqlite(), &Scene::settings(&Scene::webhooks(&before))).await;
    let (scene, _held) = Scene::plant(&server, &before).await;
    fs::write(server.store.data_dir().join("jwt_secret"), JWT_SECRET).unwrap();
    assert!(run(&server, "backup", "it's 100% ?kept").await.unwrap().contains("the database and 1 file"));
    let backup = beside(&server, "it's 100% ?kept");
    let store = Store::sqlite();
    finish(store.command().arg("restore").arg(&backup)).await.unwrap();
    for folder in [backup.join("files"), backup, store.data_dir().join("files")] {
        assert_eq!(folder.metadata().unwrap().permissions().mode() & 0o777, 0o700, "{folder:?}");
    }
    let webhooks = Scene::webhooks(&after);
    let restored =
        Server::on(store, &[&Scene::settings(&webhooks)[..], &[("JWT_SECRET", "")]].concat()).await;
    scene.assert_whole(&restored, &after).await;
    assert_ne!(restored.status().await["epoch"], scene.epoch);
}

#[tokio::test]
async fn a_backup_under_load_has_all_that_was_answered_before_it_and_no_half_commit() {
    let mut server = embedded().await;
    let (ann, bo, chat) = server.chatting().await;
    let (answered, done) = (Cell::new(0), Cell::new(false));
    let load = async {
        while !done.get() {
            ann.share(&chat, "load").await;
            answered.set(answered.get() + 1);
        }
    };
    let backup = async {
        eventually("some load", async || answered.get() >= 20).await;
        let before = answered.get();
        run(&server, "backup", "backup").await.unwrap();
        done.set(true);
        before
    };
    let before = tokio::join!(load, backup).1;
    server.kill().await;
    run(&server, "restore --replace", "backup").await.unwrap();
    server.launch().await;
    let history = bo.history(&chat).await;
    assert!(history.len() >= before);
    for message in history {
        assert_eq!(bo.download(&message["attachments"][0]).await.text, "load");
    }
    server.store.assert_invariants().await;
}

#[tokio::test]
async fn a_client_that_was_ahead_is_reset_whether_or_not_it_names_its_epoch() {
    let mut server = embedded().await;
    let (ann, bo, chat) = server.chatting().await;
    let epoch = bo.connect("phone").await.ready["epoch"].take();
    run(&server, "backup", "backup").await.unwrap();
    ann.say(&chat, "lost with the restore").await;
    assert!(
        run(&server, "restore --replace", "backup").await.unwrap_err().contains("another tidings process")
    );
    server.stop().await;
    assert!(run(&server, "restore", "backup").await.unwrap_err().contains("add --replace"));
    run(&server, "restore --replace", "backup").await.unwrap();
    assert!(
        server
            .store
            .places_with("lost with the restore")
            .await
            .iter()
            .any(|place| place.contains("/replaced-"))
    );

    server.launch().await;
    for _ in 0..3 {
        ann.say(&chat, "new").await;
    }
    bo.get(&format!("/v1/sync?after=2&epoch={}", epoch.as_str().unwrap()))
        .await
        .refused(410, "cursor_expired");
    for hello in [
        json!({"device": "phone", "after": 2}),
        json!({"device": "first seen after the backup", "after": 2}),
        json!({"device": "phone", "after": 2, "epoch": epoch}),
    ] {
        assert_has(&bo.hello(hello).await.ready, json!({"reset": true, "after": 4}));
    }
    assert_eq!(bo.hello(json!({"device": "phone", "after": 4})).await.ready["reset"], false);
}

#[tokio::test]
async fn a_file_that_is_recalled_during_a_backup_leaves_no_hole_and_one_that_was_lost_is_named() {
    let mut server = embedded().await;
    let (ann, bo, chat) = server.chatting().await;
    let lost = ann.share(&chat, "lost").await["attachments"][0].take();
    fs::remove_file(&server.store.uploads()[0]).unwrap();
    ann.share(&chat, "recalled").await;
    let pause = server.arm("backup.after_snapshot", Fault::Pause);
    let recall = async {
        pause.reached().await;
        ann.delete(&format!("{chat}/messages/3")).await.expect(204);
        eventually("the file to go", async || server.store.uploads().is_empty()).await;
        drop(pause);
    };
    tokio::join!(run(&server, "backup", "backup"), recall).0.unwrap();
    let manifest: Value =
        serde_json::from_slice(&fs::read(beside(&server, "backup/backup.json")).unwrap()).unwrap();
    assert_eq!(manifest["lost_files"], json!([lost["id"]]));
    server.stop().await;
    run(&server, "restore --replace", "backup").await.unwrap();
    server.launch().await;
    assert!(bo.history(&chat).await[1]["recalled_at"].is_string());
}

#[tokio::test]
async fn a_damaged_backup_is_refused_before_anything_is_touched() {
    let mut server = embedded().await;
    let (ann, _, chat) = server.chatting().await;
    ann.share(&chat, "whole").await;
    server.stop().await;
    fs::write(server.store.data_dir().join("jwt_secret"), JWT_SECRET).unwrap();
    run(&server, "backup", "good").await.unwrap();
    assert!(run(&server, "backup", "good").await.unwrap_err().contains("is not empty"));
    let abort = server.arm("backup.after_snapshot", Fault::Abort);
    run(&server, "backup", "killed").await.unwrap_err();
    abort.reached().await;
    assert!(run(&server, "restore --replace", "killed").await.unwrap_err().contains("has finished"));

    let before = files_in(&server.store.data_dir());
    let good = beside(&server, "good");
    assert_eq!(
        files_in(&good).len(),
        5,
        "the manifest, the snapshot, a secret, an upload and the store's mark"
    );
    for file in files_in(&good) {
        copy_folder(&good, &beside(&server, "bad"));
        fs::write(beside(&server, "bad").join(file.strip_prefix(&good).unwrap()), "x").unwrap();
        let error = run(&server, "restore --replace", "bad").await.unwrap_err();
        assert!(error.contains(file.file_name().unwrap().to_str().unwrap()), "{error}");
    }
    assert_eq!(files_in(&server.store.data_dir()), before);

    for place in ["data", "data/files/backup"] {
        copy_folder(&good, &beside(&server, place));
        assert!(run(&server, "restore --replace", place).await.unwrap_err().contains("move it out of"));
    }
}

#[tokio::test]
async fn no_server_starts_on_half_a_restore_and_a_second_try_keeps_what_was_set_aside() {
    let mut server = embedded().await;
    let (ann, bo, chat) = server.chatting().await;
    ann.share(&chat, "backed up").await;
    run(&server, "backup", "backup").await.unwrap();
    ann.say(&chat, "set aside").await;
    let epoch = server.status().await["epoch"].take();
    server.stop().await;
    let abort = server.arm("epoch.after_renewal", Fault::Abort);
    run(&server, "restore --replace", "backup").await.unwrap_err();
    abort.reached().await;
    assert!(finish(&mut server.command()).await.unwrap_err().contains("did not finish"));

    let said = run(&server, "restore", "backup").await.unwrap();
    server.launch().await;
    assert_eq!(
        bo.download(&bo.get(&chat).await.ok()["last_message"]["attachments"][0]).await.text,
        "backed up"
    );
    server.stop().await;
    server.set("DATA_DIR", said.split_once("What was there is in ").unwrap().1.split_once(';').unwrap().0);
    server.launch().await;
    assert_eq!(
        (&bo.history(&chat).await[1]["text"], server.status().await["epoch"].take()),
        (&json!("set aside"), epoch)
    );
}

#[tokio::test]
async fn uploads_on_a_disk_of_their_own_stay_on_it() {
    let mut server = embedded().await;
    let files = server.store.data_dir().join("files");
    let disk = beside(&server, "disk");
    let (ann, bo, chat) = server.chatting().await;
    let file = ann.share(&chat, "kept").await["attachments"][0].take();
    server.stop().await;
    fs::rename(&files, &disk).and_then(|()| symlink(&disk, &files)).unwrap();
    run(&server, "backup", "backup").await.unwrap();
    fs::remove_file(&server.store.uploads()[0]).unwrap();
    run(&server, "restore --replace", "backup").await.unwrap();
    server.launch().await;
    assert_eq!((&*bo.download(&file).await.text, files.read_link().unwrap()), ("kept", disk));
}

#[tokio::test]
async fn the_wrong_folder_is_never_taken_for_an_empty_database() {
    let store = Store::sqlite();
    for command in
        ["backup out", "renew-epoch", "migrate --to 0.1.0", "copy --to mysql://nobody@127.0.0.1:0/none"]
    {
        let error =
            finish(store.command().current_dir(&store.folder).args(command.split(' '))).await.unwrap_err();
        assert!(error.contains("there is no database in"), "{error}");
    }
    assert_eq!(fs::read_dir(&store.folder).unwrap().count(), 0);
}

#[tokio::test]
#[ignore = "needs MySQL"]
async fn on_mysql_only_the_epoch_is_renewed_and_only_where_there_is_data() {
    let store = Store::mysql().await;
    assert!(finish(store.command().arg("renew-epoch")).await.unwrap_err().contains("there is no data in"));
    let server = Server::on(store, &[]).await;
    for command in ["backup", "restore"] {
        assert!(run(&server, command, "backup").await.unwrap_err().contains("is on MySQL"));
    }
    let said = finish(server.command().arg("renew-epoch")).await.unwrap();
    eventually("the replica to follow", async || server.log().contains("serving again")).await;
    assert!(said.contains(server.status().await["epoch"].as_str().unwrap()));
}
