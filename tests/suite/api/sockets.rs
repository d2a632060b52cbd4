//! The socket's frames and close codes. What is delivered on it is in `delivery`.

use tokio_tungstenite::tungstenite::{
    Message,
    protocol::frame::{
        Frame,
        coding::{Data, OpCode},
    },
};

use crate::support::*;

#[tokio::test]
async fn ready_says_where_the_connection_stands() {
    let server = Server::start().await;
    let ann = server.user("ann").await;
    ann.group(&[]).await;
    let ready = ann.hello(json!({"device": "phone-1", "after": 0})).await.ready;
    let expected = json!({
        "type": "ready", "user": "ann", "device": "phone-1", "after": 0, "head": 1, "reset": false, "channels": {},
        "epoch": ann.get("/v1/sync").await.ok()["epoch"], "expires_at": ready["expires_at"].as_str().unwrap(),
        "heartbeat_seconds": 25, "after_id": null,
    });
    assert_eq!(ready, expected);
}

#[tokio::test]
async fn pipelined_sends_keep_their_order_and_each_gets_its_own_answer() {
    let server = Server::start().await;
    let ann = server.user("ann").await;
    let chat = ann.group(&[]).await;
    let nowhere = Conversation { id: "nowhere".into() };
    let mut socket = ann.connect("phone").await;
    for n in 0..600 {
        let body = json!({"text": n.to_string(), "client_id": (n - n % 3 / 2 * 2).to_string()});
        socket.post(if n % 3 == 1 { &nowhere } else { &chat }, &n.to_string(), body).await;
    }
    for n in 0..600 {
        let expected = match n % 3 {
            0 => json!({"type": "sent", "message": {"seq": n / 3 + 2, "text": n.to_string()}}),
            1 => json!({"type": "error", "code": "conversation_not_found"}),
            _ => json!({"type": "error", "code": "idempotency_conflict"}),
        };
        let answer = socket.frame().await;
        assert_eq!(answer["ref"], n.to_string());
        assert_has(&answer, expected);
    }
}

