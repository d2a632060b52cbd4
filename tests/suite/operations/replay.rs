//! Replaying and discarding jobs, through the API and the command line.

use crate::support::*;

const REPLAY: &str = "/admin/v1/outbox/replay";
const DISCARD: &str = "/admin/v1/outbox/discard";

async fn job_count(server: &Server) -> i64 {
    server.store.number("SELECT COUNT(*) FROM outbox").await
}

/// Follows `next`. Returns the events of each request.
async fn replay(server: &Server, mut body: Value) -> Vec<u64> {
    let mut counts = Vec::new();
    while counts.is_empty() || !body["cursor"].is_null() {
        let page = server.system().post(REPLAY, body.clone()).await.ok();
        counts.push(page["events"].as_u64().unwrap());
        body["cursor"] = page["next"].clone();
    }
    counts
}

/// Three messages, of which Bo's phone has not been told: their jobs are dead. Returns those jobs' ids.
async fn with_dead_jobs() -> (Server, Conversation, Socket, Vec<String>) {
    let server = Server::with(&[("OUTBOX__TRIES", "1")]).await;
    let [ann, bo] = server.users(["ann", "bo"]).await;
    let chat = ann.group(&[&bo]).await;
    for text in ["one", "two", "three"] {
        ann.say(&chat, text).await;
    }
    server.await_drained().await;
    server.store.execute("UPDATE timeline_heads SET head = 1").await;
    let socket = bo.hello(json!({"device": "phone", "after": 1})).await;
    server.store.execute("UPDATE timeline_heads SET head = 4").await;
    let die = "UPDATE outbox SET state = 4, strikes = 1, last_error = 'refused' WHERE commit_id IN (SELECT commit_id FROM events WHERE seq > 1)";
    server.store.execute(die).await;
    let dead = server.system().get("/admin/v1/outbox?state=dead").await.items();
    let ids = dead.iter().map(|job| job["id"].as_str().unwrap().to_owned()).collect();
    (server, chat, socket, ids)
}

