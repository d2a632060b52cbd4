//! Stream's import format.

use super::*;

fn records() -> Vec<Value> {
    let long_id = "x".repeat(200);
    let message = |id: &str, kind: &str, user: &str, minute: u32| json!({"id": id, "channel_type": kind, "channel_id": "general", "user": user, "text": id, "created_at": format!("2022-01-01T01:{minute:02}:00+0100")});
    let changed = |mut item: Value, field: &str, value: Value| {
        item[field] = value;
        item
    };
    let pair = json!(["cy", long_id]);
    [
        ("reaction", json!({"message_id": "one", "type": "like", "user_id": "bo"})),
        ("reaction", json!({"message_id": "absent", "type": "like", "user_id": "bo"})),
        ("message", changed(message("reply", "messaging", "bo", 2), "parent_id", json!("one"))),
        ("message", changed(message("one", "messaging", "ann", 1), "order", json!(17))),
        ("message", changed(message("deleted", "messaging", "ann", 3), "deleted_at", json!("2022-01-02 00:00"))),
        ("message", message("truncated", "team", "ann", 1)),
        ("message", changed(message("private", "messaging", "ann", 4), "restricted_visibility", json!(["ann"]))),
        ("message", message("other team", "team", "ann", 5)),
        ("message", json!({"id": "timeless", "channel_type": "messaging", "channel_member_ids": pair, "user": "cy", "text": "hi"})),
        ("user", json!({"id": "ann", "name": "Ann", "teams": ["red", "blue"], "role": "user", "plan": "pro"})),
        ("user", json!({"id": "bo", "teams": ["red"], "blocked_user_ids": ["ann"]})),
        ("user", json!({"id": "cy"})),
        ("user", json!({"id": long_id})),
        ("channel", json!({"id": "general", "type": "messaging", "team": "red", "created_by": "ann"})),
        ("channel", json!({"id": "general", "type": "team", "team": "blue", "frozen": true, "truncated_at": "2022-01-01T00:02:00Z"})),
        ("channel", json!({"type": "messaging", "member_ids": [long_id, "cy"], "created_at": "2020-01-01T00:00:00Z"})),
        ("member", json!({"channel_id": "general", "channel_type": "messaging", "user_id": "ann"})),
        ("member", json!({"channel_id": "general", "channel_type": "messaging", "user_id": "bo", "is_moderator": true, "hide_messages_before": "2022-01-01T00:02:00Z"})),
        ("member", json!({"channel_id": "general", "user_id": "cy", "invited": true})),
        ("member", json!({"channel_id": "general", "channel_type": "team", "user_id": "ann"})),
        ("member", json!({"channel_id": "general"})),
        ("device", json!({"id": "1", "user_id": "ann"})),
    ]
    .map(|(kind, item)| json!({"type": kind, "item": item}))
    .into()
}

#[tokio::test]
async fn an_array_and_lines_give_the_same_and_teams_become_tenants() {
    let server = Server::start().await;
    let lines = Vec::from_iter(records().iter().map(Value::to_string)).join("\r\n");
    let folder =
        folder_of(&vec![file("array.json", format!("{:#}", json!(records()))), file("lines.txt", lines)]);
    let report = import(&server, &folder.path().join("array.json"), &[]).await;
    let expected = json!({"unreadable": 1, "unsupported": 1, "hidden": 3, "bad_time": 1, "reactions_missing": 1, "tenant_user": 1, "renamed": 2});
    assert_eq!(problems(&report), expected, "{report:#}");
    assert_has(
        &report,
        json!({"format": "stream", "messages": {"imported": 5}, "members": {"imported": 5}, "blocks": 1}),
    );
    let again = import(&server, &folder.path().join("lines.txt"), &[]).await;
    assert_has(&again, json!({"conversations": {"imported": 0}, "messages": {"imported": 0, "skipped": 5}}));

    let ann = server.client_in("red", "ann");
    assert_has(
        &ann.get("/v1/me").await.ok(),
        json!({"name": "Ann", "metadata": {"plan": "pro", "role": null}}),
    );
    let expected = json!([
        {"text": "one", "metadata": {"order": 17}, "reactions": {"like": 1}, "reply_count": 1, "created_at": "2022-01-01T00:01:00.000Z"},
        {"text": "reply"},
        {"text": null, "recalled_at": "2022-01-01T00:03:00.000Z"},
    ]);
    assert_has(&json!(history(&ann, "general").await), expected);
    assert_eq!(
        pluck(&ann.get("/v1/conversations/general/members").await.items(), "/role"),
        json!(["admin", "owner"])
    );
    assert_eq!(
        pluck(&history(&server.client_in("red", "bo"), "general").await, "/text"),
        json!(["reply", null])
    );
    assert_eq!(ann.get("/v1/conversations").await.items().len(), 1);
    let in_blue = server.client_in("blue", "ann@blue").get("/v1/conversations").await.items();
    assert_has(
        &json!(in_blue),
        json!([{"tenant": "blue", "posting": "nobody", "last_message": {"sender": "ann@blue"}}]),
    );
    let direct =
        json!([{"kind": "direct", "last_message": {"text": "hi", "created_at": "2020-01-01T00:00:00.000Z"}}]);
    assert_has(&json!(server.user("cy").await.get("/v1/conversations").await.items()), direct);

    // A top-up need not list the channel again.
    let item = json!({"id": "new", "channel_id": "general", "user": "bo", "text": "new", "created_at": "2023-01-01T00:00:00Z"});
    let top_up = folder_of(&vec![file("new.jsonl", json!({"type": "message", "item": item}))]);
    assert_eq!(problems(&import(&server, top_up.path(), &[]).await), json!({}));
    assert_eq!(history(&ann, "general").await[3]["text"], "new");
}
