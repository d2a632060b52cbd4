//! Limits on the memory and work that one client can cost a replica. `scripts/stress` measures the effect of such a
//! client on others' latency.

use std::time::{Duration, Instant};

use futures_util::future::join_all;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpSocket, TcpStream},
};
use tokio_tungstenite::tungstenite::{
    Message,
    protocol::frame::{
        Frame,
        coding::{Data, OpCode},
    },
};

use crate::support::*;

const MEBIBYTE: u64 = 1 << 20;
const RATE: (&str, &str) = ("LIMITS__RATE", "true");
const FRESH_GAUGES: (&str, &str) = ("METRICS__REFRESH_SECONDS", "0.05");
const MEMORY: &str = "tidings_clients_memory_bytes";

fn evictions(budget: &str) -> String {
    format!("tidings_clients_evictions_total{{budget=\"{budget}\"}}")
}

/// Its receive buffer is small, so that the kernel takes little of what it leaves unread.
async fn dial(server: &Server, bytes: &[u8]) -> TcpStream {
    let socket = TcpSocket::new_v4().unwrap();
    socket.set_recv_buffer_size(4096).unwrap();
    let mut stream = socket.connect(server.address()).await.unwrap();
    stream.write_all(bytes).await.unwrap();
    stream
}

/// Reads no more of the answer than its status.
async fn get_unread(server: &Server, path: &str, token: &str) -> (u16, TcpStream) {
    let request = format!("GET {path} HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {token}\r\n\r\n");
    let mut stream = dial(server, request.as_bytes()).await;
    let mut start = [0; 12];
    within("the status", stream.read_exact(&mut start)).await.unwrap();
    (str::from_utf8(&start[9..]).unwrap().parse().unwrap(), stream)
}

async fn await_closed(stream: &mut TcpStream) {
    let _ = within("the server to close it", stream.read_to_end(&mut Vec::new())).await;
}

/// A conversation with about a mebibyte of messages.
async fn long_messages(server: &Server, user: &Client) -> Conversation {
    let chat = user.group(&[]).await;
    for _ in 0..64 {
        server.system().say(&chat, &"x".repeat(16 << 10)).await;
    }
    chat
}

#[tokio::test]
async fn a_socket_gets_very_little_before_its_hello_but_enough_for_the_longest_token() {
    let server = Server::alone(&[("LIMITS__SOCKETS", "1")]).await;
    let ann = server.user("ann").await;
    let mut large = ann.open().await;
    large.send_raw(Message::text(" ".repeat(30_000))).await;
    large.refused(1009, "too_large").await;
    let mut pinging = ann.open().await;
    for _ in 0..40 {
        pinging.send_raw(Message::Ping(vec![0; 125].into())).await;
    }
    pinging.refused(4401, "unauthenticated").await;

    let _takes_no_slot = ann.open().await;
    let long =
        sign(&json!({"sub": "ann", "exp": unix_time() + 600.0, "groups": "g".repeat(12_000)}), JWT_SECRET);
    let mut socket = server.client(&long).connect("phone").await;
    socket.post(&ann.group(&[]).await, "r", json!({"text": "x".repeat(16_000)})).await;
    assert_eq!(socket.frame().await["type"], "sent");
}

#[tokio::test]
async fn frames_that_do_no_work_are_read_at_a_limited_pace() {
    let server = Server::alone(&[]).await;
    let mut socket = server.user("ann").await.connect("phone").await;
    let started = Instant::now();
    for _ in 0..1200 {
        socket.send_raw(Message::Ping(vec![0; 8].into())).await;
    }
    socket.round_trip().await;
    // A burst of 1,000 and then 100 a second. It is a lower bound, which a slow machine only helps.
    assert!(started.elapsed() >= Duration::from_secs(2));
}

#[tokio::test]
async fn a_message_cannot_go_on_for_ever_in_empty_fragments() {
    let server = Server::alone(&[("LIMITS__BODY_BYTES", "4096")]).await;
    let mut socket = server.user("ann").await.connect("phone").await;
    for kind in [Data::Text].into_iter().chain([Data::Continue; 12_500]) {
        socket.send_raw(Message::Frame(Frame::message(Vec::new(), OpCode::Data(kind), false))).await;
    }
    socket.refused(1009, "too_large").await;
}

