//! The fixture for the crash matrices: Ann sends to Bo's phone, and the test can inspect the ledger and the database.

use std::sync::Arc;

use crate::support::*;

/// No resend can stand in for a delivery, and a dead replica's jobs are soon taken over.
const SETTINGS: [(&str, &str); 2] = [("PUSH__RESEND_SECONDS", "600"), ("OUTBOX__LEASE_SECONDS", "2")];
/// For a test that pauses a job, and kills nothing.
pub const LONG_LEASE: (&str, &str) = ("OUTBOX__LEASE_SECONDS", "600");

/// Their conversation is the only one, so an event's `seq` is also its `user_seq`. The phone's cursor starts at 1.
pub struct Rig {
    /// Ann's replica.
    pub near: Server,
    /// Bo's, if he has another.
    pub far: Option<Server>,
    pub store: Arc<Store>,
    pub ann: Client,
    pub bo: Client,
    pub chat: Conversation,
    /// Its URL, and the start of the names of the phone's two keys.
    redis: Option<(String, String)>,
}

impl Rig {
    /// One replica of the profile that the suite is running on.
    pub async fn alone(settings: &[(&str, &str)]) -> (Self, Socket) {
        let redis = (Profile::current() >= Profile::Cluster).then(|| service_url("REDIS_URL"));
        Self::of(Server::alone(&[&SETTINGS, settings].concat()).await, None, redis).await
    }

    /// Two replicas on MySQL and this Redis, each with its own further settings.
    pub async fn pair(redis: &str, near: &[(&str, &str)], far: &[(&str, &str)]) -> (Self, Socket) {
        let store = Store::mysql().await;
        let start = async |own| {
            Server::on(store.clone(), &[&SETTINGS[..], &[("REDIS_URL", redis)], own].concat()).await
        };
        let (near, far) = tokio::join!(start(near), start(far));
        Self::of(near, Some(far), Some(redis.to_owned())).await
    }

    async fn of(near: Server, far: Option<Server>, redis: Option<String>) -> (Self, Socket) {
        let ann = near.user("ann").await;
        let bo = far.as_ref().unwrap_or(&near).user("bo").await;
        let chat = ann.direct(&bo).await;
        let keys = format!("tidings:{}:ledger:{{1}}", near.status().await["epoch"].as_str().unwrap());
        let rig =
            Self { store: near.store.clone(), near, far, ann, bo, chat, redis: redis.map(|url| (url, keys)) };
        rig.await_quiet().await;
        let phone = rig.connect().await;
        (rig, phone)
    }

    /// The replica that the phone connects to.
    pub fn holder(&self) -> &Server {
        self.far.as_ref().unwrap_or(&self.near)
    }

    pub fn holder_mut(&mut self) -> &mut Server {
        self.far.as_mut().unwrap_or(&mut self.near)
    }

    /// From its stored cursor.
    pub async fn connect(&self) -> Socket {
        self.bo.connect("phone").await
    }

    pub async fn await_quiet(&self) {
        self.holder().await_drained().await;
        self.near.await_healthy().await;
        self.holder().await_healthy().await;
    }

    pub async fn cursor(&self) -> i64 {
        self.store.number("SELECT acked FROM devices").await
    }

    /// An aggregate over the jobs of the commit that wrote this event.
    pub async fn jobs(&self, seq: i64, aggregate: &str) -> i64 {
        let commit = format!("SELECT commit_id FROM events WHERE seq = {seq}");
        let query = format!("SELECT COALESCE({aggregate}, 0) FROM outbox WHERE commit_id IN ({commit})");
        self.store.number(&query).await
    }

    /// The rows that the event has: in the log, in timelines, and in the outbox.
    pub async fn rows(&self, seq: i64) -> [i64; 3] {
        let events = self.store.number(&format!("SELECT COUNT(*) FROM events WHERE seq = {seq}")).await;
        let entries = self.store.entries().await.into_values().filter(|entry| entry.1 == seq).count();
        [events, entries as i64, self.jobs(seq, "COUNT(*)").await]
    }

    /// The full name of the ledger's `due` or `events`.
    pub fn ledger_key(&self, part: &str) -> String {
        format!("{}:{part}", self.redis.as_ref().unwrap().1)
    }

    /// Asserts both halves of the ledger in Redis. A ledger in memory has gone with its process.
    pub async fn assert_ledger_outlived(&self, user_seqs: &[i64]) {
        let Some((url, _)) = &self.redis else { return };
        let due: Vec<String> = ask_redis(url, &["ZRANGE", &self.ledger_key("due"), "0", "-1"]).await;
        let events: Vec<String> = ask_redis(url, &["HKEYS", &self.ledger_key("events")]).await;
        for half in [due, events] {
            let mut entries: Vec<i64> = half.iter().filter_map(|name| name.parse().ok()).collect();
            entries.sort_unstable();
            assert_eq!(entries, user_seqs);
        }
    }

    pub async fn assert_ledger(&self, user_seqs: &[i64]) {
        assert_eq!(self.holder().device("bo", "phone").await["unacked"], user_seqs.len(), "in the ledger");
        self.assert_ledger_outlived(user_seqs).await;
    }

    /// Acknowledges, and asserts that the cursor follows, the ledger empties and the event's jobs end as done.
    pub async fn settle(&self, phone: &mut Socket, seq: i64) {
        phone.ack(seq).await;
        self.holder().await_device("bo", "phone", "unacked", json!(0)).await;
        self.holder().await_drained().await;
        assert_eq!((self.cursor().await, self.jobs(seq, "MIN(state)").await), (seq, 3));
        self.assert_ledger(&[]).await;
    }

    /// Asserts that a new message is the next thing to arrive, and that nothing stored is amiss.
    pub async fn finish(&self, phone: &mut Socket) {
        let seq = self.ann.say(&self.chat, "marker").await["seq"].take();
        assert_eq!(phone.event().await["seq"], seq);
        self.store.assert_invariants().await;
        assert_eq!(json!(self.near.audit().await), json!([]));
        assert_eq!(self.near.metric("tidings_journal_unique_conflicts_total").await, 0);
    }
}
