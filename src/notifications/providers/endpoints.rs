//! Limits where a Web Push request may go, since a user chooses its URL.
//!
//! The host must be on the operator's list. Its addresses are checked when a connection is made, and only those that
//! pass are dialled, so a name that changes its address after a check gains nothing.

use std::{
    net::{IpAddr, Ipv4Addr},
    sync::Arc,
};

use ipnet::{Ipv4Net, Ipv6Net};
use reqwest::dns::{Addrs, Name, Resolve, Resolving};
use url::{Host, Url};

use crate::config::Network;

const HTTPS_PORT: u16 = 443;
/// The ranges that are private, local, shared, or for tests and multicast.
const CLOSED_V4: [&str; 13] = [
    "0.0.0.0/8",
    "10.0.0.0/8",
    "100.64.0.0/10",
    "127.0.0.0/8",
    "169.254.0.0/16",
    "172.16.0.0/12",
    "192.0.0.0/24",
    "192.0.2.0/24",
    "192.168.0.0/16",
    "198.18.0.0/15",
    "198.51.100.0/24",
    "203.0.113.0/24",
    "224.0.0.0/3",
];

/// The error says what is wrong with the endpoint.
pub fn allowed_url(endpoint: &str, allowed_hosts: &[String]) -> Result<Url, String> {
    let url = Url::parse(endpoint).ok().filter(|url| url.scheme() == "https");
    let url = url.filter(|url| url.username().is_empty() && url.password().is_none());
    let url = url.ok_or("expected an https:// URL without a password")?;
    let Some(Host::Domain(host)) = url.host() else {
        return Err("its host must be a name, and not an address".to_owned());
    };
    let port = url.port().unwrap_or(HTTPS_PORT).to_string();
    let allows = |entry: &String| {
        let entry = entry.trim().to_ascii_lowercase();
        let (pattern, allowed_port) = entry.split_once(':').unwrap_or((&entry, "443"));
        allowed_port == port
            && pattern.strip_prefix('*').map_or(host == pattern, |ending| host.ends_with(ending))
    };
    if !allowed_hosts.iter().any(allows) {
        return Err(format!("{host}:{port} is not in this server's `notifications.web.allowed_hosts`"));
    }
    Ok(url)
}

/// Resolves a name to its public addresses, and to those in the networks that the operator has allowed.
pub struct PublicResolver(pub Arc<[Network]>);

impl Resolve for PublicResolver {
    fn resolve(&self, name: Name) -> Resolving {
        let networks = self.0.clone();
        Box::pin(async move {
            let is_allowed = |address: IpAddr| {
                is_public(address) || networks.iter().any(|network| network.contains(address))
            };
            let found = tokio::net::lookup_host((name.as_str(), 0)).await?;
            let allowed = Vec::from_iter(found.filter(|socket| is_allowed(socket.ip().to_canonical())));
            if allowed.is_empty() {
                return Err(
                    "its host has only private addresses, none in `notifications.web.allowed_networks`"
                        .into(),
                );
            }
            Ok(Box::new(allowed.into_iter()) as Addrs)
        })
    }
}

fn is_public(address: IpAddr) -> bool {
    match address {
        IpAddr::V4(v4) => {
            !CLOSED_V4.iter().any(|range| range.parse::<Ipv4Net>().is_ok_and(|range| range.contains(&v4)))
        }
        IpAddr::V6(v6) => {
            let is_in = |range: &str| range.parse::<Ipv6Net>().is_ok_and(|range| range.contains(&v6));
            if is_in("64:ff9b::/96") {
                // NAT64 leads to the IPv4 address in the last four bytes.
                return is_public(Ipv4Addr::from_bits(v6.to_bits() as u32).into());
            }
            // The first two exceptions are tunnels to IPv4, and the last is for documentation.
            is_in("2000::/3") && !["2001::/32", "2002::/16", "2001:db8::/32"].into_iter().any(is_in)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_https_to_a_listed_name_and_port_is_allowed() {
        let hosts = ["Push.example.com", "*.wild.example", "own.example:8443"].map(String::from);
        for (endpoint, is_allowed) in [
            ("https://push.example.com/a?b", true),
            ("https://PUSH.example.com:443/a", true),
            ("https://a.b.wild.example/", true),
            ("https://own.example:8443/", true),
            ("http://push.example.com/", false),
            ("https://push.example.com:8443/", false),
            ("https://own.example/", false),
            ("https://notwild.example/", false),
            ("https://push.example.com.other.example/", false),
            ("https://push.example.com@other.example/", false),
            ("https://user@push.example.com/", false),
            ("https://192.0.2.1/", false),
            ("https://[2001:db8::1]/", false),
        ] {
            assert_eq!(allowed_url(endpoint, &hosts).is_ok(), is_allowed, "{endpoint}");
        }
    }

    #[test]
    fn private_addresses_are_told_from_public_ones() {
        for range in CLOSED_V4.map(|range| range.parse::<Ipv4Net>().unwrap()) {
            assert!(!is_public(range.network().into()) && !is_public(range.broadcast().into()), "{range}");
        }
        for address in ["::1", "::", "fd00::1", "fe80::1", "64:ff9b::10.0.0.1", "2002:a00:1::"] {
            assert!(!is_public(address.parse().unwrap()), "{address}");
        }
        for address in ["11.0.0.0", "172.32.0.0", "2600::", "64:ff9b::11.0.0.0"] {
            assert!(is_public(address.parse().unwrap()), "{address}");
        }
    }
}
