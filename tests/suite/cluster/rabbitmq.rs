//! Replicas that pass their jobs through RabbitMQ.

use amqprs::{
    BasicProperties,
    channel::{BasicPublishArguments, Channel, QueueDeleteArguments, QueueUnbindArguments},
    connection::{Connection, OpenConnectionArguments},
};
use nix::sys::signal::Signal;
use url::Url;

use crate::{
    cluster::redis_outages::{assert_jobs_drain, assert_jobs_wait, turn_on_and_off, unforgiving},
    support::*,
};

const PUSHED: &str = r#"tidings_outbox_completed_total{destination="push"}"#;

fn shared_port() -> u16 {
    Url::parse(&service_url("AMQP_URL")).unwrap().port().unwrap()
}

async fn pair_with(settings: &[(&str, &str)]) -> Pair {
    let (redis, amqp) = (service_url("REDIS_URL"), service_url("AMQP_URL"));
    Pair::with(&[&[("REDIS_URL", &*redis), ("AMQP_URL", &*amqp)], settings].concat()).await
}

/// The test's own hand on the push queue.
struct Tap {
    queue: String,
    channel: Channel,
    connection: Connection,
}

impl Tap {
    async fn on(server: &Server) -> Self {
        let address = OpenConnectionArguments::new("127.0.0.1", shared_port(), "guest", "guest");
        let connection = Connection::open(&address).await.unwrap();
        let queue = format!("tidings.{}.push", server.status().await["epoch"].as_str().unwrap());
        Self { queue, channel: connection.open_channel(None).await.unwrap(), connection }
    }

    async fn publish(&self, body: impl ToString) {
        let route = BasicPublishArguments::new("tidings.jobs", &self.queue);
        self.channel
            .basic_publish(BasicProperties::default(), body.to_string().into_bytes(), route)
            .await
            .unwrap();
    }

    async fn close(self) {
        self.channel.close().await.unwrap();
        self.connection.close().await.unwrap();
    }
}

#[tokio::test]
#[ignore = "needs MySQL, Redis and RabbitMQ"]
async fn jobs_are_confirmed_and_shared_out_and_each_is_done_by_its_first_attempt() {
    let mut pair = pair_with(&[]).await;
    for _ in 0..20 {
        pair.assert_live().await;
    }
    pair.await_drained().await;
    assert_eq!(pair.first.metric("tidings_broker_confirms_total").await, 22);
    assert!((1..21).contains(&pair.second.metric(PUSHED).await));
    assert_eq!(
        pair.first.store.number("SELECT COUNT(*) FROM outbox WHERE state = 3 AND attempts = 1").await,
        22
    );
    let idle = json!({"state": "up", "queues": {"ready": {"push": 0, "membership": 0, "search": 0}, "dead_letters": 0}});
    assert_eq!(pair.second.status().await["dependencies"]["rabbitmq"], idle);
}

#[tokio::test]
#[ignore = "needs MySQL, Redis and RabbitMQ"]
async fn repeated_and_reordered_jobs_have_no_second_effect_and_only_nonsense_is_dead_lettered() {
    let mut pair = pair_with(&[]).await;
    for _ in 0..3 {
        pair.assert_live().await;
    }
    pair.phone.ack(3).await;
    pair.first.await_device("bo", "phone", "unacked", json!(1)).await;
    pair.await_drained().await;
    let jobs = async || pair.first.system().get("/admin/v1/outbox?destination=push").await.items();
    let before = jobs().await;
    let owner = pair.first.status().await["replica"].take();

    let tap = Tap::on(&pair.first).await;
    for job in before.iter().rev().chain(&before) {
        let id =
            job["events"][0].as_str().unwrap().split('-').map(|hex| i64::from_str_radix(hex, 16).unwrap());
        let [at, conversation, seq] = Vec::from_iter(id)[..] else { panic!("{job}") };
        let id: i64 = job["id"].as_str().unwrap().parse().unwrap();
        let events = [[conversation, seq, at]];
        let envelope = json!({"job": id, "owner": owner, "attempt": 1, "events": events});
        tap.publish(envelope).await;
    }
    tap.publish("not a job").await;
    let pushed = async |server: &Server| server.metric(PUSHED).await;
    eventually("the repeats", async || pushed(&pair.first).await + pushed(&pair.second).await == 12).await;
    let dead_letters =
        async || pair.first.status().await["dependencies"]["rabbitmq"]["queues"]["dead_letters"].take();
    eventually("the dead letter", async || dead_letters().await == 1).await;
    assert!(pair.first.run("status").await.unwrap().contains("1 dead letter"));

    assert_eq!(jobs().await, before);
    assert_has(&pair.first.device("bo", "phone").await, json!({"acked": 3, "unacked": 1}));
    pair.assert_live().await;
    tap.close().await;
}

