//! What became of each message's notification to each device. One row holds all the devices at one provider.

use std::{
    collections::{BTreeMap, HashMap},
    time::Duration,
};

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{
    model::{ConversationKey, DeviceKey, LogPosition, Provider, Result, Seq, Timestamp},
    platform::{Conn, Database, Sql, Txn, pack, sql, unpack},
    schema::notification,
};

const ROWS_PER_DELETION: usize = 512;
/// How many of a conversation's latest messages a retry looks through for a newer notification.
const LATER_MESSAGES: usize = 8;

/// The order of the variants is part of the data format.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
#[schema(as = NotificationState)]
pub enum State {
    Pending,
    /// The provider has taken it. That does not prove that the device has shown it.
    Accepted,
    Suppressed,
    Failed,
}

#[derive(Clone, PartialEq, Serialize, ToSchema)]
#[schema(as = Notification)]
pub struct Outcome {
    pub(super) state: State,
    /// A word for a suppressed one, and otherwise the provider's error.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) reason: Option<String>,
}

impl Outcome {
    pub(super) fn new(state: State, reason: &str) -> Self {
        Self { state, reason: (!reason.is_empty()).then(|| reason.to_owned()) }
    }

    pub(super) fn suppressed(reason: &str) -> Self {
        Self::new(State::Suppressed, reason)
    }
}

pub type Outcomes = BTreeMap<DeviceKey, Outcome>;

/// A damaged row counts as empty, which at worst repeats a notification.
fn decode(packed: &[u8]) -> Outcomes {
    let entries = unpack::<(DeviceKey, State, Option<String>)>("a notification's outcomes", packed);
    entries
        .unwrap_or_default()
        .into_iter()
        .map(|(device, state, reason)| (device, Outcome { state, reason }))
        .collect()
}

pub async fn read_outcomes(
    conn: &Conn,
    provider: Provider,
    messages: impl IntoIterator<Item = LogPosition>,
) -> Result<HashMap<LogPosition, Outcomes>> {
    let query =
        sql!("SELECT * FROM notifications WHERE provider = ? AND (conversation_key, seq) IN (..)", provider);
    let rows: Vec<notification::Model> = conn.rows(query.among(messages)).await?;
    Ok(rows.into_iter().map(|row| ((row.conversation_key, row.seq), decode(&row.outcomes))).collect())
}

/// For each of these conversations and each device, the latest recent message whose notification was accepted or is
/// still being tried.
pub async fn latest_notified(
    conn: &Conn,
    provider: Provider,
    conversations: impl IntoIterator<Item = ConversationKey>,
) -> Result<HashMap<(ConversationKey, DeviceKey), Seq>> {
    let latest = format!(
        "SELECT conversation_key, seq, outcomes FROM notifications WHERE conversation_key = ? AND provider = ? \
         ORDER BY seq DESC LIMIT {LATER_MESSAGES}"
    );
    let sets = conversations.into_iter().map(|key| [key.0, provider as i64]).collect();
    let mut notified = HashMap::<_, Seq>::new();
    for (key, seq, packed) in
        conn.tuples::<(ConversationKey, Seq, Vec<u8>)>(Sql::for_each(latest, sets)).await?
    {
        let counts = |outcome: &Outcome| matches!(outcome.state, State::Accepted | State::Pending);
        for (device, _) in decode(&packed).into_iter().filter(|(_, outcome)| counts(outcome)) {
            let latest = notified.entry((key, device)).or_default();
            *latest = seq.max(*latest);
        }
    }
    Ok(notified)
}

/// Replaces each message's outcomes. The time is the message's.
pub fn store_outcomes<'a>(
    txn: &Txn,
    provider: Provider,
    messages: impl Iterator<Item = (LogPosition, Timestamp, &'a Outcomes)>,
) {
    let row = |((key, seq), at, outcomes): (LogPosition, Timestamp, &Outcomes)| {
        let packed = pack(outcomes.iter().map(|(device, outcome)| (device, outcome.state, &outcome.reason)));
        [key.into(), seq.into(), provider.into(), at.into(), packed.into()]
    };
    let replace = txn.dialect().on_conflict("outcomes = new(outcomes)");
    txn.defer_rows(
        "notifications (conversation_key, seq, provider, created_at, outcomes)",
        messages.map(row),
        &replace,
    );
}

pub async fn delete_old_outcomes(database: &Database, kept: Duration) -> Result<()> {
    let before = Timestamp::now().minus(kept);
    loop {
        let old = sql!(
            "SELECT conversation_key, seq FROM notifications WHERE created_at < ? ORDER BY created_at LIMIT {ROWS_PER_DELETION}",
            before
        );
        let old = &database.tuples::<LogPosition>(old).await?;
        if old.is_empty() {
            return Ok(());
        }
        let delete =
            || sql!("DELETE FROM notifications WHERE (conversation_key, seq) IN (..)").among(old.clone());
        database.transaction(|txn: Txn| async move { txn.execute(delete()).await }).await?;
    }
}
