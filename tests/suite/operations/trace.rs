//! Finding a message that did not arrive, and tracing it to each device.

use crate::support::*;

#[tokio::test]
async fn a_message_is_found_by_its_client_id_and_traced_to_each_device() {
    let server = Server::start().await;
    let [ann, bo, cy] = server.users(["ann", "bo", "cy/é"]).await;
    let system = server.system();
    let chat = ann.group(&[&bo, &cy]).await;
    let (mut online, mut silent) = (bo.connect("online").await, bo.connect("silent").await);
    drop(bo.connect("offline").await);
    server.await_device("bo", "offline", "online", json!(false)).await;
    let message = ann.send(&chat, json!({"text": "private", "client_id": "k 1"})).await.expect(201);
    let event = silent.event().await;
    online.follow(1).await;
    server.await_device("bo", "online", "acked", json!(2)).await;
    let _later = bo.connect("new").await;
    server.await_drained().await;

    let found = json!({"conversation_id": chat.id, "seq": 2, "sender": "ann", "client_id": "k 1", "created_at": message["created_at"]});
    assert_has(&json!(system.get("/admin/v1/messages?client_id=k%201").await.items()), json!([found]));
    let route = format!("/admin{chat}/messages/2/trace");
    let trace = system.get(&route).await;
    let states = [("online", "acked"), ("silent", "unacked"), ("offline", "waiting"), ("new", "skipped")];
    let recipients = json!([
        {"user": "ann", "user_seq": 2, "devices": []},
        {"user": "bo", "user_seq": 2, "devices": states.map(|(device, state)| json!({"device": device, "state": state}))},
        {"user": "cy/é", "user_seq": 2, "devices": []},
    ]);
    let jobs = json!([{"destination": "push", "state": "done", "events": [event["id"]]}]);
    assert_has(
        &trace.ok(),
        json!({"committed_at": message["created_at"], "jobs": jobs, "recipients": recipients, "next": null}),
    );
    assert!(!trace.text.contains("private"));

    let page = system.get(&format!("{route}?limit=2")).await.ok();
    let rest = system.get(&format!("{route}?cursor={}", page["next"].as_str().unwrap())).await.ok();
    assert_has(&rest["recipients"], json!([recipients[2]]));
    assert_has(&system.get(&format!("{route}?user=bo")).await.ok()["recipients"], json!([recipients[1]]));

    let shown = server.run(&format!("trace {} 2", chat.id)).await.unwrap();
    let table = "\
USER  USER SEQ  DEVICE   STATE
ann   2         -        has no device
bo    2         online   acked
bo    2         silent   unacked
bo    2         offline  waiting
bo    2         new      skipped (first connected later)
cy/é  2         -        has no device
";
    assert!(shown.starts_with("Committed at ") && shown.ends_with(table), "{shown}");
    assert_eq!(
        server.run(&format!("trace {} 2 --json", chat.id)).await.unwrap().parse::<Value>().unwrap(),
        trace.json
    );
    assert!(
        server
            .run("messages --recipient cy/é")
            .await
            .unwrap()
            .contains(&format!("{}  2    ann     k 1", chat.id))
    );
    assert!(server.run("devices bo").await.unwrap().contains("\noffline  no      -"));
    assert_eq!(
        server.run("devices cy/é").await.unwrap(),
        "This user has no device: none has connected, or all were removed.\n"
    );

    ann.delete(&chat).await.expect(204);
    system.get(&route).await.ok();
    for missing in [1, 9] {
        system.get(&format!("/admin{chat}/messages/{missing}/trace")).await.refused(404, "message_not_found");
    }
    system.get("/admin/v1/conversations/none/messages/2/trace").await.no_conversation();
    system.get(&format!("{route}?user=nobody")).await.refused(404, "user_not_found");
    ann.get(&route).await.forbidden("role");
}

