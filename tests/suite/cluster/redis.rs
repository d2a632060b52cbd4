//! Replicas on a healthy Redis: the stored ledger, routes, rate limits, and the kinds of Redis URL.

use futures_util::future::join_all;

use crate::{api::messages::race_senders, support::*};

/// The ZSET and the HASH of the first device.
async fn ledger_keys(server: &Server) -> [String; 2] {
    let epoch = server.status().await["epoch"].as_str().unwrap().to_owned();
    ["due", "events"].map(|part| format!("tidings:{epoch}:ledger:{{1}}:{part}"))
}

#[tokio::test]
#[ignore = "needs MySQL and Redis"]
async fn every_path_records_before_it_sends_and_the_ledger_holds_no_content() {
    let redis = Service::redis().await;
    let Pair { first, second, ann, bo, chat, mut phone } = Pair::with(&[("REDIS_URL", &redis.url())]).await;
    let [due, events] = ledger_keys(&first).await;
    let assert_recorded = async |event: Value| {
        let user_seq = event["user_seq"].to_string();
        assert_eq!(event["id"], redis.ask::<String>(&["HGET", &events, &user_seq]).await);
        assert!(redis.ask::<Option<f64>>(&["ZSCORE", &due, &user_seq]).await.is_some());
        for key in [&due, &events] {
            assert!((1..=600).contains(&redis.ask::<i64>(&["TTL", key]).await));
        }
    };
    ann.say(&chat, "private, from the other replica").await;
    assert_recorded(phone.event().await).await;
    bo.say(&chat, "private, from this one").await;
    assert_recorded(phone.event().await).await;
    assert_eq!(first.metric("tidings_push_relayed_total").await, 1);

    drop(phone);
    second.await_device("bo", "phone", "online", json!(false)).await;
    ann.say(&chat, "private, while away").await;
    first.await_drained().await;
    assert_eq!(
        redis.ask::<Vec<i64>>(&["ZRANGE", &due, "0", "-1"]).await,
        [2, 3],
        "a dead socket keeps its entries"
    );
    let mut phone = bo.at(first.address()).connect("phone").await;
    assert_recorded(phone.events(3).await.remove(2)).await;
    assert!(!redis.ask::<Vec<String>>(&["HVALS", &events]).await.concat().contains("private"));

    phone.ack(4).await;
    eventually("the ledger to empty", async || redis.ask::<i64>(&["EXISTS", &due]).await == 0).await;
    assert_eq!(first.store.number("SELECT acked FROM devices").await, 4);
    assert_eq!(redis.ask::<Vec<String>>(&["HGETALL", &events]).await, ["mark", "4"]);
}

#[tokio::test]
#[ignore = "needs MySQL and Redis"]
async fn a_ledger_write_that_is_refused_requeues_the_job_and_sends_nothing() {
    let redis = Service::redis().await;
    let mut pair = Pair::with(&[("REDIS_URL", &redis.url())]).await;
    pair.assert_live().await;
    pair.await_drained().await;
    redis.ask::<()>(&["CONFIG", "SET", "maxmemory", "1"]).await;
    pair.ann.say(&pair.chat, "held back").await;
    eventually("the job to fail twice", async || {
        let jobs = pair.first.system().get("/admin/v1/outbox?state=pending").await.items();
        jobs[0]["attempts"].as_u64() > Some(2) && jobs[0]["last_error"].as_str().unwrap().contains("OOM")
    })
    .await;
    assert_eq!(pair.second.metric("tidings_deliveries_delivered_total").await, 1);
    assert_eq!(pair.first.device("bo", "phone").await["unacked"], 1);
    let failures = async |replica: &Server| replica.metric("tidings_ledger_record_failures_total").await;
    assert!(failures(&pair.first).await + failures(&pair.second).await >= 2);
    // An ack frees memory all the same.
    pair.phone.ack(2).await;
    pair.first.await_device("bo", "phone", "unacked", json!(0)).await;

    redis.ask::<()>(&["CONFIG", "SET", "maxmemory", "0"]).await;
    assert_eq!(pair.phone.text().await, "held back");
    pair.await_drained().await;
    pair.assert_live().await;
}

#[tokio::test]
#[ignore = "needs MySQL and Redis"]
async fn of_one_device_on_two_replicas_exactly_the_newer_socket_stays() {
    let Pair { first, second, ann, bo, chat, mut phone } =
        Pair::with(&[("REDIS_URL", &service_url("REDIS_URL"))]).await;
    let replicas = [bo.at(first.address()), bo.at(second.address())];
    let mut newer = replicas[0].connect("phone").await;
    assert_eq!(phone.closed().await.0, Some(4409));
    assert_eq!(second.device("bo", "phone").await["replica"], first.status().await["replica"]);
    ann.say(&chat, "to the newer").await;
    assert_eq!(newer.text().await, "to the newer");

    for after in 2..22 {
        let hellos = replicas.iter().map(|replica| replica.hello(json!({"device": "phone", "after": after})));
        let [mut left, mut right] = join_all(hellos).await.try_into().ok().unwrap();
        let (code, mut survivor) = tokio::select! {
            (code, _) = left.closed() => (code, right),
            (code, _) = right.closed() => (code, left),
        };
        assert_eq!(code, Some(4409));
        ann.say(&chat, "racing").await;
        assert_eq!(survivor.event().await["user_seq"], after + 1);
        survivor.round_trip().await;
    }
}

