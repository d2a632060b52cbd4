//! An older copy of the database is restored while no replica runs, so only a client can reveal the loss.

use std::{fs, process::Stdio};

use tokio::io::{AsyncBufReadExt, BufReader};

use crate::support::*;

/// A server whose data folder has been copied, as a disk snapshot does.
async fn snapshotted() -> (Server, Client, Client, Conversation) {
    let mut server = Server::on(Store::sqlite(), &[]).await;
    let (ann, bo, chat) = server.chatting().await;
    server.stop().await;
    copy_folder(&server.store.data_dir(), &server.store.folder.path().join("snapshot"));
    server.launch().await;
    (server, ann, bo, chat)
}

async fn put_back(server: &mut Server) {
    server.kill().await;
    fs::remove_dir_all(server.store.data_dir()).unwrap();
    copy_folder(&server.store.folder.path().join("snapshot"), &server.store.data_dir());
    server.launch().await;
}

fn sync_from(event: &Value) -> String {
    format!("/v1/sync?after={}&after_id={}", event["user_seq"], event["id"].as_str().unwrap())
}

fn hello_from(event: &Value) -> Value {
    json!({"device": "phone", "after": event["user_seq"], "after_id": event["id"]})
}

#[tokio::test]
async fn after_id_shows_a_client_that_is_ahead_whether_or_not_its_numbers_were_given_out_again() {
    let (mut server, ann, bo, chat) = snapshotted().await;
    ann.say(&chat, "lost").await;
    bo.patch(&format!("{chat}/settings"), json!({"muted": true})).await.ok();
    let seen = bo.timeline().await;
    put_back(&mut server).await;

    for sends in [0, 3] {
        for _ in 0..sends {
            ann.say(&chat, "new").await;
        }
        for lost in &seen[1..] {
            bo.get(&sync_from(lost)).await.refused(410, "cursor_expired").naming("after_id");
            let head = bo.timeline().await.pop().unwrap();
            let expected = json!({"reset": true, "after": head["user_seq"], "after_id": head["id"]});
            assert_has(&bo.hello(hello_from(lost)).await.ready, expected);
        }
    }
    assert_eq!(server.metric("tidings_push_resume_mismatches_total").await, 1, "one user counts once");
    assert!(server.log().contains("does not hold"));
    assert_eq!(bo.get(&sync_from(&seen[0])).await.items().len(), 3, "what survived is a good position");
}

#[tokio::test]
async fn every_event_of_a_timeline_is_a_good_position_even_once_it_has_expired() {
    let server = Server::with(&[("RETENTION__INTERVAL_SECONDS", "0.05")]).await;
    let (ann, bo, chat) = server.chatting().await;
    assert!(ann.direct(&bo).await.id != chat.id);
    bo.patch(&format!("{chat}/settings"), json!({"muted": true})).await.ok();
    ann.say(&chat, "last").await;
    let timeline = bo.timeline().await;
    assert_eq!(bo.get("/v1/sync").await.ok()["head_id"], timeline[3]["id"]);
    for event in &timeline {
        assert_has(
            &bo.hello(hello_from(event)).await.ready,
            json!({"reset": false, "after_id": event["id"]}),
        );
        assert!(bo.get(&sync_from(event)).await.ok()["head_id"].is_null());
    }

    server.store.age("1 = 1", "1 = 1").await;
    eventually("retention", async || bo.get("/v1/sync?after=3").await.status == 410).await;
    assert_has(&bo.hello(hello_from(&timeline[3])).await.ready, json!({"reset": false, "after_id": null}));
    bo.get(&sync_from(&timeline[3])).await.ok();
    assert_eq!(server.metric("tidings_push_resume_mismatches_total").await, 0);

    bo.get("/v1/sync?after_id=x").await.invalid("`after`, which is missing");
    bo.get(&format!("/v1/sync?after=4&after_id={}", "x".repeat(129))).await.invalid("128 bytes");
}

#[tokio::test]
async fn listen_says_that_it_was_reset_and_skips_nothing_silently() {
    let (mut server, ann, _, chat) = snapshotted().await;
    let network = Proxy::to(server.address()).await;
    let mut command = server.store.command();
    command.args(["listen", "--user", "bo", "--after", "1", "--url", &format!("http://{}", network.address)]);
    let mut listener = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let mut events = BufReader::new(listener.stdout.take().unwrap()).lines();
    let mut remarks = BufReader::new(listener.stderr.take().unwrap()).lines();
    ann.say(&chat, "lost").await;
    assert!(within("an event", events.next_line()).await.unwrap().unwrap().contains("lost"));

    network.cut();
    put_back(&mut server).await;
    ann.say(&chat, "under the same number").await;
    network.retarget(server.address());
    while !within("a remark", remarks.next_line()).await.unwrap().unwrap().contains("cannot resume") {}
    ann.say(&chat, "next").await;
    assert!(within("an event", events.next_line()).await.unwrap().unwrap().contains("next"));
}
