//! Tracks one session's position in each of its user's channels. Channel events have no `user_seq`, no ledger entry and
//! no ack, so a client that reconnects reads what it missed from the channel's log.
//!
//! The user's own join and leave events arrive through the timeline, and they start and end the following.

use std::{collections::BTreeMap, sync::Arc};

use tokio::sync::mpsc;

use super::{context::SessionContext, frames::events_frame};
use crate::{
    journal::{StreamPositions, channel_log, last_seqs, stream_positions},
    model::{ConversationKey, Event, EventType, Result, Seq, StreamedTextBudget, Timestamp, UserSeq},
    push::{channel_feeds::FeedItem, mailbox::Mailbox},
    telemetry::metric,
};

const END: Seq = Seq(i64::MAX);

pub struct Following {
    context: Arc<SessionContext>,
    mailbox: Arc<Mailbox>,
    /// The timeline's head at the hello. Joins and leaves up to it are already reflected in `sent`, and are ignored.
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

    /// Starts following a channel. Call this after the join event at `seq` has been written.
    pub fn join(&mut self, channel: ConversationKey, seq: Seq) {
        self.follow(channel, seq);
        self.context.feeds.announce([(channel, END)]);
    }

    /// Sends the channel's events that precede the removal at `seq`, and stops following. The client therefore gets the
    /// removal last, with no gap before it.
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

    /// Sends one page. If there is more, it marks the channel dirty again, so that the session's other work runs first.
    pub async fn send_more(&mut self, channel: ConversationKey, frames: &mpsc::Sender<String>) -> Result<()> {
        let progress = self.send_page(channel, Seq(0), frames).await;
        if !matches!(progress, Ok(false)) {
            self.mailbox.mark_dirty(channel);
        }
        progress.map(drop)
    }

    /// Sends the next page of a channel, and returns whether there is more. `known` is a `seq` that the log is known to
    /// have reached, even if the feed has not.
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
            let mut events = read.await?;
            StreamedTextBudget::cut(&mut events, |one| one.event.data.message());
            items = events.iter().map(FeedItem::from).collect();
        }
        // Stop following as soon as the log shows the user's removal. The removal event itself is delivered through the
        // timeline, which may be far behind, and signals must stop before then.
        let removal = items.iter().position(|item| item.leavers.contains(&user));
        items.truncate(removal.unwrap_or(items.len()));
        if let Some(last) = items.last() {
            self.sent.insert(channel, last.seq);
        }
        if removal.is_some() || items.last().is_some_and(|last| last.is_last) {
            self.unfollow(channel);
        }

        metric::CHANNEL_DELIVERED.add(items.len());
        let now = Timestamp::now();
        for item in &items {
            metric::CHANNEL_TIME.record(now.since(Timestamp::from_millis(item.event.at)).as_secs_f64());
        }
        let _in_hand = self.mailbox.track_write(items.iter().map(|item| &item.event));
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
