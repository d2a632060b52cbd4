//! One session's place in each of its user's channels. Their events have no `user_seq`, no ledger and no ack:
//! a client that reconnects reads what it missed from the log.
//!
//! The user's own joining and leaving come by the timeline, and are what starts and ends the following.

use std::{collections::BTreeMap, sync::Arc};

use tokio::sync::mpsc;

use super::{Push, feeds::Item, frames::frame, mailbox::Mailbox};
use crate::{
    journal::Position,
    model::{ConversationKey, Event, EventType, Result, Seq, UserSeq},
    telemetry::metric,
};

const END: Seq = Seq(i64::MAX);

pub(super) struct Following {
    push: Arc<Push>,
    mailbox: Arc<Mailbox>,
    /// The timeline's head at the hello. What it holds up to there is history, and changes nothing here.
    since: UserSeq,
    sent: BTreeMap<ConversationKey, Seq>,
}

#[derive(Clone, Copy)]
pub(super) enum Turn {
    Join(ConversationKey, Seq),
    Leave(ConversationKey, Seq),
}

impl Following {
    pub fn new(push: Arc<Push>, mailbox: Arc<Mailbox>) -> Self {
        Self { push, mailbox, since: UserSeq(0), sent: BTreeMap::new() }
    }

    pub async fn begin(&mut self) -> Result<Position> {
        let position = self.push.journal.position(self.mailbox.user).await?;
        self.since = position.head;
        position.channels.iter().for_each(|&(channel, _, last_seq)| self.follow(channel, last_seq));
        self.push.feeds.announce(self.push.journal.last_seqs(self.sent.keys().copied().collect()).await?);
        Ok(position)
    }

    /// Shortens a page of the timeline so that a turn is either all of it, or not in it.
    pub fn first_turn(&self, page: &mut Vec<(UserSeq, Event)>) -> Option<Turn> {
        let at = page.iter().position(|(user_seq, event)| event.in_channel && *user_seq > self.since)?;
        let Event { id, kind, .. } = page[at].1;
        page.truncate(at.max(1));
        let is_last = matches!(kind, EventType::MemberRemoved | EventType::ConversationDissolved);
        let turn = if is_last { Turn::Leave } else { Turn::Join };
        (at == 0).then(|| turn(id.conversation, id.seq))
    }

    /// Call once the event at `seq` has been written.
    pub fn join(&mut self, channel: ConversationKey, seq: Seq) {
        self.follow(channel, seq);
        self.push.feeds.announce([(channel, END)]);
    }

    /// Sends what lies before the removal at `seq`, so that it is the last event and follows no gap.
    pub async fn leave(
        &mut self,
        channel: ConversationKey,
        seq: Seq,
        frames: &mpsc::Sender<String>,
    ) -> Result<()> {
        while self.send_page(channel, Seq(seq.0 - 1), frames).await? {}
        self.unfollow(channel);
        Ok(())
    }

    /// Sends one page, and comes back for more when the session's other work has had its turn.
    pub async fn send_more(&mut self, channel: ConversationKey, frames: &mpsc::Sender<String>) -> Result<()> {
        let progress = self.send_page(channel, Seq(0), frames).await;
        if !matches!(progress, Ok(false)) {
            self.mailbox.stir(channel);
        }
        progress.map(drop)
    }

    /// `known` is a `seq` that the log has reached, whether or not the feed has. True if there is more.
    async fn send_page(
        &mut self,
        channel: ConversationKey,
        known: Seq,
        frames: &mpsc::Sender<String>,
    ) -> Result<bool> {
        let (Some(&sent), push, user) = (self.sent.get(&channel), &self.push, self.mailbox.user) else {
            return Ok(false);
        };
        let (mut items, end) = push.feeds.after(channel, sent, user);
        if items.is_empty() && sent < end.max(known) {
            let read = Box::pin(async {
                push.catch_ups.run(user, push.journal.channel_log(Some(user), channel, sent)).await
            });
            items = read.await?.iter().map(Item::from).collect();
        }
        // The removal itself comes by the timeline, which may be far behind, and signals must stop before then.
        let removal = items.iter().position(|item| item.leavers.contains(&user));
        items.truncate(removal.unwrap_or(items.len()));
        if let Some(last) = items.last() {
            self.sent.insert(channel, last.seq);
        }
        if removal.is_some() || items.last().is_some_and(|last| last.is_last) {
            self.unfollow(channel);
        }

        metric::CHANNEL_DELIVERED.add(items.len());
        let _in_hand = self.mailbox.note_in_hand(items.iter().map(|item| &item.event));
        let mut rest = items.as_slice();
        while !rest.is_empty() {
            let (frame, count) = frame(rest, |item| (None, &item.event.json));
            rest = &rest[count..];
            // If the socket has gone, its task is about to drop this future.
            let _ = frames.send(frame).await;
        }
        Ok(items.last().is_some_and(|last| last.seq < end.max(known)))
    }

    fn follow(&mut self, channel: ConversationKey, sent: Seq) {
        self.sent.insert(channel, sent);
        self.push.feeds.follow(channel, &self.mailbox, sent);
    }

    fn unfollow(&mut self, channel: ConversationKey) {
        self.sent.remove(&channel);
        self.push.feeds.unfollow(channel, &self.mailbox);
    }
}

impl Drop for Following {
    fn drop(&mut self) {
        self.sent.keys().for_each(|channel| self.push.feeds.unfollow(*channel, &self.mailbox));
    }
}
