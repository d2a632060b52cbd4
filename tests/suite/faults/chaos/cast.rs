//! The clients of a chaos test. They follow the protocol, and record everything that they see.

use std::{
    cell::{Cell, RefCell},
    collections::BTreeSet,
    net::SocketAddr,
    rc::Rc,
    time::Duration,
};

use futures_util::{SinkExt, StreamExt};
use rand::{
    Rng,
    rngs::StdRng,
    seq::{IndexedRandom, IteratorRandom},
};
use reqwest::Method;
use tokio::time::{Instant, sleep, timeout, timeout_at};
use tokio_tungstenite::{connect_async, tungstenite::Message};

use super::{
    history::{Change, Connection, Device, History, Log, Receipt},
    nemesis::{Losses, World},
};
use crate::support::*;

/// After this a client gives a replica up and tries another, as one behind a load balancer would.
const CLIENT_TIME_LIMIT: Duration = Duration::from_secs(2);

pub struct Cast {
    /// The first owns every conversation and stays in it. Each has two devices.
    pub users: Vec<Client>,
    chats: Vec<Conversation>,
    /// The route that accepts an invite to each of them.
    invites: Vec<String>,
    addresses: Rc<[Cell<SocketAddr>]>,
    history: RefCell<History>,
    positions: Vec<RefCell<Position>>,
    epochs: RefCell<BTreeSet<String>>,
    losses: Rc<Losses>,
    calm: Cell<bool>,
}

/// What a device keeps between connections.
#[derive(Default)]
struct Position {
    after: u64,
    after_id: Value,
    epoch: Value,
    /// Where it was last reset. A real client would have reloaded up to there.
    reloaded_through: u64,
}

impl Cast {
    pub async fn gather(world: &World) -> Self {
        let server = &world.replicas[0];
        let ids = Vec::from_iter((0..6).map(|n| format!("u{n}")));
        // Long enough for a run of any length.
        let users: Vec<_> = ids.iter().map(|id| server.client_for(id, 1e8)).collect();
        let mut history = History::default();
        let (mut chats, mut invites) = (Vec::new(), Vec::new());
        for (kind, members) in
            [("group", &ids[..]), ("group", &ids[..4]), ("group", &ids[..2]), ("channel", &ids[..])]
        {
            let new = json!({"kind": kind, "owner": ids[0], "members": members[1..], "join": "open"});
            let chat = server.system().create(new).await;
            let log = Log { is_channel: kind == "channel", founders: members.to_vec(), events: Vec::new() };
            history.logs.insert(chat.id.clone(), log);
            let invite = server.system().post(&format!("{chat}/invites"), json!({})).await.expect(201);
            invites.push(format!("/v1/invites/{}/accept", invite["code"].as_str().unwrap()));
            chats.push(chat);
        }
        history.devices = ids
            .iter()
            .flat_map(|id| [id, id])
            .map(|id| Device { user: id.clone(), ..Device::default() })
            .collect();
        let positions = history.devices.iter().map(|_| RefCell::default()).collect();
        Self {
            users,
            chats,
            invites,
            addresses: world.addresses.clone(),
            history: history.into(),
            positions,
            epochs: RefCell::default(),
            losses: world.losses.clone(),
            calm: false.into(),
        }
    }

    /// No more is sent, and devices keep the connections that they have.
    pub fn calm_down(&self) {
        self.calm.set(true);
    }

    /// How many the devices have been told of.
    pub fn epochs(&self) -> usize {
        self.epochs.borrow().len()
    }

    pub fn is_wholly_in(&self, epoch: &Value) -> bool {
        self.positions.iter().all(|position| position.borrow().epoch == *epoch)
    }

    /// Sends to every conversation, whether a member or not.
    pub async fn talk(&self, user: usize, mut rng: StdRng) {
        let user = &self.users[user];
        for n in (0..).take_while(|_| !self.calm.get()) {
            let chat = self.chats.choose(&mut rng).unwrap();
            let text = format!("{}x{n}", user.id);
            // Now and then twice, as after an answer that was lost on its way.
            for _ in 0..if rng.random_ratio(1, 10) { 2 } else { 1 } {
                if let Some(seq) = self.say(user, chat, &text, &mut rng).await {
                    self.respond(user, chat, seq, &mut rng).await;
                }
            }
            sleep(Duration::from_millis(rng.random_range(0..150))).await;
        }
    }