#[tokio::test]
async fn a_bad_frame_gets_an_error_that_names_the_cause_and_the_socket_stays_open() {
    let server = Server::start().await;
    let ann = server.user("ann").await;
    let chat = ann.group(&[]).await;
    let mut socket = ann.connect("phone").await;
    let send = |rest: &str| format!(r#"{{"type":"send","ref":"r","conversation_id":"{}",{rest}}}"#, chat.id);
    for (frame, label, cause) in [
        ("{".to_owned(), None, "malformed JSON"),
        ("[]".to_owned(), None, "object"),
        ("{}".to_owned(), None, "`type`"),
        (r#"{"type":"dance","ref":"r"}"#.to_owned(), Some("r"), "dance"),
        (r#"{"type":"ping","ref":{}}"#.to_owned(), None, "ref"),
        (r#"{"type":"ping","extra":1}"#.to_owned(), None, "extra"),
        (r#"{"type":"ack","user_seq":-1}"#.to_owned(), None, "user_seq"),
        (r#"{"type":"hello","token":"x","device":"d"}"#.to_owned(), None, "already"),
        (r#"{"type":"send","ref":"r","text":"x"}"#.to_owned(), Some("r"), "conversation_id"),
        (send(r#""text":5"#), Some("r"), "text"),
        (send(r#""text":"\ud800""#), Some("r"), "surrogate"),
        (send(r#""txet":"x""#), Some("r"), "txet"),
        (
            send(&format!(r#""metadata":{{"a":{}{}}}"#, "[".repeat(50_000), "]".repeat(50_000))),
            Some("r"),
            "deeper",
        ),
    ] {
        socket.send_raw(Message::text(frame)).await;
        let error = socket.frame().await;
        assert_has(&error, json!({"type": "error", "code": "invalid_request", "ref": label}));
        assert!(
            error["detail"].as_str().unwrap().contains(cause) && error["trace_id"].is_string(),
            "{error}"
        );
    }
    socket.send_raw(Message::binary(b"{}".to_vec())).await;
    assert_eq!(socket.frame().await["code"], "invalid_request");
    socket.post(&chat, "r", json!({"text": "x".repeat(16_385)})).await;
    assert_eq!(socket.frame().await["code"], "too_large");
    socket.post(&chat, "r", json!({"text": "fine"})).await;
    assert_eq!(socket.frame().await["message"]["seq"], 2);
}

#[tokio::test]
async fn a_frame_that_cannot_be_read_closes_the_socket_with_its_cause() {
    let server = Server::start().await;
    let ann = server.user("ann").await;
    let mut socket = ann.connect("phone").await;
    socket.send_raw(Message::text("x".repeat(256 * 1024 + 1))).await;
    socket.refused(1009, "too_large").await;

    let mut socket = ann.connect("phone").await;
    socket.send_raw(Message::Frame(Frame::message(vec![b'"', 0xFF], OpCode::Data(Data::Text), true))).await;
    socket.refused(1007, "invalid_request").await;
    ann.get("/v1/ws").await.refused(400, "invalid_request");
}

#[tokio::test]
async fn nothing_but_a_timely_hello_gets_a_socket_further() {
    let server = Server::with(&[("LIMITS__HELLO_SECONDS", "2")]).await;
    let ann = server.user("ann").await;
    let (mut silent, mut hasty, mut clumsy) = (ann.open().await, ann.open().await, ann.open().await);
    hasty.send(json!({"type": "ack", "user_seq": 0})).await;
    clumsy.send(json!({"type": "hello", "token": ann.token, "device": ""})).await;
    clumsy.send(json!({"type": "hello", "token": ann.token, "device": "d"})).await;

    hasty.refused(4401, "unauthenticated").await;
    assert_eq!(clumsy.frame().await["code"], "invalid_request");
    assert_eq!(clumsy.frame().await["type"], "ready");
    assert_eq!(silent.closed().await.0, Some(4408));
}

#[tokio::test]
async fn the_same_device_connecting_again_replaces_the_older_socket() {
    let server = Server::start().await;
    let ann = server.user("ann").await;
    let chat = ann.group(&[]).await;
    let (mut older, mut newer) = (ann.connect("phone").await, ann.connect("phone").await);
    assert_eq!(older.closed().await.0, Some(4409));
    ann.say(&chat, "for the newer").await;
    assert_eq!(newer.event().await["seq"], 2);
    assert_eq!(server.device("ann", "phone").await["online"], true);
}

#[tokio::test]
async fn a_peer_that_answers_no_ping_is_dropped_and_one_that_does_stays() {
    let server = Server::with(&[("PUSH__HEARTBEAT_SECONDS", "2")]).await;
    let ann = server.user("ann").await;
    let chat = ann.group(&[]).await;
    // A socket answers pings only while the test reads it.
    let (mut alive, _deaf) = tokio::join!(ann.connect("alive"), ann.connect("deaf"));
    let drop_then_send = async {
        server.await_device("ann", "deaf", "online", json!(false)).await;
        ann.say(&chat, "still here").await;
    };
    assert_eq!(tokio::join!(alive.event(), drop_then_send).0["seq"], 2);
}

#[tokio::test]
async fn the_device_longest_unseen_makes_room() {
    let server = Server::with(&[("LIMITS__USER_DEVICES", "2")]).await;
    let ann = server.user("ann").await;
    let devices =
        async || pluck(&server.system().list("/admin/v1/users/ann/devices?limit=1").await, "/device");
    let mut oldest = ann.connect("a").await;
    drop(ann.connect("b").await);
    server.await_device("ann", "b", "online", json!(false)).await;

    let _third = ann.connect("c").await;
    assert_eq!(devices().await, json!(["a", "c"]), "a connected device is being seen");
    let _fourth = ann.connect("d").await;
    assert_eq!(devices().await, json!(["c", "d"]));
    assert_eq!(oldest.closed().await.0, Some(4409));
}

#[tokio::test]
async fn sockets_beyond_the_limit_are_told_to_try_later() {
    let server = Server::alone(&[("LIMITS__SOCKETS", "1")]).await;
    let ann = server.user("ann").await;
    let mut first = ann.connect("a").await;
    ann.open().await.refused(1013, "unavailable").await;
    first.round_trip().await;
}

#[tokio::test]
async fn a_stream_of_pongs_does_not_keep_an_expired_token_alive() {
    let server = Server::start().await;
    let mut socket = server.client_for("ann", 4.0).connect("phone").await;
    socket.repeat_until_answered(Message::Pong(Default::default())).await;
    socket.refused(4401, "token_expired").await;
}
