//! One session's place in each of its user's channels. Their events have no `user_seq`, no ledger and no ack:
//! a client that reconnects reads what it missed from the log.
//!
//! The user's own joining and leaving come by the timeline, and are what starts and ends the following.

use std::{collections::BTreeMap, sync::Arc};

use tokio::sync::mpsc;

use super::{context::SessionContext, frames::events_frame};
use crate::{
    journal::{StreamPositions, channel_log, last_seqs, stream_positions},
    model::{ConversationKey, Event, EventType, Result, Seq, UserSeq},
    push::{channel_feeds::FeedItem, mailbox::Mailbox},
    telemetry::metric,
};

const END: Seq = Seq(i64::MAX);

pub struct Following {
    context: Arc<SessionContext>,
    mailbox: Arc<Mailbox>,
    /// The timeline's head at the hello. What it holds up to there is history, and changes nothing here.
    since: UserSeq,
    sent: BTreeMap<ConversationKey, Seq>,
}

#[derive(Clone, Copy)]
pub enum ChannelChange {
    Join(ConversationKey, Seq),
    Leave(ConversationKey, Seq),
}

impl Following {
    pub fn new(context: Arc<SessionContext>, mailbox: Arc<Mailbox>) -> Self {
        Self { context, mailbox, since: UserSeq(0), sent: BTreeMap::new() }
    }

    pub async fn begin(&mut self) -> Result<StreamPositions> {
        let position = stream_positions(&self.context.database, self.mailbox.user).await?;
        self.since = position.head;
        position.channels.iter().for_each(|&(channel, _, last_seq)| self.follow(channel, last_seq));
        self.context
            .feeds
            .announce(last_seqs(&self.context.database, self.sent.keys().copied().collect()).await?);
        Ok(position)
    }

    /// Truncates the page so that a channel join or leave is handled on its own.
    pub fn first_channel_change(&self, page: &mut Vec<(UserSeq, Event)>) -> Option<ChannelChange> {
        let at = page.iter().position(|(user_seq, event)| event.in_channel && *user_seq > self.since)?;
        let Event { id, kind, .. } = page[at].1;
        let (channel, seq) = id.log_position()?;
        page.truncate(at.max(1));
        let is_last = matches!(kind, EventType::MemberRemoved | EventType::ConversationDissolved);
        let change = if is_last { ChannelChange::Leave } else { ChannelChange::Join };
        (at == 0).then(|| change(channel, seq))
    }

    /// Call once the event at `seq` has been written.
    pub fn join(&mut self, channel: ConversationKey, seq: Seq) {
        self.follow(channel, seq);
        self.context.feeds.announce([(channel, END)]);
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

    /// Sends one page, and comes back for more when the session's other work has had its change.
    pub async fn send_more(&mut self, channel: ConversationKey, frames: &mpsc::Sender<String>) -> Result<()> {
        let progress = self.send_page(channel, Seq(0), frames).await;
        if !matches!(progress, Ok(false)) {
            self.mailbox.mark_dirty(channel);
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
        let (Some(&sent), context, user) = (self.sent.get(&channel), &self.context, self.mailbox.user) else {
            return Ok(false);
        };
        let (mut items, end) = context.feeds.after(channel, sent, user);
        if items.is_empty() && sent < end.max(known) {
            let read = Box::pin(async {
                context
                    .catch_ups
                    .run(user, channel_log(&context.database, &context.signer, Some(user), channel, sent))
                    .await
            });
            items = read.await?.iter().map(FeedItem::from).collect();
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
            let (frame, count) = events_frame(rest, |item| (None, &item.event.json));
            rest = &rest[count..];
            // If the socket has gone, its task is about to drop this future.
            let _ = frames.send(frame).await;
        }
        Ok(items.last().is_some_and(|last| last.seq < end.max(known)))
    }

    fn follow(&mut self, channel: ConversationKey, sent: Seq) {
        self.sent.insert(channel, sent);
        self.context.feeds.follow(channel, &self.mailbox, sent);
    }

    fn unfollow(&mut self, channel: ConversationKey) {
        self.sent.remove(&channel);
        self.context.feeds.unfollow(channel, &self.mailbox);
    }
}

impl Drop for Following {
    fn drop(&mut self) {
        self.sent.keys().for_each(|channel| self.context.feeds.unfollow(*channel, &self.mailbox));
    }
}
