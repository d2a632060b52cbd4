//! The XMPP adapter, which runs the same workloads over plain TCP to compare another server using the same driver.
//!
//! It asks as little as possible of that server: there is no stream management, so no receipts or acks, and the sender
//! of a direct message gets no copy. It searches for the few tags that it needs instead of parsing XML.

use anyhow::{Context, Result, bail, ensure};
use base64::{Engine, prelude::BASE64_STANDARD};
use indicatif::ProgressBar;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
    time::{Instant, timeout},
};
use url::Url;

use super::{
    checker::{Checker, MessageTag},
    wire::{Received, Seat, Server, Wire},
    workload::{BenchPlan, Workload},
};
use crate::{
    client::CONNECT_TIME_LIMIT,
    model::{Kind, random_token},
};

const OPEN_STREAM: &str = "<stream:stream to='localhost' version='1.0' xmlns='jabber:client' \
                           xmlns:stream='http://etherx.jabber.org/streams'>";
const READ_BYTES: usize = 8 << 10;
const UNREAD_BYTES_MAX: usize = 16 << 20;

pub struct Xmpp {
    address: String,
    in_rooms: bool,
}

pub struct Stream {
    socket: TcpStream,
    unread: Vec<u8>,
    /// The start of a `<message>` tag, up to its `id` attribute.
    opening: String,
    checker: Checker,
}

impl Xmpp {
    pub fn new(url: &Url, plan: &BenchPlan) -> Result<Self> {
        ensure!(plan.workload != Workload::Storm && plan.deaf == 0, "storm and --deaf are not for XMPP");
        let address =
            format!("{}:{}", url.host_str().context("--url has no host")?, url.port().unwrap_or(5222));
        Ok(Self { address, in_rooms: plan.kind != Kind::Direct })
    }

    async fn sign_in(&self, Seat { login, address, .. }: &Seat) -> Result<Stream> {
        let socket = TcpStream::connect(&self.address).await?;
        socket.set_nodelay(true)?;
        let opening =
            format!("<message to='{address}' type='{}'", if self.in_rooms { "groupchat" } else { "chat" });
        let mut stream = Stream { socket, unread: Vec::new(), opening, checker: Checker::new(0) };
        let secret = BASE64_STANDARD.encode(format!("\0{login}\0bench"));
        let plain =
            format!("<auth xmlns='urn:ietf:params:xml:ns:xmpp-sasl' mechanism='PLAIN'>{secret}</auth>");
        let bind = "<iq type='set' id='b'><bind xmlns='urn:ietf:params:xml:ns:xmpp-bind'><resource>bench</resource></bind></iq>";
        stream.ask(OPEN_STREAM, "</stream:features>").await?;
        stream.ask(&plain, "<success").await?;
        stream.ask(OPEN_STREAM, "</stream:features>").await?;
        stream.ask(bind, "</iq>").await?;
        stream.ask("<presence/>", "<presence").await?;
        if self.in_rooms {
            // A room's subject is the last thing that it sends to someone who joins.
            stream.ask(&format!("<presence to='{address}/{login}'/>"), "<subject").await?;
        }
        Ok(stream)
    }
}

impl Server for Xmpp {
    type Wire = Stream;

    fn arrivals(plan: &BenchPlan) -> usize {
        if plan.kind == Kind::Direct { 1 } else { plan.members }
    }

    /// Creates nothing: the accounts must already exist, and a room is created when its first member joins.
    async fn seat(&self, plan: &BenchPlan, bar: &ProgressBar) -> Result<Vec<Seat>> {
        let run = random_token(8).to_lowercase();
        let seat = |user: usize| {
            let conversation = user / plan.members;
            let place = user % plan.members;
            let address = match self.in_rooms {
                true => format!("bench-{run}-{conversation}@conference.localhost"),
                false => format!("u{}@localhost/bench", user ^ 1),
            };
            Seat { conversation, place, login: format!("u{user}"), address }
        };
        bar.finish_and_clear();
        Ok((0..plan.users()).map(seat).collect())
    }

    async fn connect(&self, seat: &Seat, _: &'static str) -> Result<Stream> {
        let signed_in = timeout(CONNECT_TIME_LIMIT, self.sign_in(seat)).await.context("no answer").flatten();
        signed_in.with_context(|| format!("cannot sign in to {} as {}", self.address, seat.login))
    }

    async fn resident_bytes(&self) -> Result<u64> {
        bail!("an XMPP server does not report its memory; give --process server=PID")
    }
}

impl Stream {
    /// Sends `request`, and drops the input up to the end of `answer`.
    async fn ask(&mut self, request: &str, answer: &str) -> Result<()> {
        self.socket.write_all(request.as_bytes()).await?;
        loop {
            if let Some(at) = self.fill().await?.find(answer) {
                self.unread.drain(..at + answer.len());
                return Ok(());
            }
        }
    }

    /// Reads once, and returns all that is unread.
    async fn fill(&mut self) -> Result<&str> {
        self.unread.reserve(READ_BYTES);
        ensure!(self.socket.read_buf(&mut self.unread).await? > 0, "the server closed a connection");
        ensure!(self.unread.len() < UNREAD_BYTES_MAX, "the server does not answer in XMPP");
        let text = std::str::from_utf8(&self.unread)?;
        ensure!(!text.contains("<error") && !text.contains("<failure"), "the server refused: {text}");
        Ok(text)
    }
}

impl Wire for Stream {
    async fn read(&mut self, heard: &mut Vec<Received>) -> Result<()> {
        let text = self.fill().await?;
        let whole = text.rfind("</body>").map_or(0, |at| at + "</body>".len());
        let bodies = text[..whole].split_terminator("</body>").filter_map(|part| part.rsplit_once("<body>"));
        for stamp in bodies.map(|(_, body)| MessageTag::read(body)).collect::<Result<Vec<_>>>()? {
            self.checker.admit(None, None, stamp)?;
            heard.push(Received::Message { stamp, seq: None });
        }
        self.unread.drain(..whole);
        Ok(())
    }

    async fn write(&mut self, stamps: &[MessageTag]) -> Result<()> {
        let message = |stamp: &MessageTag| {
            format!("{} id='{}'><body>{}</body></message>", self.opening, stamp.number, stamp.text())
        };
        Ok(self.socket.write_all(stamps.iter().map(message).collect::<String>().as_bytes()).await?)
    }

    async fn reconnect_at(self, _: Instant) -> Result<(Self, u64)> {
        bail!("storm is not for XMPP")
    }
}
