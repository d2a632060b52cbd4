//! The WebSocket handshake: waits for `hello`, authenticates it and opens the session.

use axum::extract::ws::WebSocket;
use futures_util::{StreamExt, stream::SplitStream};
use tokio::{sync::SemaphorePermit, time::timeout};

use super::{
    close::Close,
    frames::{ClientFrame, FrameRef, Incoming, ServerFrame},
    services::SocketServices,
    writer::SocketWriter,
};
use crate::{
    gateway::connection::Connection,
    identity::SignedIn,
    model::{DeviceId, Error},
    push::{Resume, Session},
};

const FRAMES_MAX: usize = 32;

pub struct Greeted<'a> {
    pub signed_in: SignedIn,
    pub session: Session,
    /// The `ready` frame.
    pub ready: String,
    pub slot: SemaphorePermit<'a>,
}

pub async fn greet<'a>(
    services: &'a SocketServices,
    connection: &Connection,
    stream: &mut SplitStream<WebSocket>,
    writer: &mut SocketWriter,
) -> Result<Greeted<'a>, Close> {
    // A full replica refuses at once. The slot is only kept after authentication, or anonymous clients could take every
    // slot.
    drop(services.capacity.take_socket()?);
    let (label, token, device, resume) = tokio::select! {
        hello = timeout(services.settings.limits.hello_seconds.get(), await_hello(stream, writer)) => {
            hello.map_err(|_| Close::TooSlow("no hello came in time"))??
        }
        () = services.lifecycle.closing.cancelled() => return Err(Close::ShuttingDown),
        () = connection.evicted.cancelled() => return Err(Close::evicted()),
    };
    let signed_in = services.identity.sign_in(&token).await?;
    services.rates.writes.spend(signed_in.user.key.0, 1)?;
    let slot = services.capacity.take_socket()?;
    connection.sign_in(signed_in.user.key);
    let (session, ready) = services.connector.connect(signed_in.user.key, device, resume).await?;
    let heartbeat_seconds = services.settings.push.heartbeat_seconds.get();
    let ready = ServerFrame::Ready {
        user: &signed_in.user.id,
        ready,
        expires_at: signed_in.expires_at,
        heartbeat_seconds,
    };
    let ready = ready.to(label);
    Ok(Greeted { signed_in, session, ready, slot })
}

async fn await_hello(
    stream: &mut SplitStream<WebSocket>,
    writer: &mut SocketWriter,
) -> Result<(FrameRef, String, DeviceId, Resume), Close> {
    for _ in 0..FRAMES_MAX {
        match Incoming::parse(stream.next().await, |_| Ok(())) {
            Incoming::Frame(label, Ok(ClientFrame::Hello { token: Some(token), device, resume })) => {
                return Ok((label, token, device, resume));
            }
            Incoming::Frame(label, Ok(ClientFrame::Ping)) => writer.send(ServerFrame::Pong.to(label)).await?,
            Incoming::Frame(_, Ok(_)) => {
                return Err(Error::Unauthenticated("first send `hello`, with a `token`".to_owned()).into());
            }
            Incoming::Frame(label, Err(error)) => writer.send(ServerFrame::error(&error).to(label)).await?,
            Incoming::Control => {}
            Incoming::End(close) => return Err(close),
        }
    }
    Err(Error::Unauthenticated(format!("`hello` must be among a socket's first {FRAMES_MAX} frames")).into())
}
