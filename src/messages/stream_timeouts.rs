//! Interrupts streams whose authors have gone quiet or taken too long, so that every stream ends.
//!
//! Every replica does this, without a lease: the check is made again under the conversation's lock. It does not use the
//! writer, because a stream in a dissolved conversation must end too.

use std::{sync::Arc, time::Duration};

use futures_util::{StreamExt, stream};
use parking_lot::Mutex;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::writer::count_end;
use crate::{
    config::Settings,
    journal::{OpenStream, StreamCutoffs, end_stream, open_stream_count, overdue_streams},
    membership::Editor,
    model::{ConversationId, Error, Result, Seq, StoreFailure, StreamState, Timestamp},
    outbox::Staged,
    platform::{every, fault_point},
    telemetry::metric,
};

const PAUSE: Duration = Duration::from_secs(1);
const STREAMS_PER_PASS: usize = 1000;
const ENDS_AT_ONCE: usize = 2;

pub struct StreamTimeouts {
    pub settings: Arc<Settings>,
    pub editor: Arc<Editor>,
}

impl StreamTimeouts {
    pub async fn run(&self, stop: &CancellationToken) {
        // Authors cannot append while the server or its database is down, so that time must not count as idle.
        let available_since = Mutex::new(Instant::now());
        let passes = every(PAUSE, "stream timeouts", stop, || async {
            let available_for = available_since.lock().elapsed();
            let outcome = self.pass(available_for).await;
            if outcome.as_ref().is_err_and(is_database_down) {
                *available_since.lock() = Instant::now();
            }
            outcome
        });
        stop.run_until_cancelled(passes).await;
    }

    async fn pass(&self, available_for: Duration) -> Result<()> {
        let (database, limits) = (&self.editor.database, &self.settings.limits);
        let count = open_stream_count(database).await?;
        metric::STREAMS_OPEN.set(count as f64);
        if count == 0 {
            return Ok(());
        }
        let (now, idle) = (Timestamp::now(), limits.stream_idle_seconds.get());
        let cutoffs = StreamCutoffs {
            appended_at: if available_for >= idle { now.minus(idle) } else { Timestamp::from_millis(0) },
            opened_at: now.minus(limits.stream_seconds.get()),
        };
        let overdue = overdue_streams(database, cutoffs, STREAMS_PER_PASS).await?;
        let ends = stream::iter(overdue).map(|(id, seq)| self.interrupt(id, seq, cutoffs));
        // One stream that cannot be ended does not hold up the others.
        ends.buffer_unordered(ENDS_AT_ONCE).collect::<Vec<_>>().await.into_iter().collect()
    }

    async fn interrupt(&self, id: ConversationId, seq: Seq, cutoffs: StreamCutoffs) -> Result<()> {
        fault_point!("stream.before_interrupt");
        let is_ended = &Mutex::new(false);
        self.editor
            .edit_even_if_dissolved(&id, &[], |editing| async move {
                let key = editing.members.key;
                let open = OpenStream::read(&editing.txn, [(key, seq)].into()).await?;
                let overdue = open.into_values().find(|stream| stream.is_overdue(cutoffs));
                *is_ended.lock() = overdue.is_some();
                let Some(stream) = overdue else { return Ok(Staged::default()) };
                let change =
                    end_stream(&editing.txn, stream, StreamState::Interrupted, editing.heads.next_seq(key))
                        .await?;
                editing.record(change, &[]).await
            })
            .await?;
        if *is_ended.lock() {
            count_end(StreamState::Interrupted);
        }
        Ok(())
    }
}

/// A lock timeout does not count: it concerns one conversation, and authors in the others can still append.
fn is_database_down(error: &Error) -> bool {
    matches!(error.failure(), Some(StoreFailure::Unavailable | StoreFailure::Disk))
}
