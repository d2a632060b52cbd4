//! The outbox as an operator sees it. Its state machine is tested beside its code.

use crate::support::*;

const RUN_AGAIN: &str = "UPDATE outbox SET state = 1, due_at = 0 WHERE destination = 'push'";

#[tokio::test]
async fn each_commit_has_a_job_that_names_its_events_and_holds_no_content() {
    let server = Server::start().await;
    let ann = server.user("ann").await;
    let system = server.system();
    let chat = ann.group(&[]).await;
    ann.say(&chat, "private words").await;
    server.await_drained().await;

    let jobs = system.list("/admin/v1/outbox?state=done&destination=push&limit=1").await;
    let job =
        |event: &Value| json!({"state": "done", "events": [event["id"]], "attempts": 1, "last_error": null});
    assert_has(&json!(jobs), ann.events(&chat).await.iter().map(job).collect());
    assert!(jobs[0]["id"].is_string() && !json!(jobs).to_string().contains("private"));
    assert_eq!(system.get("/admin/v1/outbox").await.items().len(), 3);
    assert_eq!(server.metric("tidings_outbox_claims_total").await, 0, "the hot path claims nothing");
    system.get("/admin/v1/outbox?destination=moon").await.invalid("destination");

    let status = system.get("/admin/v1/status").await.ok();
    let idle = json!({"pending": 0, "dead": 0, "oldest_seconds": 0.0});
    let database = json!({"kind": server.store.pick("sqlite", "mysql"), "state": "up"});
    assert_has(
        &status,
        json!({"outbox": {"push": idle, "membership": idle}, "dependencies": {"database": database}}),
    );
    let replicas = status["replicas"].as_array().unwrap();
    assert!(replicas.iter().any(|replica| replica["id"] == status["replica"]));
    assert_eq!((replicas.len(), &status["warnings"]), (Profile::current().replicas(), &json!([])));
}

#[tokio::test]
async fn a_job_under_anothers_lease_shows_as_pending_until_it_is_taken_over() {
    let server = Server::start().await;
    let ann = server.user("ann").await;
    let system = server.system();
    ann.group(&[]).await;
    server.await_drained().await;
    let lease = "UPDATE outbox SET state = 2, lease_owner = 'gone', due_at = due_at + 3600000, created_at = created_at - 60000";
    server.store.execute(lease).await;

    let push = &system.get("/admin/v1/status").await.ok()["outbox"]["push"];
    assert!(push["pending"] == 1 && push["oldest_seconds"].as_f64().unwrap() >= 60.0, "{push}");
    let pending = system.get("/admin/v1/outbox?state=pending&destination=push").await.items();
    assert_has(&json!(pending), json!([{"state": "published", "lease_owner": "gone"}]));

    server.store.execute("UPDATE outbox SET due_at = 0").await;
    server.await_drained().await;
    assert_eq!(pluck(&system.get("/admin/v1/outbox?state=done").await.items(), "/attempts"), json!([2, 2]));
}

#[tokio::test]
async fn damaged_events_and_jobs_go_dead_visibly_and_outlive_retention() {
    let mut server = Server::with(&[("OUTBOX__TRIES", "2")]).await;
    let ann = server.user("ann").await;
    let system = server.system();
    let chat = ann.group(&[]).await;
    ann.say(&chat, "damaged").await;
    ann.say(&chat, "sound").await;
    server.await_drained().await;
    for statement in [
        "UPDATE events SET recipients = x'ff' WHERE seq = 2",
        "UPDATE outbox SET state = 1, due_at = 0, events = x'ff' WHERE destination = 'membership'",
        RUN_AGAIN,
    ] {
        server.store.execute(statement).await;
    }
    let settled = |error| json!({"pending": 0, "dead": 1, "oldest_seconds": 0.0, "last_error": error});
    let settled = json!({
        "push": settled("cannot decode the event's recipients"),
        "membership": settled("cannot decode the job's events"),
        "search": {"pending": 0, "dead": 0, "oldest_seconds": 0.0},
    });
    eventually("two deaths", async || system.get("/admin/v1/status").await.ok()["outbox"] == settled).await;
    let dead = system.get("/admin/v1/outbox?state=dead").await.items();
    let expected = json!([
        {"destination": "membership", "events": [], "last_error": "cannot decode the job's events"},
        {"events": [ann.events(&chat).await[1]["id"]], "last_error": "cannot decode the event's recipients"},
    ]);
    assert_has(&json!(dead), expected);
    eventually("their count", async || server.metric("tidings_outbox_deaths_total").await == 2).await;

    server.set("RETENTION__DONE_JOBS_SECONDS", "0.01");
    server.stop().await;
    server.launch().await;
    eventually("retention", async || system.get("/admin/v1/outbox").await.items() == dead).await;
}