    /// Adds and removes members. It bans the last user for good, who then goes on trying every way in.
    pub async fn reshuffle(&self, mut rng: StdRng) {
        let (owner, outcast) = (&self.users[0], self.users.last().unwrap());
        for n in (0..).take_while(|_| !self.calm.get()) {
            let (chat, invite) = self.chats.iter().zip(&self.invites).choose(&mut rng).unwrap();
            let user = self.users[1..].choose(&mut rng).unwrap();
            let (caller, method, route) = match rng.random_range(0..6) {
                0 | 1 if user.id == outcast.id => (owner, Method::PUT, format!("{chat}/bans/{}", user.id)),
                0 => (owner, Method::DELETE, format!("{chat}/members/{}", user.id)),
                1 => (user, Method::DELETE, format!("{chat}/members/{}", user.id)),
                2 => (user, Method::POST, format!("{chat}/join")),
                3 => (user, Method::POST, invite.clone()),
                _ => (owner, Method::POST, format!("{chat}/members")),
            };
            let is_member = method == Method::POST;
            let body = if method == Method::PUT { json!({}) } else { json!({"users": [user.id]}) };
            let before = self.last_receipt(chat);
            let survives = self.losses.watch();
            let answer = self.insist(caller, method, &route, &body, &mut rng).await;
            assert!(
                matches!(answer.status, 200 | 204 | 404) || answer.json["reason"] == "banned",
                "{answer:?}"
            );
            if answer.status < 300 {
                let after = self.say(&self.users[0], chat, &format!("change{n}"), &mut rng).await.unwrap();
                let change = Change {
                    chat: chat.id.clone(),
                    user: user.id.clone(),
                    is_member,
                    between: before..after,
                };
                self.history.borrow_mut().changes.extend(survives().then_some(change));
            }
            sleep(Duration::from_millis(rng.random_range(0..300))).await;
        }
    }

    /// Streams answers as a bot does, with each append at any replica. It asserts by itself that every acknowledged append
    /// is kept once, and returns how many it has checked.
    pub async fn narrate(&self, bot: &Client, chat: &Conversation, mut rng: StdRng) -> usize {
        let mut checked = 0;
        for n in (0..).take_while(|_| !self.calm.get()) {
            let survives = self.losses.watch();
            let draft = json!({"streaming": true, "client_id": n.to_string()});
            let opened = self.insist(bot, Method::POST, &format!("{chat}/messages"), &draft, &mut rng).await;
            let message = format!("{chat}/messages/{}", opened.json["seq"]);
            let (mut text, mut answers) = (String::new(), Vec::new());
            for word in 0..20 {
                let piece = format!("{word}é ").repeat(rng.random_range(1..30));
                let body = json!({"offset": text.len(), "text": piece, "final": word == 19});
                answers.push(
                    self.insist(bot, Method::POST, &format!("{message}/append"), &body, &mut rng).await,
                );
                text += &piece;
                sleep(Duration::from_millis(rng.random_range(0..50))).await;
            }
            let stored = self.insist(bot, Method::GET, &message, &json!({}), &mut rng).await;
            if survives() {
                answers.iter().for_each(|answer| drop(answer.ok()));
                assert_has(&stored.ok(), json!({"text": text, "stream": {"state": "complete"}}));
                checked += answers.len();
            }
        }
        checked
    }

    /// Never returns.
    pub async fn listen(&self, device: usize, mut rng: StdRng) {
        loop {
            self.connect(device, &mut rng).await;
            sleep(Duration::from_millis(rng.random_range(20..400))).await;
        }
    }

    pub async fn history(&self, server: &Server) -> History {
        // Before the logs, which then have whatever was sent.
        let mut history = self.history.borrow().clone();
        for (device, position) in history.devices.iter_mut().zip(&self.positions) {
            let through = position.borrow().reloaded_through as usize;
            if through > 0 {
                let timeline = server.client_for(&device.user, 60.0).timeline().await;
                let events = timeline[..through].iter().map(Into::into).collect();
                device.connections.insert(0, Connection { events, ..Connection::default() });
            }
        }
        for chat in &self.chats {
            let events = server.system().events(chat).await;
            history.logs.get_mut(&chat.id).unwrap().events =
                events.iter().map(|event| (event["seq"].as_u64().unwrap(), event.into())).collect();
        }
        history
    }

    /// Gives its `seq`, or `None` if the user is not a member.
    async fn say(&self, user: &Client, chat: &Conversation, text: &str, rng: &mut StdRng) -> Option<u64> {
        let body = json!({"text": text, "client_id": text});
        let survives = self.losses.watch();
        let answer = self.insist(user, Method::POST, &format!("{chat}/messages"), &body, rng).await;
        if answer.status >= 300 {
            answer.no_conversation();
            return None;
        }
        let seq = answer.json["seq"].as_u64().unwrap();
        let receipt = Receipt { chat: chat.id.clone(), seq, text: text.to_owned() };
        self.history.borrow_mut().receipts.extend(survives().then_some(receipt));
        Some(seq)
    }

