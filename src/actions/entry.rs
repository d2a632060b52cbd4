//! Describes an action, and writes it in a transaction.

use std::sync::Arc;

use sea_orm::Set;

use crate::{
    model::{ActionKind, ConversationId, Timestamp, UserId},
    platform::Txn,
    schema::action,
    telemetry::{TraceId, metric},
};

/// One request that came with an API key.
#[derive(Clone)]
pub struct KeyUse {
    pub key_name: Arc<str>,
    pub trace_id: TraceId,
}

#[derive(Clone)]
#[must_use]
pub struct NewAction(action::ActiveModel);

impl KeyUse {
    pub fn action(&self, kind: ActionKind) -> NewAction {
        NewAction(action::ActiveModel {
            created_at: Set(Timestamp::now()),
            key_name: Set(self.key_name.to_string()),
            kind: Set(kind),
            user_id: Set(None),
            conversation_id: Set(None),
            route: Set(None),
            trace_id: Set(self.trace_id.to_string()),
            ..Default::default()
        })
    }
}

impl NewAction {
    pub fn on_user(self, id: &UserId) -> Self {
        Self(action::ActiveModel { user_id: Set(Some(id.clone())), ..self.0 })
    }

    pub fn in_conversation(self, id: Option<ConversationId>) -> Self {
        Self(action::ActiveModel { conversation_id: Set(id), ..self.0 })
    }

    pub fn by_route(self, route: String) -> Self {
        Self(action::ActiveModel { route: Set(Some(route)), ..self.0 })
    }

    pub fn write(self, txn: &Txn) {
        write_all(txn, vec![self]);
    }
}

pub fn write_all(txn: &Txn, actions: Vec<NewAction>) {
    metric::ACTIONS.add(actions.len());
    txn.defer_inserts(actions.into_iter().map(|action| action.0), None);
}
