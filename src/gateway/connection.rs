//! Tracks the memory that one connection uses, and charges it to a user or an address.
//!
//! Input is counted as it is read from the TCP socket, by [`Metered`]. hyper and tungstenite expose nothing of a
//! request head or a frame until it is complete, so an unauthenticated client could otherwise pin memory with
//! unfinished ones.

use std::{
    io,
    net::IpAddr,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
};

use axum::http::request::Parts;
use bytes::Bytes;
use parking_lot::Mutex;
use tokio::io::{AsyncRead, ReadBuf};
use tokio_util::sync::CancellationToken;

use super::limits::{Capacity, Claim, Holder};
use crate::model::{Error, UserKey};

pub const HEAD_BYTES_MAX: usize = 64 << 10;
/// The most that a WebSocket may send until its `hello` is accepted: the longest token, plus some slack.
const GREETING_BYTES_MAX: usize = 20 << 10;
/// The approximate size of a connection's task and initial buffers.
const BASE_BYTES: usize = 16 << 10;
/// How much a signed-in WebSocket may buffer without being charged. `limits.sockets` bounds the total.
const SOCKET_FREE_BYTES: usize = 32 << 10;
/// Memory is claimed in steps of this size, so that most reads and responses do not touch the shared budget.
const STEP_BYTES: usize = 4 << 10;

pub struct Connection {
    pub(super) peer: IpAddr,
    /// Cancelled when a budget evicts this connection.
    pub(super) evicted: CancellationToken,
    body_bytes_max: usize,
    usage: Mutex<ConnectionUsage>,
}

#[derive(Clone, Copy, PartialEq)]
enum ConnectionStage {
    /// The client has sent nothing, so no buffers are allocated yet.
    Silent,
    Http,
    /// A WebSocket whose `hello` has not been accepted yet.
    Greeting,
    SignedIn,
}

struct ConnectionUsage {
    stage: ConnectionStage,
    holder: Holder,
    /// Bytes read since the last response, or since the last complete WebSocket message.
    input: usize,
    /// The size to which the read buffer has grown. The buffer never shrinks.
    buffer: usize,
    output: usize,
    claimed: usize,
    slot: Claim,
    memory: Claim,
}

/// A guard that charges output bytes to a connection until it is dropped.
pub struct Held {
    connection: Arc<Connection>,
    bytes: usize,
}

impl Connection {
    pub fn of(request: &Parts) -> &Self {
        request.extensions.get::<Arc<Self>>().expect("the server gives each request its connection")
    }

    pub(super) fn new(capacity: &Capacity, peer: IpAddr, body_bytes_max: usize) -> Arc<Self> {
        let holder = Holder::address(peer);
        let slot = capacity.connections.claim();
        let memory = capacity.memory.claim();
        let usage = ConnectionUsage {
            stage: ConnectionStage::Silent,
            holder,
            input: 0,
            buffer: 0,
            output: 0,
            claimed: 0,
            slot,
            memory,
        };
        let connection =
            Self { peer, evicted: CancellationToken::new(), body_bytes_max, usage: Mutex::new(usage) };
        connection.serve(holder);
        Arc::new(connection)
    }

    /// Charges the connection to `holder` from now on. It counts as their newest connection, so it is evicted last.
    pub(super) fn serve(&self, holder: Holder) {
        let usage = &mut *self.usage.lock();
        usage.holder = holder;
        usage.slot.set(holder, usize::from(usage.stage != ConnectionStage::SignedIn), &self.evicted);
        usage.claimed = self.memory_of(usage);
        usage.memory.set(holder, usage.claimed, &self.evicted);
    }

    pub(super) fn begin_greeting(&self) {
        self.change(|usage| (usage.stage, usage.input, usage.buffer) = (ConnectionStage::Greeting, 0, 0));
    }

    pub(super) fn sign_in(&self, user: UserKey) {
        self.usage.lock().stage = ConnectionStage::SignedIn;
        self.serve(Holder::User(user));
    }

