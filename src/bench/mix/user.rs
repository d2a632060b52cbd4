//! One user of the `mix` workload, on one socket. It checks every event as it arrives.

use std::{collections::VecDeque, convert::Infallible, sync::Arc, time::Duration};

use anyhow::{Context, Result, bail, ensure};
use foldhash::HashMap;
use futures_util::{
    FutureExt, SinkExt, StreamExt,
    future::BoxFuture,
    stream::{self, FuturesUnordered},
};
use rand::{Rng, SeedableRng, rngs::StdRng};
use reqwest::{Method, StatusCode};
use tokio::time::{Instant, sleep_until};
use tokio_tungstenite::tungstenite::{self, Message};

use crate::{
    bench::{
        checker::MessageTag,
        member::start_of,
        scoreboard::{Request, Scoreboard},
        tidings::{Event, Frame, open_socket},
        workload::{MixPlan, Population, Transport},
    },
    client::{Api, Socket},
};

/// Each user has their own reading time in this range, in seconds: from a message's arrival to their mark or reaction.
const READING_TIME: std::ops::Range<f64> = 0.1..1.0;
/// The crowd's messages come from this many users.
const CROWD_SENDERS: usize = 4;

pub struct MixUser {
    number: usize,
    socket: Socket,
    api: Api,
    token: String,
    /// A conversation's id is this followed by its number.
    prefix: String,
    user_seq: u64,
    acked: u64,
    /// The last `seq` seen in each conversation.
    seqs: HashMap<usize, u64>,
    /// The last number seen from each sender in each conversation.
    numbers: HashMap<(usize, usize), u64>,
    last_ref: u64,
    unanswered: HashMap<u64, Unanswered>,
    /// The marks and reactions that are waiting for the reading time to pass.
    planned: VecDeque<(Instant, Request, usize, u64)>,
    requests: FuturesUnordered<BoxFuture<'static, Result<()>>>,
    rng: StdRng,
    reading_time: Duration,
    /// The members other than the sender that an average message has.
    other_recipients: f64,
}

enum Unanswered {
    Send { chat: usize },
    Mark { started: Instant },
}

/// What all the users of a run share.
#[derive(Clone, Copy)]
struct Run<'a> {
    board: &'a Arc<Scoreboard>,
    plan: &'a MixPlan,
    population: &'a Population,
}

impl MixUser {
    pub async fn connect(
        api: &Api,
        token: String,
        prefix: &str,
        number: usize,
        population: &Population,
    ) -> Result<Self> {
        let (socket, head) = open_socket(&api.root, &token, "bench").await?;
        let mut rng = StdRng::seed_from_u64(number as u64);
        Ok(Self {
            number,
            socket,
            api: api.clone(),
            token,
            prefix: prefix.to_owned(),
            user_seq: head,
            acked: head,
            seqs: HashMap::default(),
            numbers: HashMap::default(),
            last_ref: 0,
            unanswered: HashMap::default(),
            planned: VecDeque::new(),
            requests: FuturesUnordered::new(),
            reading_time: Duration::from_secs_f64(rng.random_range(READING_TIME)),
            other_recipients: population.recipients() - 1.0,
            rng,
        })
    }

