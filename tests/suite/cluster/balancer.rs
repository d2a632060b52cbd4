//! Three replicas behind HAProxy, with the configuration that is shipped.

use std::{
    cell::{Cell, RefCell},
    net::SocketAddr,
    time::Duration,
};

use futures_util::{SinkExt, StreamExt, future::join_all};
use tokio_tungstenite::{connect_async, tungstenite::Message};

use crate::support::*;

/// A client's, before it tries again.
const PAUSE: Duration = Duration::from_millis(50);

struct Cluster {
    replicas: Vec<Server>,
    address: SocketAddr,
    _balancer: Service,
}

impl Cluster {
    async fn start(settings: &[(&str, &str)]) -> Self {
        let store = Store::mysql().await;
        let redis = service_url("REDIS_URL");
        let first = free_port();
        let ports = Vec::from_iter(first..first + 3);
        let start = async |port| {
            let listen = format!("127.0.0.1:{port}");
            let own = [("LISTEN", &*listen), ("REDIS_URL", &redis), ("TRUSTED_PROXIES", "127.0.0.1")];
            Server::on(store.clone(), &[&own, settings].concat()).await
        };
        let replicas = join_all(ports.iter().map(start)).await;
        let balancer = Service::start("haproxy", |_| ports.iter().map(u16::to_string).collect()).await;
        Self { replicas, address: ([127, 0, 0, 1], balancer.port).into(), _balancer: balancer }
    }
}

/// One connection of a device, until it breaks or has had the text `end`.
async fn listen(address: SocketAddr, hello: &Value, heard: &mut Vec<Value>) -> Option<()> {
    let (mut socket, _) = connect_async(format!("ws://{address}/v1/ws")).await.ok()?;
    socket.send(Message::text(hello.to_string())).await.ok()?;
    while heard.last().is_none_or(|event| event["data"]["message"]["text"] != "end") {
        let Message::Text(text) = within("a frame", socket.next()).await?.ok()? else { continue };
        let frame: Value = serde_json::from_str(&text).unwrap();
        assert_ne!(frame["reset"], true);
        let Some(items) = frame["items"].as_array() else { continue };
        let seen = heard.len() as u64;
        heard.extend(items.iter().filter(|event| event["user_seq"].as_u64() > Some(seen)).cloned());
        socket.send(Message::text(json!({"type": "ack", "user_seq": heard.len()}).to_string())).await.ok()?;
    }
    Some(())
}

#[tokio::test]
#[ignore = "needs MySQL, Redis and HAProxy"]
async fn restarting_replicas_one_by_one_under_load_loses_nothing_and_one_retry_is_enough() {
    // The notice is that of config/compose.yaml.
    let mut cluster =
        Cluster::start(&[("SHUTDOWN__NOTICE_SECONDS", "3"), ("OUTBOX__LEASE_SECONDS", "2")]).await;
    let address = cluster.address;
    let ids = Vec::from_iter((0..6).map(|n| format!("u{n}")));
    let users = Vec::from_iter(ids.iter().map(|id| cluster.replicas[0].client_for(id, 3600.0).at(address)));
    let chat = cluster.replicas[0].system().create(json!({"kind": "group", "members": ids})).await;

    let answered = RefCell::new(Vec::new());
    let stopping = Cell::new(false);
    let send = async |user: &Client| {
        for n in (0..).take_while(|_| !stopping.get()) {
            let body = json!({"text": format!("{} {n}", user.id), "client_id": n.to_string()});
            for tries in 1.. {
                match user.try_send(&chat, &body).await {
                    Some(answer) if answer.status < 300 => {
                        answered.borrow_mut().push(answer.json);
                        break;
                    }
                    failure => assert!(tries < 2, "{failure:?}"),
                }
                tokio::time::sleep(PAUSE).await;
            }
            tokio::time::sleep(PAUSE).await;
        }
    };
    let follow = async |user: &Client| {
        let mut heard = Vec::new();
        let mut connections = 1;
        let hello = |after| json!({"type": "hello", "token": user.token, "device": "phone", "after": after});
        while listen(address, &hello(heard.len()), &mut heard).await.is_none() {
            connections += 1;
            tokio::time::sleep(PAUSE).await;
        }
        (heard, connections)
    };
    let restart = async {
        for (at, kill) in [(0, false), (1, false), (2, false), (0, true)] {
            let replica = &mut cluster.replicas[at];
            if kill {
                replica.kill().await
            } else {
                replica.stop().await
            }
            replica.launch().await;
            let served = async || replica.metric("tidings_writer_batch_size_count").await >= 10;
            eventually("the balancer to use the replica again", served).await;
        }
        stopping.set(true);
    };
    let talk = async {
        tokio::join!(join_all(users.iter().map(send)), restart);
        let last = users[0].say(&chat, "end").await;
        answered.borrow_mut().push(last);
    };
    let devices = tokio::join!(join_all(users.iter().map(follow)), talk).0;

    let mut answered = answered.into_inner();
    answered.sort_by_key(|message| message["seq"].as_u64());
    assert!(users[0].history(&chat).await == answered);
    for (heard, connections) in devices {
        assert!(pluck(&heard[1..], "/data/message") == json!(answered));
        assert!(connections > 1, "its replica was restarted");
    }
    cluster.replicas[0].await_drained().await;
    assert_eq!(cluster.replicas[0].audit().await, [json!(null); 0]);
}

#[cfg(target_os = "linux")]
#[tokio::test]
#[ignore = "needs MySQL, Redis and HAProxy"]
async fn replicas_see_the_clients_address_and_not_one_that_it_claims() {
    let limit = [
        ("ACCOUNTS__ENABLED", "true"),
        ("LIMITS__RATE", "true"),
        ("ACCOUNTS__ADDRESS_TRIES_PER_MINUTE", "1"),
    ];
    let cluster = Cluster::start(&limit).await;
    let log_in = async |from: u8, claim: u8| {
        let http = reqwest::Client::builder().no_proxy().tls_certs_only([]);
        let http = http.local_address(Some([127, 0, 0, from].into())).build().unwrap();
        let request = http.post(format!("http://{}/v1/auth/login", cluster.address));
        let credentials = json!({"username": format!("u{from}.{claim}"), "password": "a wrong one"});
        Answer::of(request.header("x-forwarded-for", format!("192.0.2.{claim}")).json(&credentials)).await
    };
    // Each replica may let one through before they have shared the count.
    let statuses = Vec::from_iter(
        join_all((0..6).map(|claim| log_in(2, claim))).await.iter().map(|answer| answer.status),
    );
    assert!(statuses.iter().filter(|status| **status == 429).count() >= 3, "{statuses:?}");
    for from in 3..7 {
        log_in(from, 0).await.refused(401, "unauthenticated");
    }
}