#[tokio::test]
async fn connections_that_say_nothing_make_room_for_newcomers_and_cost_a_user_nothing() {
    let server = Server::alone(&[("LIMITS__HTTP_CONNECTIONS", "16")]).await;
    let (ann, bo, chat) = server.chatting().await;
    let mut socket = bo.connect("phone").await;
    let page = format!("{chat}/messages");
    let (_, mut kept) = get_unread(&server, &page, &bo.token).await;
    let mut silent = Vec::new();
    for _ in 0..100 {
        silent.push(dial(&server, b"").await);
    }
    server.client("").get("/readyz").await.ok();
    for stream in &mut silent[..84] {
        await_closed(stream).await;
    }
    assert!(server.metric(&evictions("connections")).await >= 84);

    ann.say(&chat, "still here").await;
    assert_eq!(socket.text().await, "still here");
    kept.write_all(b"GET /healthz HTTP/1.1\r\nHost: x\r\nConnection: close\r\n\r\n").await.unwrap();
    let mut answers = String::new();
    kept.read_to_string(&mut answers).await.unwrap();
    assert!(answers.ends_with("ok\n"), "Bo's idle connection was closed");
}

#[tokio::test]
async fn unfinished_requests_of_strangers_stay_within_half_of_the_budget() {
    let server = Server::alone(&[("LIMITS__MEMORY_BYTES", &(4 * MEBIBYTE).to_string()), FRESH_GAUGES]).await;
    let ann = server.user("ann").await;
    let head = format!("GET /healthz HTTP/1.1\r\nX: {}", "x".repeat(50_000));
    let mut unfinished = Vec::new();
    for _ in 0..100 {
        unfinished.push(dial(&server, head.as_bytes()).await);
    }
    eventually("most to be closed", async || server.metric(&evictions("memory")).await >= 65).await;
    assert!(server.metric(MEMORY).await < 5 * MEBIBYTE / 2);
    ann.get("/v1/me").await.ok();
}

#[tokio::test]
async fn a_user_who_leaves_answers_unread_is_refused_more_until_they_let_go() {
    let server =
        Server::alone(&[("LIMITS__USER_MEMORY_BYTES", &(8 * MEBIBYTE).to_string()), FRESH_GAUGES]).await;
    let [ann, bo] = server.users(["ann", "bo"]).await;
    let chat = long_messages(&server, &ann).await;
    ann.add(&chat, &bo).await.expect(204);
    let page = format!("{chat}/messages?limit=200");
    let unread = join_all((0..40).map(|_| get_unread(&server, &page, &ann.token))).await;
    let count = |wanted| unread.iter().filter(|(status, _)| *status == wanted).count();
    assert!((3..=7).contains(&count(200)) && count(200) + count(429) == 40, "{} were answered", count(200));
    ann.get(&page).await.refused(429, "rate_limited").naming("unread");
    eventually("the gauge", async || server.metric(MEMORY).await > 4 * MEBIBYTE).await;
    assert!(server.metric(MEMORY).await < 9 * MEBIBYTE);

    assert_eq!(bo.get(&page).await.items().len(), 64);
    ann.say(&chat, "sending still works").await;
    drop(unread);
    eventually("Ann's reads", async || ann.get(&page).await.status == 200).await;
}

#[tokio::test]
async fn downloads_that_are_not_read_are_limited_for_their_file_and_not_for_their_address() {
    let server = Server::alone(&[("LIMITS__FILE_DOWNLOADS", "20")]).await;
    let (ann, _, chat) = server.chatting().await;
    let large = ann.upload(&chat, "large", "text/plain", "x".repeat(4 << 20)).await.expect(201);
    let url = large["url"].as_str().unwrap();
    let mut unread = Vec::new();
    while unread.last().is_none_or(|(status, _)| *status == 200) {
        assert!(unread.len() < 80, "none was refused");
        unread.push(get_unread(&server, &url[url.find("/v1/").unwrap()..], "").await);
    }
    assert!(unread.len() == 21 && unread.last().unwrap().0 == 429);
    assert_eq!(ann.download(&ann.share(&chat, "other").await["attachments"][0]).await.text, "other");
    drop(unread);
    eventually("the file", async || ann.download(&large).await.text.len() == 4 << 20).await;
}

#[tokio::test]
async fn a_users_sockets_that_do_not_read_are_closed_when_they_hold_too_much_and_lose_nothing() {
    let server = Server::alone(&[
        ("LIMITS__USER_MEMORY_BYTES", &(3 * MEBIBYTE).to_string()),
        ("PUSH__WRITE_SECONDS", "600"),
    ])
    .await;
    let ann = server.user("ann").await;
    long_messages(&server, &ann).await;
    let mut deaf = Vec::new();
    for device in 0..8 {
        deaf.push(ann.hello(json!({"device": device.to_string(), "after": 0})).await);
    }
    eventually("most to be closed", async || server.metric(&evictions("memory")).await >= 5).await;
    drop(deaf);
    assert_eq!(ann.connect("0").await.follow(65).await[64]["seq"], 65);
}

