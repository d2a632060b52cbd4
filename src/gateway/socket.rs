//! The WebSocket endpoint, `GET /v1/ws`. Start at [`open_socket`].
//!
//! One task runs three loops for each socket: the reader handles client frames, the session delivers events, and the
//! writer sends what those two queue. The first loop to end determines the close code.

mod close;
mod frames;
mod greeting;
mod reader;
mod services;
mod woken;
mod writer;

use std::{pin::pin, sync::Arc};

use axum::{
    Extension,
    extract::{
        State,
        ws::{Message, WebSocket, WebSocketUpgrade, rejection::WebSocketUpgradeRejection},
    },
    response::Response,
};
use futures_util::{
    StreamExt,
    stream::{SplitSink, SplitStream},
};
use parking_lot::Mutex;
use tokio::{sync::mpsc, time::sleep};
use tokio_util::task::task_tracker::TaskTrackerToken;

pub use services::SocketServices;

use self::{close::Close, greeting::Greeted, reader::SocketReader, woken::when_woken, writer::SocketWriter};
use super::{connection::Connection, lifecycle::FINISH_TIME_LIMIT};
use crate::model::{Error, Result};

/// tungstenite's default of 128 KiB would be most of what an idle connection costs.
const READ_BUFFER_BYTES: usize = 1024;
const WRITE_BUFFER_BYTES: usize = 16 << 10;
const QUEUED_FRAMES: usize = 8;

/// Open a WebSocket. The token travels in its first frame.
#[utoipa::path(get, path = "/v1/ws", security(()), responses((status = 101, description = "Upgraded")))]
pub async fn open_socket(
    State(services): State<Arc<SocketServices>>,
    Extension(connection): Extension<Arc<Connection>>,
    upgrade: Result<WebSocketUpgrade, WebSocketUpgradeRejection>,
) -> Result<Response> {
    let bytes_max = services.settings.limits.body_bytes.get();
    // The token is taken before the upgrade, so that shutdown also waits for a socket that is still upgrading.
    let tracked = services.lifecycle.connections.token();
    Ok(upgrade
        .map_err(|rejection| Error::invalid(rejection.body_text()))?
        .read_buffer_size(READ_BUFFER_BYTES)
        .write_buffer_size(WRITE_BUFFER_BYTES)
        .max_message_size(bytes_max)
        .max_frame_size(bytes_max)
        // Splitting moves the socket to the heap. Passed whole, it would take up space twice in the future of `run`.
        .on_upgrade(move |socket| run(services, connection, socket.split(), tracked)))
}

type Halves = (SplitSink<WebSocket, Message>, SplitStream<WebSocket>);

async fn run(
    services: Arc<SocketServices>,
    connection: Arc<Connection>,
    (sink, mut stream): Halves,
    _tracked: TaskTrackerToken,
) {
    connection.begin_greeting();
    let (queue, queued) = mpsc::channel(QUEUED_FRAMES);
    let mut writer = SocketWriter::new(sink, queued, connection.clone(), &services.settings.push);
    let close = serve_socket(&services, &connection, &queue, &mut stream, &mut writer)
        .await
        .unwrap_or_else(|refusal| refusal);
    Box::pin(writer.finish(close, stream)).await;
}

async fn serve_socket(
    services: &SocketServices,
    connection: &Connection,
    queue: &mpsc::Sender<String>,
    stream: &mut SplitStream<WebSocket>,
    writer: &mut SocketWriter,
) -> Result<Close, Close> {
    // Steps that run only once are boxed, so that they do not enlarge the future of an idle connection.
    let Greeted { signed_in, mut session, ready, slot: _slot } =
        Box::pin(greeting::greet(services, connection, stream, writer)).await?;
    writer.watch_backlog(session.handle().mailbox);
    queue.try_send(ready).expect("the queue is empty");
    // `pass` tracks the latest token, because a revocation does not affect tokens that were issued after it.
    let user = signed_in.user.clone();
    let pass = Mutex::new(signed_in.pass.clone());
    let mut reader = SocketReader::new(services, connection, signed_in, &pass, session.handle(), queue);
    let close = {
        let shutdown_deadline = pin!(async {
            services.lifecycle.closing.child_token().cancelled_owned().await;
            Box::pin(sleep(FINISH_TIME_LIMIT)).await;
        });
        // This runs separately from the reader, which a client can block by not reading its replies.
        let refused = pin!(services.identity.until_refused(&user, &pass));
        let evicted = pin!(connection.evicted.cancelled());
        let delivering = pin!(session.run(queue));
        let reading = pin!(reader.run(stream));
        let writing = pin!(writer.run());
        tokio::select! {
            // The session is polled before the reader, because it can hold a shared permit and a flood of frames must
            // not starve it. The writer is polled last, so that what the others queue is written in the same poll.
            biased;
            refusal = when_woken(refused) => refusal.into(),
            () = when_woken(evicted) => Close::evicted(),
            ending = when_woken(delivering) => ending.into(),
            () = when_woken(shutdown_deadline) => Close::ShuttingDown,
            close = when_woken(reading) => close,
            close = when_woken(writing) => close,
        }
    };
    drop(reader);
    Box::pin(session.close()).await;
    Ok(close)
}
