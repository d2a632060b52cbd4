//! Slack's exports, as untidy as real ones, and the user map.

use super::*;

const USERS: &str = r#"[
    {"id": "U1", "name": "ann", "profile": {"real_name": "Ann Lee", "email": "Ann@example.com"}},
    {"id": "U2", "name": "bo", "profile": {"real_name": "Bo"}}
]"#;

/// Seconds after 09:00 on 4 March 2021.
fn ts(seconds: u32) -> String {
    format!("{}.000100", 1_614_848_400 + seconds)
}

fn said(seconds: u32, user: &str, text: &str) -> Value {
    json!({"type": "message", "ts": ts(seconds), "user": user, "text": text})
}

fn with(mut entry: Value, more: Value) -> Value {
    entry.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    entry
}

fn tidy_export(entries: Value) -> Files {
    let channels = json!([{"id": "C1", "name": "general", "creator": "U1", "members": ["U1", "U2"]}]);
    vec![file("users.json", USERS), file("channels.json", channels), file("general/2021-03-04.json", entries)]
}

fn untidy_export() -> Files {
    let channels = json!([
        {"id": "C1", "name": "caf\u{e9}", "created": "1600000000", "creator": "U2", "members": ["U1", "U2"], "topic": {"value": "a &amp; b"}},
        {"name": "no id"},
    ]);
    let reactions = json!([{"name": "+1::skin-tone-2", "users": ["U2"], "count": 1}, {"name": "parrot-wave", "users": ["U9"], "count": 3}]);
    let root = with(
        said(10, "U1", "<@U2> see <https://a.example|this> &lt;3 :tada:"),
        json!({"thread_ts": ts(10), "reactions": reactions, "pinned_to": ["C1"]}),
    );
    let link = "https://files.example/F2/b.pdf?t=xoxe-secret";
    let files = json!([{"id": "F1", "name": "a.txt", "mimetype": "text/plain"}, {"id": "F2", "name": "b.pdf", "url_private": link}, {"id": "F3", "mode": "tombstone"}]);
    let first_day = json!([
        said(30, "U1", &"word ".repeat(30)),
        with(said(1, "U2", "joined"), json!({"subtype": "channel_join"})),
        root,
        with(said(0, "U2", "bad time"), json!({"ts": "soon"})),
        {"ts": ts(40), "subtype": "bot_message", "bot_id": "B1", "username": "CI", "text": "CI", "attachments": [{"fallback": "passed"}],
         "blocks": [{"type": "section", "text": {"text": "Build 7"}}]},
        with(said(50, "U1", ""), json!({"files": files})),
        with(said(60, "U1", "This message was deleted."), json!({"subtype": "tombstone"})),
        said(61, "U1", ""),
    ]);
    let second_day = json!([
        root,
        said(10, "U2", "same ts"),
        with(said(20, "U2", "reply"), json!({"thread_ts": ts(10), "edited": {"ts": ts(99)}})),
        with(said(70, "U2", "orphan"), json!({"thread_ts": ts(5)})),
    ]);
    vec![
        file("__MACOSX/Team export/._users.json", "\0\0"),
        file("Team export/.DS_Store", "\0"),
        file("Team export/cafe\u{301}/2021-03-05.json", format!("\u{feff}{second_day:#}")),
        file("Team export/cafe\u{301}/2021-03-04.json", format!("{first_day:#}")),
        file(
            "Team export/cafe\u{301}/2021-03-06.json",
            format!(
                "[\n{},\n{{\"ts\": \"16",
                said(80, "U1", "before the cut").to_string().replace(" cut", r" cut \ud83d")
            ),
        ),
        file("Team export/__uploads/F1/a.txt", "content"),
        file("Team export/__uploads/F9/users.json", json!({"type": "user", "data": {"id": "U1"}})),
        file("Team export/D1/2021-03-04.json", json!([said(1, "U2", "psst")])),
        file("Team export/channels.json", channels),
        file(
            "Team export/dms.json",
            json!([{"id": "D1", "members": ["U1", "U2"]}, {"id": "D2", "members": ["U1"]}]),
        ),
        file("Team export/users.json", USERS),
    ]
}

