//! Redis is stopped, hung, emptied, or turned on and off.

use futures_util::future::join_all;

use crate::support::*;

/// Sends while jobs cannot move, and asserts that they wait, with their cause, through the retention's passes.
pub async fn assert_jobs_wait(pair: &Pair, cause: &str) {
    let delivered = pair.second.metric("tidings_deliveries_delivered_total").await;
    for n in 0..30 {
        pair.ann.say(&pair.chat, &n.to_string()).await;
    }
    let system = pair.first.system();
    eventually("every job to say why it waits, and the done ones to be deleted", async || {
        let jobs = system.list("/admin/v1/outbox?destination=push").await;
        jobs.iter().all(|job| job["last_error"].as_str().is_some_and(|error| error.contains(cause)))
    })
    .await;
    let status = pair.first.status().await;
    assert_has(&status, json!({"degraded": true, "outbox": {"push": {"dead": 0}}}));
    assert!(status["outbox"]["push"]["pending"].as_u64() >= Some(30));
    assert_eq!(pair.second.metric("tidings_deliveries_delivered_total").await, delivered);
    system.get("/readyz").await.ok();
}

/// Asserts that those sends then arrive once and in order, that they leave nothing behind, and that chat goes on.
pub async fn assert_jobs_drain(pair: &mut Pair) {
    let texts = pluck(&pair.phone.follow(30).await, "/data/message/text");
    assert_eq!(texts, Value::from_iter((0..30).map(|n| n.to_string())));
    pair.await_drained().await;
    pair.first.await_device("bo", "phone", "unacked", json!(0)).await;
    assert_has(&pair.first.device("bo", "phone").await, json!({"online": true, "acked": 31}));
    pair.assert_live().await;
}

/// One fault of an event's own would kill its job, and a job is deleted as soon as it is done.
pub fn unforgiving<'a>(services: &[(&'a str, &'a str)]) -> Vec<(&'a str, &'a str)> {
    let strict = [
        ("OUTBOX__TRIES", "1"),
        ("RETENTION__DONE_JOBS_SECONDS", "0.01"),
        ("RETENTION__INTERVAL_SECONDS", "0.1"),
    ];
    [services, &strict].concat()
}

#[tokio::test]
#[ignore = "needs MySQL and Redis"]
async fn replicas_start_and_take_hellos_with_redis_down() {
    let mut redis = Service::redis().await;
    redis.kill().await;
    let mut pair = Pair::without_waiting(&unforgiving(&[("REDIS_URL", &redis.url())])).await;
    assert_jobs_wait(&pair, "Redis").await;
    redis.start_empty().await;
    assert_jobs_drain(&mut pair).await;
}

#[tokio::test]
#[ignore = "needs MySQL and Redis"]
async fn routes_return_when_redis_is_emptied_under_a_live_connection() {
    let redis = Service::redis().await;
    let mut pair = Pair::with(&[("REDIS_URL", &redis.url())]).await;
    redis.ask::<()>(&["FLUSHALL"]).await;
    redis.ask::<()>(&["SCRIPT", "FLUSH"]).await;
    for n in 0..30 {
        pair.ann.say(&pair.chat, &n.to_string()).await;
    }
    assert_jobs_drain(&mut pair).await;
}

#[tokio::test]
#[ignore = "needs MySQL and Redis"]
async fn with_redis_away_the_sweep_carries_chat_on_and_what_happened_meanwhile_leaves_no_ghost() {
    let redis = Service::redis().await;
    let network = Proxy::to(format!("127.0.0.1:{}", redis.port)).await;
    // Only the faster pace of a degraded sweep can deliver within the test's patience.
    let settings = [
        ("REDIS_URL", &*format!("redis://{}", network.address)),
        ("PUSH__SWEEP", "true"),
        ("PUSH__SWEEP_SECONDS", "600"),
    ];
    let mut pair = Pair::with(&settings).await;
    let mut laptop = pair.bo.connect("laptop").await;
    pair.assert_live().await;

    network.cut();
    let poll = pair.bo.clone();
    let (polled, ()) = tokio::join!(poll.get("/v1/sync?after=2&wait=60"), pair.assert_live());
    assert_eq!(pluck(&polled.items(), "/user_seq"), json!([3]));
    laptop.follow(2).await;
    pair.second.await_device("bo", "laptop", "acked", json!(3)).await;
    drop(laptop);
    let mut moved = pair.bo.at(pair.first.address()).hello(json!({"device": "phone", "after": 3})).await;
    assert_eq!(pair.phone.closed().await.0, Some(4409));
    assert_eq!(pair.second.metric("tidings_deliveries_unrecorded_total").await, 2);
    assert_eq!(pair.second.metric("tidings_deliveries_degraded_total").await, 2);

    network.restore();
    pair.await_drained().await;
    pair.first.await_device("bo", "laptop", "online", json!(false)).await;
    pair.first.await_device("bo", "laptop", "unacked", json!(0)).await;
    let replica = pair.first.status().await["replica"].take();
    assert_has(&pair.second.device("bo", "phone").await, json!({"replica": replica, "unacked": 0}));
    pair.bo.say(&pair.chat, "live again").await;
    assert_eq!(moved.text().await, "live again");
}

