//! Runs the README's tour as it is written.

use std::{fs, os::unix::fs::symlink, process::Stdio};

use tokio::{
    io::{AsyncBufReadExt, BufReader},
    process::Command,
};

use crate::support::*;

#[tokio::test]
#[ignore = "needs curl"]
async fn the_tour_shows_that_a_kill_loses_nothing() {
    let tour =
        include_str!("../../README.md").split("\n## ").find(|section| section.starts_with("Try it")).unwrap();
    let blocks: Vec<_> =
        tour.split("```sh\n").skip(1).map(|rest| rest.split("```").next().unwrap()).collect();
    let [listen, set_up, send_and_kill, read_back] = blocks[..] else {
        panic!("the tour has changed its shape")
    };

    // The secrets are left to be generated, as they are for a new user. The proxy stands for port 8080.
    let mut server = Server::on(Store::sqlite(), &[("ADMIN_KEY", ""), ("JWT_SECRET", "")]).await;
    let (port, folder) = (Proxy::to(server.address()).await, server.store.folder.path().to_owned());
    fs::create_dir_all(folder.join("target/release")).unwrap();
    symlink(env!("CARGO_BIN_EXE_tidings"), folder.join("target/release/tidings")).unwrap();
    let shell = |script: String| {
        let mut shell = Command::new("sh");
        shell
            .env_clear()
            .env("PATH", std::env::var_os("PATH").unwrap())
            .env("TIDINGS_LISTEN", port.address.to_string());
        shell.current_dir(&folder).kill_on_drop(true);
        shell.args(["-ec", &script.replace("127.0.0.1:8080", &port.address.to_string())]);
        shell
    };

    let mut listener =
        shell(format!("exec {listen}")).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let mut notes = BufReader::new(listener.stderr.take().unwrap()).lines();
    assert!(within("the listener", notes.next_line()).await.unwrap().unwrap().starts_with("listening as bo"));

    let sent = finish(&mut shell(format!("{set_up}{send_and_kill}"))).await.unwrap();
    assert_eq!(sent.matches(r#""sender":"ann""#).count(), 2, "{sent}");
    assert_eq!(server.exited().await.code(), None, "it was killed");
    server.launch().await;
    port.retarget(server.address());

    // A new shell needs the variables again. Setting up twice changes nothing, as the README says.
    let history = finish(&mut shell(format!("{set_up}{read_back}"))).await.unwrap();
    let history: Value = serde_json::from_str(history.lines().last().unwrap()).unwrap();
    assert_eq!(pluck(history["items"].as_array().unwrap(), "/text"), json!(["Hello, Bo", "Last words"]));
    let mut events = BufReader::new(listener.stdout.take().unwrap()).lines();
    for expected in ["conversation.created", "Hello, Bo", "Last words"] {
        assert!(within("an event", events.next_line()).await.unwrap().unwrap().contains(expected));
    }
}
