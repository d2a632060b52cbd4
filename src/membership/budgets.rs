//! Limits on the timeline entries that users cause. An event writes one for each member, so in a large group a
//! few requests a second are enough to slow everyone's sends.

use crate::{
    config::Limits,
    model::{ConversationKey, Result, UserKey},
    platform::RateLimit,
};

pub struct RowBudgets {
    /// For messages and changes alike.
    pub by_conversation: RateLimit,
    /// For changes. Unlike sends, each is a transaction of its own.
    pub by_user: RateLimit,
}

/// Whose budget a change comes out of.
#[derive(Clone, Copy, PartialEq)]
pub enum Charge {
    Both,
    /// For leaving and for moderation, which a flood in the conversation must not hold up.
    UserOnly,
}

impl RowBudgets {
    pub fn new(limits: &Limits) -> Self {
        let by_conversation = RateLimit::new(
            limits.rate,
            limits.conversation_rows_per_second,
            limits.conversation_rows_burst,
            "this conversation is getting more messages and changes than its size allows",
        );
        let by_user = RateLimit::new(
            limits.rate,
            limits.change_rows_per_second,
            limits.change_rows_burst,
            "you are making too many changes to large conversations",
        );
        Self {
            by_conversation: by_conversation.named("conversation_rows"),
            by_user: by_user.named("change_rows"),
        }
    }

    pub(super) fn spend(
        &self,
        user: UserKey,
        conversation: Option<ConversationKey>,
        rows: usize,
    ) -> Result<()> {
        // A change that either refuses costs the other nothing.
        self.by_user.check(user.0, rows)?;
        conversation.map_or(Ok(()), |key| self.by_conversation.spend(key.0, rows))?;
        self.by_user.charge(user.0, rows);
        Ok(())
    }
}