#[tokio::test]
async fn an_untidy_zip_is_imported_and_all_that_changes_is_reported() {
    let server = Server::with(&[("LIMITS__TEXT_BYTES", "100")]).await;
    let scratch = tempfile::tempdir().unwrap();
    let (zip, log) = (scratch.path().join("export.zip"), scratch.path().join("problems.jsonl"));
    write_zip(&zip, &untidy_export());
    let report = import(&server, &zip, &["--problems", log.to_str().unwrap()]).await;
    let expected = json!({
        "unreadable": 2, "empty": 1, "duplicate": 1, "notice": 1, "shared_id": 1, "bad_time": 1, "no_root": 1, "split": 1,
        "reactions_missing": 2, "custom_emoji": 2, "file_link": 1, "file_missing": 1, "placeholder_user": 2, "kind_changed": 1,
    });
    assert_eq!(problems(&report), expected, "{report:#}");
    assert_has(&report, json!({"format": "slack", "messages": {"imported": 11}, "reactions": 2, "files": 1}));
    let cut = &report["problems"]["unreadable"]["places"][1];
    assert!(cut.as_str().unwrap().starts_with("Team export/café/2021-03-06.json, line 3"), "{cut}");
    assert_eq!(fs::read_to_string(log).unwrap().lines().count(), 18);

    let ann = server.user("U1").await;
    let messages = history(&ann, "C1").await;
    let expected = json!([
        {"text": "@Bo see this (https://a.example) <3 🎉", "sender": "U1", "mentions": ["U2"], "pinned": true, "reply_count": 1,
         "reactions": {"👍🏻": 1, "parrot-wave": 1}, "created_at": "2021-03-04T09:00:10.000Z"},
        {"text": "bad time", "created_at": "2021-03-04T09:00:10.000Z"},
        {"text": "same ts"},
        {"text": "reply", "thread": messages[0]["seq"], "edited_at": "2021-03-04T09:01:39.000Z"},
        {"text": "word ".repeat(20)},
        {"text": "word ".repeat(10)},
        {"text": "CI\nBuild 7\npassed", "sender": "B1"},
        {"text": "b.pdf (https://files.example/F2/b.pdf)\nA file (this file was not imported)", "attachments": [{"name": "a.txt"}]},
        {"text": null, "recalled_at": "2021-03-04T09:01:00.000Z"},
        {"text": "orphan", "thread": null},
        {"text": "before the cut \u{fffd}"},
    ]);
    assert_has(&json!(messages), expected);
    assert_eq!(ann.download(&messages[7]["attachments"][0]).await.text, "content");
    let inbox = json!([
        {"id": "D2", "kind": "group"},
        {"id": "C1", "name": "café", "metadata": {"topic": "a & b"}, "created_at": "2020-09-13T12:26:40.000Z", "me": {"unread_count": 0}},
        {"id": "D1", "kind": "direct", "last_message": {"text": "psst"}, "me": {"unread_count": 0}},
    ]);
    assert_has(&json!(ann.get("/v1/conversations").await.items()), inbox);
    assert_eq!(
        pluck(&ann.get("/v1/conversations/C1/members").await.items(), "/role"),
        json!(["member", "owner"])
    );
    assert_eq!(ann.get("/v1/users/B1").await.ok()["name"], "CI");
    assert!(!ann.get("/v1/me").await.text.contains("example.com"), "an e-mail address is in the profile");
    server.await_drained().await;
    assert_eq!(server.audit().await, Vec::<Value>::new());

    let again = import(&server, folder_of(&untidy_export()).path(), &[]).await;
    assert_has(
        &again,
        json!({"users": {"imported": 0}, "members": {"imported": 0}, "messages": {"imported": 0, "skipped": 11}}),
    );
}

