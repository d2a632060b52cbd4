//! The diagnostics that a failure leaves for an operator and for this suite, and what they must never contain.

use std::{
    fs::{self, File},
    sync::Arc,
    thread,
    time::{Duration, Instant, SystemTime},
};

use nix::sys::signal::Signal;
use tokio::net::TcpListener;

use crate::support::*;

const PASSWORD: &str = "planted-password";
const TEXT: &str = "planted-text";

/// Every id, text and secret that it gives the server has "planted" in it. Some of its requests fail, and are logged.
async fn planted_server(store: Arc<Store>) -> (Server, Client, Conversation, Proxy) {
    let closed = Proxy::to("127.0.0.1:0").await;
    let url = |scheme| format!("{scheme}://planted-login:{PASSWORD}@{}", closed.address);
    let (redis, amqp, opensearch) = (url("redis"), url("amqp"), url("http"));
    let settings = [
        ("REDIS_URL", &*redis),
        ("AMQP_URL", &*amqp),
        ("OPENSEARCH_URL", &*opensearch),
        ("SEARCH__ENABLED", "true"),
        ("CORS_ORIGINS", "https://planted.example"),
        ("PLANTED_SETTING", PASSWORD),
        ("LOG__LEVEL", "debug"),
    ];
    let server = Server::on(store, &settings).await;
    let user = server.user("planted-user").await;
    let chat = json!({"id": "planted-chat", "kind": "group", "owner": user.id, "name": TEXT});
    let chat = server.system().create(chat).await;
    let mut socket = user.connect("planted-device").await;
    socket
        .post(
            &chat,
            "planted-ref",
            json!({"text": TEXT, "client_id": "planted-key", "metadata": {TEXT: TEXT}}),
        )
        .await;
    assert_eq!(socket.frame().await["type"], "sent");
    user.get(&format!("/v1/search?q={TEXT}")).await.refused(503, "unavailable");
    user.send(&chat, json!({TEXT: 1})).await.expect(400);
    // A database's own words can quote a row.
    let refuse = server.store.pick(
        "CREATE TRIGGER refuse BEFORE INSERT ON events BEGIN SELECT RAISE(ABORT, 'planted-user'); END",
        "CREATE TRIGGER refuse BEFORE INSERT ON events FOR EACH ROW SIGNAL SQLSTATE '45000' SET MESSAGE_TEXT = 'planted-user'",
    );
    server.store.execute(refuse).await;
    user.send(&chat, json!({"text": TEXT})).await.refused(500, "internal");
    (server, user, chat, closed)
}

#[track_caller]
fn assert_clean(output: &str) {
    // Every token starts with "eyJ".
    for secret in ["planted", "PLANTED", "eyJ", ADMIN_KEY, JWT_SECRET, "127.0.0.1"] {
        assert!(!output.contains(secret), "{secret} is in {output}");
    }
}

