//! Reads an AMQP URL. amqprs's own parser does no percent-decoding, and panics on some queries.

use std::sync::Arc;

use amqprs::{connection::OpenConnectionArguments, tls::TlsAdaptor};
use anyhow::{Context, Result, bail};
use percent_encoding::percent_decode_str;
use url::Url;

use crate::trust;

/// The heartbeat is short so that the broker soon stops giving jobs to a frozen replica.
const HEARTBEAT_SECONDS: u16 = 3;

/// Parses the URL. Errors never quote it, because it contains a password.
pub fn parse(text: &str) -> Result<OpenConnectionArguments> {
    let expected = "expected amqp://USER:PASSWORD@HOST:PORT/VHOST, percent-encoded, or amqps for TLS";
    let url =
        Url::parse(text).ok().filter(|url| matches!(url.scheme(), "amqp" | "amqps")).context(expected)?;
    let host = url.host_str().context(expected)?;
    let secure = url.scheme() == "amqps";
    let decode = |part: &str, default: &str| {
        let part = percent_decode_str(if part.is_empty() { default } else { part }).decode_utf8();
        part.map(String::from).ok().filter(|part| part.len() <= 255).context(expected)
    };
    let user = decode(url.username(), "guest")?;
    let password = decode(url.password().unwrap_or(""), "guest")?;
    let port = url.port().unwrap_or(if secure { 5671 } else { 5672 });

    let mut address = OpenConnectionArguments::new(host, port, &user, &password);
    address.virtual_host(&decode(url.path().strip_prefix('/').unwrap_or(""), "/")?);
    address.connection_name("tidings").heartbeat(HEARTBEAT_SECONDS);
    for (name, value) in url.query_pairs() {
        match (&*name, value.parse()) {
            ("heartbeat", Ok(seconds @ 2..)) => address.heartbeat(seconds),
            _ => bail!("its query may hold only `heartbeat`, in whole seconds from 2"),
        };
    }
    if secure {
        let tls = trust::client_config()?;
        address.tls_adaptor(TlsAdaptor::new(Arc::new(tls).into(), host.trim_matches(['[', ']']).to_owned()));
    }
    Ok(address)
}

#[cfg(test)]
mod tests {
    use amqprs::security::SecurityCredentials;

    use super::*;

    #[test]
    fn parts_are_percent_decoded_and_have_defaults() {
        for (url, port, vhost) in [
            ("amqp://h", 5672, "/"),
            ("amqp://h:1/", 1, "/"),
            ("amqp://h/%2f", 5672, "/"),
            ("amqp://h/a%20b", 5672, "a b"),
        ] {
            let address = parse(url).unwrap();
            assert_eq!(
                (address.get_host(), address.get_port(), address.get_virtual_host()),
                ("h", port, vhost)
            );
        }
        let address = parse("amqp://ann:p%40ss@h?heartbeat=30").unwrap();
        assert!(*address.get_credentials() == SecurityCredentials::new_plain("ann", "p@ss"));
        assert_eq!(address.get_heartbeat(), 30);
    }

    #[test]
    fn a_bad_url_is_refused_without_being_quoted() {
        for url in
            ["31337", "http://a:31337@h", "amqp://a:31337@h?x", "amqp://a:31337@h?heartbeat=0", "amqp:31337"]
        {
            assert!(!format!("{:#}", parse(url).err().expect(url)).contains("31337"));
        }
    }
}