#[tokio::test]
#[ignore = "needs MySQL, Redis and RabbitMQ"]
async fn a_queue_or_a_binding_that_goes_is_declared_again() {
    let mut pair = pair_with(&[("OUTBOX__LEASE_SECONDS", "3")]).await;
    let tap = Tap::on(&pair.first).await;
    tap.channel
        .queue_unbind(QueueUnbindArguments::new(&tap.queue, "tidings.jobs", &tap.queue))
        .await
        .unwrap();
    pair.assert_live().await;
    assert!(pair.first.log().contains("a job reached no queue"));

    tap.channel.queue_delete(QueueDeleteArguments::new(&tap.queue)).await.unwrap();
    pair.assert_live().await;
    pair.await_drained().await;
    tap.close().await;
}

#[tokio::test]
#[ignore = "needs MySQL, Redis and RabbitMQ"]
async fn what_a_frozen_or_dead_consumer_holds_goes_to_another_long_before_its_lease_ends() {
    let mut pair = pair_with(&[("OUTBOX__LEASE_SECONDS", "600")]).await;
    let bo = pair.bo.at(pair.first.address());
    let mut socket = bo.connect("laptop").await;
    for signal in [Signal::SIGSTOP, Signal::SIGKILL] {
        pair.second.await_dependency("rabbitmq", "up").await;
        pair.second.signal(Signal::SIGSTOP);
        for _ in 0..6 {
            pair.ann.say(&pair.chat, "x").await;
        }
        pair.second.signal(signal);
        pair.first.await_drained().await;
        socket.events(6).await;
        if signal == Signal::SIGSTOP {
            pair.second.signal(Signal::SIGCONT);
            eventually("it to reconnect", async || {
                pair.second.log().matches("connected to RabbitMQ").count() == 2
            })
            .await;
        }
    }
    pair.second.exited().await;
    assert!(pair.first.store.number("SELECT COUNT(*) FROM outbox WHERE takeovers = 1").await >= 2);
}

#[tokio::test]
#[ignore = "needs MySQL, Redis and RabbitMQ"]
async fn sends_that_a_hung_broker_never_confirmed_arrive_once() {
    let network = Proxy::to(format!("127.0.0.1:{}", shared_port())).await;
    let mut pair = pair_with(&unforgiving(&[("AMQP_URL", &format!("amqp://{}", network.address))])).await;
    network.freeze();
    // They need not wait, since a replica that has not noticed the hang yet takes released jobs itself.
    for n in 0..30 {
        pair.ann.say(&pair.chat, &n.to_string()).await;
    }
    pair.first.await_dependency("rabbitmq", "down").await;
    network.restore();
    assert_jobs_drain(&mut pair).await;
}

#[tokio::test]
#[ignore = "needs MySQL, Redis and RabbitMQ"]
async fn replicas_start_with_the_broker_down_and_the_sweep_carries_chat_on() {
    let network = Proxy::to(format!("127.0.0.1:{}", shared_port())).await;
    network.cut();
    let redis = service_url("REDIS_URL");
    let amqp = format!("amqp://{}", network.address);
    let settings = [
        ("REDIS_URL", &*redis),
        ("AMQP_URL", &*amqp),
        ("PUSH__SWEEP", "true"),
        ("PUSH__SWEEP_SECONDS", "600"),
    ];
    let mut pair = Pair::without_waiting(&settings).await;
    pair.assert_live().await;
    let waiting =
        json!({"dependencies": {"rabbitmq": {"state": "down"}}, "outbox": {"push": {"pending": 2}}});
    assert_has(&pair.second.status().await, waiting);
    network.restore();
    pair.await_drained().await;
    pair.assert_live().await;
}