#[tokio::test]
async fn a_later_export_adds_only_what_is_new() {
    let server = Server::start().await;
    let system = server.system();
    let import_of =
        async |entries: Value| import(&server, folder_of(&tidy_export(entries)).path(), &[]).await;
    import_of(json!([
        said(10, "U1", "root"),
        said(11, "U9", "erased"),
        said(12, "U1", &"long ".repeat(9000)),
        said(13, "U2", "typo")
    ]))
    .await;
    system.put("/v1/users/U1", json!({"name": "Annie"})).await.ok();
    system.post("/v1/conversations/C1/members", json!({"users": ["staff"]})).await.expect(204);
    system.delete("/v1/users/U9").await.expect(202);
    eventually("the erasure", async || system.get("/v1/users/U9").await.status == 404).await;

    // It covers only a range of dates, and so lacks the thread's root.
    let reply = with(said(20, "U2", "reply"), json!({"thread_ts": ts(10)}));
    let deleted = with(said(12, "U1", ""), json!({"subtype": "tombstone"}));
    let edited = with(said(13, "U2", "fixed"), json!({"edited": {"ts": ts(14)}}));
    let report = import_of(json!([
        said(11, "U9", "erased"),
        said(15, "U9", "also"),
        said(5, "U2", "late"),
        reply,
        deleted,
        edited
    ]))
    .await;
    assert_eq!(report["messages"], json!({"imported": 2, "skipped": 3}));
    assert_eq!(
        problems(&report),
        json!({"erased_user": 2, "late": 1, "removed_since": 1, "deleted_since": 1, "edited_since": 1})
    );
    let ann = server.user("U1").await;
    let messages = history(&ann, "C1").await;
    assert_eq!(pluck(&messages, "/text"), json!(["root", null, null, null, null, "typo", "late", "reply"]));
    assert_eq!(messages[0]["reply_count"], 1);
    system.acting_as("staff").get("/v1/conversations/C1").await.no_conversation();
    assert_eq!(ann.get("/v1/me").await.ok()["name"], "Annie");
    system.get("/v1/users/U9").await.expect(404);

    ann.post("/v1/conversations/C1/messages", json!({"text": "live"})).await.expect(201);
    system.delete("/v1/conversations/C1/members/U2").await.expect(204);
    let report = import_of(json!([said(10, "U1", "root"), said(30, "U1", "too late")])).await;
    assert_eq!(problems(&report), json!({"live_conversation": 2}));
    assert_has(&report, json!({"messages": {"imported": 0, "skipped": 1}, "members": {"imported": 0}}));
}

#[tokio::test]
async fn history_goes_into_a_conversation_of_the_app_only_if_nobody_new_would_see_it() {
    let server = Server::start().await;
    let system = server.system();
    let export = folder_of(&tidy_export(json!([said(1, "U1", "private")])));
    let own = system.create(json!({"kind": "group", "id": "C1", "members": ["U1", "stranger"]})).await;
    assert_eq!(problems(&import(&server, export.path(), &[]).await), json!({"renamed": 1}));
    assert_eq!(system.history(&own).await.len(), 0);
    system.delete(&format!("{own}/members/stranger")).await.expect(204);
    assert_eq!(import(&server, export.path(), &[]).await["messages"], json!({"imported": 0, "skipped": 1}));

    let server = Server::with(&[("RETENTION__MESSAGE_SECONDS", "86400")]).await;
    server.system().create(json!({"kind": "group", "id": "C1", "members": ["U1"]})).await;
    let report = import(&server, export.path(), &[]).await;
    assert_eq!((&report["conversations"]["skipped"], problems(&report)), (&json!(1), json!({"expired": 1})));
}

#[tokio::test]
async fn a_user_map_is_read_as_spreadsheets_save_it() {
    let server = Server::start().await;
    let export = folder_of(&tidy_export(json!([said(1, "U1", "<@U2>")])));
    let map = export.path().join("map.csv");
    let flags = ["--user-map", map.to_str().unwrap(), "--tenant", "acme"];
    let utf16 = Vec::from_iter("\u{feff}U1\tann\r\nU2\tbó\r\n".encode_utf16().flat_map(u16::to_le_bytes));
    let forms: [&[u8]; 6] = [
        "U1,ann\nU2,bó".as_bytes(),
        "\u{feff}sep=;\r\nSlack;Ours\r\n\"U1\"; ann ;\r\n;;\r\nU2;bó;\r\n".as_bytes(),
        "Users,,\n,,\nNew ID,Note,Slack user ID\nann,\"a, b\",U1\nbó,,U2\n".as_bytes(),
        "ann@EXAMPLE.com, \"ann\"\r@bo,bó\r".as_bytes(),
        ",U1,ann\n,U2,bó\n,U1,ann\n".as_bytes(),
        &utf16,
    ];
    for (index, form) in forms.into_iter().enumerate() {
        fs::write(&map, form).unwrap();
        let report = try_import(&server, export.path(), &flags).await.unwrap();
        let users = if index == 0 {
            json!({"imported": 2, "skipped": 0})
        } else {
            json!({"imported": 0, "skipped": 2})
        };
        assert_eq!((&report["users"], problems(&report)), (&users, json!({})), "form {index}");
    }
    let ann = server.client_in("acme", "ann");
    assert_has(&json!(history(&ann, "C1").await), json!([{"sender": "ann", "mentions": ["bó"]}]));

    for (form, cause) in [
        (&b"U1,anna\nU1,annie\n"[..], "line 2: an earlier row"),
        (b"U1,1.23457E+11\n", "line 1: 1.23457E+11 is a number"),
        (b"U1,b\xf3\n", "not UTF-8"),
        (b"U1,anna,x\n", "head the two"),
        (b"a1,U1\n", "swap the columns"),
        (b"X1,anna\n", "names a user"),
        (b"U1\n", "no row with two columns"),
    ] {
        fs::write(&map, form).unwrap();
        let error = try_import(&server, export.path(), &flags).await.unwrap_err();
        assert!(error.contains(cause), "{error}");
    }
}

