//! Our own format, as a team's script writes it.

use super::*;

#[tokio::test]
async fn flawed_records_are_named_and_a_corrected_file_adds_them() {
    let server = Server::start().await;
    let records = r#"{"type":"export","data":{"format":1}}
{"type":"conversation","data":{"id":"a","kind":"private"}}
{"type":"message","data":{"conversation_id":"a","id":"1","text":"waits","created_at":"2021-03-04T05:06:07Z"}}
{"type":"conversation","data":{"id":"b","kind":"group","dissolved":true}}
{"type":"message","data":{"conversation_id":"b","id":"1","text":"offset","created_at":"2021-03-04 05:06:07+0100"}}
{"type":"message","data":{"conversation_id":"b","id":"2","text":"soon","created_at":"soon","files":[{"name":"x","path":"../outside"}]}}
{"type":"message","data":{"conversation_id":"b","id":"3","text":"deleted","deleted_at":"2021-03-05T00:00:00Z"}}
{"type":"message","data":{"conversation_id":"b","id":"4","mentions":"secret words"}}
"#;
    let folder = folder_of(&vec![file("in/all.jsonl", records), file("outside", "not to be read")]);
    let report = import(&server, &folder.path().join("in"), &[]).await;
    assert_eq!(problems(&report), json!({"unreadable": 5, "bad_time": 1, "file_missing": 1}));
    let places = report["problems"]["unreadable"]["places"].to_string();
    for cause in [
        "line 2: kind: unknown variant",
        "unknown field `deleted_at`",
        "line 8: mentions: invalid type",
        "`end`",
    ] {
        assert!(places.contains(cause) && !places.contains("secret"), "{cause} in {places}");
    }
    let system = server.system();
    system.get("/v1/conversations/b").await.no_conversation();
    let expected =
        json!([{"created_at": "2021-03-04T04:06:07.000Z"}, {"text": "soon\nx (this file was not imported)"}]);
    assert_has(&json!(history(&system, "b").await), expected);

    system.delete("/v1/conversations/b?purge=true").await.expect(204);
    let corrected = folder_of(&vec![file("all.jsonl", records.replace("private", "group"))]);
    let report = import(&server, corrected.path(), &[]).await;
    assert_has(&report, json!({"conversations": {"imported": 1}, "messages": {"imported": 1, "skipped": 2}}));
    assert_eq!(history(&system, "a").await[0]["text"], "waits");

    let newer = folder_of(&vec![file("all.jsonl", records.replace(r#""format":1"#, r#""format":2"#))]);
    assert!(try_import(&server, newer.path(), &[]).await.unwrap_err().contains("has format 2"));
}
