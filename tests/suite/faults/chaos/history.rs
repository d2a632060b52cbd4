//! What the clients saw during a run, and what the logs held at its end.

use std::{collections::BTreeMap, ops::Range};

use crate::support::*;

#[derive(Clone, Default)]
pub struct History {
    /// Each answer that said a message was stored.
    pub receipts: Vec<Receipt>,
    pub changes: Vec<Change>,
    /// By conversation.
    pub logs: BTreeMap<String, Log>,
    pub devices: Vec<Device>,
}

#[derive(Clone, Debug)]
pub struct Receipt {
    pub chat: String,
    pub seq: u64,
    /// No two sends have the same, and it is their `client_id` too.
    pub text: String,
}

/// An add or a removal that was answered with success.
#[derive(Clone, Debug)]
pub struct Change {
    pub chat: String,
    pub user: String,
    pub is_member: bool,
    /// From a `seq` that was there before it was asked for, to one that was sent after its answer.
    pub between: Range<u64>,
}

#[derive(Clone)]
pub struct Log {
    /// Its events have no place in timelines, and a device that is away is not sent them.
    pub is_channel: bool,
    /// The first is its only admin.
    pub founders: Vec<String>,
    pub events: Vec<(u64, Happened)>,
}

#[derive(Clone, Debug)]
pub enum Happened {
    Said {
        sender: String,
        text: String,
    },
    Joined(String),
    Left(String),
    /// No ban is ever lifted.
    Banned(String),
    Reacted {
        user: String,
        to: u64,
    },
    Other,
}

#[derive(Clone, Default)]
pub struct Device {
    pub user: String,
    pub connections: Vec<Connection>,
}

/// All but its events are from its `ready`.
#[derive(Clone, Default)]
pub struct Connection {
    pub after: u64,
    /// Its hello named no starting point, so `after` is the stored cursor.
    pub from_cursor: bool,
    pub channels: BTreeMap<String, u64>,
    pub events: Vec<Delivery>,
}

#[derive(Clone, Debug)]
pub struct Delivery {
    pub user_seq: Option<u64>,
    pub chat: String,
    /// It is 0 for a private event.
    pub seq: u64,
    pub is_for_admins: bool,
    /// Of a message that was not blank.
    pub text: Option<String>,
}

fn text(value: &Value) -> String {
    value.as_str().unwrap().to_owned()
}

impl From<&Value> for Delivery {
    fn from(event: &Value) -> Self {
        Self {
            user_seq: event["user_seq"].as_u64(),
            chat: event.get("conversation_id").map(text).unwrap_or_default(),
            is_for_admins: event["type"] == "moderation.updated" || event["type"] == "report.created",
            seq: event["seq"].as_u64().unwrap_or(0),
            text: event.pointer("/data/message/text").map(text),
        }
    }
}

impl From<&Value> for Happened {
    fn from(event: &Value) -> Self {
        let member = || text(&event["data"]["members"][0]["user"]);
        match event["type"].as_str().unwrap() {
            "message.created" => {
                Self::Said { sender: text(&event["actor"]), text: text(&event["data"]["message"]["text"]) }
            }
            "member.added" => Self::Joined(member()),
            "member.removed" if event["data"]["banned"] == true => Self::Banned(member()),
            "member.removed" => Self::Left(member()),
            "reaction.added" => Self::Reacted {
                user: text(&event["actor"]),
                to: event["data"]["message_seq"].as_u64().unwrap(),
            },
            _ => Self::Other,
        }
    }
}

impl History {
    pub fn removals(&self) -> usize {
        let events = self.logs.values().flat_map(|log| &log.events);
        events.filter(|(_, happened)| matches!(happened, Happened::Left(_))).count()
    }

    pub fn summary(&self) -> String {
        let connections = || self.devices.iter().flat_map(|device| &device.connections);
        format!(
            "{} acknowledged messages, {} removals, {} connections, {} deliveries",
            self.receipts.len(),
            self.removals(),
            connections().count(),
            connections().map(|connection| connection.events.len()).sum::<usize>()
        )
    }
}
