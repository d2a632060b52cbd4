//! The handle through which a socket reaches its running session.

use std::sync::Arc;

use super::context::SessionContext;
use crate::{
    model::{Result, UserSeq},
    push::mailbox::Mailbox,
    telemetry::metric,
};

/// Accepts the acks of one connection only.
pub struct SessionHandle {
    pub mailbox: Arc<Mailbox>,
    /// False while the app is in the background. Its acks then do not show that the user has seen anything.
    pub is_active: bool,
    pub(super) context: Arc<SessionContext>,
}

impl SessionHandle {
    /// Applies a cumulative ack. Returns false, and does nothing, if an earlier ack was at least as high.
    pub fn ack(&self, through: UserSeq) -> Result<bool> {
        let Some(before) = self.mailbox.mark_acked(through)? else { return Ok(false) };
        metric::ACKED.add(through.0 - before.acked.max(before.stored).0);
        let window = self.context.settings.limits.unacked_events.signed();
        if before.head > before.window_end(window) {
            self.mailbox.changed.notify_one();
        }
        if through > before.stored {
            // Only the stored cursor advances the window, so a fast client's ack cannot wait for the next batch.
            let urgent = through.0 - before.stored.0 >= window / 2;
            self.context.cursors.note(self.mailbox.route.device, through, self.is_active, urgent);
        }
        Ok(true)
    }
}
