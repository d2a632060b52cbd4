//! Checks that the position from which a client resumes belongs to the database's current history.

use std::time::Duration;

use moka::sync::Cache;

use crate::{
    cluster::CurrentEpoch,
    journal::{event_id_at, kept_range},
    model::{Epoch, Error, EventId, Result, UserKey, UserSeq},
    platform::Conn,
    schema::device,
    telemetry::metric,
};

/// The position that the client has saved.
pub struct Resume {
    pub(in crate::push) after: Option<UserSeq>,
    after_id: Option<EventId>,
    pub(in crate::push) epoch: Option<Epoch>,
}

impl Resume {
    pub fn new(after: Option<UserSeq>, after_id: Option<EventId>, epoch: Option<Epoch>) -> Result<Self> {
        if after.is_none() && after_id.is_some() {
            return Err(Error::invalid("after_id: it names the event at `after`, which is missing"));
        }
        Ok(Self { after, after_id, epoch })
    }

    /// Whether the client has seen an event that its timeline does not hold. That happens when an older copy of the
    /// database is put back while no replica is running: the epoch stays the same, and sequence numbers are reused.
    pub(in crate::push) async fn is_ahead(&self, conn: &Conn, user: UserKey) -> Result<bool> {
        let (Some(after), Some(claimed)) = (self.after, &self.after_id) else { return Ok(false) };
        Ok(match event_id_at(conn, user, after).await? {
            Some(stored) => stored != *claimed,
            None => after > *kept_range(conn, user).await?.end(),
        })
    }
}

pub struct ResumeCheck {
    current: CurrentEpoch,
    /// The users whose clients were recently ahead of the database. Any client can make that claim, so each user is
    /// reported only once, and a report never starts a new epoch.
    users_ahead: Cache<UserKey, ()>,
}

impl ResumeCheck {
    pub fn new(current: CurrentEpoch) -> Self {
        let users_ahead =
            Cache::builder().max_capacity(100_000).time_to_live(Duration::from_secs(1800)).build();
        Self { current, users_ahead }
    }

    pub fn epoch(&self) -> &Epoch {
        &self.current.epoch
    }

    /// Whether the client's position belongs to the current epoch. After a restore, a client that gives no epoch is
    /// trusted only if it starts from 0, or if its device has connected since and so has already been told to reload.
    pub(in crate::push) fn is_of_this_epoch(&self, resume: &Resume, known: Option<&device::Model>) -> bool {
        match (&resume.epoch, self.current.restored_at) {
            (Some(epoch), _) => *epoch == self.current.epoch,
            (None, Some(at)) => {
                resume.after == Some(UserSeq(0)) || known.is_some_and(|device| device.last_seen_at > at)
            }
            (None, None) => true,
        }
    }

    /// Refuses a position that is, or may be, from another history of the database.
    pub(in crate::push) async fn check_position(
        &self,
        conn: &Conn,
        user: UserKey,
        resume: &Resume,
    ) -> Result<()> {
        let Some(after) = resume.after else { return Ok(()) };
        match &resume.epoch {
            Some(epoch) if *epoch != self.current.epoch => Err(Error::CursorExpired(
                "the epoch has changed, because the database was restored or lost commits",
            )),
            None if after > UserSeq(0) && self.current.restored_at.is_some() => {
                Err(Error::CursorExpired("the database has been restored, so `after` needs its `epoch`"))
            }
            _ if resume.is_ahead(conn, user).await? => {
                self.report_ahead(user);
                Err(Error::CursorExpired("the timeline does not hold the event `after_id` at `after`"))
            }
            _ => Ok(()),
        }
    }

    pub(in crate::push) fn report_ahead(&self, user: UserKey) {
        if self.users_ahead.entry(user).or_insert(()).is_fresh() {
            metric::RESUME_MISMATCHES.add(1);
            tracing::warn!(
                user = user.0,
                "a client has seen an event that the database does not hold, and must reload"
            );
        }
    }
}
