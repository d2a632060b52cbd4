//! Scans everything that is stored, in small batches that take no lock, and reports violations of the invariants.
//!
//! The audit takes no snapshot, because a long read transaction would hold back SQLite's WAL checkpoints and MySQL's
//! purge. Every value that it compares only moves forwards, so it reads each pair in the order in which concurrent
//! traffic cannot cause a false alarm.

use std::{
    collections::{BTreeMap, BTreeSet},
    num::NonZeroUsize,
    time::Duration,
};

use serde::{Deserialize, Serialize};
use tokio::time::Instant;
use utoipa::{IntoParams, ToSchema};

use crate::{
    identity::user_ids,
    journal::{AuditCursor, audit_logs, audit_timelines},
    membership::conversation_ids,
    model::{
        ConversationId, Cursor, Damage, DeviceId, DeviceKey, Error, Finding, Findings, Result, Seq,
        UrlSigner, UserId, UserSeq,
    },
    platform::Database,
    push::DeviceAudit,
    search::IndexAudit,
    telemetry::metric,
};

/// A request stops after the batch that reaches either of these limits, and returns a cursor to continue from.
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

/// The audit's passes in order, each with the position that it has reached.
#[derive(Clone, Copy, Serialize, Deserialize)]
enum AuditPosition {
    Logs(AuditCursor),
    Timelines(AuditCursor),
    Cursors(DeviceKey),
    Ledgers(DeviceKey),
}

#[derive(Default)]
struct AuditOutcome {
    findings: Findings,
    skipped: BTreeMap<&'static str, String>,
}

pub struct Auditor {
    pub database: Database,
    pub signer: UrlSigner,
    pub index: IndexAudit,
    pub devices: DeviceAudit,
}

impl Auditor {
    pub async fn audit(&self, query: AuditQuery) -> Result<Audit> {
        let started = Instant::now();
        let mut outcome = AuditOutcome::default();
        let limit = query.limit.map_or(usize::MAX, NonZeroUsize::get);
        let mut next = Some(
            Cursor::position(query.cursor.as_ref())?.unwrap_or(AuditPosition::Logs(AuditCursor::default())),
        );
        while let Some(position) = next
            && started.elapsed() < TIME_PER_REQUEST
            && outcome.findings.checked < limit
            && outcome.findings.found.len() < VIOLATIONS_MAX
        {
            next = self.audit_batch(position, &mut outcome).await?;
        }
        let AuditOutcome { findings: Findings { checked, found }, skipped } = outcome;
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

    async fn audit_batch(
        &self,
        position: AuditPosition,
        outcome: &mut AuditOutcome,
    ) -> Result<Option<AuditPosition>> {
        let (findings, next) = match position {
            AuditPosition::Logs(from) => {
                let Some((mut findings, events, end)) =
                    audit_logs(&self.database, &self.signer, from).await?
                else {
                    return Ok(Some(AuditPosition::Timelines(AuditCursor::default())));
                };
                if !outcome.skipped.contains_key("search") {
                    findings.add(outcome.or_skip("search", self.index.audit(&events).await)?);
                }
                (findings, AuditPosition::Logs(end))
            }
            AuditPosition::Timelines(from) => match audit_timelines(&self.database, from).await? {
                Some((findings, end)) => (findings, AuditPosition::Timelines(end)),
                None => return Ok(Some(AuditPosition::Cursors(DeviceKey(0)))),
            },
            AuditPosition::Cursors(after) => match self.devices.audit_cursors(after).await? {
                Some((findings, last)) => (findings, AuditPosition::Cursors(last)),
                None => return Ok(Some(AuditPosition::Ledgers(DeviceKey(0)))),
            },
            AuditPosition::Ledgers(after) => {
                match outcome.or_skip("ledgers", self.devices.audit_ledgers(after).await)? {
                    Some((findings, last)) => (findings, AuditPosition::Ledgers(last)),
                    None => return Ok(None),
                }
            }
        };
        outcome.findings.add(findings);
        Ok(Some(next))
    }

    async fn name(&self, found: Vec<Finding>) -> Result<Vec<Violation>> {
        let users: BTreeSet<_> = found.iter().filter_map(|finding| Some(finding.entry?.0)).collect();
        let users = user_ids(&self.database, users.into_iter().collect()).await?;
        let conversations = found.iter().filter_map(|finding| Some(finding.event?.0)).collect();
        let conversations = conversation_ids(&self.database, conversations).await?;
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

impl AuditOutcome {
    /// Marks a part as skipped if its service is unavailable, because the rest of the audit is still useful. A database
    /// error fails the whole audit.
    fn or_skip<T: Default>(&mut self, part: &'static str, checked: Result<T>) -> Result<T> {
        match checked {
            Err(error @ (Error::ServiceUnavailable { .. } | Error::Unavailable(_))) => {
                self.skipped.insert(part, error.cause());
                Ok(T::default())
            }
            other => other,
        }
    }
}
