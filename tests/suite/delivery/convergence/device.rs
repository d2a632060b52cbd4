//! A client that keeps one conversation up to date from its events, as the protocol tells it to.

use std::collections::BTreeMap;

use super::Model;
use crate::support::*;

pub struct Device {
    user: Client,
    name: &'static str,
    chat: Conversation,
    socket: Option<Socket>,
    after: u64,
    /// The last event of the log that it has.
    seq: u64,
    /// `None` while its user is not a member.
    state: Option<State>,
    /// The reply counts of `messages.hidden` events. In a channel those can overtake earlier events of the log.
    threads: Vec<Value>,
    /// The state of each contact.
    contacts: BTreeMap<String, Value>,
}

#[derive(Debug, PartialEq)]
struct State {
    messages: BTreeMap<u64, Value>,
    read_seq: u64,
    settings: [Value; 2],
}

impl Device {
    pub async fn new(user: &Client, name: &'static str, chat: &Conversation) -> Self {
        let mut device = Self {
            user: user.clone(),
            name,
            chat: chat.clone(),
            socket: None,
            after: 1,
            seq: 1,
            state: None,
            threads: Vec::new(),
            contacts: BTreeMap::new(),
        };
        device.state = device.fetch().await;
        device
    }

    pub fn is_online(&self) -> bool {
        self.socket.is_some()
    }

    pub fn disconnect(&mut self) {
        self.socket = None;
    }

    /// Nothing happens meanwhile, so each event must be exactly as visible as the model says.
    pub async fn catch_up(&mut self, model: &Model) {
        let was_online = self.is_online();
        let mut socket = match self.socket.take() {
            Some(socket) => socket,
            None => self.user.hello(json!({"device": self.name, "after": self.after})).await,
        };
        let head = self.user.get("/v1/sync").await.ok()["head"].as_u64().unwrap();
        socket.ready["after"] = self.after.into();
        for event in socket.follow((head - self.after) as usize).await {
            self.take(&event, model).await;
        }
        let follows = model.is_channel && model.is_member(&self.user.id);
        if !was_online {
            assert_eq!(socket.ready["channels"][&self.chat.id].as_u64(), follows.then_some(model.last_seq));
        }
        while follows && self.seq < model.last_seq {
            let missed = format!("{}/events?after={}", self.chat, self.seq);
            let events =
                if was_online { socket.events(1).await } else { self.user.get(&missed).await.items() };
            for event in events {
                assert_has(&event, json!({"seq": self.seq + 1, "user_seq": null}));
                self.take(&event, model).await;
            }
        }
        for thread in self.threads.drain(..) {
            let Some(state) = &mut self.state else { continue };
            state.amend(&thread["message_seq"], &json!({"seq": thread["updated_seq"]}), |root| {
                root["reply_count"] = thread["reply_count"].clone()
            });
        }
        (self.after, self.socket) = (head, Some(socket));
    }

    async fn take(&mut self, event: &Value, model: &Model) {
        if event["type"] == "contact.updated" {
            self.contacts.insert(event["data"]["user"].to_string(), event["data"]["state"].clone());
            return self.contacts.retain(|_, state| !state.is_null());
        }
        model.assert_fit_to_send(&self.user.id, event);
        self.seq = event["seq"].as_u64().unwrap_or(self.seq);
        self.threads.extend(event["data"]["threads"].as_array().into_iter().flatten().cloned());
        let names_me = event["data"]["members"][0]["user"] == *self.user.id;
        match (event["type"].as_str().unwrap(), &mut self.state) {
            ("member.added", _) if names_me => self.state = self.fetch().await,
            ("member.removed", _) if names_me => self.state = None,
            (kind, Some(state)) if event["data"] != json!({}) => state.apply(kind, event),
            _ => {}
        }
    }

    pub async fn assert_fresh(&self) {
        assert_eq!(self.state, self.fetch().await, "{}'s {}", self.user.id, self.name);
        let contacts = self.user.get("/v1/contacts").await.items();
        assert_eq!(
            self.contacts,
            contacts.iter().map(|one| (one["user"].to_string(), one["state"].clone())).collect()
        );
    }

