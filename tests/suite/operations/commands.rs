//! The command line.

use std::{os::unix::fs::PermissionsExt, process::Stdio};

use nix::sys::signal::Signal;
use tokio::io::{AsyncBufReadExt, BufReader};

use crate::support::*;

#[tokio::test]
async fn secrets_are_generated_once_for_their_owner_only_and_one_server_holds_the_folder() {
    let store = Store::sqlite();
    let in_folder = |arguments: &[&str]| {
        let mut command = binary();
        command.current_dir(store.folder.path()).args(arguments);
        command
    };
    let token = finish(&mut in_folder(&["token", "ann", "--name", "Ann"])).await.unwrap();
    let secret = std::fs::read_to_string(store.data_dir().join("jwt_secret")).unwrap();
    let server = Server::on(store.clone(), &[("JWT_SECRET", &secret)]).await;
    assert_eq!(server.client(token.trim()).get("/v1/me").await.ok()["name"], "Ann");
    let again = finish(&mut in_folder(&["token", "ann"])).await.unwrap();
    server.client(again.trim()).get("/v1/me").await.ok();

    for file in std::fs::read_dir(store.data_dir()).unwrap().map(Result::unwrap) {
        assert_eq!(file.metadata().unwrap().permissions().mode() & 0o777, 0o600, "{file:?}");
    }
    let second = finish(&mut in_folder(&["--listen", "127.0.0.1:0"])).await.unwrap_err();
    assert!(second.contains("another tidings process"), "{second}");
}

#[tokio::test]
async fn flags_override_the_environment_which_overrides_the_file_and_mistakes_stop_the_start() {
    let store = Store::sqlite();
    let run = async |file: &str, variable: Option<&str>, flags: &[&str]| {
        std::fs::write(store.folder.path().join("t.toml"), file).unwrap();
        let mut command = binary();
        command.current_dir(store.folder.path()).env("TIDINGS_CONFIG", "t.toml").arg("migrate").args(flags);
        finish(command.envs(variable.map(|folder| ("TIDINGS_DATA_DIR", folder)))).await
    };
    let file = "data_dir = 'file'";
    assert!(run(file, None, &[]).await.unwrap().contains("file/tidings.db"));
    assert!(run(file, Some("variable"), &[]).await.unwrap().contains("variable/tidings.db"));
    assert!(run(file, Some("variable"), &["--data-dir", "flag"]).await.unwrap().contains("flag/tidings.db"));
    assert!(run("[push]\nswep = false", None, &[]).await.unwrap_err().contains("`push.swep`"));
}

#[tokio::test]
async fn listen_prints_each_event_once_through_a_crash_and_acknowledges_it() {
    let mut server = Server::start().await;
    let [ann, bo] = server.users(["ann", "bo"]).await;
    let chat = ann.direct(&bo).await;
    let network = Proxy::to(server.address()).await;
    let mut command = server.store.command();
    command.args(["listen", "--user", "bo", "--url", &format!("http://{}", network.address)]);
    let mut listener = command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    let mut lines = BufReader::new(listener.stdout.take().unwrap()).lines();
    let mut next_text = async || {
        let line = within("an event", lines.next_line()).await.unwrap().unwrap();
        serde_json::from_str::<Value>(&line).unwrap()["data"]["message"]["text"].clone()
    };
    server.await_device("bo", "cli", "online", json!(true)).await;
    ann.say(&chat, "one").await;
    assert_eq!(next_text().await, "one");

    network.cut();
    ann.say(&chat, "two").await;
    server.crash_and_restart().await;
    network.retarget(server.address());
    ann.say(&chat, "three").await;
    assert_eq!([next_text().await, next_text().await], ["two", "three"]);
    server.await_device("bo", "cli", "acked", json!(4)).await;

    let error =
        finish(command.stderr(Stdio::piped()).env("TIDINGS_JWT_SECRET", ADMIN_KEY)).await.unwrap_err();
    assert!(error.contains("signature"), "{error}");
}

#[tokio::test]
async fn health_follows_readiness_and_needs_no_key() {
    let mut server = Server::alone(&[("SHUTDOWN__NOTICE_SECONDS", "600")]).await;
    let address = server.address().to_string();
    let check = async || finish(binary().args(["health", "--listen", &address])).await;
    assert_eq!(check().await.unwrap(), "ready\n");
    server.signal(Signal::SIGTERM);
    eventually("the notice", async || check().await.is_err_and(|error| error.contains("not ready"))).await;
    server.kill().await;
    assert!(
        finish(binary().args(["health", "--url", "http://127.0.0.1:0"]))
            .await
            .unwrap_err()
            .contains("cannot reach")
    );
}

#[tokio::test]
async fn settings_and_completions_are_printed_whatever_is_wrong_with_the_settings() {
    let run = async |arguments: &[&str]| {
        finish(binary().env("TIDINGS_LISTEN", "nonsense").args(arguments)).await.unwrap()
    };
    assert_eq!(run(&["settings"]).await, include_str!("../../../config/tidings.toml"));
    for shell in ["bash", "zsh", "fish"] {
        assert!(run(&["completions", shell]).await.contains("renew-epoch"), "{shell}");
    }
    assert!(run(&["--help"]).await.contains("tidings serve --demo"));
}
