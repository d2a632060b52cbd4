//! Where a client says that it is, and whether that place is in this history of the database.

use std::time::Duration;

use moka::sync::Cache;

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

/// The users who were lately found ahead. Any client can claim to be, so each counts once, and none renews the epoch.
pub(super) struct UsersAhead(Cache<UserKey, ()>);

impl Default for UsersAhead {
    fn default() -> Self {
        Self(Cache::builder().max_capacity(100_000).time_to_live(Duration::from_secs(1800)).build())
    }
}

impl UsersAhead {
    pub fn report(&self, user: UserKey) {
        if self.0.entry(user).or_insert(()).is_fresh() {
            metric::RESUME_MISMATCHES.add(1);
            tracing::warn!(
                user = user.0,
                "a client has seen an event that the database does not hold, and must reload"
            );
        }
    }
}