#[tokio::test]
async fn a_lookup_combines_its_filters_and_pages_newest_first() {
    let server = Server::start().await;
    let [ann, bo, cy] = server.users(["ann", "bo", "cy"]).await;
    let system = server.system();
    let (with_bo, with_cy) = (ann.direct(&bo).await, ann.direct(&cy).await);
    let sends = [
        (&ann, &with_bo, "a"),
        (&bo, &with_bo, "b"),
        (&ann, &with_cy, "c"),
        (&cy, &with_cy, "a"),
        (&system, &with_cy, "' OR 1"),
    ];
    for (sender, chat, key) in sends {
        sender.send(chat, json!({"text": "x", "client_id": key})).await.expect(201);
    }
    server.store.execute("UPDATE events SET created_at = conversation_key * 60000 + seq * 1000").await;
    for (filter, expected) in [
        ("limit=2", json!(["' OR 1", "a", "c", "b", "a"])),
        ("limit=1&sender=ann", json!(["c", "a"])),
        ("limit=1&recipient=bo", json!(["b", "a"])),
        ("sender=ann&recipient=cy", json!(["c"])),
        ("client_id=a", json!(["a", "a"])),
        ("client_id=A", json!([])),
        ("client_id=%27%20OR%201", json!(["' OR 1"])),
        ("sender=cy&client_id=a", json!(["a"])),
        ("since=1970-01-01T00:02:03Z", json!(["' OR 1", "a"])),
        ("recipient=ann&since=1970-01-01T00:01:03Z&until=1970-01-01T00:02:02Z", json!(["c", "b"])),
        ("recipient=ann&since=1970-01-01T00:01:03Z", json!(["' OR 1", "a", "c", "b"])),
    ] {
        assert_eq!(
            pluck(&system.list(&format!("/admin/v1/messages?{filter}")).await, "/client_id"),
            expected,
            "{filter}"
        );
    }
    system.get("/admin/v1/messages?sender=nobody").await.refused(404, "user_not_found");
    system.get("/admin/v1/messages?since=today").await.invalid("since");
    system.get("/admin/v1/messages?text=x").await.invalid("text");
}

#[tokio::test]
async fn a_lookup_that_no_index_helps_reads_a_stretch_of_the_log_for_each_page() {
    let server = Server::start().await;
    let ann = server.user("ann").await;
    let system = server.system();
    let chat = ann.group(&[]).await;
    ann.say(&chat, "x").await;
    // 65,536 events. One stretch ends with 15,537, and the next begins with 15,536.
    let columns = "type, actor_key, commit_id, created_at, recipients";
    for doubling in 1..16 {
        let step = 1 << doubling;
        let copy = format!(
            "INSERT INTO events (conversation_key, seq, {columns}) SELECT 1, seq + {step}, {columns} FROM events"
        );
        server.store.execute(&copy).await;
    }
    let mark = "UPDATE events SET type = 1, actor_key = seq, client_id = 'k' WHERE seq IN (4, 15536, 15537)";
    server.store.execute(mark).await;
    let first = system.get("/admin/v1/messages?client_id=k").await;
    assert!(
        pluck(&first.items(), "/seq") == json!([15537]) && first.json["next"].is_string(),
        "{}",
        first.text
    );
    assert_eq!(pluck(&system.list("/admin/v1/messages?client_id=k").await, "/seq"), json!([15537, 15536, 4]));
    assert_eq!(server.run("messages --client-id k").await.unwrap().lines().count(), 4);
}

#[tokio::test]
async fn with_redis_away_a_trace_still_answers_and_says_what_it_cannot_tell() {
    let nowhere = Proxy::to("127.0.0.1:0").await;
    let server = Server::on(Store::sqlite(), &[("REDIS_URL", &format!("redis://{}", nowhere.address))]).await;
    let ann = server.user("ann").await;
    let chat = ann.group(&[]).await;
    let _socket = ann.connect("phone").await;
    ann.say(&chat, "x").await;
    let trace = server.system().get(&format!("/admin{chat}/messages/2/trace")).await.ok();
    assert_has(
        &trace,
        json!({"jobs": [{"state": "pending"}], "recipients": [{"devices": [{"state": "waiting"}]}]}),
    );
    assert!(
        server
            .run(&format!("trace {} 2", chat.id))
            .await
            .unwrap()
            .contains("the ledger cannot be read (Redis: ")
    );
}

#[tokio::test]
async fn users_are_found_by_id_username_or_name_and_shown_with_their_names() {
    let server = Server::with(&[("ACCOUNTS__ENABLED", "true")]).await;
    let system = server.system();
    let login =
        system.post("/v1/auth/register", json!({"username": "Casey", "password": "long enough"})).await.ok();
    let casey = login["user"].as_str().unwrap();
    for (id, name) in [("a1", "Ann Lee"), ("a2", "Ann Leeds"), ("a3", "Émile"), ("emile", "Casey")] {
        system.put(&format!("/v1/users/{id}"), json!({"name": name})).await.ok();
    }
    for (text, ids) in [
        (" a1\t", json!(["a1"])),
        ("emile", json!(["emile"])),
        ("CASEY ", json!([casey])),
        ("ann lee", json!(["a1"])),
        ("ann", json!(["a1", "a2"])),
        ("leeds", json!(["a2"])),
        ("%", json!([])),
    ] {
        assert_eq!(
            pluck(&system.get(&format!("/admin/v1/users?q={}", escaped(text))).await.items(), "/id"),
            ids,
            "{text}"
        );
    }
    system.get("/admin/v1/users?q=%20").await.invalid("q");

    let chat = system.create(json!({"kind": "group", "members": [casey, "a2"]})).await;
    system.send(&chat, json!({"text": "hi", "sender": casey})).await.expect(201);
    let found = server.run("messages --sender casey --recipient a2").await.unwrap();
    assert!(found.contains(&format!("{casey} (Casey)")), "{found}");
    let traced = server.run(&format!("trace {} 2 --user a2", chat.id)).await.unwrap();
    assert!(traced.contains("a2 (Ann Leeds)"), "{traced}");
    assert!(server.run("devices Leeds").await.unwrap_err().contains("did you mean a2 (Ann Leeds)?"));
    assert!(server.run("devices ann").await.unwrap_err().contains("a1 (Ann Lee), a2 (Ann Leeds)"));
}