    /// Resets the input count and returns it. Call this when a request has been answered or a WebSocket message is
    /// complete.
    pub(super) fn finish_input(&self) -> usize {
        self.change(|usage| {
            let buffer_max =
                if usage.stage == ConnectionStage::Http { HEAD_BYTES_MAX } else { self.body_bytes_max };
            usage.buffer = usage.buffer.max(usage.input.min(buffer_max));
            std::mem::take(&mut usage.input)
        })
    }

    /// Subtracts a ping or a pong from the input count. These can arrive between the fragments of a message, so they
    /// must not reset it.
    pub(super) fn discount_input(&self, bytes: usize) {
        self.change(|usage| usage.input = usage.input.saturating_sub(bytes));
    }

    pub(super) fn hold(self: &Arc<Self>, bytes: usize) -> Held {
        self.change(|usage| usage.output += bytes);
        Held { connection: self.clone(), bytes }
    }

    /// Wraps `bytes` so that they are charged to this connection until they have been written.
    pub(super) fn hold_until_written(self: &Arc<Self>, bytes: Bytes) -> Bytes {
        struct Counted {
            bytes: Bytes,
            _held: Held,
        }
        impl AsRef<[u8]> for Counted {
            fn as_ref(&self) -> &[u8] {
                &self.bytes
            }
        }
        Bytes::from_owner(Counted { _held: self.hold(bytes.len()), bytes })
    }

    fn note_input(&self, bytes: usize) -> io::Result<()> {
        let (stage, input) = self.change(|usage| {
            usage.input = usage.input.saturating_add(bytes);
            if usage.stage == ConnectionStage::Silent {
                usage.stage = ConnectionStage::Http;
            }
            (usage.stage, usage.input)
        });
        let refusal = match stage {
            ConnectionStage::Greeting if input > GREETING_BYTES_MAX => {
                format!("a socket may send at most {GREETING_BYTES_MAX} bytes up to its `hello`")
            }
            // tungstenite's message size limit counts only the payload, not the headers of the fragments.
            ConnectionStage::SignedIn if input > HEAD_BYTES_MAX + 2 * self.body_bytes_max => {
                "the message comes in too many fragments".to_owned()
            }
            _ => return Ok(()),
        };
        Err(io::Error::other(Error::TooLarge(refusal)))
    }

    fn change<T>(&self, change: impl FnOnce(&mut ConnectionUsage) -> T) -> T {
        let usage = &mut *self.usage.lock();
        let outcome = change(usage);
        let memory = self.memory_of(usage);
        if std::mem::replace(&mut usage.claimed, memory) != memory {
            usage.memory.set(usage.holder, memory, &self.evicted);
        }
        outcome
    }

    fn memory_of(&self, usage: &ConnectionUsage) -> usize {
        // Input beyond this cap is not buffered: it is either a streamed upload or a body that is being discarded.
        let input = usage.buffer.max(usage.input.min(HEAD_BYTES_MAX + self.body_bytes_max));
        let bytes = match usage.stage {
            ConnectionStage::Silent => 0,
            ConnectionStage::Http | ConnectionStage::Greeting => BASE_BYTES + input + usage.output,
            ConnectionStage::SignedIn => (input + usage.output).saturating_sub(SOCKET_FREE_BYTES),
        };
        bytes - bytes % STEP_BYTES
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        self.connection.change(|usage| usage.output -= self.bytes);
    }
}

/// A reader that reports every byte to its [`Connection`], including input that hyper or tungstenite is still
/// buffering.
pub struct Metered<R>(pub R, pub Arc<Connection>);

impl<R: AsyncRead + Unpin> AsyncRead for Metered<R> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let before = buffer.filled().len();
        ready!(Pin::new(&mut self.0).poll_read(context, buffer))?;
        Poll::Ready(self.1.note_input(buffer.filled().len() - before))
    }
}
