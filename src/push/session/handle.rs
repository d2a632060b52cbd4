//! What a socket holds of its session while the session runs.

use std::sync::Arc;

use super::context::SessionContext;
use crate::{
    model::{Result, UserSeq},
    push::mailbox::Mailbox,
    telemetry::metric,
};

/// Takes the acks of one connection, and of no other.
pub struct SessionHandle {
    pub mailbox: Arc<Mailbox>,
    pub(super) context: Arc<SessionContext>,
}

impl SessionHandle {
    /// Acks are cumulative. Returns false for one that is no higher than an earlier one, and so does nothing.
    pub fn ack(&self, through: UserSeq) -> Result<bool> {
        let Some(before) = self.mailbox.mark_acked(through)? else { return Ok(false) };
        metric::ACKED.add(through.0 - before.acked.max(before.stored).0);
        let window = self.context.settings.limits.unacked_events.signed();
        if before.head > before.window_end(window) {
            self.mailbox.changed.notify_one();
        }
        if through > before.stored {
            // Only a stored cursor moves the window on, so a fast reader's ack cannot wait for the next round.
            let urgent = through.0 - before.stored.0 >= window / 2;
            self.context.cursors.note(self.mailbox.route.device, through, urgent);
        }
        Ok(true)
    }
}
