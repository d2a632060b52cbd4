//! Numbers and writes the events that only one user gets.

use std::sync::Arc;

use serde::Serialize;
use serde_json::{
    Value,
    value::{RawValue, to_raw_value},
};

use crate::{
    journal::timeline::{PRIVATE, Timelines},
    model::{
        AddressedEvent, CommitId, CommittedEvent, ConversationId, ConversationKey, Event, EventData,
        EventRef, EventType, Timestamp, User,
    },
    platform::Txn,
};

const PRIVATE_EVENTS: &str =
    "private_events (user_key, user_seq, conversation_key, type, commit_id, created_at, data)";

/// A private event that has no number yet. If it is about a conversation, its user must be a member.
pub struct PrivateEvent<'a> {
    pub user: &'a User,
    conversation: Option<(ConversationKey, &'a ConversationId)>,
    pub(super) kind: EventType,
    data: Box<RawValue>,
    /// What to store in place of `data`.
    stored: Option<String>,
}

impl<'a> PrivateEvent<'a> {
    pub fn new(
        user: &'a User,
        conversation: (ConversationKey, &'a ConversationId),
        kind: EventType,
        data: &impl Serialize,
    ) -> Self {
        Self { conversation: Some(conversation), ..Self::of_no_conversation(user, kind, data) }
    }

    pub fn of_no_conversation(user: &'a User, kind: EventType, data: &impl Serialize) -> Self {
        Self {
            user,
            conversation: None,
            kind,
            data: to_raw_value(data).expect("event data has only string keys"),
            stored: None,
        }
    }

    /// Leaves the draft out of what is stored of a `settings.updated` event. Readers fill in the present draft.
    pub fn without_stored_draft(self) -> Self {
        let mut data: Value = serde_json::from_str(self.data.get()).unwrap_or_default();
        let had_draft = data.pointer_mut("/me/draft").map(Value::take).is_some();
        Self { stored: had_draft.then(|| data.to_string()), ..self }
    }
}

/// Adds the events to their users' timelines, which the caller must store afterwards.
pub fn write_private(
    txn: &Txn,
    timelines: &mut Timelines,
    events: &[PrivateEvent<'_>],
    commit: CommitId,
) -> Vec<Arc<CommittedEvent>> {
    let at = Timestamp::now();
    let mut rows = Vec::new();
    let mut written = Vec::new();
    for &PrivateEvent { user, conversation, kind, ref data, ref stored } in events {
        let (conversation, id) =
            conversation.map_or((ConversationKey::NONE, None), |(key, id)| (key, Some(id)));
        let user_seq = timelines.add(user.key, (conversation, PRIVATE));
        rows.push([
            user.key.into(),
            user_seq.into(),
            conversation.into(),
            kind.into(),
            commit.into(),
            at.into(),
            stored.as_deref().unwrap_or(data.get()).into(),
        ]);
        let event = Event {
            id: EventRef::Private((user.key, user_seq), at),
            kind,
            conversation_id: id.cloned(),
            seq: None,
            user_seq: None,
            actor: Some(user.id.clone()),
            at,
            data: EventData::Stored(data.clone()),
            conversation,
            in_channel: false,
        };
        let addressed =
            AddressedEvent { event, recipients: vec![(user.key, user_seq)], withheld: Vec::new() };
        written.push(Arc::new(CommittedEvent { addressed, actor: user.key }));
    }
    txn.defer_rows(PRIVATE_EVENTS, rows, "");
    written
}