#[tokio::test]
async fn a_changed_user_map_shows_nothing_to_the_wrong_user() {
    let server = Server::start().await;
    let import_with = async |map: &str, entries: Value| {
        let mut files = tidy_export(json!([]));
        files.extend([
            file("dms.json", json!([{"id": "D1", "members": ["U1", "U2"]}])),
            file("D1/2021-03-04.json", entries),
            file("map", map),
        ]);
        let export = folder_of(&files);
        import(&server, export.path(), &["--user-map", export.path().join("map").to_str().unwrap()]).await
    };
    import_with("U1,eve\nU2,b", json!([said(1, "U2", "first")])).await;
    let report = import_with("U1,a\nU2,b", json!([said(1, "U2", "first"), said(2, "U2", "second")])).await;
    assert_eq!(problems(&report), json!({"renamed": 1, "removed_since": 1}));
    assert_eq!(pluck(&history(&server.user("eve").await, "D1").await, "/text"), json!(["first"]));
    let report = import_with("U1,U1", json!([])).await;
    assert!(report["problems"]["refused"].to_string().contains("is the user map the same?"), "{report}");
    assert_eq!(
        pluck(&server.system().get("/v1/conversations/C1/members").await.items(), "/user"),
        json!(["b", "a"])
    );
}

#[tokio::test]
async fn what_is_no_archive_is_refused_with_its_cause() {
    let server = Server::start().await;
    let scratch = folder_of(&vec![file("notes.json", "[{}]"), file("cut.zip", "PK\u{3}\u{4}")]);
    let path = |name: &str| scratch.path().join(name);
    write_zip(&path("slack.zip"), &tidy_export(json!([])));
    // The first entry of the directory is made to claim 2 GB.
    let mut bomb = fs::read(path("slack.zip")).unwrap();
    let entry = bomb.windows(4).position(|start| start == b"PK\x01\x02").unwrap();
    bomb[entry + 24..entry + 28].copy_from_slice(&(2_000_000_000_u32).to_le_bytes());
    fs::write(path("bomb.zip"), &bomb).unwrap();
    for (name, flags, cause) in [
        ("absent", &[][..], "cannot read"),
        ("notes.json", &[], "no format that Tidings imports"),
        ("cut.zip", &[], "damaged or incomplete"),
        ("bomb.zip", &[], "would unpack to"),
        ("slack.zip", &["--problems", path("slack.zip").to_str().unwrap()], "is no list of problems"),
        ("/dev/null", &[], "not a pipe"),
        ("slack.zip", &["--from", "stream"], "this is in the slack format"),
    ] {
        let error = try_import(&server, &path(name), flags).await.unwrap_err();
        assert!(error.contains(cause), "{error}");
    }
    assert_eq!(server.store.number("SELECT COUNT(*) FROM users").await, 0);

    // One that claims less than it holds is read no further.
    bomb[entry + 24..entry + 28].copy_from_slice(&9_u32.to_le_bytes());
    fs::write(path("bomb.zip"), &bomb).unwrap();
    let report = try_import(&server, &path("bomb.zip"), &["--dry-run"]).await.unwrap();
    assert_eq!(problems(&report), json!({"unreadable": 1, "placeholder_user": 2}));
}