#[tokio::test]
async fn reads_are_limited_for_each_user_and_a_large_answer_costs_more() {
    let server =
        Server::alone(&[RATE, ("LIMITS__READS_PER_SECOND", "1"), ("LIMITS__READS_BURST", "50")]).await;
    let [ann, bo] = server.users(["ann", "bo"]).await;
    let chat = long_messages(&server, &ann).await;
    let page = format!("{chat}/messages?limit=200");
    let mut answered = 0;
    while ann.get(&page).await.status == 200 {
        answered += 1;
        assert!(answered <= 5, "each costs at least 17 of 50");
    }
    while ann.get("/v1/sync").await.status == 200 {}
    ann.get("/v1/search?q=t").await.refused(429, "rate_limited").naming("too many reads");
    assert!(
        server.metric("tidings_rate_limit_refusals_total{limit=\"reads\",scope=\"local\"}").await
            + server.metric("tidings_rate_limit_refusals_total{limit=\"reads\",scope=\"shared\"}").await
            >= 3
    );

    ann.say(&chat, "writes have their own limit").await;
    bo.get("/v1/conversations").await.ok();
    for _ in 0..10 {
        server.system().get(&page).await.ok();
    }
}

#[tokio::test]
async fn an_app_that_asks_for_hundreds_of_things_at_once_gets_them_all() {
    let server = Server::alone(&[RATE]).await;
    let ann = server.user("ann").await;
    for answer in join_all((0..200).map(|_| ann.get("/v1/me"))).await {
        answer.ok();
    }
}

#[tokio::test]
async fn changes_pay_for_the_members_that_they_reach() {
    let budget = [("LIMITS__CHANGE_ROWS_PER_SECOND", "1"), ("LIMITS__CHANGE_ROWS_BURST", "250")];
    let server = Server::alone(&[RATE, budget[0], budget[1]]).await;
    let [ann, bo, cy] = server.users(["ann", "bo", "cy"]).await;
    let system = server.system();
    let members = Vec::from_iter((0..98).map(|n| format!("u{n}")).chain(["bo".to_owned()]));
    let chat = system.create(json!({"kind": "group", "owner": "ann", "members": members})).await;
    for name in ["one", "two", "two"] {
        ann.patch(&chat, json!({"name": name})).await.ok();
    }
    let said = ann.say(&chat, "a send is no change").await["seq"].take();
    for refused in [
        ann.patch(&chat, json!({"name": "three"})).await,
        ann.add(&chat, &cy).await,
        ann.remove(&chat, &bo).await,
        ann.patch(&format!("{chat}/members/bo"), json!({"role": "admin"})).await,
        ann.put(&format!("{chat}/messages/{said}/reactions/x"), json!({})).await,
        ann.post("/v1/conversations", json!({"kind": "group", "members": members})).await,
    ] {
        refused.refused(429, "rate_limited").naming("too many changes");
    }
    ann.delete(&format!("{chat}/messages/{said}")).await.refused(429, "rate_limited");
    let spam = bo.say(&chat, "spam").await["seq"].take();
    ann.delete(&format!("{chat}/messages/{spam}")).await.expect(204);
    bo.add(&chat, &cy).await.expect(204);
    system.patch(&chat, json!({"name": "three"})).await.ok();
    assert_eq!(ann.events(&chat).await.len(), 8);
}

#[tokio::test]
async fn a_flood_that_uses_up_a_conversations_budget_stops_its_changes_but_not_its_moderation() {
    let budget = [("LIMITS__CONVERSATION_ROWS_PER_SECOND", "1"), ("LIMITS__CONVERSATION_ROWS_BURST", "100")];
    let server = Server::alone(&[RATE, budget[0], budget[1]]).await;
    let [ann, bo] = server.users(["ann", "bo"]).await;
    let members = Vec::from_iter((0..98).map(|n| format!("u{n}")).chain(["bo".to_owned()]));
    let chat = server.system().create(json!({"kind": "group", "owner": "ann", "members": members})).await;
    bo.say(&chat, "flood").await;
    ann.patch(&chat, json!({"name": "new"})).await.refused(429, "rate_limited").naming("this conversation");
    ann.patch(&chat, json!({"posting": "admins"})).await.ok();
    ann.patch(&format!("{chat}/members/bo"), json!({"silenced_until": "2999-01-01T00:00:00Z"})).await.ok();
    ann.remove(&chat, &bo).await.expect(204);
}
