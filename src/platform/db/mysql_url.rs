//! Parses `database_url`, and rejects unknown TLS parameters. sqlx ignores parameters that it does not know, so a URL
//! that asks for TLS in another driver's syntax would otherwise connect without verification.

use anyhow::{Context, Result, bail};
use sqlx::{
    ConnectOptions,
    mysql::{MySqlConnectOptions, MySqlSslMode},
};
use url::Url;

use crate::trust;

const MODE: [&str; 2] = ["ssl-mode", "sslmode"];
const AUTHORITY: [&str; 2] = ["ssl-ca", "sslca"];
const OTHER_TLS: [&str; 5] = ["ssl-cert", "sslcert", "ssl-key", "sslkey", "tls-sni-servername"];
/// Substrings that identify other drivers' TLS parameters.
const TLS_WORDS: [&str; 8] = ["ssl", "tls", "cert", "verify", "trust", "encrypt", "secure", "keystore"];

pub fn parse(text: &str) -> Result<MySqlConnectOptions> {
    let read = || {
        let url = Url::parse(text)?;
        let mut options = MySqlConnectOptions::from_url(&url)?;
        if let Some(pem) =
            trust::added_pem().filter(|_| url.query_pairs().all(|(name, _)| !AUTHORITY.contains(&&*name)))
        {
            options = options.ssl_ca_from_pem(pem.to_vec());
        }
        let mode = tls_mode(&url, options.get_ssl_mode())?;
        anyhow::Ok(options.ssl_mode(mode).charset("utf8mb4").disable_statement_logging())
    };
    read().context("bad setting `database_url`")
}

/// Chooses the TLS mode. `parsed` is the mode that sqlx read from the URL.
fn tls_mode(url: &Url, parsed: MySqlSslMode) -> Result<MySqlSslMode> {
    let names = Vec::from_iter(url.query_pairs().map(|(name, _)| name));
    let has = |known: &[&str]| names.iter().any(|name| known.contains(&&**name));
    for name in names.iter().filter(|name| ![&MODE[..], &AUTHORITY, &OTHER_TLS].concat().contains(&&***name))
    {
        let lower = name.to_lowercase();
        if lower == "ca" || TLS_WORDS.iter().any(|word| lower.contains(word)) {
            bail!(
                "its parameter `{name}` is not supported; ask for TLS with `ssl-mode=VERIFY_IDENTITY`, and name a \
                 private CA with `ssl-ca=FILE`"
            );
        }
    }
    let verifies = matches!(parsed, MySqlSslMode::VerifyCa | MySqlSslMode::VerifyIdentity);
    match (has(&MODE), has(&AUTHORITY)) {
        (true, true) if !verifies => {
            bail!("`ssl-ca` is used only with `ssl-mode=VERIFY_IDENTITY` or `VERIFY_CA`")
        }
        // A CA without a mode implies verification, as it does in MySQL's own client.
        (false, true) => Ok(MySqlSslMode::VerifyCa),
        // A client certificate makes no sense on a connection that may fall back to plain text.
        (false, false) if has(&OTHER_TLS) => Ok(MySqlSslMode::Required),
        _ => Ok(parsed),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_url_that_asks_for_tls_gets_it_or_is_refused_by_the_parameters_name() {
        let mode = |query: &str| match parse(&format!("mysql://u:p@db/chat?{query}")) {
            Ok(options) => format!("{:?}", options.get_ssl_mode()),
            Err(error) => format!("{error:#}"),
        };
        for (query, expected) in [
            ("", "Preferred"),
            ("parseTime=true&charset=utf8", "Preferred"),
            ("ssl-ca=ca.pem", "VerifyCa"),
            ("sslca=ca.pem&sslmode=verify_identity", "VerifyIdentity"),
            ("ssl-cert=me.pem&ssl-key=me.key", "Required"),
            ("ssl-ca=ca.pem&ssl-mode=REQUIRED", "`ssl-ca` is used only"),
            ("sslMode=VERIFY_IDENTITY", "`sslMode`"),
            ("tls=true", "`tls`"),
            ("ssl={\"rejectUnauthorized\":true}", "`ssl`"),
            ("sslaccept=strict", "`sslaccept`"),
            ("useSSL=true", "`useSSL`"),
            ("verifyServerCertificate=true", "`verifyServerCertificate`"),
            ("ssl-mode=verify-full", "verify-full"),
        ] {
            assert!(mode(query).contains(expected), "{query}: {}", mode(query));
        }
    }
}
