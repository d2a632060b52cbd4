//! The servers of a run, and what is done to them.

use std::{
    cell::Cell,
    net::SocketAddr,
    rc::Rc,
    time::{Duration, Instant},
};

use futures_util::future::join_all;
use nix::sys::signal::Signal;
use rand::{
    Rng,
    rngs::StdRng,
    seq::{IndexedRandom, SliceRandom},
};
use tokio::time::sleep;

use crate::support::*;

const REPLICAS: usize = 3;
/// A replica that is to be killed dies at one of these if it gets there first.
const POINTS: [&str; 10] = [
    "send.before_commit",
    "send.after_commit",
    "change.after_commit",
    "broker.before_confirm",
    "job.after_work.search",
    "job.before_update.done",
    "router.after_record",
    "session.after_record",
    "cursor.before_store",
    "cursor.before_clear",
];

/// In the order in which they are healed: a replica cannot start without MySQL.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Victim {
    MySql,
    Redis,
    OpenSearch,
    Replica(usize),
    RabbitMq,
}

/// Redis and RabbitMQ come back from a kill empty. OpenSearch is cut off instead, being slow to start.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Harm {
    Kill,
    Freeze,
}

pub struct World {
    pub replicas: Vec<Server>,
    /// As a load balancer would know them.
    pub addresses: Rc<[Cell<SocketAddr>]>,
    mysql: Service,
    redis: Service,
    rabbitmq: Service,
    opensearch: Proxy,
}

impl World {
    pub async fn start(sweep: bool) -> Self {
        let opensearch = Proxy::to(service_url("OPENSEARCH_URL").trim_start_matches("http://")).await;
        let (mysql, redis, rabbitmq) = tokio::join!(Service::mysql(), Service::redis(), Service::rabbitmq());
        let store = Store::mysql_at(&mysql.url()).await;
        let settings = [
            ("REDIS_URL", &*redis.url()),
            ("AMQP_URL", &*rabbitmq.url()),
            ("OPENSEARCH_URL", &*format!("http://{}", opensearch.address)),
            ("SEARCH__ENABLED", "true"),
            ("PUSH__SWEEP", &*sweep.to_string()),
            // Short enough for a fault to outlast each of them.
            ("OUTBOX__LEASE_SECONDS", "3"),
            ("PUSH__HEARTBEAT_SECONDS", "3"),
            ("PUSH__RESEND_SECONDS", "2"),
            ("LIMITS__UNACKED_EVENTS", "64"),
        ];
        let replicas = join_all((0..REPLICAS).map(|_| Server::on(store.clone(), &settings))).await;
        let addresses = replicas.iter().map(|replica| Cell::new(replica.address())).collect();
        Self { replicas, addresses, mysql, redis, rabbitmq, opensearch }
    }

    /// Deals faults from a shuffled deck of all of them, two at a time. Heals each pair, and returns the count.
    pub async fn rage(&mut self, length: Duration, mut rng: StdRng) -> usize {
        let (started, mut deck, mut count) = (Instant::now(), Vec::new(), 0);
        while started.elapsed() < length {
            sleep(Duration::from_millis(rng.random_range(500..3000))).await;
            if deck.is_empty() {
                let services = [Victim::MySql, Victim::Redis, Victim::OpenSearch, Victim::RabbitMq];
                let victims = services.into_iter().chain((0..REPLICAS).map(Victim::Replica));
                deck.extend(victims.flat_map(|victim| [(victim, Harm::Kill), (victim, Harm::Freeze)]));
                deck.shuffle(&mut rng);
            }
            let mut faults = Vec::from_iter(deck.pop());
            let second = deck.iter().rposition(|(victim, _)| *victim != faults[0].0);
            faults.extend(second.map(|at| deck.remove(at)));
            println!("{:5.1} s: {faults:?}", started.elapsed().as_secs_f64());
            count += faults.len();

            for &fault in &faults {
                self.harm(fault, POINTS.choose(&mut rng).unwrap()).await;
            }
            sleep(Duration::from_millis(rng.random_range(500..5000))).await;
            faults.sort();
            for fault in faults {
                self.heal(fault).await;
            }
        }
        count
    }

    /// Waits for the outbox to drain, with no job dead and no replica restarted to get there.
    pub async fn await_well(&mut self) {
        for replica in &mut self.replicas {
            assert!(replica.is_running(), "a replica ended by itself");
            eventually("readiness", async || replica.client("").get("/readyz").await.status == 200).await;
            replica.await_drained().await;
            replica.await_sound().await;
        }
    }

    async fn harm(&mut self, fault: (Victim, Harm), point: &str) {
        match fault {
            (Victim::Replica(index), Harm::Kill) => {
                let replica = &mut self.replicas[index];
                assert!(replica.is_running(), "a replica ended by itself");
                let armed = replica.arm(point, Fault::Abort);
                let _ = tokio::time::timeout(Duration::from_millis(500), armed.reached()).await;
                replica.kill().await;
                self.addresses[index].set(replica.address());
            }
            (Victim::Replica(index), Harm::Freeze) => self.replicas[index].signal(Signal::SIGSTOP),
            (Victim::OpenSearch, Harm::Kill) => self.opensearch.cut(),
            (Victim::OpenSearch, Harm::Freeze) => self.opensearch.freeze(),
            (service, Harm::Kill) => self.service(service).kill().await,
            (service, Harm::Freeze) => self.service(service).freeze(),
        }
    }

    async fn heal(&mut self, fault: (Victim, Harm)) {
        match fault {
            (Victim::Replica(index), Harm::Kill) => {
                self.replicas[index].launch().await;
                self.addresses[index].set(self.replicas[index].address());
            }
            (Victim::Replica(index), Harm::Freeze) => self.replicas[index].signal(Signal::SIGCONT),
            (Victim::OpenSearch, _) => self.opensearch.restore(),
            (Victim::MySql, Harm::Kill) => self.mysql.start_again().await,
            (service, Harm::Kill) => self.service(service).start_empty().await,
            (service, Harm::Freeze) => self.service(service).thaw(),
        }
    }

    fn service(&mut self, victim: Victim) -> &mut Service {
        match victim {
            Victim::MySql => &mut self.mysql,
            Victim::Redis => &mut self.redis,
            _ => &mut self.rabbitmq,
        }
    }
}
