//! Tells the other members who are connected that a read mark has moved.
//!
//! If every member of a group reads a message, the signals number the square of its size. So a conversation's marks are
//! gathered for longer the larger it is, only each member's last is sent, and one write to a socket carries many.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
    time::Duration,
};

use futures_util::future::join_all;
use indexmap::IndexMap;
use parking_lot::Mutex;
use serde_json::json;
use tokio::{sync::Notify, time::Instant};
use tokio_util::sync::CancellationToken;

use super::signals::{READ, send_along, signal_frame};
use crate::{
    membership::{MemberCache, blocks_by},
    model::{ConversationId, Result, Seq, User},
    platform::every,
    push::{Relay, Routes},
};

/// The time between two rounds, each of which reads SQL twice.
const PAUSE: Duration = Duration::from_millis(50);
const GATHER_PER_MEMBER: Duration = Duration::from_millis(50);
const GATHER_MAX: Duration = Duration::from_secs(3);
/// One conversation sends at most this many marks at a time, which is well within what a session's mailbox holds.
const MARKS_PER_ROUND: usize = 100;
/// Past this limit a mark is not signalled.
const WAITING_MAX: usize = 100_000;

pub struct ReadSignals {
    members: Arc<MemberCache>,
    routes: Arc<dyn Routes>,
    relay: Arc<Relay>,
    waiting: Mutex<Waiting>,
    added: Notify,
}

#[derive(Default)]
struct Waiting {
    /// For each conversation, when its marks are due, and each member's last mark in the order of their first.
    conversations: HashMap<ConversationId, (Instant, IndexMap<User, Seq>)>,
    marks: usize,
}

impl ReadSignals {
    pub fn new(members: Arc<MemberCache>, routes: Arc<dyn Routes>, relay: Arc<Relay>) -> Self {
        Self { members, routes, relay, waiting: Mutex::default(), added: Notify::new() }
    }

    pub fn add(&self, conversation: ConversationId, user: User, read_seq: Seq) {
        // A channel has no read signals, and its cached list has no members.
        let members @ 1.. = self.members.size_hint(&conversation).unwrap_or(1) else { return };
        let due = Instant::now() + GATHER_MAX.min(GATHER_PER_MEMBER * members.saturating_sub(2) as u32);
        self.waiting.lock().add(conversation, user, read_seq, due);
        self.added.notify_one();
    }

    pub async fn run(&self, stop: &CancellationToken) {
        every(PAUSE, "read signals", stop, || async {
            if self.waiting.lock().marks == 0 {
                stop.run_until_cancelled(self.added.notified()).await;
            }
            let due = self.waiting.lock().take_due(Instant::now());
            self.send(due).await
        })
        .await;
    }

    /// Nothing is sent for or to a user who has left since, or to anyone whom the reader has blocked.
    async fn send(&self, due: HashMap<ConversationId, Vec<(User, Seq)>>) -> Result<()> {
        let readers = BTreeSet::from_iter(due.values().flatten().map(|(user, _)| user.key));
        let (conversations, blocks) = tokio::try_join!(
            self.members.current_of(due.keys().cloned().collect()),
            blocks_by(&self.members.database, Vec::from_iter(readers))
        )?;
        let members = BTreeSet::from_iter(conversations.iter().flat_map(|members| members.users()).copied());
        // Signals are best effort, so a Redis failure is ignored.
        let routes = self.routes.lookup(&Vec::from_iter(members)).await.unwrap_or_default();
        for members in &conversations {
            let online = Vec::from_iter(members.users().iter().filter_map(|user| routes.get_key_value(user)));
            let mut sends = Vec::new();
            for (reader, read_seq) in due.get(&members.id).into_iter().flatten() {
                if members.users().binary_search(&reader.key).is_ok() {
                    let is_told = |user| user != reader.key && !blocks.contains(&(reader.key, user));
                    let told = online.iter().filter(|(user, _)| is_told(**user));
                    let routes = Vec::from_iter(told.flat_map(|(_, routes)| *routes));
                    let data = json!({"read_seq": read_seq});
                    let frame = signal_frame(READ, Some(&members.id), Some(&reader.id), data);
                    sends.push(send_along(&self.relay, routes.into_iter(), frame));
                }
            }
            join_all(sends).await;
        }
        Ok(())
    }
}

impl Waiting {
    /// `due` counts only if the conversation has no marks waiting.
    fn add(&mut self, conversation: ConversationId, user: User, read_seq: Seq, due: Instant) {
        if self.marks < WAITING_MAX {
            let (_, marks) = self.conversations.entry(conversation).or_insert((due, IndexMap::new()));
            let before = marks.len();
            marks.entry(user).and_modify(|last| *last = read_seq.max(*last)).or_insert(read_seq);
            self.marks += marks.len() - before;
        }
    }

    fn take_due(&mut self, now: Instant) -> HashMap<ConversationId, Vec<(User, Seq)>> {
        let mut taken = HashMap::new();
        self.conversations.retain(|conversation, (due, marks)| {
            if *due <= now {
                let count = marks.len().min(MARKS_PER_ROUND);
                taken.insert(conversation.clone(), marks.drain(..count).collect());
                self.marks -= count;
                *due = now + GATHER_MAX;
            }
            !marks.is_empty()
        });
        taken
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::UserKey;

    #[test]
    fn each_member_s_last_mark_is_sent_when_due_and_a_hundred_at_a_time() {
        let chat: ConversationId = "c".parse().unwrap();
        let user = |key| User { key: UserKey(key), id: "u".parse().unwrap() };
        let start = Instant::now();
        let due = start + PAUSE;
        let mut waiting = Waiting::default();
        for (key, seq) in (1..=101).map(|key| (key, 5)).chain([(1, 7), (1, 6)]) {
            waiting.add(chat.clone(), user(key), Seq(seq), due);
        }
        assert!(waiting.take_due(start).is_empty());
        let first = waiting.take_due(due).remove(&chat).unwrap();
        assert_eq!((first.len(), &first[0]), (100, &(user(1), Seq(7))));
        assert!(waiting.take_due(due).is_empty());
        assert_eq!(waiting.take_due(due + GATHER_MAX)[&chat], [(user(101), Seq(5))]);
        assert!(waiting.marks == 0 && waiting.conversations.is_empty());
    }
}
