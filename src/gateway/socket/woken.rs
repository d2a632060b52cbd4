//! Lets one task run several futures, and poll only those that were woken.
//!
//! `select!` polls every branch on each wake-up. With thousands of sockets, the state of those branches is not in the
//! CPU cache, and polling them costs more than sending the frame.

use std::{
    future::poll_fn,
    pin::Pin,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    task::{Context, Poll, Wake, Waker},
};

struct WakeFlag {
    rung: AtomicBool,
    task: Waker,
}

impl Wake for WakeFlag {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        self.rung.store(true, Ordering::Release);
        self.task.wake_by_ref();
    }
}

pub fn when_woken<F: Future>(mut future: Pin<&mut F>) -> impl Future<Output = F::Output> + Unpin {
    let mut own: Option<(Arc<WakeFlag>, Waker)> = None;
    poll_fn(move |context| {
        own.take_if(|(flag, _)| !flag.task.will_wake(context.waker()));
        let (flag, waker) = own.get_or_insert_with(|| {
            let flag = Arc::new(WakeFlag { rung: AtomicBool::new(true), task: context.waker().clone() });
            (flag.clone(), flag.into())
        });
        if flag.rung.load(Ordering::Relaxed) && flag.rung.swap(false, Ordering::Acquire) {
            return future.as_mut().poll(&mut Context::from_waker(waker));
        }
        Poll::Pending
    })
}

#[cfg(test)]
mod tests {
    use std::{cell::Cell, pin::pin};

    use futures_util::{FutureExt, poll};
    use tokio::sync::oneshot;

    use super::*;

    #[tokio::test]
    async fn a_future_is_polled_at_first_and_then_only_when_it_asked_to_be() {
        let (sender, mut receiver) = oneshot::channel();
        let polls = Cell::new(0);
        let counted = pin!(poll_fn(|context| {
            polls.set(polls.get() + 1);
            receiver.poll_unpin(context)
        }));
        let mut future = when_woken(counted);
        assert!(poll!(&mut future).is_pending() && poll!(&mut future).is_pending());
        assert_eq!(polls.get(), 1);
        tokio::spawn(async { sender.send(7) });
        assert_eq!((future.await, polls.get()), (Ok(7), 2));
    }
}
