//! A conversation's admins: who is told when its reports, bans or invites change, and what goes with the role.

use serde::Serialize;

use crate::{
    model::{ConversationKey, Result, Role, User, UserKey},
    platform::{Conn, Txn, sql},
};

/// This bounds what one report writes. Any further admin sees the change when they next read the list.
const ADMINS_TOLD_MAX: usize = 100;

/// A list that only a conversation's admins may read.
#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum AdminList {
    Reports,
    Bans,
    Invites,
}

/// The owner comes first.
pub async fn admins_of(conn: &Conn, conversation: ConversationKey) -> Result<Vec<User>> {
    let (index, join) = (conn.dialect().by_index("members_by_role"), conn.dialect().join_in_order());
    let query = sql!(
        "SELECT u.user_key, u.user_id FROM members m {index} {join} users u ON u.user_key = m.user_key \
         WHERE m.role IN (?, ?) AND m.conversation_key = ? ORDER BY m.role DESC LIMIT {ADMINS_TOLD_MAX}",
        Role::Admin,
        Role::Owner,
        conversation
    );
    Ok(conn.tuples(query).await?.into_iter().map(|(key, id)| User { key, id }).collect())
}

/// Withdraws the invites of a member who is no longer an admin, or they could come back with their own.
pub fn withdraw_invites_of(txn: &Txn, conversation: ConversationKey, user: UserKey) {
    txn.defer(sql!("DELETE FROM invites WHERE conversation_key = ? AND user_key = ?", conversation, user));
}