    /// Now and then marks a message as read, reacts to it, reports the event before it, or asks for a contact.
    async fn respond(&self, user: &Client, chat: &Conversation, seq: u64, rng: &mut StdRng) {
        let (method, route, body) = match rng.random_range(0..16) {
            0..4 => (Method::PUT, format!("{chat}/read"), json!({"seq": seq})),
            4..8 => (Method::PUT, format!("{chat}/messages/{seq}/reactions/ok"), json!({})),
            8 => (Method::POST, format!("{chat}/messages/{}/reports", seq - 1), json!({"reason": "rude"})),
            9 => {
                let method = if rng.random() { Method::PUT } else { Method::DELETE };
                (method, format!("/v1/contacts/{}", self.users.choose(rng).unwrap().id), json!({}))
            }
            _ => return,
        };
        let answer = self.insist(user, method, &route, &body, rng).await;
        // The user may have been removed since, or a failover may have taken the message.
        assert!(matches!(answer.status, 200 | 201 | 204 | 400 | 404), "{answer:?}");
    }

    fn last_receipt(&self, chat: &Conversation) -> u64 {
        let history = self.history.borrow();
        history.receipts.iter().rfind(|receipt| receipt.chat == chat.id).map_or(1, |receipt| receipt.seq)
    }

    /// Repeats a request, on any replica, until it has a clear answer.
    async fn insist(
        &self,
        caller: &Client,
        method: Method,
        route: &str,
        body: &Value,
        rng: &mut StdRng,
    ) -> Answer {
        let deadline = Instant::now() + 3 * PATIENCE;
        loop {
            let request = caller.at(self.addresses.choose(rng).unwrap().get()).request(method.clone(), route);
            match Answer::try_of(request.json(body).timeout(CLIENT_TIME_LIMIT)).await {
                Ok(answer) if answer.status != 503 => return answer,
                failure => assert!(Instant::now() < deadline, "{failure:?}"),
            }
            sleep(Duration::from_millis(100)).await;
        }
    }

    /// One connection, until it breaks or the device drops it.
    async fn connect(&self, device: usize, rng: &mut StdRng) -> Option<()> {
        let position = &self.positions[device];
        let address = self.addresses.choose(rng).unwrap().get();
        let survives = self.losses.watch();
        let mut hello =
            json!({"type": "hello", "token": self.users[device / 2].token, "device": format!("d{device}")});
        // A device may trust its stored cursor once it has one.
        let from_cursor = position.borrow().after > 0 && rng.random();
        hello["epoch"] = position.borrow().epoch.clone();
        if !from_cursor {
            (hello["after"], hello["after_id"]) =
                (position.borrow().after.into(), position.borrow().after_id.clone());
        }
        let (mut socket, _) =
            timeout(CLIENT_TIME_LIMIT, connect_async(format!("ws://{address}/v1/ws"))).await.ok()?.ok()?;
        socket.send(Message::text(hello.to_string())).await.ok()?;
        let mut leave_at = Instant::now() + Duration::from_millis(rng.random_range(500..10_000));
        loop {
            let Ok(message) = timeout_at(leave_at, socket.next()).await else {
                leave_at += Duration::from_secs(3600);
                // Half of the devices stay for as long as they can, so that no catch-up hides a lost push.
                (self.calm.get() || device.is_multiple_of(2)).then_some(())?;
                continue;
            };
            let Message::Text(text) = message?.ok()? else { continue };
            let frame: Value = serde_json::from_str(&text).unwrap();
            if survives() {
                self.note(device, from_cursor, &frame);
            }
            let Some(highest) = self.advance(&mut position.borrow_mut(), &frame) else { continue };
            // An ack that is left out is made up for by the next, or after a resend.
            if rng.random_ratio(4, 5) {
                socket
                    .send(Message::text(json!({"type": "ack", "user_seq": highest}).to_string()))
                    .await
                    .ok()?;
            }
        }
    }

    /// Returns the frame's highest `user_seq`, if it has one.
    fn advance(&self, position: &mut Position, frame: &Value) -> Option<u64> {
        if frame["type"] == "ready" {
            self.epochs.borrow_mut().insert(frame["epoch"].to_string());
            position.epoch = frame["epoch"].clone();
        }
        if frame["reset"] == true {
            assert!(self.losses.count() > 0, "a device was reset though nothing was lost");
            position.after = frame["after"].as_u64().unwrap();
            (position.after_id, position.reloaded_through) = (frame["after_id"].clone(), position.after);
        }
        let last = frame["items"].as_array()?.iter().max_by_key(|event| event["user_seq"].as_u64())?;
        let highest = last["user_seq"].as_u64()?;
        if highest > position.after {
            (position.after, position.after_id) = (highest, last["id"].clone());
        }
        Some(highest)
    }

    fn note(&self, device: usize, from_cursor: bool, frame: &Value) {
        let connections = &mut self.history.borrow_mut().devices[device].connections;
        match frame["type"].as_str().unwrap() {
            "ready" => connections.push(Connection {
                after: frame["after"].as_u64().unwrap(),
                from_cursor,
                channels: serde_json::from_value(frame["channels"].clone()).unwrap(),
                events: Vec::new(),
            }),
            "error" => assert_eq!(frame["code"], "unavailable", "trace id {}", frame["trace_id"]),
            _ => {}
        }
        if let Some(items) = frame["items"].as_array() {
            connections.last_mut().unwrap().events.extend(items.iter().map(Into::into));
        }
    }
}
