//! Determines the client's IP address. `X-Forwarded-For` is trusted only from a configured proxy.

use std::net::{IpAddr, SocketAddr};

use axum::{
    extract::FromRequestParts,
    http::{HeaderMap, request::Parts},
};

use super::state::RouterState;
use crate::{
    config::Network,
    gateway::connection::Connection,
    model::{Error, Result},
};

pub struct ClientAddress(pub IpAddr);

impl FromRequestParts<RouterState> for ClientAddress {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, state: &RouterState) -> Result<Self> {
        let peer = Connection::of(parts).peer;
        Ok(Self(client_address(peer, &parts.headers, &state.0.settings.trusted_proxies)))
    }
}

/// Each proxy appends its peer's address, so the list is read from the end, up to the first address that is not a
/// trusted proxy. The entries before that one come from the client and may be forged.
fn client_address(peer: IpAddr, headers: &HeaderMap, proxies: &[Network]) -> IpAddr {
    let lines = headers.get_all("x-forwarded-for").into_iter().rev();
    let mut hops = lines.flat_map(|line| line.as_bytes().rsplit(|byte| *byte == b',')).map_while(parse);
    let mut address = peer.to_canonical();
    while proxies.iter().any(|proxy| proxy.contains(address))
        && let Some(hop) = hops.next()
    {
        address = hop.to_canonical();
    }
    address
}

/// Parses one entry of `X-Forwarded-For`. Some proxies include the port.
fn parse(hop: &[u8]) -> Option<IpAddr> {
    let hop = str::from_utf8(hop).ok()?.trim();
    hop.parse().or_else(|_| hop.parse::<SocketAddr>().map(|address| address.ip())).ok()
}

#[cfg(test)]
mod tests {
    use axum::http::HeaderValue;

    use super::*;

    #[test]
    fn only_trusted_proxies_are_believed() {
        let proxies = ["10.0.0.0/8", "::1"].map(|text| Network::try_from(text.to_owned()).unwrap());
        for (peer, lines, client) in [
            ("192.0.2.1", &["192.0.2.9"][..], "192.0.2.1"),
            ("10.0.0.1", &[], "10.0.0.1"),
            ("10.0.0.1", &["192.0.2.9, 192.0.2.1"], "192.0.2.1"),
            ("::ffff:10.0.0.1", &["192.0.2.9", "192.0.2.1:555, 10.0.0.2"], "192.0.2.1"),
            ("::1", &["caf\u{e9}, [2001:db8::1]:555"], "2001:db8::1"),
            ("10.0.0.1", &["192.0.2.9, unknown"], "10.0.0.1"),
        ] {
            let line = |line: &&str| {
                ("x-forwarded-for".parse().unwrap(), HeaderValue::from_bytes(line.as_bytes()).unwrap())
            };
            let headers = HeaderMap::from_iter(lines.iter().map(line));
            assert_eq!(
                client_address(peer.parse().unwrap(), &headers, &proxies).to_string(),
                client,
                "{lines:?}"
            );
        }
    }
}
