//! Reads and changes both sides of one contact.

use sea_orm::{EntityTrait, Set};
use serde_json::json;

use crate::{
    journal::{Appender, Heads, PrivateEvent, Timelines},
    model::{ContactState, Error, EventType, Reason, Result, Timestamp, User, UserKey},
    outbox::Staged,
    platform::{Txn, sql},
    schema::contact,
};

/// A user and another, whose rows in `users` the transaction has locked.
pub struct Pair<'a> {
    users: [&'a User; 2],
    pub states: [Option<ContactState>; 2],
}

impl<'a> Pair<'a> {
    pub async fn read(txn: &Txn, user: &'a User, other: &'a User) -> Result<Self> {
        let sides = sql!("SELECT user_key, state FROM contacts WHERE (user_key, other_key) IN (..)");
        let sides: Vec<(UserKey, ContactState)> =
            txn.tuples(sides.among([(user.key, other.key), (other.key, user.key)])).await?;
        let state_of = |user: &User| sides.iter().find(|(key, _)| *key == user.key).map(|(_, state)| *state);
        Ok(Self { users: [user, other], states: [user, other].map(state_of) })
    }

    /// Stores the sides that change, and tells their users.
    pub async fn store(
        self,
        txn: &Txn,
        appender: &Appender,
        states: [Option<ContactState>; 2],
    ) -> Result<Staged> {
        let mut events = Vec::new();
        for side in [0, 1].into_iter().filter(|side| states[*side] != self.states[*side]) {
            let (user, other, state) = (self.users[side], self.users[1 - side], states[side]);
            contact::Entity::delete_by_id((user.key, other.key)).exec(txn).await?;
            let row = |state| contact::ActiveModel {
                user_key: Set(user.key),
                other_key: Set(other.key),
                state: Set(state),
                created_at: Set(Timestamp::now()),
            };
            txn.defer_inserts(state.map(row), None);
            let data = json!({"user": other.id, "state": state});
            events.push(PrivateEvent::of_no_conversation(user, EventType::ContactUpdated, &data));
        }
        let timelines =
            Timelines::lock(txn, Vec::from_iter(events.iter().map(|event| event.user.key))).await?;
        Ok(appender.append_locked(txn, Heads::default(), timelines, &events, &[]).await?.jobs)
    }

    /// Ends the contact, since the user has blocked the other. A request of the other's seems to them to be still
    /// waiting, so that they cannot tell.
    pub async fn block(self, txn: &Txn, appender: &Appender) -> Result<Staged> {
        let theirs = self.states[1].filter(|state| *state == ContactState::Outgoing);
        self.store(txn, appender, [None, theirs]).await
    }
}

/// Fails unless each of `users` is the adder, or a contact of theirs.
pub async fn check_are_contacts(txn: &Txn, adder: UserKey, users: &[UserKey]) -> Result<()> {
    let others = Vec::from_iter(users.iter().copied().filter(|user| *user != adder));
    let contacts = sql!(
        "SELECT other_key FROM contacts WHERE user_key = ? AND state = ? AND other_key IN (..)",
        adder,
        ContactState::Accepted
    );
    if txn.tuples::<UserKey>(contacts.among(others.clone())).await?.len() < others.len() {
        return Err(Error::Forbidden(
            Reason::Setting,
            "this app lets users add only their contacts to a conversation",
        ));
    }
    Ok(())
}
