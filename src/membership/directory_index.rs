//! Keeps the search terms under which the directory finds open conversations.

use indexmap::IndexSet;
use sea_orm::{ColumnTrait, EntityTrait, QueryFilter, Set};

use crate::{
    model::{Conversation, ConversationKey, JoinRule},
    platform::Txn,
    schema::directory_term,
    text::Folded,
};

/// The name's terms come first. Only a description in a script without spaces has this many.
const TERMS_MAX: usize = 1024;

pub fn directory_terms(conversation: &Conversation) -> IndexSet<String> {
    let texts = [&conversation.name, &conversation.description].into_iter().flatten();
    let listed = texts.filter(|_| conversation.join == JoinRule::Open);
    let mut terms: IndexSet<_> = listed.flat_map(|text| Folded::new(text).terms()).collect();
    terms.truncate(TERMS_MAX);
    terms
}

/// Replaces the conversation's terms, and returns how many it has now.
pub fn index_for_directory(txn: &Txn, key: ConversationKey, conversation: &Conversation) -> usize {
    remove_from_directory(txn, key);
    let terms = directory_terms(conversation);
    let count = terms.len();
    let row = |term| directory_term::ActiveModel {
        conversation_key: Set(key),
        term: Set(term),
        tenant: Set(conversation.tenant.clone()),
    };
    txn.defer_inserts(terms.into_iter().map(row), None);
    count
}

pub fn remove_from_directory(txn: &Txn, key: ConversationKey) {
    txn.defer(directory_term::Entity::delete_many().filter(directory_term::Column::ConversationKey.eq(key)));
}
