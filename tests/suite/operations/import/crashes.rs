//! Kills the server, the importer and the exporter half way.

use std::process::Stdio;

use super::*;

const MESSAGES: usize = 450;

fn archive() -> TempDir {
    let line = |kind: &str, data: Value| json!({"type": kind, "data": data}).to_string() + "\n";
    let mut records = line("conversation", json!({"id": "team", "kind": "group"}));
    records += &line("member", json!({"conversation_id": "team", "user": "ann", "role": "owner"}));
    for number in 0..MESSAGES {
        let files = Vec::from_iter((number % 200 == 0).then(|| json!({"name": "a.txt", "path": "files/a"})));
        let message = json!({
            "conversation_id": "team", "id": number.to_string(), "sender": "ann", "text": number.to_string(), "files": files,
            "thread": (number % 100 == 99).then_some("0"), "created_at": "2021-03-04T05:06:07Z",
        });
        records += &line("message", message);
    }
    folder_of(&vec![file("tidings.jsonl", records), file("files/a", "content")])
}

async fn assert_whole(server: &Server) {
    let ann = server.user("ann").await;
    let messages = history(&ann, "team").await;
    assert_eq!(pluck(&messages, "/text"), Value::from_iter((0..MESSAGES).map(|number| number.to_string())));
    assert_eq!(messages[0]["reply_count"], 4);
    assert_eq!(ann.download(&messages[400]["attachments"][0]).await.text, "content");
    assert_eq!(ann.get("/v1/conversations/team").await.ok()["me"]["role"], "owner");
    server.await_drained().await;
    assert_eq!(ann.get("/v1/search?q=449").await.items().len(), 1);
    assert_eq!(server.audit().await, Vec::<Value>::new());
}

#[tokio::test]
async fn the_importer_waits_for_a_server_that_crashes() {
    for point in ["file.after_store", "import.before_commit", "change.after_commit"] {
        let mut server =
            Server::on(Store::new().await, &[("SEARCH__ENABLED", "true"), ("OUTBOX__LEASE_SECONDS", "1")])
                .await;
        let (archive, port) = (archive(), Proxy::to(server.address()).await);
        let armed = server.arm(point, Fault::Abort);
        let mut command = server.operator();
        command.args(["import", "--json", "--url", &format!("http://{}", port.address)]).arg(archive.path());
        let restart = async {
            server.aborted().await;
            drop(armed);
            server.launch().await;
            port.retarget(server.address());
        };
        let (report, ()) = tokio::join!(finish(&mut command), restart);
        assert!(report.unwrap().contains(r#""messages":{"imported":450,"skipped":0}"#), "{point}");
        assert_whole(&server).await;
    }
}

#[tokio::test]
async fn a_killed_import_carries_on_and_a_killed_export_is_not_taken_for_a_whole_one() {
    let server = Server::on(Store::new().await, &[("SEARCH__ENABLED", "true")]).await;
    let archive = archive();
    let armed = server.arm("change.after_commit", Fault::Pause);
    let mut importer =
        server.operator().arg("import").arg(archive.path()).stderr(Stdio::null()).spawn().unwrap();
    armed.reached().await;
    importer.kill().await.unwrap();
    drop(armed);
    assert_eq!(
        import(&server, archive.path(), &[]).await["messages"],
        json!({"imported": 250, "skipped": 200})
    );
    assert_whole(&server).await;

    // This is what an exporter leaves when it is killed.
    let folder = folder_of(&vec![
        file("tidings.jsonl.partial", r#"{"type":"export","data":{}}"#),
        file("files/old", ""),
    ]);
    assert!(try_import(&server, folder.path(), &[]).await.unwrap_err().contains("was not finished"));
    let export = async || finish(server.operator().args(["export", "--json"]).arg(folder.path())).await;
    assert_has(
        &serde_json::from_str(&export().await.unwrap()).unwrap(),
        json!({"messages": MESSAGES, "files": 3}),
    );
    assert_eq!(files_in(folder.path()).len(), 4);
    assert!(export().await.unwrap_err().contains("it is not empty"));
    assert_eq!(
        import(&server, folder.path(), &[]).await["messages"],
        json!({"imported": 0, "skipped": MESSAGES})
    );
}
