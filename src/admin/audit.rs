//! Walks everything that is stored, in small batches that take no lock, and names what breaks an invariant.

use std::{
    collections::{BTreeMap, BTreeSet},
    num::NonZeroUsize,
    time::Duration,
};

use serde::{Deserialize, Serialize};
use tokio::time::Instant;
use utoipa::{IntoParams, ToSchema};

use super::Admin;
use crate::{
    journal::AuditMark,
    model::{
        ConversationId, Cursor, Damage, DeviceId, DeviceKey, Error, Finding, Findings, Result, Seq, UserId,
        UserSeq,
    },
    telemetry::metric,
};

/// A request stops after the batch that reaches either of these, and says where to go on.
const TIME_PER_REQUEST: Duration = Duration::from_secs(10);
const VIOLATIONS_MAX: usize = 1000;

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct AuditQuery {
    cursor: Option<Cursor>,
    /// Stop after the batch that brings `checked` to this.
    #[param(value_type = Option<u64>, minimum = 1)]
    limit: Option<NonZeroUsize>,
}

#[derive(Serialize, ToSchema)]
pub struct Audit {
    /// This request found no violation and skipped nothing. Only with `next` null is the audit complete.
    ok: bool,
    checked: usize,
    violations: Vec<Violation>,
    /// `search` or `ledgers`, with why it could not be checked.
    skipped: BTreeMap<&'static str, String>,
    next: Option<Cursor>,
}

#[derive(Serialize, ToSchema)]
struct Violation {
    kind: Damage,
    detail: &'static str,
    conversation_id: Option<ConversationId>,
    seq: Option<Seq>,
    user: Option<UserId>,
    user_seq: Option<UserSeq>,
    device: Option<DeviceId>,
}

/// The passes in their order, each with how far it has come.
#[derive(Clone, Copy, Serialize, Deserialize)]
enum Position {
    Logs(AuditMark),
    Timelines(AuditMark),
    Cursors(i64),
    Ledgers(i64),
}

#[derive(Default)]
struct Outcome {
    findings: Findings,
    skipped: BTreeMap<&'static str, String>,
}

impl Admin {
    pub async fn audit(&self, query: AuditQuery) -> Result<Audit> {
        let (started, mut outcome) = (Instant::now(), Outcome::default());
        let limit = query.limit.map_or(usize::MAX, NonZeroUsize::get);
        let mut next = Some(Cursor::position(query.cursor.as_ref())?.unwrap_or(Position::Logs((0, 0))));
        while let Some(position) = next
            && started.elapsed() < TIME_PER_REQUEST
            && outcome.findings.checked < limit
            && outcome.findings.found.len() < VIOLATIONS_MAX
        {
            next = self.audit_batch(position, &mut outcome).await?;
        }
        let Outcome { findings: Findings { checked, found }, skipped } = outcome;
        metric::AUDIT_LOSSES.add(found.iter().filter(|finding| finding.damage.is_loss()).count());
        if !found.is_empty() {
            tracing::error!(violations = found.len(), "an audit found damage");
        }
        Ok(Audit {
            ok: found.is_empty() && skipped.is_empty(),
            checked,
            violations: self.name(found).await?,
            skipped,
            next: next.as_ref().map(Cursor::at),
        })
    }

    async fn audit_batch(&self, position: Position, outcome: &mut Outcome) -> Result<Option<Position>> {
        let (findings, next) = match position {
            Position::Logs(from) => {
                let Some((mut findings, events, end)) = self.journal.audit_logs(from).await? else {
                    return Ok(Some(Position::Timelines((0, 0))));
                };
                if !outcome.skipped.contains_key("search") {
                    findings.add(outcome.or_skip("search", self.search.audit(&events).await)?);
                }
                (findings, Position::Logs(end))
            }
            Position::Timelines(from) => match self.journal.audit_timelines(from).await? {
                Some((findings, end)) => (findings, Position::Timelines(end)),
                None => return Ok(Some(Position::Cursors(0))),
            },
            Position::Cursors(after) => match self.push.audit_cursors(DeviceKey(after)).await? {
                Some((findings, last)) => (findings, Position::Cursors(last.0)),
                None => return Ok(Some(Position::Ledgers(0))),
            },
            Position::Ledgers(after) => {
                match outcome.or_skip("ledgers", self.push.audit_ledgers(DeviceKey(after)).await)? {
                    Some((findings, last)) => (findings, Position::Ledgers(last.0)),
                    None => return Ok(None),
                }
            }
        };
        outcome.findings.add(findings);
        Ok(Some(next))
    }

    async fn name(&self, found: Vec<Finding>) -> Result<Vec<Violation>> {
        let users: BTreeSet<_> = found.iter().filter_map(|finding| Some(finding.entry?.0)).collect();
        let users = self.identity.ids_of(users.into_iter().collect()).await?;
        let conversations = found.iter().filter_map(|finding| Some(finding.event?.0)).collect();
        let conversations = self.membership.ids_of(conversations).await?;
        let violation = |Finding { damage, event, entry, device }| Violation {
            kind: damage,
            detail: damage.describe(),
            conversation_id: event.and_then(|(key, _)| conversations.get(&key).cloned()),
            seq: event.map(|(_, seq)| seq),
            user: entry.and_then(|(key, _)| users.get(&key).cloned()),
            user_seq: entry.map(|(_, user_seq)| user_seq),
            device,
        };
        Ok(found.into_iter().map(violation).collect())
    }
}

impl Outcome {
    /// Without the database there is no audit. Without anything else, the rest of it is still worth having.
    fn or_skip<T: Default>(&mut self, part: &'static str, checked: Result<T>) -> Result<T> {
        match checked {
            Err(error @ (Error::Away { .. } | Error::Unavailable(_))) => {
                self.skipped.insert(part, error.cause());
                Ok(T::default())
            }
            other => other,
        }
    }
}
