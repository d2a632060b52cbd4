//! Each mistake that prevents start-up gives an error that says how to fix it.

use std::{fs, net::TcpListener};

use tokio::process::Command;

use crate::support::*;

async fn assert_says(command: &mut Command, words: &[&str]) {
    let error = finish(command).await.unwrap_err();
    assert!(words.iter().all(|word| error.contains(word)) && !error.contains("planted"), "{error}");
}

#[tokio::test]
async fn a_taken_port_an_unwritable_folder_and_a_weak_key_each_get_advice() {
    let store = Store::sqlite();
    let occupant = TcpListener::bind("127.0.0.1:0").unwrap();
    let taken = occupant.local_addr().unwrap().to_string();
    assert_says(store.command().args(["--listen", &taken]), &[&taken, "choose another with --listen"]).await;
    assert_says(store.command().env("TIDINGS_ADMIN_LISTEN", &taken), &[&taken, "with `admin_listen`"]).await;

    // Permissions would not stop root, so other things are in the way.
    let (file, folder) = (store.folder.path().join("file"), store.folder.path().join("folder"));
    fs::write(&file, "").and(fs::create_dir_all(folder.join("tidings.db"))).unwrap();
    for data_dir in [file.join("data"), folder] {
        let words = [data_dir.to_str().unwrap(), "choose another with --data-dir"];
        assert_says(store.command().arg("--data-dir").arg(&data_dir), &words).await;
    }
    for key in ["TIDINGS_ADMIN_KEY", "TIDINGS_JWT_SECRET"] {
        assert_says(store.command().env(key, "planted"), &["at least 32 bytes", "openssl rand"]).await;
        let mut command = store.command();
        command.env("TIDINGS_DATABASE_URL", "mysql://a@127.0.0.1:0/b").env_remove(key);
        assert_says(&mut command, &["required with MySQL", "openssl rand"]).await;
    }
    let nowhere = ("TIDINGS_DATABASE_URL", "mysql://a:planted@127.0.0.1:0/b");
    assert_says(store.command().envs([nowhere]), &["check that it is running"]).await;
}

#[tokio::test]
#[ignore = "needs MySQL"]
async fn a_wrong_password_and_a_missing_database_each_get_advice() {
    let store = Store::mysql().await;
    let url = url::Url::parse(&store.database_url().unwrap()).unwrap();
    let mut wrong = url.clone();
    let mut missing = url;
    wrong.set_password(Some("planted")).unwrap();
    missing.set_path("never_created");
    for (url, advice) in [(wrong, "check the user and the password"), (missing, "create that database")] {
        assert_says(store.command().env("TIDINGS_DATABASE_URL", url.as_str()), &[advice]).await;
    }
}
