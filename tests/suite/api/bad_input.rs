//! Malformed and oversized requests get an error that names the cause.

use futures_util::future::join_all;
use reqwest::Method;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};

use crate::support::*;

fn nested(levels: usize) -> String {
    format!(r#"{{"metadata":{}1{}}}"#, r#"{"a":"#.repeat(levels), "}".repeat(levels))
}

#[tokio::test]
async fn a_bad_body_is_refused_with_its_cause_and_harms_no_send_beside_it() {
    let server = Server::start().await;
    let [ann, bo] = server.users(["ann", "bo"]).await;
    let chat = ann.direct(&bo).await;
    let body = |value: Value| value.to_string().into_bytes();
    let cases: Vec<(Vec<u8>, u16, &str)> = vec![
        (br#"{"text": "x""#.into(), 400, "malformed JSON"),
        (br#"{"text": "x"} x"#.into(), 400, "malformed JSON"),
        (br#"["x"]"#.into(), 400, "object"),
        (b"{\"text\": \"\xff\"}".into(), 400, "UTF-8"),
        (br#"{"text": "\ud83d"}"#.into(), 400, "text: holds a lone surrogate"),
        (br#"{"metadata": {"a": "\udc00"}}"#.into(), 400, "metadata"),
        (Vec::new(), 400, "needs `text`"),
        (body(json!({"text": "", "metadata": {}})), 400, "needs `text`"),
        (body(json!({"text": 5})), 400, "text: invalid type"),
        (body(json!({"text": "x", "colour": 1})), 400, "colour"),
        (body(json!({"text": "x", "metadata": [1]})), 400, "metadata"),
        (body(json!({"text": "x", "client_id": ""})), 400, "client_id"),
        (body(json!({"text": "x", "client_id": "k".repeat(129)})), 400, "client_id"),
        (nested(17).into(), 400, "16 levels"),
        (nested(40_000).into(), 400, "16 levels"),
        (format!(r#"{{"text":{}"#, "[".repeat(200_000)).into(), 400, "malformed JSON"),
        (body(json!({"text": "é".repeat(8193)})), 413, "text has 16386 bytes"),
        (body(json!({"metadata": {"a": "x".repeat(8185)}})), 413, "metadata has 8193 bytes"),
        (vec![b' '; 256 * 1024 + 1], 413, "body"),
        (vec![b' '; 5 << 20], 413, "body"),
    ];
    let path = format!("{chat}/messages");
    let bad = cases.iter().map(async |(body, status, cause)| {
        let code = if *status == 400 { "invalid_request" } else { "too_large" };
        ann.post_raw(&path, body.clone()).await.refused(*status, code).naming(cause);
    });
    tokio::join!(join_all(bad), join_all(cases.iter().map(|_| bo.say(&chat, "good"))));
    assert_eq!(pluck(&ann.history(&chat).await, "/seq"), Value::from_iter(2..cases.len() + 2));

    let at_the_limits = [
        body(json!({"text": "é".repeat(8192)})),
        body(json!({"metadata": {"a": "x".repeat(8184)}})),
        nested(16).into(),
    ];
    for body in at_the_limits.into_iter().chain(["\u{feff}{\r\n\"text\": \"from a file\"\r\n}\r\n".into()]) {
        ann.post_raw(&path, body).await.expect(201);
    }
}

#[tokio::test]
async fn a_bad_path_query_or_method_is_a_problem_too() {
    let server = Server::start().await;
    let ann = server.user("ann").await;
    let chat = ann.group(&[]).await;
    for (path, cause) in [
        (format!("{chat}/messages?limit=0"), "limit"),
        (format!("{chat}/messages?limit=ten"), "limit"),
        (format!("{chat}/messages?after=-1"), "after"),
        (format!("{chat}/messages?before=99999999999999999999"), "before"),
        (format!("{chat}/messages?aftr=1"), "aftr"),
        (format!("{chat}/messages/two"), "two"),
        ("/v1/conversations?kind=party".into(), "kind"),
        ("/v1/sync?after=0&wait=-1".into(), "wait"),
        ("/v1/sync?after=0&wait=NaN".into(), "wait"),
        ("/v1/users/%ff".into(), "UTF-8"),
        ("/v1/users/a%00b".into(), "control"),
        ("/v1/users?id=%ff".into(), "UTF-8"),
        ("/v1/users".into(), "`id`, `q` or `username`"),
    ] {
        ann.get(&path).await.invalid(cause);
    }
    assert!(ann.get(&format!("{chat}/events?after={}", i64::MAX)).await.items().is_empty());
    ann.get("/v1/nothing").await.refused(404, "not_found");
    Answer::of(ann.request(Method::PUT, "/v1/sync")).await.refused(405, "invalid_request");
    ann.post("/v1/conversations", json!({})).await.invalid("kind");
    ann.post("/v1/conversations", json!({"kind": "group", "members": ["ann", 1]}))
        .await
        .invalid("members[1]");
    ann.patch(&format!("{chat}/members/ann"), json!({"silenced_until": "soon"}))
        .await
        .invalid("silenced_until");
}

#[tokio::test]
async fn a_body_with_no_length_or_no_end_is_bounded() {
    let server = Server::with(&[("LIMITS__BODY_BYTES", "100"), ("LIMITS__BODY_SECONDS", "2")]).await;
    let exchange = async |rest: &str| {
        let mut stream = TcpStream::connect(server.address()).await.unwrap();
        let head = format!(
            "POST /v1/conversations HTTP/1.1\r\nHost: t\r\nConnection: close\r\nAuthorization: Bearer {ADMIN_KEY}"
        );
        stream.write_all(format!("{head}\r\n{rest}").as_bytes()).await.unwrap();
        let mut answer = String::new();
        within("the answer", stream.read_to_string(&mut answer)).await.unwrap();
        answer
    };
    let chunked =
        format!("Transfer-Encoding: chunked\r\n\r\n{}0\r\n\r\n", format!("10\r\n{:16}\r\n", "").repeat(7));
    assert!(exchange(&chunked).await.starts_with("HTTP/1.1 413"));
    assert!(exchange("Content-Length: 999999999999\r\n\r\n").await.starts_with("HTTP/1.1 413"));
    assert!(exchange("Content-Length: 50\r\n\r\n{").await.contains("did not arrive in time"));
}

#[tokio::test]
async fn a_message_that_the_database_refuses_fails_alone_and_leaves_nothing_behind() {
    let server = Server::start().await;
    let ann = server.user("ann").await;
    let chat = ann.group(&[]).await;
    let trigger = server.store.pick(
        "CREATE TRIGGER refuse BEFORE INSERT ON events WHEN NEW.text = 'poison' BEGIN SELECT RAISE(ABORT, 'refused'); END",
        "ALTER TABLE events ADD CONSTRAINT refused CHECK (text <> 'poison')",
    );
    server.store.execute(trigger).await;

    let mut socket = ann.connect("phone").await;
    // The writer waits on this while the sends queue, which puts them in one batch.
    let lock = server.store.hold("UPDATE conversation_heads SET last_seq = last_seq").await;
    let texts = ["a", "b", "poison", "c", "d"];
    for text in texts {
        socket.post(&chat, text, json!({"text": text})).await;
    }
    socket.round_trip().await;
    lock.rollback().await.unwrap();
    for text in texts {
        let answer = socket.frame().await;
        let code = (text == "poison").then_some("internal");
        assert_has(&answer, json!({"ref": text, "code": code}));
        assert!(!answer.to_string().contains("refused"), "the driver's words stay in the log: {answer}");
    }
    assert_eq!(pluck(&ann.history(&chat).await, "/text"), json!(["a", "b", "c", "d"]));
    server.store.assert_invariants().await;
}
