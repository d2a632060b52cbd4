//! Accepts connections, within a bound, until the gateway closes.

use std::{sync::Arc, time::Duration};

use axum::{Router, serve::Listener};
use hyper::{Request, body::Incoming, server::conn::http1};
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    service::TowerToHyperService,
};
use tokio::{
    net::{TcpListener, TcpStream},
    sync::Semaphore,
    time::timeout,
};
use tokio_io_timeout::TimeoutWriter;
use tokio_util::sync::CancellationToken;
use tower::ServiceExt;

use super::{FINISH_TIME_LIMIT, Gateway, address::Peer};

/// Covers both a slow request head and an idle connection. It is longer than balancers' usual 60 s, so that
/// they close first and never send a request into a closing connection.
const HEAD_TIME_LIMIT: Duration = Duration::from_secs(75);
const HEAD_BYTES_MAX: usize = 64 << 10;

pub async fn serve(gateway: &Gateway, mut listener: TcpListener, router: Router) {
    let slots = Arc::new(Semaphore::new(gateway.settings.limits.http_connections.get()));
    let stall_limit = gateway.settings.push.write_seconds.get();
    let accept = async {
        loop {
            let slot = slots.clone().acquire_owned().await;
            // axum's `accept` logs an error such as too many open files, pauses, and goes on.
            let (stream, peer) = Listener::accept(&mut listener).await;
            let (router, closing) = (router.clone(), gateway.closing.clone());
            gateway.connections.spawn(async move {
                converse(stream, Peer(peer.ip()), router, stall_limit, closing).await;
                drop(slot);
            });
        }
    };
    gateway.closing.run_until_cancelled(accept).await;
}

async fn converse(
    stream: TcpStream,
    peer: Peer,
    router: Router,
    stall_limit: Duration,
    closing: CancellationToken,
) {
    let _ = stream.set_nodelay(true);
    // Or a client that asks for a long answer and never reads it would keep its slot for ever.
    let mut stream = TimeoutWriter::new(stream);
    stream.set_timeout(Some(stall_limit));
    let router = router.map_request(move |mut request: Request<Incoming>| {
        request.extensions_mut().insert(peer);
        request
    });
    let connection = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(HEAD_TIME_LIMIT)
        .max_buf_size(HEAD_BYTES_MAX)
        .serve_connection(TokioIo::new(Box::pin(stream)), TowerToHyperService::new(router))
        .with_upgrades();
    tokio::pin!(connection);
    if closing.run_until_cancelled(connection.as_mut()).await.is_none() {
        connection.as_mut().graceful_shutdown();
        let _ = timeout(FINISH_TIME_LIMIT, connection).await;
    }
}
