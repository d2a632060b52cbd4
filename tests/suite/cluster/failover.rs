//! The database fails over under running replicas, with and without a loss of commits.

mod at_rest;
mod in_place;
mod requirements;

use std::{sync::Arc, time::Instant};

use futures_util::future::join_all;
use reqwest::{Method, RequestBuilder};

use crate::support::*;

/// One database with its replicas, on a MySQL server that the test controls.
struct Site {
    name: String,
    store: Arc<Store>,
    replicas: Vec<Server>,
    ann: Client,
    bo: Client,
    chat: Conversation,
    epoch: Value,
}

impl Site {
    async fn start(mysql: &Service, count: usize, redis: Option<&Service>) -> Self {
        let store = Store::mysql_at(&mysql.url()).await;
        // Without Redis, only the sweep takes an event to another replica.
        let url = redis.map(Service::url).unwrap_or_default();
        let settings = [("REDIS_URL", &*url), ("PUSH__SWEEP", &*redis.is_none().to_string())];
        let replicas = join_all((0..count).map(|_| Server::on(store.clone(), &settings))).await;
        let (ann, bo, chat) = replicas[0].chatting().await;
        let epoch = replicas[0].status().await["epoch"].take();
        let name = format!("{count} replicas {} Redis", if redis.is_some() { "with" } else { "without" });
        Self { name, store, replicas, ann, bo, chat, epoch }
    }

    /// One replica and three, each with Redis and without.
    async fn of_each_shape(mysql: &Service, redis: &Service) -> Vec<Self> {
        let shapes = [(1, None), (1, Some(redis)), (3, None), (3, Some(redis))];
        join_all(shapes.map(|(count, redis)| Self::start(mysql, count, redis))).await
    }

    /// The user, as a client of each replica.
    fn everywhere(&self, user: &str) -> Vec<Client> {
        self.replicas.iter().map(|replica| replica.client_for(user, 3600.0)).collect()
    }

    /// Sends through the replicas in turn.
    async fn say(&self, texts: impl IntoIterator<Item = String>) {
        for (ann, text) in self.everywhere("ann").iter().cycle().zip(texts) {
            insist(ann, &self.chat, &text).await;
        }
    }

    async fn connect_bo(&self, mut position: Value) -> Socket {
        position["device"] = json!("phone");
        self.everywhere("bo").pop().unwrap().hello(position).await
    }

    async fn texts(&self) -> Value {
        pluck(&self.ann.history(&self.chat).await, "/text")
    }

    async fn metric(&self, name: &str) -> u64 {
        join_all(self.replicas.iter().map(|replica| replica.metric(name))).await.into_iter().sum()
    }

    async fn await_ready(&self) {
        for replica in &self.replicas {
            eventually("readiness", async || readiness(replica).await == Some(200)).await;
        }
    }

    async fn assert_nothing_was_lost(&self) {
        for replica in &self.replicas {
            assert_has(&replica.status().await, json!({"epoch": self.epoch, "last_loss": null}));
        }
        assert_eq!(self.metric("tidings_database_losses_total").await, 0, "{}", self.name);
    }
}

/// `None` if the connection broke, as it may when a replica starts again.
async fn readiness(replica: &Server) -> Option<u16> {
    let request = replica.client("").request(Method::GET, "/readyz");
    Some(Answer::try_of(request).await.ok()?.status)
}

/// Repeats a request while it gets no answer or 503, as a client does. It must then succeed.
async fn first_answer(request: impl Fn() -> RequestBuilder) -> Value {
    let mut answer = None;
    eventually("an answer", async || {
        answer = Answer::try_of(request()).await.ok().filter(|answer| answer.status != 503);
        answer.is_some()
    })
    .await;
    let answer = answer.unwrap();
    assert!(answer.status < 300, "{answer:?}");
    answer.json
}

async fn insist(sender: &Client, chat: &Conversation, text: &str) {
    let body = json!({"text": text, "client_id": text});
    first_answer(|| sender.request(Method::POST, &format!("{chat}/messages")).json(&body)).await;
}

fn numbered(word: &str, count: usize) -> Vec<String> {
    (0..count).map(|n| format!("{word} {n}")).collect()
}

