//! A socket's first moments: nothing but `hello` gets it further.

use axum::extract::ws::WebSocket;
use futures_util::{StreamExt, stream::SplitStream};
use tokio::time::timeout;

use super::{
    close::Close,
    frames::{Incoming, Ref, Reply, Request},
    writer::Writer,
};
use crate::{
    gateway::Gateway,
    identity::SignedIn,
    model::{DeviceId, Error},
    push::{Resume, Session},
};

/// Returns the user, their session, and the `ready` frame.
pub(super) async fn greet(
    gateway: &Gateway,
    stream: &mut SplitStream<WebSocket>,
    writer: &mut Writer,
) -> Result<(SignedIn, Session, String), Close> {
    let hello = timeout(gateway.settings.limits.hello_seconds.get(), await_hello(stream, writer));
    let hello = gateway.closing.run_until_cancelled(hello).await.ok_or(Close::ShuttingDown)?;
    let (label, token, device, resume) = hello.map_err(|_| Close::TooSlow("no hello came in time"))??;

    let signed_in = gateway.identity.sign_in(&token).await?;
    gateway.writes.spend(signed_in.user.key.0, 1)?;
    let (session, ready) = gateway.push.connect(signed_in.user.key, device, resume).await?;
    let heartbeat_seconds = gateway.settings.push.heartbeat_seconds.get();
    let ready =
        Reply::Ready { user: &signed_in.user.id, ready, expires_at: signed_in.expires_at, heartbeat_seconds };
    let ready = ready.to(label);
    Ok((signed_in, session, ready))
}

async fn await_hello(
    stream: &mut SplitStream<WebSocket>,
    writer: &mut Writer,
) -> Result<(Ref, String, DeviceId, Resume), Close> {
    loop {
        match Incoming::from(stream.next().await) {
            Incoming::Frame(label, Ok(Request::Hello { token: Some(token), device, resume })) => {
                return Ok((label, token, device, resume));
            }
            Incoming::Frame(label, Ok(Request::Ping)) => writer.send(Reply::Pong.to(label)).await?,
            Incoming::Frame(_, Ok(_)) => {
                return Err(Error::Unauthenticated("first send `hello`, with a `token`".to_owned()).into());
            }
            Incoming::Frame(label, Err(error)) => writer.send(Reply::error(&error).to(label)).await?,
            Incoming::Control => {}
            Incoming::End(close) => return Err(close),
        }
    }
}
