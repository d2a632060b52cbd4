//! `GET /v1/ws`. One task runs a socket's three loops side by side: it reads frames, lets the session
//! deliver, and writes what those two queue. Whichever ends first gives the close code.

mod close;
mod frames;
mod greeting;
mod reader;
mod writer;

use axum::{
    extract::{
        State,
        ws::{WebSocket, WebSocketUpgrade, rejection::WebSocketUpgradeRejection},
    },
    response::Response,
};
use futures_util::StreamExt;
use tokio::{sync::mpsc, time::sleep};

use self::{close::Close, reader::Reader, writer::Writer};
use super::{FINISH_TIME_LIMIT, Gateway, Shared};
use crate::model::{Error, Result};

/// tungstenite's default of 128 KiB would be most of what an idle connection costs.
const READ_BUFFER_BYTES: usize = 2048;
const WRITE_BUFFER_BYTES: usize = 16 << 10;
/// With the session's limit on a frame, this is all that a slow reader holds.
const QUEUED_FRAMES: usize = 8;

/// Open a WebSocket. The token travels in its first frame.
#[utoipa::path(get, path = "/v1/ws", security(()), responses((status = 101, description = "Upgraded")))]
pub async fn open_socket(
    State(gateway): State<Shared>,
    upgrade: Result<WebSocketUpgrade, WebSocketUpgradeRejection>,
) -> Result<Response> {
    let bytes_max = gateway.settings.limits.body_bytes.get();
    // Taken now, so that a shutdown waits for a socket that is still being upgraded.
    let tracked = gateway.connections.token();
    Ok(upgrade
        .map_err(|rejection| Error::invalid(rejection.body_text()))?
        .read_buffer_size(READ_BUFFER_BYTES)
        .write_buffer_size(WRITE_BUFFER_BYTES)
        .max_message_size(bytes_max)
        .max_frame_size(bytes_max)
        .on_upgrade(async move |socket| {
            run(&gateway, socket).await;
            drop(tracked);
        }))
}

async fn run(gateway: &Gateway, socket: WebSocket) {
    let (sink, mut stream) = socket.split();
    let (queue, queued) = mpsc::channel(QUEUED_FRAMES);
    let mut writer = Writer::new(sink, queued, &gateway.settings.push);

    let slot = gateway.socket_slots.try_acquire();
    // Boxed, as are the other steps that come once: an idle connection should not hold their room.
    let greeted = match slot {
        Ok(_) => Box::pin(greeting::greet(gateway, &mut stream, &mut writer)).await,
        Err(_) => Err(Close::from(Error::Unavailable("this replica has all the sockets that it may"))),
    };
    let close = match greeted {
        Err(close) => close,
        Ok((signed_in, mut session, ready)) => {
            queue.try_send(ready).expect("the queue is empty");
            let reader = Reader::new(gateway, signed_in, session.link(), &queue);
            let overstayed = async {
                gateway.closing.child_token().cancelled_owned().await;
                sleep(FINISH_TIME_LIMIT).await;
            };
            let close = tokio::select! {
                // The session first: it can hold a shared permit, and a flood of frames must not starve it.
                // The writer last, so that what the others queue leaves in the same poll.
                biased;
                ending = session.run(&queue) => ending.into(),
                () = overstayed => Close::ShuttingDown,
                close = reader.run(&mut stream) => close,
                close = writer.run() => close,
            };
            Box::pin(session.close()).await;
            close
        }
    };
    Box::pin(writer.finish(close, stream)).await;
}