#[tokio::test]
#[ignore = "needs MySQL and Redis"]
async fn an_older_copy_is_noticed_before_anything_is_served_from_it() {
    let (mut mysql, redis) = tokio::join!(Service::mysql(), Service::redis());
    let sites = Site::of_each_shape(&mysql, &redis).await;
    join_all(sites.iter().map(|site| site.say(numbered("kept", 2)))).await;
    let older = mysql.snapshot().await;

    let lose = async |site: &Site| {
        site.await_ready().await;
        let mut phone = site.connect_bo(json!({})).await;
        site.say(numbered("lost", 5)).await;
        phone.follow(5).await;
        // Every replica caches Eve's key and that of her conversation, and the copy gives both out again.
        let eves = site.everywhere("eve");
        let own = eves[0].create(json!({"kind": "group"})).await;
        for eve in &eves {
            eve.get(&format!("{own}/messages")).await.ok();
        }
        (phone, own)
    };
    let ahead = join_all(sites.iter().map(lose)).await;
    mysql.go_back_to(older).await;

    let check = async |(site, (mut phone, lost_chat)): (&Site, (Socket, Conversation))| {
        // Nothing waits for readiness: these are the first answers that each replica gives from the copy.
        let first_epochs = join_all(
            site.everywhere("bo")
                .into_iter()
                .map(async |bo| first_answer(|| bo.request(Method::GET, "/v1/sync")).await["epoch"].take()),
        );
        let dan = site.replicas[0].client_for("dan", 3600.0);
        let new = json!({"kind": "group", "client_id": "own"});
        let created = first_answer(|| dan.request(Method::POST, "/v1/conversations").json(&new));
        let (epochs, created) = tokio::join!(first_epochs, created);
        assert!(epochs.iter().all(|epoch| *epoch == epochs[0] && *epoch != site.epoch), "{}", site.name);

        let private = Conversation { id: created["id"].as_str().unwrap().to_owned() };
        dan.say(&private, "private").await;
        for eve in site.everywhere("eve") {
            assert_eq!(eve.get("/v1/me").await.ok()["id"], "eve");
            for chat in [&private, &lost_chat] {
                eve.get(&format!("{chat}/messages")).await.no_conversation();
                eve.send(chat, json!({"text": "as Dan"})).await.no_conversation();
            }
        }

        assert_eq!(phone.closed().await.0, Some(1012));
        let mut phone = site.connect_bo(json!({"after": 8, "epoch": site.epoch})).await;
        assert_has(&phone.ready, json!({"reset": true, "after": 3}));
        site.say(numbered("new", 8)).await;
        assert_eq!(pluck(&phone.follow(8).await, "/data/message/text"), json!(numbered("new", 8)));
        assert_eq!(site.texts().await, json!([numbered("kept", 2), numbered("new", 8)].concat()));
        // Once its numbers have been given out again, a client that names no epoch is reset too.
        assert_eq!(site.bo.hello(json!({"device": "tablet", "after": 8})).await.ready["reset"], true);
        site.bo.get("/v1/sync?after=8").await.refused(410, "cursor_expired").naming("needs its `epoch`");

        let status = site.replicas[0].status().await;
        assert_eq!(status["last_loss"]["messages"], 5, "{}", site.name);
        assert!(
            status["last_loss"]["since"].as_str().unwrap() < status["last_loss"]["until"].as_str().unwrap()
        );
        assert!(status["warnings"][0].as_str().unwrap().contains("messages: 5"));
        assert_eq!(site.metric("tidings_database_losses_total").await, site.replicas.len() as u64);
        assert_eq!(site.metric("tidings_database_lost_messages_total").await, 5);
        let log = site.replicas[0].log();
        assert!(log.contains("has lost commits"));
        assert!(log.lines().any(|line| line.contains(&site.chat.id) && line.contains(r#""first_seq":4"#)));
        site.replicas[0].await_drained().await;
        assert_eq!(json!(site.replicas[0].audit().await), json!([]));
    };
    join_all(sites.iter().zip(ahead).map(check)).await;
}

#[tokio::test]
#[ignore = "needs MySQL and Redis"]
async fn a_former_primary_that_keeps_its_connections_is_left_and_nobody_is_reset() {
    let (mut former, redis) = tokio::join!(Service::mysql(), Service::redis());
    let sites = Site::of_each_shape(&former, &redis).await;
    let phones = join_all(sites.iter().map(async |site| {
        let phone = site.connect_bo(json!({})).await;
        site.say(numbered("before", 3)).await;
        phone
    }))
    .await;

    former.execute("SET GLOBAL super_read_only = ON").await;
    for replica in sites.iter().flat_map(|site| &site.replicas) {
        eventually("readiness to fail", async || readiness(replica).await == Some(503)).await;
        let database = &replica.status().await["dependencies"]["database"];
        assert!(database["state"] == "down" && database["error"].as_str().unwrap().contains("read-only"));
    }
    let mut successor = Service::mysql_from(former.snapshot().await).await;
    sites.iter().for_each(|site| site.store.follow(&successor));

    let promoted_at = Instant::now();
    let go_on = async |(site, mut phone): (&Site, Socket)| {
        site.say(numbered("after", 3)).await;
        println!("{}: every replica took a send after {:?}", site.name, promoted_at.elapsed());
        // No connection to the former primary is left, to refuse a write or to give a stale read.
        for (n, ann) in site.everywhere("ann").iter().cycle().take(30).enumerate() {
            let sent = ann.say(&site.chat, &format!("more {n}")).await;
            assert_eq!(ann.get(&site.chat).await.ok()["last_seq"], sent["seq"]);
        }
        site.assert_nothing_was_lost().await;
        let mut phone = site.connect_bo(json!({"after": 1, "epoch": phone.ready["epoch"].take()})).await;
        assert_eq!(phone.ready["reset"], false);
        assert_eq!(pluck(&phone.follow(36).await, "/data/message/text"), site.texts().await);
    };
    join_all(sites.iter().zip(phones).map(go_on)).await;

    former.kill().await;
    successor.kill().await;
    successor.start_again().await;
    for site in &sites {
        site.say(numbered("after a crash", 3)).await;
        site.assert_nothing_was_lost().await;
        assert!(site.metric("tidings_database_reconnects_total").await > 0);
    }
}

#[tokio::test]
#[ignore = "needs MySQL"]
async fn a_replica_that_saw_none_of_the_lost_commits_learns_of_them_from_another() {
    let mut mysql = Service::mysql().await;
    let site = Site::start(&mysql, 2, None).await;
    let (witness, sleeper) = (&site.replicas[0], &site.replicas[1]);
    sleeper.signal(nix::sys::signal::Signal::SIGSTOP);
    let older = mysql.snapshot().await;
    insist(&site.ann, &site.chat, "lost").await;
    mysql.go_back_to(older).await;
    eventually("readiness", async || readiness(witness).await == Some(200)).await;

    sleeper.signal(nix::sys::signal::Signal::SIGCONT);
    site.await_ready().await;
    let (renewed, followed) = (witness.status().await, sleeper.status().await);
    assert_ne!(renewed["epoch"], site.epoch);
    assert_has(&followed, json!({"epoch": renewed["epoch"], "last_loss": {"messages": 1}}));
}

#[tokio::test]
#[ignore = "needs MySQL"]
async fn a_replica_drops_its_caches_when_a_peer_does_not_come_back_with_the_database() {
    // In this order, so that the stayer has seen its peer by the time that it serves.
    let mut peer = Server::on(Store::mysql().await, &[]).await;
    let mut stayer = Server::on(peer.store.clone(), &[]).await;
    let (ann, bo, chat) = stayer.chatting().await;
    let phone = bo.connect("phone").await;
    let before = stayer.status().await;

    let store = stayer.store.clone();
    let outage = store.cut().await;
    peer.kill().await;
    drop(outage);
    insist(&ann, &chat, "after").await;
    let after = stayer.status().await;
    assert!(after["replica"] != before["replica"] && stayer.is_running(), "it starts again in place");
    let resumed = bo.hello(json!({"device": "phone", "after": 1, "epoch": phone.ready["epoch"]})).await;
    assert_has(&resumed.ready, json!({"reset": false, "epoch": before["epoch"]}));
}
