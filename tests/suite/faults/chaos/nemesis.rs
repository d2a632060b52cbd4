//! Runs the servers of a chaos test, and injects the faults.

use std::{
    cell::Cell,
    net::SocketAddr,
    path::Path,
    rc::Rc,
    sync::Arc,
    time::{Duration, Instant},
};

use futures_util::future::join_all;
use nix::sys::signal::Signal;
use rand::{
    Rng,
    rngs::StdRng,
    seq::{IndexedRandom, SliceRandom},
};
use tempfile::TempDir;
use tokio::time::sleep;

use crate::support::*;

const REPLICAS: usize = 3;
/// A replica that is to be killed dies at one of these if it gets there first.
const POINTS: [&str; 14] = [
    "forward.before_queue",
    "forward.before_reply",
    "forward.before_answer",
    "send.before_timelines",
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
    /// MySQL turns read-only and keeps its connections, and a copy with every commit takes over.
    Switchover,
    /// MySQL goes on for a while, and then a copy from the start of the fault takes over.
    LossyFailover,
}

/// Tells clients whether what they see will survive, which only a test can know.
#[derive(Default)]
pub struct Losses {
    /// Each lossy failover adds one when its copy is taken, and one when the primary is dead.
    steps: Cell<usize>,
}

impl Losses {
    pub fn count(&self) -> usize {
        self.steps.get() / 2
    }

    /// Call it before a request. What the request has seen so far survives if the result says so.
    pub fn watch(&self) -> impl Fn() -> bool {
        let steps = self.steps.get();
        move || steps.is_multiple_of(2) && self.steps.get() == steps
    }

    fn step(&self) {
        self.steps.update(|steps| steps + 1);
    }
}

pub struct World {
    pub replicas: Vec<Server>,
    /// As a load balancer would know them.
    pub addresses: Rc<[Cell<SocketAddr>]>,
    pub losses: Rc<Losses>,
    store: Arc<Store>,
    mysql: Service,
    /// The copy that is to take over from `mysql`.
    copy: Option<TempDir>,
    former_primary: Option<Service>,
    redis: Service,
    rabbitmq: Service,
    opensearch: Proxy,
    is_under_load: bool,
}

impl World {
    /// For a run under load, the replicas run `release_build` in place of the test's own binary.
    pub async fn start(sweep: bool, release_build: Option<&Path>) -> Self {
        let opensearch = Proxy::to(service_url("OPENSEARCH_URL").trim_start_matches("http://")).await;
        let (mysql, redis, rabbitmq) = tokio::join!(Service::mysql(), Service::redis(), Service::rabbitmq());
        let store = Store::mysql_at(&mysql.url()).await;
        let settings = [
            ("REDIS_URL", &*redis.url()),
            ("AMQP_URL", &*rabbitmq.url()),
            ("OPENSEARCH_URL", &*format!("http://{}", opensearch.address)),
            ("SEARCH__ENABLED", "true"),
            ("PUSH__SWEEP", &*sweep.to_string()),
            ("DATABASE__FORWARDING", "always"),
            // Short enough for a fault to outlast each of them.
            ("OUTBOX__LEASE_SECONDS", "3"),
            ("PUSH__HEARTBEAT_SECONDS", "3"),
            ("PUSH__RESEND_SECONDS", "2"),
            ("LIMITS__UNACKED_EVENTS", "64"),
        ];
        let start = async |_| match release_build {
            None => Server::on(store.clone(), &settings).await,
            // The load driver knows the replicas by their ports, so those must survive a restart.
            Some(program) => {
                let listen = format!("127.0.0.1:{}", free_port());
                let settings = [&settings[..], &[("LISTEN", &listen)]].concat();
                Server::of_program(program.into(), store.clone(), &settings).await
            }
        };
        let replicas = join_all((0..REPLICAS).map(start)).await;
        let is_under_load = release_build.is_some();
        let addresses = replicas.iter().map(|replica| Cell::new(replica.address())).collect();
        let (losses, copy, former_primary) = Default::default();
        Self {
            replicas,
            addresses,
            losses,
            store,
            mysql,
            copy,
            former_primary,
            redis,
            rabbitmq,
            opensearch,
            is_under_load,
        }
    }