    async fn fetch(&self) -> Option<State> {
        let me =
            Some(self.user.get(&self.chat).await).filter(|answer| answer.status != 404)?.ok()["me"].take();
        let messages = self.user.history(&self.chat).await.into_iter().map(|mut message| {
            message.as_object_mut().unwrap().remove("my_reactions");
            (message["seq"].as_u64().unwrap(), comparable(message))
        });
        Some(State {
            messages: messages.collect(),
            read_seq: me["read_seq"].as_u64().unwrap(),
            settings: settings(&me),
        })
    }
}

impl State {
    fn apply(&mut self, kind: &str, event: &Value) {
        let data = &event["data"];
        let number = |value: &Value| value.as_u64().unwrap();
        match kind {
            "message.created" | "message.edited" => {
                let message = &data["message"];
                self.messages.insert(number(&message["seq"]), comparable(message.clone()));
                self.messages.retain(|_, message| message["purged"] != true);
                if let Some(count) = data.get("thread_reply_count") {
                    self.amend(&message["thread"], event, |root| root["reply_count"] = count.clone());
                }
            }
            "message.recalled" => self.amend(&data["message_seq"], event, recall),
            "messages.purged" => self.purge(event),
            "message.pinned" | "message.unpinned" => {
                self.amend(&data["message_seq"], event, |message| {
                    message["pinned"] = json!(kind == "message.pinned")
                });
            }
            "reaction.added" | "reaction.removed" => self.amend(&data["message_seq"], event, |message| {
                message["reactions"][data["emoji"].as_str().unwrap()] = data["count"].clone();
            }),
            "messages.hidden" => {
                self.messages.retain(|seq, _| !data["seqs"].as_array().unwrap().contains(&json!(seq)));
            }
            "history.cleared" => self.messages.retain(|seq, _| *seq > number(&data["through_seq"])),
            "read.updated" => self.read_seq = self.read_seq.max(number(&data["read_seq"])),
            "settings.updated" => self.settings = settings(&data["me"]),
            _ => {}
        }
    }

    fn purge(&mut self, event: &Value) {
        let data = &event["data"];
        for thread in data["threads"].as_array().unwrap() {
            self.amend(&thread["message_seq"], event, |root| {
                root["reply_count"] = thread["reply_count"].clone()
            });
        }
        let range = data["after_seq"].as_u64().unwrap() + 1..=data["through_seq"].as_u64().unwrap();
        self.messages.retain(|seq, message| {
            let is_older = message["updated_seq"].as_u64() <= event["seq"].as_u64();
            if !(range.contains(seq) && message["sender"] == data["user"] && is_older) {
                return true;
            }
            recall(message);
            (message["pinned"], message["updated_seq"]) = (Value::Null, event["seq"].clone());
            *message = comparable(message.take());
            message["reply_count"].as_u64() > Some(0)
        });
    }

    /// A copy may already reflect the event.
    fn amend(&mut self, seq: &Value, event: &Value, change: impl FnOnce(&mut Value)) {
        let message = self.messages.get_mut(&seq.as_u64().unwrap());
        if let Some(message) =
            message.filter(|message| message["updated_seq"].as_u64() < event["seq"].as_u64())
        {
            change(message);
            message["updated_seq"] = event["seq"].clone();
            *message = comparable(message.take());
        }
    }
}

fn recall(message: &mut Value) {
    ["text", "mentions", "forwarded_from"].into_iter().for_each(|field| message[field] = Value::Null);
    message["recalled_at"] = json!(true);
}

fn settings(me: &Value) -> [Value; 2] {
    ["muted", "draft"].map(|field| me[field].clone())
}

/// Without the fields that may be left out, and with `recalled_at` reduced to whether there is one.
fn comparable(mut message: Value) -> Value {
    message["recalled_at"] = json!(!message["recalled_at"].is_null());
    if let Some(reactions) = message["reactions"].as_object_mut() {
        reactions.retain(|_, count| *count != 0);
    }
    message
        .as_object_mut()
        .unwrap()
        .retain(|_, value| ![json!(null), json!(false), json!({})].contains(value));
    message
}