#[tokio::test]
async fn dead_jobs_are_replayed_by_id_or_all_together_or_discarded() {
    let (mut server, _, mut socket, ids) = with_dead_jobs().await;
    let system = server.system();
    let dead = async || pluck(&system.get("/admin/v1/outbox?state=dead").await.items(), "/id");
    assert_eq!(
        replay(&server, json!({"destination": "push", "state": "dead", "dry_run": true, "limit": 2})).await,
        [2, 1]
    );
    assert_eq!(replay(&server, json!({"ids": ids, "dry_run": true})).await, [3]);
    system.post(REPLAY, json!({"ids": [ids[0], "7"]})).await.refused(404, "not_found").naming("job 7");
    assert_eq!(dead().await, json!(ids));

    assert_eq!(
        system.post(REPLAY, json!({"ids": [ids[0]]})).await.ok(),
        json!({"events": 1, "jobs": 1, "next": null})
    );
    assert_eq!(socket.text().await, "one");
    system.post(DISCARD, json!({"ids": ids})).await.refused(409, "conflict").naming(&ids[0]);
    for jobs in [1, 0] {
        assert_eq!(system.post(DISCARD, json!({"ids": [ids[1]]})).await.ok()["jobs"], jobs);
    }
    assert_eq!(dead().await, json!([ids[2]]));

    for events in [1, 0] {
        assert_eq!(replay(&server, json!({"destination": "push", "state": "dead"})).await, [events]);
    }
    assert_eq!([socket.text().await, socket.text().await], ["two", "three"], "a discard loses no message");
    server.await_drained().await;
    drop(socket);
    server.stop().await;
    let log = server.log();
    assert_eq!(log.matches(r#""message":"replay""#).count(), 7);
    assert!(log.lines().any(|line| line.contains("discarded dead jobs") && line.contains(&ids[1])));
}

#[tokio::test]
async fn a_range_is_rebuilt_from_the_log_in_pages_and_repeating_it_changes_nothing() {
    let (server, chat, mut socket, _) = with_dead_jobs().await;
    server.store.execute("DELETE FROM outbox").await;
    let range = |fields: Value| {
        let mut body = json!({"destination": "push", "conversation_id": chat.id});
        body.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
        replay(&server, body)
    };
    assert_eq!(range(json!({"dry_run": true, "limit": 3})).await, [3, 1]);
    assert_eq!(range(json!({"dry_run": true, "destination": "membership"})).await, [1]);
    assert_eq!(range(json!({"from_seq": 5})).await, [0]);
    assert_eq!(job_count(&server).await, 0);

    assert_eq!(range(json!({"from_seq": 2, "to_seq": 3, "limit": 1})).await, [1, 1]);
    assert_eq!(pluck(&socket.events(2).await, "/seq"), json!([2, 3]));
    socket.ack(3).await;
    server.await_device("bo", "phone", "unacked", json!(0)).await;
    server.await_drained().await;

    server.store.execute("UPDATE outbox SET state = 1, due_at = due_at + 3600000").await;
    assert_eq!(range(json!({"from_seq": 2, "to_seq": 3})).await, [2]);
    let again =
        server.run(&format!("outbox replay --conversation {} --from-seq 2 --to-seq 3", chat.id)).await;
    assert_eq!(again.unwrap(), "Found 2 events already waiting in jobs.\n");
    assert_eq!(job_count(&server).await, 2, "jobs that are still waiting are not made again");
    server.store.execute("UPDATE outbox SET due_at = 0").await;
    assert_eq!(range(json!({"to_seq": 3})).await, [3]);
    server.await_drained().await;
    assert_eq!(server.device("bo", "phone").await["unacked"], 0);
    range(json!({"from_seq": 4})).await;
    assert_eq!(socket.text().await, "three");
}

#[tokio::test]
async fn a_period_is_found_in_every_conversation_with_both_ends_included() {
    let server = Server::start().await;
    let ann = server.user("ann").await;
    let (long, _quiet, short) = (ann.group(&[]).await, ann.group(&[]).await, ann.group(&[]).await);
    let mut socket = ann.connect("phone").await;
    for chat in std::iter::repeat_n(&long, 199).chain([&short; 9]) {
        socket.post(chat, "r", json!({"text": "x"})).await;
    }
    socket.follow(208).await;
    server.await_drained().await;
    // Event N happens N minutes into 1970, and the last conversation's key lies far past the others.
    server.store.execute("UPDATE events SET created_at = seq * 60000").await;
    for table in ["events", "conversation_heads"] {
        server
            .store
            .execute(&format!("UPDATE {table} SET conversation_key = 90000 WHERE conversation_key = 3"))
            .await;
    }
    let count = async |since: &str, until: Option<&str>, limit: u32| {
        let time = |clock| format!("1970-01-01T{clock}Z");
        let body = json!({"destination": "push", "since": time(since), "until": until.map(time), "limit": limit, "dry_run": true});
        replay(&server, body).await.iter().sum::<u64>()
    };
    for limit in [7, 1000] {
        assert_eq!(count("00:00:00", None, limit).await, 200 + 1 + 10);
        assert_eq!(count("00:05:00", Some("00:12:00"), limit).await, 8 + 6);
        assert_eq!(count("02:30:00.001", Some("02:40:00"), limit).await, 10);
        assert_eq!(count("03:20:00.001", None, limit).await, 0);
    }

    server.store.execute("DELETE FROM outbox").await;
    assert_eq!(replay(&server, json!({"destination": "push", "since": "1970-01-01T03:19:00Z"})).await, [2]);
    server.await_drained().await;
    let jobs = server.system().get("/admin/v1/outbox?state=done").await.items();
    let replayed: Vec<_> = jobs.iter().flat_map(|job| job["events"].as_array().unwrap().clone()).collect();
    assert_eq!(json!(replayed), pluck(&ann.events(&long).await[198..], "/id"));
}

#[tokio::test]
async fn a_replay_shows_a_removed_member_nothing_of_what_they_missed() {
    let (server, chat, _, _) = with_dead_jobs().await;
    let system = server.system();
    let bo = server.user("bo").await;
    system.remove(&chat, &bo).await.expect(204);
    eventually("the removal's jobs", async || server.status().await["outbox"]["push"]["pending"] == 0).await;
    server.store.execute("UPDATE timeline_heads SET head = 1").await;
    let mut socket = bo.hello(json!({"device": "laptop", "after": 1})).await;

    replay(&server, json!({"destination": "push", "conversation_id": chat.id})).await;
    let events = socket.events(4).await;
    assert_eq!(pluck(&events[..3], "/data"), json!([{}, {}, {}]));
    assert_eq!(events[3]["type"], "member.removed");
}

#[tokio::test]
async fn a_replay_that_is_given_its_dry_runs_end_takes_in_nothing_newer() {
    let (server, chat, _socket, ids) = with_dead_jobs().await;
    let system = server.system();
    let dead =
        system.post(REPLAY, json!({"destination": "push", "state": "dead", "dry_run": true})).await.ok();
    server
        .store
        .execute(&format!("UPDATE outbox SET due_at = due_at + 3600000 WHERE job_id = {}", ids[2]))
        .await;
    assert_eq!(
        replay(&server, json!({"destination": "push", "state": "dead", "until": dead["until"]})).await,
        [2]
    );

    let range = json!({"destination": "push", "conversation_id": chat.id, "to_seq": 99, "dry_run": true});
    assert_has(&system.post(REPLAY, range).await.ok(), json!({"events": 4, "to_seq": 4}));
}

#[tokio::test]
async fn a_job_is_found_by_its_id_says_what_it_carries_and_goes_with_its_destinations_other_dead() {
    let (server, chat, _socket, ids) = with_dead_jobs().await;
    let system = server.system();
    let carried = json!({"conversation_id": chat.id, "seq": 3, "type": "message.created", "message_seq": 3});
    let found = system.get(&format!("/admin/v1/outbox?id={}", ids[1])).await.items();
    assert_has(&json!(found), json!([{"id": ids[1], "carries": [carried]}]));
    assert_eq!(server.run("outbox list --id 7").await.unwrap(), "No such jobs.\n");
    system.get("/admin/v1/outbox?id=7&state=dead").await.invalid("id");
    assert_eq!(
        server.run("outbox discard --destination push").await.unwrap(),
        "Discarded 3 events in 3 jobs.\n"
    );
}

#[tokio::test]
async fn a_failing_webhook_shows_its_error_and_its_age_through_a_replay_and_is_not_replayed_once_removed() {
    let hooks = Hooks::start().await;
    hooks.answer(|_| 500);
    let webhooks = json!([hooks.setting("backend", &["message.created"])]).to_string();
    let mut server = Server::alone(&[("WEBHOOKS", &webhooks)]).await;
    let (ann, _, chat) = server.chatting().await;
    ann.say(&chat, "one").await;
    let backlog = async |server: &Server| server.status().await["outbox"]["webhook:backend"].take();
    eventually("an error", async || {
        backlog(&server).await["last_error"].as_str().is_some_and(|error| error.contains("500"))
    })
    .await;
    assert!(
        server
            .run("status")
            .await
            .unwrap()
            .contains("Warning: jobs of webhook:backend have failed: it answered 500")
    );

    // An id holds the time at which its job was made, in milliseconds above its low bits.
    server.stop().await;
    let age = "UPDATE outbox SET job_id = job_id - (60000 << 20), created_at = created_at - 60000, state = 4, lease_owner = NULL \
               WHERE destination = 'webhook:backend' AND state <> 3";
    server.store.execute(age).await;
    server.launch().await;
    let dead = json!({"destination": "webhook:backend", "state": "dead"});
    assert_eq!(replay(&server, dead.clone()).await, [1]);
    assert!(backlog(&server).await["oldest_seconds"].as_f64() > Some(60.0));

    server.stop().await;
    server.store.execute("UPDATE outbox SET state = 4, lease_owner = NULL, due_at = 1 WHERE destination = 'webhook:backend' AND state <> 3").await;
    server.set("WEBHOOKS", "");
    server.launch().await;
    let system = server.system();
    assert_has(&backlog(&server).await, json!({"dead": 1, "unconfigured": true}));
    let ids = pluck(&system.get("/admin/v1/outbox?state=dead").await.items(), "/id");
    for body in [dead, json!({"ids": ids})] {
        system.post(REPLAY, body).await.invalid("webhook:backend is not in this replica's settings");
    }
    assert_eq!(server.run("outbox replay --dead").await.unwrap(), "Replaying 0 events in 0 jobs.\n");
}

#[tokio::test]
async fn a_replay_that_is_unclear_is_refused_with_the_reason() {
    let server = Server::start().await;
    let system = server.system();
    let now = "2030-01-31T09:00:00Z";
    for (body, cause) in [
        (json!({}), "exactly one"),
        (json!({"destination": "push"}), "exactly one"),
        (json!({"destination": "push", "state": "dead", "since": now}), "exactly one"),
        (json!({"state": "dead"}), "destination: required"),
        (json!({"destination": "moon", "state": "dead"}), "destination"),
        (json!({"destination": "push", "state": "done"}), "only `dead`"),
        (json!({"destination": "push", "ids": ["1"]}), "not with `ids`"),
        (json!({"ids": []}), "1 to 1000"),
        (json!({"ids": Vec::from_iter((0..1001).map(|n| n.to_string()))}), "1 to 1000"),
        (json!({"ids": ["x"]}), "digits"),
        (json!({"ids": ["1"], "to_seq": 1}), "need `conversation_id`"),
        (json!({"ids": ["1"], "until": now}), "needs `since`"),
        (json!({"destination": "push", "conversation_id": "c", "from_seq": 2, "to_seq": 1}), "to_seq"),
        (json!({"destination": "push", "since": now, "until": "2029-01-31T09:00:00Z"}), "until"),
        (json!({"destination": "push", "since": "yesterday"}), "since"),
        (json!({"destination": "push", "since": now, "cursor": "x"}), "cursor"),
        (json!({"destination": "push", "since": now, "limit": 0}), "limit"),
    ] {
        system.post(REPLAY, body).await.invalid(cause);
    }
    system.post(REPLAY, json!({"destination": "push", "conversation_id": "c"})).await.no_conversation();
    system.post(DISCARD, json!({})).await.invalid("ids");
    server.user("ann").await.post(REPLAY, json!({"ids": ["1"]})).await.forbidden("role");
}

#[tokio::test]
async fn the_commands_list_replay_and_discard_as_tables_or_json() {
    let (server, chat, mut socket, ids) = with_dead_jobs().await;
    let run = async |arguments: &str| server.run(arguments).await.unwrap();
    let status = run("status").await;
    assert!(status.contains("OUTBOX      PENDING  OLDEST  DEAD\nmembership  0        -       0\npush        0        -       3\n"), "{status}");
    assert_has(&run("status --json").await.parse().unwrap(), json!({"outbox": {"push": {"dead": 3}}}));

    let listed = run("outbox list --state dead --limit 2").await;
    let lines: Vec<_> = listed.lines().collect();
    assert!(
        lines[1].starts_with(&format!("{}  push         dead   1       1 ", ids[0]))
            && lines[1].ends_with("refused"),
        "{listed}"
    );
    assert_eq!(lines[3..], ["", "There are more; raise --limit to see them."]);
    let api = server.system().get("/admin/v1/outbox?state=dead").await.ok();
    assert_eq!(run("outbox list --state dead --json").await.parse::<Value>().unwrap(), api);

    assert_eq!(run("outbox replay --dead --dry-run").await, "Would replay 3 events in 3 jobs.\n");
    assert_eq!(
        run("outbox replay --since 2020-01-01T00:00:00Z --dry-run").await,
        "Would replay 4 events in 4 jobs.\n"
    );
    assert_eq!(run(&format!("outbox replay {}", ids[0])).await, "Replaying 1 event in 1 job.\n");
    assert_eq!(socket.text().await, "one");
    assert!(server.run(&format!("outbox discard {}", ids[0])).await.unwrap_err().contains("is not dead"));
    assert_eq!(
        run(&format!("outbox discard {} {}", ids[1], ids[2])).await,
        "Discarded 2 events in 2 jobs.\n"
    );
    assert_eq!(run("outbox list --state dead").await, "No such jobs.\n");
    let replayed =
        run(&format!("outbox --json replay --conversation {} --from-seq 3 --to-seq 3", chat.id)).await;
    assert_has(&replayed.parse().unwrap(), json!({"events": 1}));
    assert_eq!(socket.text().await, "two");

    let keyless =
        finish(binary().current_dir(server.store.folder.path()).args(["status", "--data-dir", "none"])).await;
    assert!(
        keyless.unwrap_err().contains("TIDINGS_ADMIN_KEY")
            && !server.store.folder.path().join("none").exists()
    );
}
