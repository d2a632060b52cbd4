//! Runs the README's tour and the guides as they are written.

use std::{fs, net::TcpListener, os::unix::fs::symlink, path::Path, process::Stdio};

use nix::{
    sys::signal::{Signal, killpg},
    unistd::Pid,
};
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    process::Command,
};

use crate::support::*;

fn shell_blocks(markdown: &str) -> Vec<&str> {
    markdown.split("```sh\n").skip(1).map(|rest| rest.split("```").next().unwrap()).collect()
}

/// Ends what a script left running in the background.
struct Group(Pid);

impl Drop for Group {
    fn drop(&mut self) {
        let _ = killpg(self.0, Signal::SIGKILL);
    }
}

/// Runs the `sh` blocks as one script, in an empty folder and on free ports. Returns all that it printed.
async fn follow(guide: &str) -> String {
    let mut script = shell_blocks(guide).concat();
    for port in ["8080", "9000"] {
        let free = |port: &u16| TcpListener::bind(("127.0.0.1", *port)).is_ok();
        let other = std::iter::repeat_with(|| rand::random_range(30_100..32_000)).find(free).unwrap();
        script = script.replace(port, &other.to_string());
    }
    let folder = tempfile::tempdir().unwrap();
    let programs = Path::new(env!("CARGO_BIN_EXE_tidings")).parent().unwrap();
    let path = format!("{}:{}", programs.display(), std::env::var("PATH").unwrap());
    let mut shell = Command::new("sh");
    shell
        .env_clear()
        .env("PATH", path)
        .env("HOME", std::env::var_os("HOME").unwrap_or_default())
        .current_dir(&folder);
    let output = folder.path().join("output");
    let file = fs::File::create(&output).unwrap();
    let mut shell = shell
        .process_group(0)
        .args(["-ec", &script])
        .stderr(file.try_clone().unwrap())
        .stdout(file)
        .spawn()
        .unwrap();
    let _group = Group(Pid::from_raw(shell.id().unwrap() as i32));
    let status = within("the guide", shell.wait()).await.unwrap();
    let output = fs::read_to_string(output).unwrap();
    assert!(status.success(), "{output}");
    output
}

fn section<'a>(markdown: &'a str, title: &str) -> &'a str {
    markdown.split("\n## ").find(|section| section.starts_with(title)).unwrap()
}

#[tokio::test]
#[ignore = "needs curl"]
async fn the_backup_guide_goes_back_to_before_the_second_message() {
    let output =
        follow(section(include_str!("../../../docs/backup.md"), "Backing up and restoring SQLite")).await;
    let is_restored =
        ["Before the backup", "plan.txt", " 0 violations"].iter().all(|text| output.contains(text));
    assert!(is_restored && !output.contains("After the backup"), "{output}");
}

#[tokio::test]
#[ignore = "needs curl"]
async fn the_migration_guide_imports_tops_up_and_moves_to_a_second_server() {
    let output = follow(section(include_str!("../../../docs/migrating.md"), "A walk-through")).await;
    for (expected, count) in [
        (r#""text":"@Bo Berg the plan & the budget are ready 🎉""#, 2),
        (r#""created_at":"2021-03-04T09:00:00.000Z""#, 2),
        (r#""messages":{"imported":1,"skipped":2}"#, 1),
        (r#""text":"See you on the other side""#, 1),
        (r#"{"messages":0,"#, 1),
        ("1 notice, left out", 2),
        (" 0 violations", 1),
    ] {
        assert_eq!(output.matches(expected).count(), count, "{expected} in\n{output}");
    }
}

#[tokio::test]
#[ignore = "needs curl and Python"]
async fn the_integration_guide_builds_a_marketplace_and_a_bot() {
    let output = follow(include_str!("../../../docs/integration.md")).await;
    for expected in [
        r#""id":"order-17""#,
        r#""reason":"setting""#,
        "push to seller-7: Has it shipped?",
        "\nscratched on the left",
        r#""text":"It left on Monday. ","stream":{"state":"complete","length":19}"#,
        r#"{"id":"helper","name":"Shop assistant""#,
        r#"{"state":"stopped""#,
        "the model was cancelled",
        r#""type":"file""#,
        "user_not_found",
        r#""text":"Call [removed] or write to [removed]""#,
        r#""reason":"scope""#,
        r#"{"items":[{"id":"order-17""#,
        r#""key":"support","action":"user.act_as","user":"buyer-42","conversation_id":"order-17""#,
    ] {
        assert!(output.contains(expected), "{expected} is not in\n{output}");
    }
    assert_eq!(output.matches(r#""reason":"refused""#).count(), 4, "{output}");
    assert!(!output.contains("7946") && !output.contains("kim@"), "contact details were stored: {output}");
}

#[tokio::test]
#[ignore = "needs curl"]
async fn the_tour_shows_that_a_kill_loses_nothing() {
    let blocks = shell_blocks(section(include_str!("../../../README.md"), "Try it"));
    let [listen, set_up, send_and_kill, read_back] = blocks[..] else {
        panic!("the tour has changed its shape")
    };

    // The secrets are left to be generated, as they are for a new user. The proxy stands for port 8080.
    let mut server = Server::on(Store::sqlite(), &[("ADMIN_KEY", ""), ("JWT_SECRET", "")]).await;
    let port = Proxy::to(server.address()).await;
    let folder = server.store.folder.path().to_owned();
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
