//! The visibility rule. Every path that shows an event or a message to a user takes it from here.
//!
//! The rule is written in SQL so that one statement reads both the event and the reader's membership. A removal
//! therefore cannot commit between the check and the read.

use sea_orm::{ColumnTrait, EntityTrait, QueryFilter, QueryTrait, Select};

use crate::{
    model::{Caller, EventType, Seq},
    schema::{dissolution, member},
};

/// True if the member row `m`, null for a non-member, lets its user see the event `e`.
pub const MEMBER_SEES: &str = "\
    (m.user_key IS NOT NULL AND e.seq >= m.first_seq AND (e.message_seq IS NULL OR ( \
        e.message_seq >= m.first_seq AND e.message_seq > m.cleared_seq AND NOT EXISTS ( \
            SELECT 1 FROM hidden_messages h \
            WHERE h.user_key = m.user_key AND h.conversation_key = e.conversation_key AND h.seq = e.message_seq))))";

/// A member's visibility floor. [`MEMBER_SEES`] hides every message up to this `seq`, so a scan can stop there.
pub fn floor(first_seq: Seq, cleared_seq: Seq) -> Seq {
    cleared_seq.max(Seq(first_seq.0 - 1))
}

/// The rule for an event stream, in which a user also sees the event that ended their membership. `user` is a column
/// name or `?`.
pub fn stream_shows(user: &str) -> String {
    let dissolved = EventType::ConversationDissolved as i64;
    format!("({MEMBER_SEES} OR e.type = {dissolved} OR COALESCE(e.removed_key, 0) = {user})")
}

/// The rule for one caller, for use with [`JOIN_READER`]. The system sees everything.
pub fn caller_sees(caller: &Caller) -> &'static str {
    caller.user().map_or("(1 = 1)", |_| MEMBER_SEES)
}

/// True if `e` is in the part of the log that the caller may list, whether or not they may see its content.
pub fn caller_lists(caller: &Caller) -> &'static str {
    caller.user().map_or("(1 = 1)", |_| "(e.seq >= m.first_seq)")
}

/// True unless the member row `m` is left over from a dissolved channel. Such a row grants nothing.
pub const IS_LIVE: &str = "m.conversation_key NOT IN (SELECT conversation_key FROM dissolutions)";

/// The rows of `members` for which [`IS_LIVE`] holds, for the query builder.
pub fn live_members() -> Select<member::Entity> {
    member::Entity::find()
        .filter(member::Column::ConversationKey.not_in_subquery(dissolution::Entity::find().into_query()))
}

/// Joins the caller's member row as `m`. It takes the caller's key as a parameter, and needs the event's conversation
/// as `c`. Without the `+`, SQLite starts from `m` and pairs each conversation in an `IN` list with every `seq`.
pub const JOIN_READER: &str = "LEFT JOIN members m ON m.conversation_key = +e.conversation_key AND m.user_key = ? AND c.dissolved_at IS NULL";
