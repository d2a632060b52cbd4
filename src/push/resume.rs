//! Where a client says that it is, and whether that place is in this history of the database.

use crate::{
    journal::{event_id_at, kept_range},
    model::{Epoch, Error, EventId, Result, UserKey, UserSeq},
    platform::Conn,
    telemetry::metric,
};

/// What the client remembers.
pub struct Resume {
    pub(super) after: Option<UserSeq>,
    after_id: Option<EventId>,
    pub(super) epoch: Option<Epoch>,
}

impl Resume {
    pub fn new(after: Option<UserSeq>, after_id: Option<EventId>, epoch: Option<Epoch>) -> Result<Self> {
        if after.is_none() && after_id.is_some() {
            return Err(Error::invalid("after_id: it names the event at `after`, which is missing"));
        }
        Ok(Self { after, after_id, epoch })
    }

    /// Whether the client has seen an event that its timeline does not hold. That happens when an older copy of
    /// the database is put back while no replica runs, so that the epoch stays and numbers are given out again.
    pub(super) async fn is_ahead(&self, conn: &Conn, user: UserKey) -> Result<bool> {
        let (Some(after), Some(claimed)) = (self.after, &self.after_id) else { return Ok(false) };
        Ok(match event_id_at(conn, user, after).await? {
            Some(stored) => stored != *claimed,
            None => after > *kept_range(conn, user).await?.end(),
        })
    }
}

/// Tells the operator of a client that was ahead. Any client can claim to be, so this alone renews no epoch.
pub(super) fn report_ahead(user: UserKey) {
    metric::RESUME_MISMATCHES.add(1);
    tracing::warn!(
        user = user.0,
        "a client has seen an event that the database does not hold, and must reload"
    );
}
