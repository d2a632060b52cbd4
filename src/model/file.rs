//! A file as clients see it. Its URL is signed at the moment that it is written out, on whatever path.

use std::{sync::OnceLock, time::Duration};

use aws_lc_rs::hmac;
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use serde::{Deserialize, Serialize, Serializer, ser::Error as _};
use utoipa::ToSchema;

use super::{Error, FileId, Result, Timestamp};

/// A process is one server, and serde has no other way to pass it in.
static SIGNER: OnceLock<UrlSigner> = OnceLock::new();

/// What is stored of a file, in its row and in its message's.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct FileFacts {
    pub id: FileId,
    pub name: String,
    pub size: i64,
    pub content_type: String,
}

#[derive(Clone, Debug, Deserialize)]
pub struct File(pub FileFacts);

#[derive(Serialize, ToSchema)]
#[schema(as = File)]
pub struct SignedFile {
    #[serde(flatten)]
    facts: FileFacts,
    /// It needs no header. Resolve it against the server's address, since it can be a bare path.
    url: String,
    url_expires_at: Timestamp,
}

pub struct UrlSigner {
    pub key: hmac::Key,
    /// With no final slash, and empty if it is not known.
    pub base: String,
    pub lifetime: Duration,
}

impl UrlSigner {
    pub fn install(self) {
        SIGNER.get_or_init(|| self);
    }

    /// `expires` is in seconds since 1970.
    pub fn check(id: &FileId, expires: i64, signature: &str) -> Result<()> {
        let signature = BASE64_URL_SAFE_NO_PAD.decode(signature).unwrap_or_default();
        if SIGNER
            .get()
            .is_none_or(|signer| hmac::verify(&signer.key, &signed_text(id, expires), &signature).is_err())
        {
            return Err(Error::Unauthenticated("the URL's signature does not match".to_owned()));
        }
        if expires.saturating_mul(1000) <= Timestamp::now().millis() {
            Err(Error::TokenExpired)
        } else {
            Ok(())
        }
    }

    fn sign(&self, facts: FileFacts) -> SignedFile {
        // Rounded up, so that reads in a row give one URL, which a browser can cache.
        let (id, step) = (&facts.id, (self.lifetime.as_secs() as i64 / 4).max(1));
        let expires = (Timestamp::now().plus(self.lifetime).millis() / 1000 / step + 1) * step;
        let signature = BASE64_URL_SAFE_NO_PAD.encode(hmac::sign(&self.key, &signed_text(id, expires)));
        let url = format!("{}/v1/files/{id}/content?expires={expires}&signature={signature}", self.base);
        SignedFile { facts, url, url_expires_at: Timestamp::from_millis(expires * 1000) }
    }
}

fn signed_text(id: &FileId, expires: i64) -> Vec<u8> {
    format!("{expires} {id}").into_bytes()
}

impl Serialize for File {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let signer = SIGNER.get().ok_or_else(|| S::Error::custom("no key for files' URLs is installed"))?;
        signer.sign(self.0.clone()).serialize(serializer)
    }
}
