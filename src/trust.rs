//! The certificate authorities that every TLS client trusts: the system's, and those of the `ca_file` setting.
//!
//! They are kept for the whole process, as the system's are, so that no client can be built without them.

use std::sync::{Arc, OnceLock};

use anyhow::{Context, Result, ensure};
use rustls::{
    ClientConfig, RootCertStore,
    crypto::aws_lc_rs,
    pki_types::{CertificateDer, pem::PemObject},
};

static ADDED: OnceLock<(String, Vec<CertificateDer<'static>>)> = OnceLock::new();

/// Call it once, before any client is built.
pub fn add_authorities(pem: &str) -> Result<()> {
    // Some of the libraries find a certificate only if its lines have no white space around them.
    let pem: String = pem.lines().flat_map(|line| [line.trim(), "\n"]).collect();
    let certificates: Vec<_> = CertificateDer::pem_slice_iter(pem.as_bytes())
        .collect::<Result<_, _>>()
        .context("it is not valid PEM")?;
    ensure!(!certificates.is_empty(), "it has no -----BEGIN CERTIFICATE----- block");
    let (_, unusable) = RootCertStore::empty().add_parsable_certificates(certificates.clone());
    ensure!(unusable == 0, "{unusable} of its certificates cannot be parsed");
    ADDED.get_or_init(|| (pem, certificates));
    Ok(())
}

/// The added authorities, for a library that takes PEM.
pub fn added_pem() -> Option<&'static [u8]> {
    ADDED.get().map(|(pem, _)| pem.as_bytes())
}

/// The added authorities, for reqwest.
pub fn added_for_http() -> impl Iterator<Item = reqwest::Certificate> {
    added().filter_map(|certificate| reqwest::Certificate::from_der(certificate).ok())
}

/// A configuration with all the authorities, for a library that takes one.
pub fn client_config() -> Result<ClientConfig> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(
        rustls_native_certs::load_native_certs().certs.into_iter().chain(added().cloned()),
    );
    ensure!(!roots.is_empty(), "this machine has no CA certificates; install some, or set `ca_file`");
    Ok(ClientConfig::builder_with_provider(Arc::new(aws_lc_rs::default_provider()))
        .with_safe_default_protocol_versions()?
        .with_root_certificates(roots)
        .with_no_client_auth())
}

fn added() -> impl Iterator<Item = &'static CertificateDer<'static>> {
    ADDED.get().into_iter().flat_map(|(_, certificates)| certificates)
}