#[tokio::test]
#[ignore = "needs MySQL and Redis"]
async fn the_routes_of_a_killed_replica_end_with_its_lease_and_its_devices_lose_nothing() {
    let settings = [("REDIS_URL", &*service_url("REDIS_URL")), ("OUTBOX__LEASE_SECONDS", "3")];
    let mut pair = Pair::with(&settings).await;
    pair.assert_live().await;
    pair.second.kill().await;
    pair.first.await_device("bo", "phone", "online", json!(false)).await;
    assert_eq!(pair.first.device("bo", "phone").await["unacked"], 1);
    assert_eq!(pair.bo.at(pair.first.address()).connect("phone").await.text().await, "marker");
}

#[tokio::test]
#[ignore = "needs MySQL and Redis"]
async fn rate_limits_are_shared_and_hold_on_each_replica_while_redis_is_away() {
    let mut redis = Service::redis().await;
    let url = redis.url();
    let limits =
        [("LIMITS__RATE", "true"), ("LIMITS__WRITES_PER_SECOND", "1"), ("LIMITS__WRITES_BURST", "200")];
    let Pair { first, second, ann, bo, chat, .. } =
        Pair::with(&[&limits[..], &[("REDIS_URL", &url)]].concat()).await;
    // A refused body costs a token too, and no commit.
    let allowed = async |client: &Client| {
        let mut count = 0;
        while client.send(&chat, json!({})).await.status != 429 {
            count += 1;
        }
        count
    };
    assert!(allowed(&ann).await >= 199);
    let elsewhere = ann.at(second.address());
    let bucket = redis.ask::<Vec<String>>(&["KEYS", "*:rate:{writes}:1"]).await.remove(0);
    let debt = async || redis.ask::<i64>(&["PTTL", &bucket]).await;
    eventually("Redis to hear of it", async || debt().await > 190_000).await;
    // The second replica learns of the debt when it reports its own first write.
    let before = redis.ask::<i64>(&["GET", &bucket]).await;
    elsewhere.send(&chat, json!({})).await.expect(400);
    eventually("its report", async || redis.ask::<i64>(&["GET", &bucket]).await > before).await;
    assert!(allowed(&elsewhere).await < 100, "alone it would allow 199");

    redis.kill().await;
    for replica in [&first, &second] {
        assert!((199..300).contains(&allowed(&bo.at(replica.address())).await));
    }
}

#[tokio::test]
#[ignore = "needs MySQL and a Redis Cluster"]
async fn sixteen_senders_through_two_replicas_on_a_redis_cluster_give_one_order() {
    let (first, second) = Server::two(&[("REDIS_URL", &service_url("REDIS_CLUSTER_URL"))]).await;
    race_senders(&[&first, &second], 60).await;
    first.await_drained().await;
    assert!(second.metric("tidings_push_relayed_total").await > 0);
    assert!(first.device("u1", "sender").await["unacked"].as_u64() > Some(0), "it never acknowledged");
}

#[tokio::test]
#[ignore = "needs MySQL and Redis"]
async fn replicas_follow_a_sentinel_through_a_failover_though_another_is_hung() {
    let words = |text: String| text.split(' ').map(str::to_owned).collect::<Vec<_>>();
    let mut primary = Service::start("redis", |_| words("--repl-diskless-sync-delay 0".into())).await;
    let standby = Service::start("redis", |_| words(format!("--replicaof 127.0.0.1 {}", primary.port))).await;
    eventually("replication", async || {
        standby.ask::<String>(&["INFO"]).await.contains("master_link_status:up")
    })
    .await;
    let watch = format!(
        "--sentinel monitor chat 127.0.0.1 {} 1 --sentinel down-after-milliseconds chat 2000 --sentinel",
        primary.port
    );
    let sentinel = Service::start("redis", |_| words(watch.clone())).await;
    let hung = Proxy::to(format!("127.0.0.1:{}", sentinel.port)).await;
    hung.freeze();
    let url = format!(
        "redis-sentinel://127.0.0.1:{}?sentinelServiceName=chat&node={}",
        sentinel.port, hung.address
    );
    let mut pair = Pair::with(&[("REDIS_URL", &url)]).await;
    pair.assert_live().await;

    primary.kill().await;
    pair.assert_live().await;
    pair.await_drained().await;
    assert!(standby.ask::<String>(&["INFO"]).await.contains("role:master"));
    assert_eq!(pair.first.device("bo", "phone").await["unacked"], 2);
}

#[tokio::test]
#[ignore = "needs MySQL and Redis"]
async fn redis_is_reached_over_tls_with_a_password_and_a_refusal_is_explained_without_it() {
    let (certificate, other) = (Certificate::generate(), Certificate::generate());
    let redis = Service::start("redis", |port| {
        let Certificate { file, key_file, .. } = &certificate;
        let tls =
            ["--tls-cert-file", file, "--tls-key-file", key_file, "--tls-auth-clients", "no", "--tls-port"];
        [&tls[..], &[&(port - 1).to_string(), "--requirepass", "p@ss31337"]]
            .concat()
            .into_iter()
            .map(str::to_owned)
            .collect()
    })
    .await;
    let url = |password| format!("rediss://:{password}@127.0.0.1:{}", redis.port - 1);
    let good = url("p%40ss31337");
    Pair::with(&[("REDIS_URL", &good), ("CA_FILE", &certificate.file), ("SSL_CERT_FILE", &other.file)])
        .await
        .assert_live()
        .await;

    for (url, trusted, cause) in
        [(&good, &other, "InvalidCertificate"), (&url("x31337"), &certificate, "WRONGPASS")]
    {
        let server =
            Server::on(Store::sqlite(), &[("REDIS_URL", url), ("SSL_CERT_FILE", &trusted.file)]).await;
        let told = server.status().await["dependencies"]["redis"].to_string();
        assert!(told.contains("down") && told.contains(cause) && server.log().contains(cause), "{told}");
        assert!(!(told + &server.log()).contains("31337"));
    }
}
