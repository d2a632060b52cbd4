//! The fixture for most multi-replica tests: two replicas with one user on each.

use super::{Client, Conversation, Server, Socket};

/// Ann is on the first replica, and Bo's phone on the second. They have one event so far: their conversation.
pub struct Pair {
    pub first: Server,
    pub second: Server,
    pub ann: Client,
    pub bo: Client,
    pub chat: Conversation,
    pub phone: Socket,
}

impl Pair {
    pub async fn with(settings: &[(&str, &str)]) -> Self {
        let pair = Self::without_waiting(settings).await;
        pair.await_drained().await;
        pair
    }

    /// Does not wait for the replicas to be healthy. Use it when they start with a service unavailable.
    pub async fn without_waiting(settings: &[(&str, &str)]) -> Self {
        let (first, second) = Server::two(settings).await;
        let (ann, bo) = (first.user("ann").await, second.user("bo").await);
        let chat = ann.group(&[&bo]).await;
        let phone = bo.connect("phone").await;
        Self { first, second, ann, bo, chat, phone }
    }

    /// Waits until neither replica is degraded and no job is pending.
    pub async fn await_drained(&self) {
        self.first.await_drained().await;
        self.first.await_healthy().await;
        self.second.await_healthy().await;
    }

    /// Sends a message from one replica to the other, and asserts that it is the next to arrive.
    pub async fn assert_live(&mut self) {
        let seq = self.ann.say(&self.chat, "marker").await["seq"].take();
        assert_eq!(self.phone.event().await["seq"], seq);
    }
}
