//! Rate limits on the timeline entries that users cause. An event writes one entry for each member, so in a large group
//! a few requests a second are enough to slow everyone's sends.

use crate::{
    config::Limits,
    model::{ConversationKey, Result, UserKey},
    platform::RateLimit,
};

pub struct RowBudgets {
    /// The limit for each conversation, which covers both messages and changes.
    pub by_conversation: RateLimit,
    /// The limit for each user. It covers only changes, which cost more than sends.
    pub by_user: RateLimit,
}

/// Which budgets a change is charged to.
#[derive(Clone, Copy, PartialEq)]
pub enum Charge {
    Both,
    /// Used for leaving and for moderation, which must still work when a flood has used up the conversation's budget.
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
            "you are making too many changes to large conversations or long messages",
        );
        Self {
            by_conversation: by_conversation.named("conversation_rows"),
            by_user: by_user.named("change_rows"),
        }
    }

    /// Charges a change to the user's budget, and to the conversation's if one is given.
    pub fn spend(&self, user: UserKey, conversation: Option<ConversationKey>, rows: usize) -> Result<()> {
        // Check before charging, so that a change that one budget refuses costs the other nothing.
        self.by_user.check(user.0, rows)?;
        conversation.map_or(Ok(()), |key| self.by_conversation.spend(key.0, rows))?;
        self.by_user.charge(user.0, rows);
        Ok(())
    }
}