#[tokio::test]
async fn a_trace_says_why_a_user_did_not_get_a_message_and_what_has_become_of_it() {
    let server = Server::start().await;
    let [ann, gone, late, stays, leaves, _] =
        server.users(["ann", "gone", "late", "stays", "leaves", "other"]).await;
    let system = server.system();
    let group = ann.group(&[&gone, &stays, &leaves]).await;
    let channel = ann.create(json!({"kind": "channel", "members": ["gone", "stays", "leaves"]})).await;
    for chat in [&group, &channel] {
        ann.remove(chat, &gone).await.expect(204);
        ann.say(chat, "third").await;
        ann.add(chat, &late).await.expect(204);
        ann.remove(chat, &leaves).await.expect(204);
        stays.mark_read(chat, 3).await.expect(204);
    }
    let trace = async |chat: &Conversation, user: &str| {
        system.get(&format!("/admin{chat}/messages/3/trace?user={user}")).await.ok()
    };
    for chat in [&group, &channel] {
        for (user, reason) in [("gone", "removed"), ("late", "joined_later"), ("other", "not_member")] {
            let absent = trace(chat, user).await["absent"].take();
            assert_has(&absent, json!({"user": user, "reason": reason, "has_read": false}));
            assert_eq!(absent["removed_at"].is_string(), reason == "removed");
        }
    }
    assert_has(
        &trace(&channel, "stays").await,
        json!({"in_channel": true, "absent": {"reason": "channel", "has_read": true}}),
    );
    assert_has(&trace(&group, "leaves").await["recipients"], json!([{"is_member": false, "may_see": false}]));
    assert_has(&trace(&group, "stays").await["recipients"], json!([{"may_see": true, "has_read": true}]));
    stays.hide(&group, &[3]).await.expect(204);
    assert_has(&trace(&group, "stays").await["recipients"], json!([{"is_member": true, "may_see": false}]));
    assert!(
        server
            .run(&format!("trace {} 3 --user gone", group.id))
            .await
            .unwrap()
            .contains("gone had left or been removed")
    );

    let empty = system.create(json!({"kind": "group"})).await;
    system.say(&empty, "to nobody").await;
    assert!(server.run(&format!("trace {} 2", empty.id)).await.unwrap().contains("had no members then"));

    ann.delete(&format!("{group}/messages/3")).await.expect(204);
    let recalled = trace(&group, "ann").await;
    assert!(recalled["recalled_at"].is_string() && recalled["expired"] == false);
    system.delete(&format!("{group}?purge=true")).await.expect(204);
    eventually("the purge", async || {
        server.store.number("SELECT COUNT(*) FROM events WHERE type < 0").await == 1
    })
    .await;
    assert_has(&trace(&group, "ann").await, json!({"expired": true, "recalled_at": null, "sender": "ann"}));
}

#[tokio::test]
async fn a_message_that_is_older_than_timelines_are_kept_is_found_and_said_to_be() {
    let server =
        Server::with(&[("RETENTION__TIMELINE_SECONDS", "0.1"), ("RETENTION__INTERVAL_SECONDS", "0.1")]).await;
    let (ann, _, chat) = server.chatting().await;
    ann.say(&chat, "old").await;
    let system = server.system();
    let route = format!("/admin{chat}/messages/2/trace?user=bo");
    eventually("its recipients to go", async || {
        system.get(&route).await.ok()["absent"]["reason"] == "too_old"
    })
    .await;
    assert_eq!(pluck(&system.get("/admin/v1/messages?sender=ann").await.items(), "/seq"), json!([2]));
}

#[tokio::test]
async fn a_lookup_around_a_time_gives_the_nearest_messages_whatever_its_filters() {
    let server = Server::start().await;
    let (ann, _, chat) = server.chatting().await;
    for _ in 2..=9 {
        ann.say(&chat, "x").await;
    }
    server.await_drained().await;
    server.store.execute("UPDATE events SET created_at = 1900000000000 + seq * 1000").await;
    for filter in ["", "sender=ann", "recipient=bo"] {
        let route = format!("/admin/v1/messages?limit=3&around=2030-03-17T17:46:44.400Z&{filter}");
        let page = server.system().get(&route).await;
        assert_eq!(
            (pluck(&page.items(), "/seq"), &page.json["next"]),
            (json!([4, 5, 3]), &Value::Null),
            "{filter}"
        );
    }
}
