//! Finds a server, and opens HTTP and WebSocket connections to it.

use std::{
    net::{Ipv4Addr, Ipv6Addr, SocketAddr},
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use futures_util::SinkExt;
use serde_json::Value;
use tokio::{net::TcpStream, time::timeout};
use tokio_tungstenite::{
    Connector, MaybeTlsStream, WebSocketStream, connect_async_tls_with_config,
    tungstenite::{Message, protocol::WebSocketConfig},
};
use url::Url;

use crate::{config::Settings, identity::Keys, trust};

pub const CONNECT_TIME_LIMIT: Duration = Duration::from_secs(15);

pub type Socket = WebSocketStream<MaybeTlsStream<TcpStream>>;

#[derive(clap::Args)]
pub struct ServerAddress {
    /// The server [default: where `serve` would listen]
    #[arg(long, global = true, display_order = 100, env = "TIDINGS_URL")]
    url: Option<Url>,
}

impl ServerAddress {
    pub fn url(&self, by_default: SocketAddr) -> Result<Url> {
        match &self.url {
            Some(url) => root(url.clone()),
            None => root(format!("http://{}", reachable(by_default)).parse()?),
        }
    }
}

/// A server's URL, ending in a slash so that routes can be joined to it.
pub fn root(mut url: Url) -> Result<Url> {
    ensure!(matches!(url.scheme(), "http" | "https"), "--url must start with http:// or https://");
    url.set_path(&format!("{}/", url.path().trim_end_matches('/')));
    Ok(url)
}

/// Replaces a wildcard address with loopback, because a wildcard can be listened on but not connected to.
pub fn reachable(mut address: SocketAddr) -> SocketAddr {
    if address.ip().is_unspecified() {
        address.set_ip(if address.is_ipv4() {
            Ipv4Addr::LOCALHOST.into()
        } else {
            Ipv6Addr::LOCALHOST.into()
        });
    }
    address
}

pub fn api_client(root: &Url, time_limit: Duration) -> Result<reqwest::Client> {
    // WebSocket connections use no proxy, and these requests must reach the same server.
    let http = reqwest::Client::builder().no_proxy().timeout(time_limit);
    // Skip the system's CA certificates for plain HTTP, or building the client fails on a machine that has none.
    Ok(if root.scheme() == "http" {
        http.tls_certs_only([])
    } else {
        http.tls_certs_merge(trust::added_for_http())
    }
    .build()?)
}

/// The secrets that `serve` would use with these settings.
pub fn local_keys(settings: &Settings) -> Result<Keys> {
    if settings.jwt_secret.is_none() && !settings.data_dir.join("jwt_secret").exists() {
        // This usually means that the data folder is wrong, in which case the server would refuse every token.
        eprintln!(
            "note: generating new secrets in {}; only a server with that data folder accepts them",
            settings.data_dir.display()
        );
    }
    Keys::load(settings)
}

/// Connects and sends `hello`.
pub async fn connect_socket(root: &Url, hello: &Value) -> Result<Socket> {
    let mut url = root.join("v1/ws")?;
    let _ = url.set_scheme(if root.scheme() == "https" { "wss" } else { "ws" });
    let config = WebSocketConfig::default().read_buffer_size(4 << 10);
    let tls = (url.scheme() == "wss").then(trust::client_config).transpose()?;
    let connector = tls.map(|tls| Connector::Rustls(tls.into()));
    let connect = timeout(
        CONNECT_TIME_LIMIT,
        connect_async_tls_with_config(url.as_str(), Some(config), true, connector),
    );
    // Keep only the message, because tungstenite's errors already include their source in it.
    let connected = connect
        .await
        .context("no answer")
        .and_then(|outcome| outcome.map_err(|error| anyhow::anyhow!("{error}")));
    let (mut socket, _) = connected.with_context(|| format!("cannot connect to {root}"))?;
    send(&mut socket, hello).await?;
    Ok(socket)
}

pub async fn send(socket: &mut Socket, frame: &Value) -> Result<()> {
    Ok(socket.send(Message::text(frame.to_string())).await?)
}