#[tokio::test]
async fn a_snapshot_tells_what_is_wrong_and_holds_no_secret_id_or_text() {
    let (mut server, user, _, _closed) = planted_server(Store::new().await).await;
    let printed = server.run("diagnose").await.unwrap();
    assert_clean(&printed);
    let snapshot: Value = serde_json::from_str(&printed).unwrap();
    let down = json!({"state": "down"});
    assert_has(
        &snapshot,
        json!({
            "replicas": [{"id": snapshot["process"]["replica"], "redis": true}],
            "dependencies": {"database": {"state": "up"}, "redis": down, "rabbitmq": down, "opensearch": down},
            "outbox": {"push": {"pending": 2}},
            "metrics": {"tidings_messages_persisted_total": 1.0, r#"tidings_messages_failed_total{reason="internal"}"#: 1.0},
            "settings": {"push": {"sweep": false}},
        }),
    );
    assert!(snapshot["queues"]["unreadable"].is_string());
    let failure =
        snapshot["errors"].as_array().unwrap().iter().find(|error| error["code"] == "internal").unwrap();
    assert_has(failure, json!({"level": "ERROR", "message": "failed", "count": 1, "trouble": "other"}));
    user.get("/admin/v1/diagnostics").await.forbidden("role");

    server.kill().await;
    let log = server.log();
    assert!(log.contains(failure["trace_id"].as_str().unwrap()));
    for secret in [TEXT, PASSWORD, "eyJ", ADMIN_KEY, JWT_SECRET] {
        assert!(!log.contains(secret), "{secret} is in the log");
    }
}

#[tokio::test]
async fn diagnose_records_a_server_that_does_not_answer_as_unreadable() {
    let server = Server::alone(&[]).await;
    server.signal(Signal::SIGSTOP);
    let mut command = binary();
    command.env("TIDINGS_ADMIN_KEY", ADMIN_KEY).args([
        "diagnose",
        "--url",
        &format!("http://{}", server.address()),
    ]);
    let output = within("the command to end", command.output()).await.unwrap();
    assert!(!output.status.success());
    assert_has(
        &serde_json::from_slice(&output.stdout).unwrap(),
        json!({"server": {"unreadable": "timed_out"}}),
    );
}

#[tokio::test]
#[ignore = "needs MySQL"]
async fn with_the_database_hung_a_snapshot_still_comes_and_says_what_it_could_not_read() {
    let server = Server::on(Store::mysql().await, &[]).await;
    let _outage = server.store.hang().await;
    let snapshot = server.system().get("/admin/v1/diagnostics").await.ok();
    let unreadable = json!({"unreadable": "timed_out"});
    let database = json!({"state": "down", "trouble": "timed_out"});
    assert_has(
        &snapshot,
        json!({"replicas": unreadable, "outbox": unreadable, "dependencies": {"database": database}}),
    );
}

/// Runs a test that must fail, on a thread of its own. Gives its message and its snapshot.
async fn failing<F: Future>(test: impl FnOnce() -> F + Send + 'static) -> (String, String) {
    let name = format!("meant_to_fail_{:x}", rand::random::<u64>());
    let run =
        || drop(tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(test()));
    let test = thread::Builder::new().name(name.clone()).spawn(run).unwrap();
    let panic = tokio::task::spawn_blocking(|| test.join()).await.unwrap().unwrap_err();
    let mut files = fs::read_dir(snapshot::FOLDER).unwrap().map(|file| file.unwrap().path());
    let file = files.find(|file| file.to_string_lossy().contains(&name)).expect("a snapshot");
    let snapshot = fs::read_to_string(&file).unwrap();
    fs::remove_file(file).unwrap();
    (*panic.downcast().unwrap(), snapshot)
}

#[tokio::test]
async fn a_failed_test_names_its_request_and_is_photographed_before_its_servers_are_torn_down() {
    let store = Store::new().await;
    let (message, snapshot) = failing(async move || {
        let (_server, user, chat, _closed) = planted_server(store).await;
        let (frozen, mut dead) =
            (Server::on(Store::sqlite(), &[]).await, Server::on(Store::sqlite(), &[]).await);
        frozen.signal(Signal::SIGSTOP);
        dead.kill().await;
        user.get(&format!("{chat}/messages/9/reactions?cursor={TEXT}")).await.ok();
    })
    .await;
    let (told, trace_id) = message.rsplit_once(' ').unwrap();
    let route = "GET /v1/conversations/{}/messages/{}/reactions";
    assert_eq!(told, format!("expected 200, but {route} answered 400, code invalid_request, trace id"));
    assert_eq!(trace_id.len(), 32);

    assert_clean(&snapshot);
    let snapshot: Value = serde_json::from_str(&snapshot).unwrap();
    let expected = json!([
        {"diagnostics": {"dependencies": {"database": {"state": "up"}}, "outbox": {"push": {"pending": 2}}}},
        {"diagnostics": {"unreadable": "timed_out"}},
        {"diagnostics": {"unreadable": "refused"}, "status": {"unreadable": "gone"}},
    ]);
    assert_has(&snapshot["processes"], expected);
    assert!(
        snapshot["processes"][0]["log"].as_array().unwrap().iter().any(|line| line["code"] == "internal")
    );
    let before = format!("-{}-before.json", std::process::id());
    assert!(
        fs::read_dir(snapshot::FOLDER).unwrap().any(|file| file
            .unwrap()
            .path()
            .to_string_lossy()
            .ends_with(&before))
    );
}

#[tokio::test]
async fn a_failed_test_restores_the_dependency_that_it_broke() {
    let server = Server::alone(&[]).await;
    let ann = server.user("ann").await;
    let store = server.store.clone();
    let (failed_at, when) = std::sync::mpsc::channel();
    failing(async move || {
        let _bystander = Server::on(Store::sqlite(), &[]).await;
        let _outage = store.hang().await;
        failed_at.send(Instant::now()).unwrap();
        assert_eq!(store.pick(1, 2), 0);
    })
    .await;
    assert!(when.recv().unwrap().elapsed() < snapshot::TIME_LIMIT);
    ann.group(&[]).await;
}

#[tokio::test]
async fn a_request_that_gets_no_answer_is_not_repeated() {
    let server = Server::alone(&[]).await;
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let client = server.system().at(listener.local_addr().unwrap());
    let request = Answer::try_of(client.request(reqwest::Method::GET, "/v1/users/planted"));
    let hang_up = async {
        drop(listener.accept().await);
        listener.accept().await
    };
    let failure =
        tokio::select! { answer = request => answer.unwrap_err(), _ = hang_up => panic!("it came again") };
    assert!(failure.starts_with("GET /v1/users/{} got no answer"));
    assert_clean(&failure);
}

#[test]
fn snapshots_are_kept_for_seven_days() {
    let folder = tempfile::TempDir::new().unwrap();
    for hours in [167, 169] {
        let file = File::create(folder.path().join(hours.to_string())).unwrap();
        file.set_modified(SystemTime::now() - Duration::from_secs(hours * 3600)).unwrap();
    }
    snapshot::delete_old(folder.path());
    assert_eq!(["167", "169"].map(|name| folder.path().join(name).exists()), [true, false]);
}