#[tokio::test]
#[ignore = "needs MySQL, Redis and RabbitMQ"]
async fn a_broker_that_is_killed_with_confirmed_jobs_and_comes_back_empty_loses_nothing() {
    let mut broker = Service::rabbitmq().await;
    let mut pair = pair_with(&unforgiving(&[("AMQP_URL", &broker.url())])).await;
    broker.kill().await;
    assert_jobs_wait(&pair, "RabbitMQ").await;
    broker.start_empty().await;
    assert_jobs_drain(&mut pair).await;

    // A frozen consumer sits on its share, so these are confirmed and not done.
    let mut socket = pair.ann.connect("phone").await;
    pair.second.signal(Signal::SIGSTOP);
    for _ in 0..10 {
        pair.ann.say(&pair.chat, "confirmed").await;
    }
    let published = "SELECT COUNT(*) FROM outbox WHERE state = 2";
    eventually("confirms", async || pair.first.store.number(published).await >= 2).await;
    broker.kill().await;
    pair.second.kill().await;
    broker.start_empty().await;
    pair.first.await_drained().await;
    socket.follow(10).await;
}

#[tokio::test]
#[ignore = "needs MySQL, Redis and RabbitMQ"]
async fn the_broker_is_turned_on_and_off_one_replica_at_a_time_with_jobs_pending() {
    let network = Proxy::to(format!("127.0.0.1:{}", shared_port())).await;
    let url = format!("amqp://{}", network.address);
    turn_on_and_off("AMQP_URL", &url, &network, &[("REDIS_URL", &service_url("REDIS_URL"))]).await;
}

#[tokio::test]
#[ignore = "needs RabbitMQ"]
async fn the_broker_is_reached_over_tls_in_a_vhost_and_a_refusal_is_explained_without_the_password() {
    let certificate = Certificate::generate();
    let broker = Service::start("rabbitmq", |port| {
        let settings = format!(
            "listeners.ssl.1 = 127.0.0.1:{}\nssl_options.certfile = {}\nssl_options.keyfile = {}\n\
             default_vhost = a/b\ndefault_user = ann\ndefault_pass = p@ss31337",
            port - 1,
            certificate.file,
            certificate.key_file
        );
        vec![settings]
    })
    .await;
    let on = async |password: &str, trusted: &Certificate| {
        let url = format!("amqps://ann:{password}@127.0.0.1:{}/a%2Fb", broker.port - 1);
        Server::on(Store::sqlite(), &[("AMQP_URL", &url), ("CA_FILE", &trusted.file)]).await
    };
    let server = on("p%40ss31337", &certificate).await;
    server.user("ann").await.group(&[]).await;
    server.await_drained().await;

    for (password, trusted, cause) in
        [("p%40ss31337", &Certificate::generate(), "certificate"), ("x31337", &certificate, "log in")]
    {
        let server = on(password, trusted).await;
        eventually(cause, async || {
            server.status().await["dependencies"]["rabbitmq"].to_string().contains(cause)
        })
        .await;
        assert!(!server.log().contains("31337"));
    }
}

#[tokio::test]
#[ignore = "needs RabbitMQ"]
async fn a_broker_under_an_alarm_counts_as_down_and_is_named_as_the_reason_that_jobs_wait() {
    let broker = Service::start("rabbitmq", |_| vec!["vm_memory_high_watermark.absolute = 1MB".into()]).await;
    let server = Server::on(Store::sqlite(), &[("AMQP_URL", &broker.url())]).await;
    eventually("the alarm", async || server.log().contains("memory or disk alarm")).await;
    server.user("ann").await.group(&[]).await;
    eventually("its jobs to say so", async || {
        server.run("outbox list --state pending").await.unwrap().matches("memory or disk alarm").count() == 2
    })
    .await;
    assert_has(
        &server.status().await,
        json!({"degraded": true, "dependencies": {"rabbitmq": {"state": "down"}}}),
    );
    assert!(!server.log().contains("connected to RabbitMQ"));
}
