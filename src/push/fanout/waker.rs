//! Wakes the sessions of a large fan-out a few at a time.
//!
//! If they were all woken at once, they would fill the runtime's queues, and every step of every other message would
//! wait behind them. A session that is still waiting to be woken collects later events, and sends them in one frame.

use std::{
    collections::VecDeque,
    sync::{Arc, atomic::Ordering},
};

use parking_lot::Mutex;
use tokio::{runtime::Handle, sync::Notify, task::yield_now};
use tokio_util::sync::CancellationToken;

use crate::push::mailbox::Mailbox;

const WAKES_PER_THREAD: usize = 8;

#[derive(Default)]
pub struct PacedWaker {
    /// The sessions that are waiting to be woken. Each appears at most once.
    waiting: Mutex<VecDeque<Arc<Mailbox>>>,
    grown: Notify,
}

impl PacedWaker {
    /// Wakes the sessions at once, or queues them if they belong to a large fan-out.
    pub fn wake(&self, mailboxes: impl IntoIterator<Item = Arc<Mailbox>>, is_large: bool) {
        if !is_large {
            return mailboxes.into_iter().for_each(|mailbox| mailbox.changed.notify_one());
        }
        let new =
            mailboxes.into_iter().filter(|mailbox| !mailbox.is_queued_to_wake.swap(true, Ordering::AcqRel));
        self.waiting.lock().extend(new);
        self.grown.notify_one();
    }

    /// Wakes the next `count` sessions, and returns whether any are still waiting.
    fn wake_next(&self, count: usize) -> bool {
        let mut waiting = self.waiting.lock();
        let count = count.min(waiting.len());
        for mailbox in waiting.drain(..count) {
            mailbox.is_queued_to_wake.swap(false, Ordering::AcqRel);
            mailbox.changed.notify_one();
        }
        !waiting.is_empty()
    }

    pub async fn run(&self, stop: &CancellationToken) {
        let count = WAKES_PER_THREAD * Handle::current().metrics().num_workers();
        while stop.run_until_cancelled(self.grown.notified()).await.is_some() {
            while self.wake_next(count) {
                // This returns once the worker thread has run its other tasks and polled for I/O.
                yield_now().await;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;
    use crate::{
        model::{ConnectionNumber, DeviceKey, ReplicaId, UserKey, UserSeq},
        push::routes::Route,
    };

    #[test]
    fn a_large_fan_out_is_woken_in_order_and_once_each_and_the_few_do_not_wait_for_it() {
        let mailboxes = [1, 2, 3, 4].map(|key| {
            let route = Route {
                device: DeviceKey(key),
                connection: ConnectionNumber::FIRST,
                replica: ReplicaId::generate(),
            };
            Arc::new(Mailbox::new(UserKey(key), route, UserSeq(0), UserSeq(0)))
        });
        let woken =
            || mailboxes.each_ref().map(|mailbox| mailbox.changed.notified().now_or_never().is_some());
        let waker = PacedWaker::default();
        for _ in 0..2 {
            waker.wake(mailboxes[..3].to_vec(), true);
        }
        waker.wake([mailboxes[3].clone()], false);
        assert_eq!(woken(), [false, false, false, true]);
        assert_eq!((waker.wake_next(2), woken()), (true, [true, true, false, false]));
        waker.wake([mailboxes[0].clone()], true);
        assert_eq!((waker.wake_next(2), woken()), (false, [true, false, true, false]));
    }
}
