//! The accept loop, and the HTTP/1 setup of each connection.

use std::{sync::Arc, time::Duration};

use axum::{Router, serve::Listener};
use http_body_util::BodyExt;
use hyper::{Request, Response, body::Incoming, server::conn::http1};
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    service::TowerToHyperService,
};
use tokio::{
    net::{TcpListener, TcpStream},
    time::timeout,
};
use tokio_io_timeout::TimeoutWriter;
use tokio_util::sync::CancellationToken;
use tower::ServiceExt;

use super::{
    connection::{Connection, HEAD_BYTES_MAX, Metered},
    http::{HandlerServices, RouterState},
    lifecycle::FINISH_TIME_LIMIT,
    limits::Holder,
};

pub async fn serve(state: &RouterState, mut listener: TcpListener, router: Router) {
    let HandlerServices { settings, capacity, lifecycle, .. } = &*state.0;
    let stall_limit = settings.push.write_seconds.get();
    let idle_limit = settings.limits.idle_seconds.get();
    let accept = async {
        loop {
            // axum's `accept` logs an error such as too many open files, pauses, and goes on.
            let (stream, peer) = Listener::accept(&mut listener).await;
            capacity.fit_connections();
            let connection = Connection::new(capacity, peer.ip(), settings.limits.body_bytes.get());
            let router = router.clone();
            let closing = lifecycle.closing.clone();
            let evicted = connection.evicted.clone();
            lifecycle.connections.spawn(evicted.run_until_cancelled_owned(async move {
                // Allocate no buffers until the client sends something. `readable` would not work here, because tokio
                // assumes that a new connection is readable until a read shows otherwise.
                if let Some(Ok(Ok(1))) =
                    closing.run_until_cancelled(timeout(idle_limit, stream.peek(&mut [0]))).await
                {
                    Box::pin(serve_http(stream, connection, router, stall_limit, idle_limit, closing)).await;
                }
            }));
        }
    };
    lifecycle.closing.run_until_cancelled(accept).await;
}

async fn serve_http(
    stream: TcpStream,
    connection: Arc<Connection>,
    router: Router,
    stall_limit: Duration,
    idle_limit: Duration,
    closing: CancellationToken,
) {
    tune(&stream);
    let (reader, writer) = stream.into_split();
    // Without a write timeout, a client that never reads a long response would keep its slot for ever.
    let mut writer = TimeoutWriter::new(writer);
    writer.set_timeout(Some(stall_limit));
    let stream = tokio::io::join(Metered(reader, connection.clone()), Box::pin(writer));

    let asking = connection.clone();
    let service = router
        .map_request(move |mut request: Request<Incoming>| {
            // A proxy reuses one connection for many users, so each request is charged to the address until it
            // authenticates.
            asking.serve(Holder::address(asking.peer));
            request.extensions_mut().insert(asking.clone());
            request
        })
        .map_response(move |response: Response<axum::body::Body>| {
            connection.finish_input();
            response.map(|body| {
                body.map_frame(move |frame| frame.map_data(|data| connection.hold_until_written(data)))
            })
        });
    let http = http1::Builder::new()
        .timer(TokioTimer::new())
        // hyper applies this both to a slow request head and to an idle connection.
        .header_read_timeout(idle_limit)
        .max_buf_size(HEAD_BYTES_MAX)
        // Without vectored writes, hyper may copy a response into its own buffer, which the memory budget cannot see.
        .writev(true)
        .serve_connection(TokioIo::new(stream), TowerToHyperService::new(service))
        .with_upgrades();
    tokio::pin!(http);
    if closing.run_until_cancelled(http.as_mut()).await.is_none() {
        http.as_mut().graceful_shutdown();
        let _ = timeout(FINISH_TIME_LIMIT, http).await;
    }
}

fn tune(stream: &TcpStream) {
    let _ = stream.set_nodelay(true);
    // Linux would buffer megabytes for a client that does not read. This option limits only unsent bytes, not those in
    // flight.
    #[cfg(target_os = "linux")]
    let _ = socket2::SockRef::from(stream).set_tcp_notsent_lowat(32 << 10);
}