#[tokio::test]
#[ignore = "needs MySQL and Redis"]
async fn replicas_leave_a_redis_that_has_been_demoted_though_their_connections_to_it_stay() {
    let (old, new) = (Service::redis().await, Service::redis().await);
    let name = Proxy::to(format!("127.0.0.1:{}", old.port)).await;
    let mut pair = Pair::with(&[("REDIS_URL", &format!("redis://{}", name.address))]).await;
    old.ask::<()>(&["REPLICAOF", "127.0.0.1", &new.port.to_string()]).await;
    pair.first.await_dependency("redis", "down").await;
    name.retarget(format!("127.0.0.1:{}", new.port));
    pair.assert_live().await;
    pair.await_drained().await;
}

#[tokio::test]
#[ignore = "needs MySQL and Redis"]
async fn a_route_that_an_old_snapshot_brings_back_is_withdrawn_again() {
    let redis = Service::redis().await;
    let Pair { first, second: _second, ann, chat, phone, .. } =
        Pair::with(&[("REDIS_URL", &redis.url())]).await;
    let routes = redis.ask::<Vec<String>>(&["KEYS", "*:routes:*"]).await.remove(0);
    redis.ask::<()>(&["COPY", &routes, "snapshot"]).await;
    drop(phone);
    first.await_device("bo", "phone", "online", json!(false)).await;
    redis.ask::<()>(&["RENAME", "snapshot", &routes]).await;
    assert_eq!(first.device("bo", "phone").await["online"], true);
    ann.say(&chat, "to nobody").await;
    first.await_device("bo", "phone", "online", json!(false)).await;
}

#[tokio::test]
#[ignore = "needs MySQL and Redis"]
async fn chat_outlasts_a_hung_node_of_a_cluster_and_the_move_of_its_channels() {
    let nodes =
        join_all((0..3).map(|_| Service::start("redis", |_| vec!["--cluster-enabled".into(), "yes".into()])))
            .await;
    for (node, slots) in nodes.iter().zip([["0", "5460"], ["5461", "10922"], ["10923", "16383"]]) {
        node.ask::<()>(&["CLUSTER", "ADDSLOTSRANGE", slots[0], slots[1]]).await;
        let [port, bus] = [nodes[0].port, nodes[0].port + 1].map(|port| port.to_string());
        node.ask::<()>(&["CLUSTER", "MEET", "127.0.0.1", &port, &bus]).await;
    }
    let mut pair =
        Pair::without_waiting(&[("REDIS_URL", &nodes[0].url().replace("redis", "redis-cluster"))]).await;
    pair.await_drained().await;

    nodes[1].freeze();
    for n in 0..30 {
        pair.ann.say(&pair.chat, &n.to_string()).await;
    }
    nodes[1].thaw();
    assert_jobs_drain(&mut pair).await;

    // A subscription whose slot moves ends without a word.
    let [epoch, replica] = ["epoch", "replica"].map(async |field| pair.second.status().await[field].take());
    let channel =
        format!("tidings:{}:sessions:{}", epoch.await.as_str().unwrap(), replica.await.as_str().unwrap());
    let slot = nodes[0].ask::<usize>(&["CLUSTER", "KEYSLOT", &channel]).await;
    let heir = nodes[if slot <= 5460 { 1 } else { 0 }].ask::<String>(&["CLUSTER", "MYID"]).await;
    for node in &nodes {
        node.ask::<()>(&["CLUSTER", "SETSLOT", &slot.to_string(), "NODE", &heir]).await;
    }
    pair.assert_live().await;
}

/// Gives one replica after the other the setting, and then takes it away again, each time with jobs pending.
pub async fn turn_on_and_off(name: &str, url: &str, network: &Proxy, others: &[(&str, &str)]) {
    let settings = [others, &[("OUTBOX__LEASE_SECONDS", "2")]].concat();
    let (first, second) = Server::two(&settings).await;
    let mut replicas = [first, second];
    let [ann, bo] = replicas[0].users(["ann", "bo"]).await;
    let chat = ann.direct(&bo).await;
    for (turn, value) in [url, url, "", ""].into_iter().enumerate() {
        let changing = turn % 2;
        let staying = (turn + 1) % 2;
        // A replica that has the service cannot finish these jobs, and takes them to its grave.
        network.freeze();
        for replica in &replicas {
            ann.at(replica.address()).say(&chat, "pending").await;
        }
        replicas[changing].kill().await;
        network.restore();
        replicas[changing].set(name, value);
        replicas[changing].launch().await;
        replicas[staying].await_drained().await;

        for (from, to) in [(changing, staying), (staying, changing)] {
            let mut socket = bo.at(replicas[to].address()).connect(&format!("{turn}-{to}")).await;
            ann.at(replicas[from].address()).say(&chat, "across").await;
            assert_eq!(socket.text().await, "across");
        }
    }
    replicas[0].await_drained().await;
    assert_eq!(replicas[0].system().list("/admin/v1/outbox?state=done&destination=push").await.len(), 17);
    replicas[0].store.assert_invariants().await;
}

#[tokio::test]
#[ignore = "needs MySQL and Redis"]
async fn redis_is_turned_on_and_off_one_replica_at_a_time_with_jobs_pending() {
    let network = Proxy::to(service_url("REDIS_URL").trim_start_matches("redis://")).await;
    turn_on_and_off(
        "REDIS_URL",
        &format!("redis://{}", network.address),
        &network,
        &[("PUSH__SWEEP", "true")],
    )
    .await;
}