    /// Deals faults from a shuffled deck of all of them, two at a time. Heals each pair, and returns the count.
    pub async fn rage(&mut self, length: Duration, mut rng: StdRng) -> usize {
        let started = Instant::now();
        let mut deck = Vec::new();
        let mut count = 0;
        // Under load the faults are shorter and the calms longer, so that most of the time goes to messages.
        let [calm_max, fault_max] = if self.is_under_load { [9000, 2000] } else { [3000, 5000] };
        while started.elapsed() < length {
            sleep(Duration::from_millis(rng.random_range(500..calm_max))).await;
            if deck.is_empty() {
                let services = [Victim::MySql, Victim::Redis, Victim::OpenSearch, Victim::RabbitMq];
                let victims = services.into_iter().chain((0..REPLICAS).map(Victim::Replica));
                deck.extend(victims.flat_map(|victim| [(victim, Harm::Kill), (victim, Harm::Freeze)]));
                deck.shuffle(&mut rng);
                // Near the top, so that a run of a minute has both.
                // The load driver cannot tell which of its messages a lossy failover is allowed to take.
                let lossy = (!self.is_under_load).then_some(Harm::LossyFailover);
                for failover in [Harm::Switchover].into_iter().chain(lossy) {
                    deck.insert(deck.len() - rng.random_range(0..3), (Victim::MySql, failover));
                }
            }
            let mut faults = Vec::from_iter(deck.pop());
            let second = deck.iter().rposition(|(victim, _)| *victim != faults[0].0);
            faults.extend(second.map(|at| deck.remove(at)));
            println!("{:5.1} s: {faults:?}", started.elapsed().as_secs_f64());
            count += faults.len();

            for &fault in &faults {
                self.harm(fault, POINTS.choose(&mut rng).unwrap()).await;
            }
            sleep(Duration::from_millis(rng.random_range(500..fault_max))).await;
            faults.sort();
            for fault in faults {
                self.heal(fault).await;
            }
        }
        count
    }

    /// Waits for the outbox to drain, with no job dead and no replica restarted to get there.
    pub async fn await_well(&mut self) {
        if self.is_under_load {
            let pending = "SELECT COUNT(*) FROM outbox WHERE state < 3";
            eventually_within(15 * PATIENCE, "the backlog", async || self.store.number(pending).await == 0)
                .await;
        }
        for replica in &mut self.replicas {
            assert!(replica.is_running(), "a replica ended by itself");
            eventually("readiness", async || replica.client("").get("/readyz").await.status == 200).await;
            eventually("the reindex", async || replica.status().await["reindex"].is_null()).await;
            replica.await_drained().await;
            replica.await_healthy().await;
        }
    }

    async fn harm(&mut self, fault: (Victim, Harm), point: &str) {
        match fault {
            (_, Harm::Switchover) => {
                self.mysql.execute("SET GLOBAL super_read_only = ON").await;
                self.copy = Some(self.mysql.snapshot().await);
            }
            (_, Harm::LossyFailover) => {
                self.losses.step();
                self.copy = Some(self.mysql.snapshot().await);
                // The replicas must have written to the primary again, or the copy would lack nothing.
                let commits = async || {
                    self.store.number("SELECT CAST(SUM(commits) AS SIGNED) FROM commit_counters").await
                };
                let copied = commits().await;
                eventually("commits to lose", async || commits().await > copied + 10).await;
            }
            (Victim::Replica(index), Harm::Kill) => {
                let replica = &mut self.replicas[index];
                assert!(replica.is_running(), "a replica ended by itself");
                let armed = replica.arm(point, Fault::Abort);
                // A release build has no fault points.
                let patience = Duration::from_millis(if self.is_under_load { 0 } else { 500 });
                let _ = tokio::time::timeout(patience, armed.reached()).await;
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
            (_, Harm::Switchover) => {
                let successor = Service::mysql_from(self.copy.take().unwrap()).await;
                self.store.follow(&successor);
                self.former_primary = Some(std::mem::replace(&mut self.mysql, successor));
            }
            (_, Harm::LossyFailover) => {
                self.mysql.kill().await;
                self.losses.step();
                let found =
                    format!("SELECT COUNT(*) FROM lost_commits WHERE found_at > {:.0}", unix_time() * 1e3);
                self.mysql.go_back_to(self.copy.take().unwrap()).await;
                // A later fault must not take away the only replicas that know of the loss.
                eventually("the loss to be found", async || self.store.number(&found).await > 0).await;
            }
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
