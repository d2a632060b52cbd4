//! Moves read marks. They are the most frequent write, so they are committed in the same batches as sends.

use std::sync::Arc;

use serde::Deserialize;
use utoipa::ToSchema;

use crate::{
    messages::{Action, Intake, Outcome},
    model::{Caller, ConversationId, Result, Seq},
    presence::ReadSignals,
};

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct ReadMark {
    /// Any number up to the conversation's `last_seq`. One below the mark changes nothing.
    pub seq: Seq,
}

pub struct ReadMarks {
    pub intake: Arc<Intake>,
    pub signals: Arc<ReadSignals>,
}

impl ReadMarks {
    /// Queues the mark before it returns. The future resolves after the commit, and then tells the other members if the
    /// mark moved. The caller must be a user.
    pub fn submit(
        &self,
        caller: Caller,
        id: ConversationId,
        ReadMark { seq }: ReadMark,
    ) -> Result<impl Future<Output = Result<()>> + use<>> {
        let user = caller.user().cloned();
        let outcome = self.intake.submit(caller, id.clone(), Action::MarkRead(seq))?;
        let signals = self.signals.clone();
        Ok(async move {
            if let (Outcome::Changed, Some(user)) = (outcome.await?, user) {
                signals.add(id, user, seq);
            }
            Ok(())
        })
    }
}
