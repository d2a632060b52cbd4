//! The `stream` workload: a bot streams answers into each conversation, and its members read them as they grow.
//!
//! Each append is one numbered word, and counts as a message. It is complete once the bot has its answer, and every member
//! has it and all the words before it. The bot never merges words, so a server that falls behind shows it in full.

use std::{collections::BTreeMap, convert::Infallible, sync::Arc, time::Duration};

use anyhow::{Context, Result, bail, ensure};
use futures_util::{SinkExt, StreamExt, TryStreamExt, stream};
use reqwest::Method;
use serde::Deserialize;
use serde_json::json;
use tokio::{task::JoinSet, time::sleep_until};
use tokio_tungstenite::tungstenite::Message as Packet;

use super::{
    checker::MessageTag,
    member::start_of,
    scoreboard::Scoreboard,
    tidings::{Event, REQUESTS_AT_ONCE, Text, Tidings, open_socket},
    wire::Seat,
};
use crate::client::{Api, Socket};

/// At 20 appends a second an answer takes 20 s, and has 3.2 KB.
const WORDS_PER_ANSWER: u64 = 400;

pub async fn connect(server: &Tidings, seats: &[Seat]) -> Result<Vec<Socket>> {
    let open = async |seat: &Seat| {
        let root = &server.replica(seat.conversation + seat.place + 1).root;
        anyhow::Ok(open_socket(root, &seat.login, "bench").await?.0)
    };
    stream::iter(seats).map(open).buffered(REQUESTS_AT_ONCE).try_collect().await
}

pub fn spawn(
    server: &Tidings,
    seats: &[Seat],
    sockets: Vec<Socket>,
    board: &Arc<Scoreboard>,
) -> JoinSet<Result<Infallible>> {
    let mut running = JoinSet::new();
    for (seat, socket) in seats.iter().zip(sockets) {
        let conversation = seat.conversation;
        running.spawn(
            Reader { board: board.clone(), conversation, read: 0, early: BTreeMap::new() }.run(socket),
        );
        if seat.place == 0 {
            board.score().offering += 1;
            running.spawn(run_bot(
                server.replica(conversation).clone(),
                conversation,
                seat.address.clone(),
                board.clone(),
            ));
        }
    }
    running
}

async fn run_bot(api: Api, conversation: usize, id: String, board: Arc<Scoreboard>) -> Result<Infallible> {
    let plan = board.plan;
    let turn = Duration::from_secs(1) / plan.rate.context("streams need a rate")?;
    let every = turn * plan.conversations as u32;
    let mut due = board.window.start - plan.warmup + turn * conversation as u32;
    let mut number = 0;
    while due < board.window.end {
        let draft = json!({"streaming": true, "sender": "bench-bot", "client_id": number.to_string()});
        let opened = api.post(api.route(&["v1", "conversations", &id, "messages"]), &draft).await?;
        let seq = opened["seq"].as_u64().context("the server gave no seq")?;
        let url = api.route(&["v1", "conversations", &id, "messages", &seq.to_string(), "append"]);
        let (mut offset, mut is_final) = (0, false);
        while !is_final {
            sleep_until(due).await;
            number += 1;
            let tag = MessageTag { place: 0, number };
            board.begin(conversation, tag, start_of(due));
            due += every;
            // The answers end at different times, as they do in real traffic.
            is_final =
                (number + conversation as u64).is_multiple_of(WORDS_PER_ANSWER) || due >= board.window.end;
            let word = format!("{number:07} ");
            let body = format!(r#"{{"offset":{offset},"text":"{word}","final":{is_final}}}"#);
            api.insist(|| Ok(api.request(Method::POST, url.clone()).body(body.clone()))).await??;
            board.answered(conversation, tag, seq)?;
            offset += word.len();
        }
    }
    board.score().offering -= 1;
    std::future::pending().await
}

#[derive(Deserialize)]
struct Frame<'a> {
    #[serde(rename = "type")]
    kind: &'a str,
    #[serde(default, borrow)]
    items: Vec<Event<'a>>,
    /// Of a `stream` signal.
    data: Option<Text<'a>>,
}

struct Reader {
    board: Arc<Scoreboard>,
    conversation: usize,
    /// The last word that it has with no gap before it.
    read: u64,
    /// The words past a gap, each with its message.
    early: BTreeMap<u64, u64>,
}

impl Reader {
    async fn run(mut self, mut socket: Socket) -> Result<Infallible> {
        loop {
            let packet = socket.next().await.context("the server closed a connection")??;
            let Packet::Text(text) = packet else { continue };
            let Frame { kind, items, data } =
                serde_json::from_str(&text).with_context(|| format!("unexpected frame: {text}"))?;
            if kind == "error" {
                bail!("the server refused a frame: {text}");
            }
            let last = items.last().and_then(|event| event.user_seq);
            for words in items.into_iter().filter_map(|event| event.data.message).chain(data) {
                self.take(words)?;
            }
            if let Some(user_seq) = last {
                socket.send(format!(r#"{{"type":"ack","user_seq":{user_seq}}}"#).into()).await?;
            }
        }
    }

    fn take(&mut self, Text { seq, text }: Text<'_>) -> Result<()> {
        let mut previous = None;
        for word in text.split_terminator(' ') {
            let number: u64 = word.parse().context("MANGLED: a word that the bot did not write")?;
            ensure!(
                previous.replace(number).is_none_or(|previous| number == previous + 1),
                "MANGLED: words out of order"
            );
            self.early.extend((number > self.read).then_some((number, seq)));
        }
        while let Some(seq) = self.early.remove(&(self.read + 1)) {
            self.read += 1;
            self.board.arrived(self.conversation, MessageTag { place: 0, number: self.read }, Some(seq))?;
        }
        Ok(())
    }
}
