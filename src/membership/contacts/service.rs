//! Lists, asks for, accepts and ends contacts.

use std::sync::Arc;

use sea_orm::FromQueryResult;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::pair::Pair;
use crate::{
    cluster::COMMUNITIES,
    config::Settings,
    identity::{Identity, lock_unless_erased, lock_users, reachable_users, user_keys},
    journal::Appender,
    membership::queue::ChangeQueue,
    model::{
        Caller,
        ContactState::{self, Accepted, Incoming, Outgoing},
        Cursor, Error, Limit, Page, Reason, Result, Timestamp, User, UserId, UserKey,
    },
    platform::{Database, RateLimit, Txn, fault_point, sql},
    telemetry::metric,
};

#[derive(Serialize, ToSchema, FromQueryResult)]
pub struct Contact {
    #[serde(skip)]
    other_key: UserKey,
    user: UserId,
    state: ContactState,
    /// When it came into this state.
    created_at: Timestamp,
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct ContactQuery {
    pub state: Option<ContactState>,
    pub cursor: Option<Cursor>,
    #[serde(default)]
    pub limit: Limit,
}

pub struct Contacts {
    pub database: Database,
    pub settings: Arc<Settings>,
    pub identity: Arc<Identity>,
    pub appender: Arc<Appender>,
    pub queue: Arc<ChangeQueue>,
    pub requests: RateLimit,
}

impl Contacts {
    pub async fn list(
        &self,
        user: &User,
        ContactQuery { state, cursor, limit }: ContactQuery,
    ) -> Result<Page<Contact>> {
        let query = sql!(
            "SELECT k.other_key, u.user_id AS user, k.state, k.created_at FROM contacts k \
             LEFT JOIN users u ON u.user_key = k.other_key \
             WHERE k.user_key = ? AND k.other_key > ? AND (? OR k.state = ?) ORDER BY k.other_key LIMIT ?",
            user.key,
            Cursor::position::<UserKey>(cursor.as_ref())?.unwrap_or_default(),
            state.is_none(),
            state.unwrap_or(Accepted),
            limit.probe()
        );
        Ok(Page::from_probe(self.database.rows(query).await?, limit, |contact: &Contact| contact.other_key))
    }

    /// Asks `other` to be a contact, or accepts if they have asked. Safe to repeat.
    pub async fn add(&self, caller: &Caller, user: &User, other: UserId) -> Result<()> {
        let other = &self.identity.get(caller, other).await?;
        if other.key == user.key {
            return Err(Error::invalid("you cannot be your own contact"));
        }
        self.appender.features.require(COMMUNITIES, "a contact")?;
        let _permit = self.queue.admit(caller).await?;
        let add = |txn: Txn| async move {
            lock_users(&txn, [user.key, other.key]).await?;
            // A move to another tenant locks the same rows.
            if reachable_users(&txn, user.key, vec![other.id.clone()]).await?.is_empty() {
                return Err(Error::UserNotFound(other.id.clone()));
            }
            let pair = Pair::read(&txn, user, other).await?;
            let states = self.decide(&txn, caller, [user.key, other.key], pair.states).await?;
            let change = states[0].filter(|_| states[0] != pair.states[0]);
            Ok((pair.store(&txn, &self.appender, states).await?, change))
        };
        let (jobs, change) = self.database.transaction(add).await?;
        fault_point!("contact.after_commit");
        self.appender.outbox.hand_over(jobs);
        metric::CONTACTS
            .add_to([if change == Some(Accepted) { "accepted" } else { "requested" }], change.is_some());
        Ok(())
    }

    /// Returns both sides as the request leaves them. One whom the other has blocked meets the same checks, and gets
    /// the same answer, as anyone who asks.
    async fn decide(
        &self,
        txn: &Txn,
        caller: &Caller,
        [user, other]: [UserKey; 2],
        [own, theirs]: [Option<ContactState>; 2],
    ) -> Result<[Option<ContactState>; 2]> {
        let blockers = sql!("SELECT user_key FROM blocks WHERE (user_key, blocked_key) IN (..)");
        let blockers: Vec<UserKey> = txn.tuples(blockers.among([(user, other), (other, user)])).await?;
        if blockers.contains(&user) {
            return Err(Error::Forbidden(Reason::Blocked, "you have blocked this user"));
        }
        let limit = self.settings.limits.user_contacts.signed();
        if matches!(own, None | Some(Incoming)) && count(txn, user, &[Outgoing, Accepted]).await? >= limit {
            return Err(Error::LimitReached(format!("you can have at most {limit} contacts and requests")));
        }
        if matches!(theirs, Some(Outgoing | Accepted)) {
            return Ok([Some(Accepted); 2]);
        }
        if own.is_none() {
            caller.payer().map_or(Ok(()), |user| self.requests.spend(user.0, 1))?;
            if count(txn, other, &[Incoming]).await? >= limit {
                return Err(Error::LimitReached("this user has too many requests to answer".to_owned()));
            }
        }
        Ok([Some(Outgoing), blockers.is_empty().then_some(Incoming)])
    }

    /// Withdraws or declines a request, or ends a contact for both users. Safe to repeat.
    pub async fn remove(&self, caller: &Caller, user: &User, other: UserId) -> Result<()> {
        let Some((id, key)) = user_keys(&self.database, vec![other]).await?.pop_first() else {
            return Ok(());
        };
        let _permit = self.queue.admit(caller).await?;
        // One who has no side of their own must not end a request that their block is holding back.
        self.end(user, &User { key, id }, |[own, _]| own.is_some()).await
    }

    /// Ends one contact or request of a user who is being erased. Returns false if there was none.
    pub async fn erase_next(&self, user: &User) -> Result<bool> {
        let next = sql!(
            "SELECT u.user_key, u.user_id FROM ( \
                 SELECT other_key AS `key` FROM contacts WHERE user_key = ? \
                 UNION ALL SELECT user_key FROM contacts WHERE other_key = ? LIMIT 1 \
             ) other JOIN users u ON u.user_key = other.`key`",
            user.key,
            user.key
        );
        let Some((key, id)) = self.database.tuple(next).await? else { return Ok(false) };
        self.end(user, &User { key, id }, |_| true).await.map(|()| true)
    }

    async fn end(
        &self,
        user: &User,
        other: &User,
        applies: fn([Option<ContactState>; 2]) -> bool,
    ) -> Result<()> {
        let end = |txn: Txn| async move {
            lock_unless_erased(&txn, [user.key, other.key].into()).await?;
            let pair = Pair::read(&txn, user, other).await?;
            let states = if applies(pair.states) { [None; 2] } else { pair.states };
            pair.store(&txn, &self.appender, states).await
        };
        self.appender.outbox.hand_over(self.database.transaction(end).await?);
        Ok(())
    }
}

/// Counts the user's contacts that are in one of these states.
async fn count(txn: &Txn, user: UserKey, states: &[ContactState]) -> Result<i64> {
    let query = sql!("SELECT COUNT(*) FROM contacts WHERE user_key = ? AND state IN (..)", user);
    Ok(txn.tuple(query.among(states.to_vec())).await?.unwrap_or(0))
}
