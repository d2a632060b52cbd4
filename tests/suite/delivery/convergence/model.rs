//! The reference model of one conversation: who may see what, and what is unread.

use std::collections::{BTreeMap, BTreeSet};

use crate::support::*;

#[derive(Default)]
pub struct Model {
    pub last_seq: u64,
    pub since_joined: bool,
    pub is_channel: bool,
    members: BTreeMap<String, Member>,
    /// As the server answered, less those that were recalled.
    messages: BTreeMap<u64, Value>,
    last_message_seq: u64,
    cleared: BTreeMap<String, u64>,
    /// For each event that is about a message, that message.
    subjects: BTreeMap<u64, u64>,
    hidden: BTreeSet<(String, u64)>,
}

struct Member {
    first_seq: u64,
    read_seq: u64,
}

impl Model {
    pub fn of(users: &[&str]) -> Self {
        let mut model = Self { last_seq: 1, ..Self::default() };
        users.iter().for_each(|user| model.toggle_member(user));
        model
    }

    pub fn is_member(&self, user: &str) -> bool {
        self.members.contains_key(user)
    }

    pub fn recent_messages(&self) -> impl Iterator<Item = u64> {
        self.messages.keys().rev().take(6).copied()
    }

    pub fn toggle_member(&mut self, user: &str) {
        if self.members.remove(user).is_none() {
            let first_seq = if self.since_joined { self.last_seq } else { 1 };
            self.members.insert(user.to_owned(), Member { first_seq, read_seq: self.last_seq });
        }
    }

    /// Notes that the last event, unless it was there before, is about this message.
    pub fn concern(&mut self, last_seq: u64, message: Option<u64>) {
        if last_seq > self.last_seq {
            self.subjects.extend(message.map(|message| (last_seq, message)));
        }
        self.last_seq = last_seq;
    }

    pub fn store(&mut self, message: &Value) {
        let seq = message["seq"].as_u64().unwrap();
        self.last_message_seq = self.last_message_seq.max(seq);
        self.messages.insert(seq, message.clone());
    }

    pub fn recall(&mut self, seq: u64) {
        self.messages.remove(&seq);
    }

    /// Bans the user, with a purge.
    pub fn purge(&mut self, user: &str) {
        self.members.remove(user);
        self.messages.retain(|_, message| message["sender"] != user);
    }

    pub fn hide(&mut self, user: &str, seq: u64) {
        self.hidden.insert((user.to_owned(), seq));
    }

    pub fn clear(&mut self, user: &str) {
        self.cleared.insert(user.to_owned(), self.last_message_seq);
    }

    pub fn read(&mut self, user: &str, seq: u64) {
        let member = self.members.get_mut(user).unwrap();
        member.read_seq = member.read_seq.max(seq);
    }

    /// What `me` must say, if the user is a member.
    pub fn unread(&self, user: &str) -> Option<Value> {
        let read_seq = self.members.get(user)?.read_seq;
        let unread = self
            .messages
            .range(read_seq + 1..)
            .filter(|(seq, message)| self.sees(user, **seq) && message["sender"] != user);
        let mentions = unread.clone().filter(|(_, message)| message["mentions"] == json!([user]));
        Some(
            json!({"read_seq": read_seq, "unread_count": unread.count(), "unread_mentions": mentions.count()}),
        )
    }

    pub fn assert_fit_to_send(&self, user: &str, event: &Value) {
        let about = event["seq"].as_u64().and_then(|seq| self.subjects.get(&seq).copied());
        let own_removal = event["type"] == "member.removed" && event["data"]["members"][0]["user"] == user;
        let in_reach = |member: &Member| event["seq"].as_u64().is_none_or(|seq| seq >= member.first_seq);
        let visible =
            self.members.get(user).is_some_and(in_reach) && about.is_none_or(|seq| self.sees(user, seq));
        assert_eq!(event["data"] != json!({}), visible || own_removal, "{user} was sent {event}");
        if let (Some(seq), Some(text)) = (about, event["data"]["message"].get("text")) {
            assert_eq!(
                Some(text),
                self.messages.get(&seq).map(|message| &message["text"]),
                "old or recalled text"
            );
        }
    }

    fn sees(&self, user: &str, seq: u64) -> bool {
        let kept = |member: &Member| seq >= member.first_seq && Some(&seq) > self.cleared.get(user);
        self.members.get(user).is_some_and(kept) && !self.hidden.contains(&(user.to_owned(), seq))
    }
}