    /// Runs until it finds a fault.
    pub async fn run(
        mut self,
        board: Arc<Scoreboard>,
        plan: MixPlan,
        population: Arc<Population>,
    ) -> Result<Infallible> {
        let run = Run { board: &board, plan: &plan, population: &population };
        let began = board.window.start - board.plan.warmup;
        let end = board.window.end;
        let mean_gap = plan.users as f64 / f64::from(board.plan.rate.context("the mix needs a rate")?);
        let gap = |rng: &mut StdRng| Duration::from_secs_f64(-mean_gap * (1.0 - rng.random::<f64>()).ln());
        let mut next_send = if self.number < plan.users { began + gap(&mut self.rng) } else { end };
        let crowd_gap = Duration::from_secs(1) / plan.crowd_rate.unwrap_or(1);
        let crowd = population.crowd.filter(|_| self.number < CROWD_SENDERS);
        let mut next_to_crowd = crowd.map_or(end, |_| began + crowd_gap * self.number as u32);
        loop {
            let next_planned = self.planned.front().map_or(end, |(due, ..)| *due);
            let alarm = next_send.min(next_to_crowd).min(next_planned);
            tokio::select! {
                biased;
                packet = self.socket.next() => {
                    let mut next = Some(packet);
                    while let Some(packet) = next {
                        self.hear(run, packet)?;
                        next = self.socket.next().now_or_never();
                    }
                }
                Some(answered) = self.requests.next() => answered?,
                () = sleep_until(alarm), if alarm < end => {}
            }
            let now = Instant::now().min(end);
            let mut frames = Vec::new();
            if self.acked < self.user_seq {
                self.acked = self.user_seq;
                frames.push(format!(r#"{{"type":"ack","user_seq":{}}}"#, self.acked));
            }
            while next_send < now {
                let chat = population.choose(self.number, &mut self.rng);
                frames.push(self.send(run, chat, next_send));
                self.maybe_read(run, chat);
                next_send += gap(&mut self.rng);
            }
            while let Some(crowd) = crowd.filter(|_| next_to_crowd < now) {
                frames.push(self.send(run, crowd, next_to_crowd));
                next_to_crowd += crowd_gap * CROWD_SENDERS as u32;
            }
            while let Some((due, request, chat, seq)) = self.planned.pop_front_if(|(due, ..)| *due < now) {
                frames.extend(self.respond(run, request, (chat, seq), start_of(due)));
            }
            if !frames.is_empty() {
                self.socket.send_all(&mut stream::iter(frames).map(|frame| Ok(frame.into()))).await?;
            }
        }
    }

    fn send(&mut self, run: Run<'_>, chat: usize, due: Instant) -> String {
        self.last_ref += 1;
        let tag = MessageTag { place: self.number, number: self.last_ref };
        let is_crowd = run.population.crowd == Some(chat);
        run.board.begin_among(chat, tag, start_of(due), run.population.chats[chat].len(), is_crowd);
        self.unanswered.insert(self.last_ref, Unanswered::Send { chat });
        tag.send_frame(&format!("{}{chat}", self.prefix))
    }

    fn maybe_read(&mut self, run: Run<'_>, chat: usize) {
        if self.rng.random_bool(run.plan.reads) {
            let (request, path) = match self.rng.random() {
                true => (Request::List, "v1/conversations".to_owned()),
                false => (Request::History, format!("v1/conversations/{}{chat}/messages", self.prefix)),
            };
            self.call(run, request, Method::GET, &path, String::new(), Instant::now());
        }
    }

    /// Marks a message as read or reacts to it. Returns the frame to send, unless it went over HTTP.
    fn respond(
        &mut self,
        run: Run<'_>,
        request: Request,
        (chat, seq): (usize, u64),
        started: Instant,
    ) -> Option<String> {
        let id = format!("{}{chat}", self.prefix);
        if request == Request::ReadMark && run.plan.marks_over == Transport::Socket {
            self.last_ref += 1;
            let number = self.last_ref;
            run.board.begin_request();
            self.unanswered.insert(number, Unanswered::Mark { started });
            return Some(format!(r#"{{"type":"read","ref":{number},"conversation_id":"{id}","seq":{seq}}}"#));
        }
        let (path, body) = match request {
            Request::ReadMark => (format!("v1/conversations/{id}/read"), format!(r#"{{"seq":{seq}}}"#)),
            _ => (format!("v1/conversations/{id}/messages/{seq}/reactions/like"), String::new()),
        };
        self.call(run, request, Method::PUT, &path, body, started);
        None
    }

    fn call(
        &mut self,
        run: Run<'_>,
        request: Request,
        method: Method,
        path: &str,
        body: String,
        started: Instant,
    ) {
        let board = run.board.clone();
        let sent = self.api.as_user(&self.token, method, path).body(body).send();
        board.begin_request();
        self.requests.push(Box::pin(async move {
            let response = sent.await?;
            let status = response.status();
            let body = response.bytes().await?;
            match status {
                StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE => {
                    board.request_refused(request, status == StatusCode::TOO_MANY_REQUESTS)
                }
                _ if status.is_success() => board.request_answered(request, started),
                _ => bail!("the server refused a request: {}", String::from_utf8_lossy(&body)),
            }
            Ok(())
        }));
    }

    fn hear(&mut self, run: Run<'_>, packet: Option<tungstenite::Result<Message>>) -> Result<()> {
        let text = match packet.context("the server closed a connection")?? {
            // Signals are most of the frames, and there is nothing in them to check.
            Message::Text(text) if !text.starts_with(r#"{"type":"signal""#) => text,
            Message::Close(frame) => bail!("the server closed a connection: {frame:?}"),
            _ => return Ok(()),
        };
        let frame: Frame<'_> =
            serde_json::from_str(&text).with_context(|| format!("unexpected frame: {text}"))?;
        let rate_limited = frame.code == Some("rate_limited");
        let asked = frame.number.and_then(|number| self.unanswered.remove(&number).zip(Some(number)));
        match (frame, asked) {
            (Frame { kind: "events", items, .. }, _) => {
                items.into_iter().try_for_each(|event| self.check(run, event))?
            }
            (Frame { kind: "sent", message: Some(message), .. }, Some((Unanswered::Send { chat }, _))) => {
                run.board.answered(chat, MessageTag::read(message.text)?, message.seq)?
            }
            (Frame { kind: "marked", .. }, Some((Unanswered::Mark { started }, _))) => {
                run.board.request_answered(Request::ReadMark, started)
            }
            (Frame { retry_after: Some(_), .. }, Some((Unanswered::Send { chat }, number))) => {
                run.board.refused(rate_limited);
                run.board.give_up(chat, MessageTag { place: self.number, number });
            }
            (Frame { retry_after: Some(_), .. }, Some((Unanswered::Mark { .. }, _))) => {
                run.board.request_refused(Request::ReadMark, rate_limited)
            }
            _ => bail!("unexpected frame: {text}"),
        }
        Ok(())
    }

    /// Checks an event's order, counts it if it is a message, and plans the user's response.
    fn check(
        &mut self,
        run: Run<'_>,
        Event { user_seq, conversation_id, seq, data }: Event<'_>,
    ) -> Result<()> {
        let user_seq = user_seq.context("MANGLED: an event with no user_seq")?;
        if user_seq <= self.user_seq {
            run.board.score().resent += 1;
            return Ok(());
        }
        ensure!(user_seq == self.user_seq + 1, "GAP: user_seq {user_seq} came after {}", self.user_seq);
        self.user_seq = user_seq;
        let Some(seq) = seq else { return Ok(()) };
        let chat = conversation_id.strip_prefix(&self.prefix).and_then(|number| number.parse().ok());
        let chat = chat.context("MANGLED: an event of no conversation")?;
        if let Some(last) = self.seqs.insert(chat, seq) {
            ensure!(seq == last + 1, "OUT OF ORDER: seq {seq} came after {last}");
        }
        let Some(message) = data.message else { return Ok(()) };
        let tag = MessageTag::read(message.text)?;
        let last = self.numbers.insert((chat, tag.place), tag.number).unwrap_or(0);
        ensure!(
            tag.number > last,
            "REPEATED or overtaken: a sender's message {} came after {last}",
            tag.number
        );
        run.board.arrived(chat, tag, Some(seq))?;

        if tag.place != self.number && run.population.crowd != Some(chat) {
            for (request, per_message) in
                [(Request::ReadMark, run.plan.marks), (Request::Reaction, run.plan.reactions)]
            {
                if self.rng.random_bool((per_message / self.other_recipients).min(1.0)) {
                    self.planned.push_back((Instant::now() + self.reading_time, request, chat, seq));
                }
            }
        }
        Ok(())
    }
}
