//! A file as clients see it, and the signing of its download URL.
//!
//! Signed URLs expire, so they are never stored. A URL is signed each time a stored file is turned into a
//! [`SignedFile`]. Messages are written out on a dozen code paths, and since a message can hold only signed files, none
//! of them can forget to sign.

use std::{sync::Arc, time::Duration};

use aws_lc_rs::hmac;
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{
    error::{Error, Result},
    ids::FileId,
    time::Timestamp,
};

/// What is stored of a file, in its row and in its message's.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct FileFacts {
    pub id: FileId,
    pub name: String,
    pub size: i64,
    pub content_type: String,
    /// Of a picture that has a thumbnail, in pixels as it is displayed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub width: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub height: Option<i64>,
}

impl FileFacts {
    pub fn thumbnail_id(&self) -> Option<FileId> {
        self.width.map(|_| self.id.thumbnail())
    }

    /// The ids of the file and of its thumbnail, whose rows change together.
    pub fn row_ids(&self) -> impl Iterator<Item = FileId> + use<> {
        [self.id.clone()].into_iter().chain(self.thumbnail_id())
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct SignedFile {
    #[serde(flatten)]
    pub facts: FileFacts,
    /// It needs no header. Resolve it against the server's address, since it can be a bare path.
    pub url: String,
    /// A JPEG or PNG of at most 640 pixels a side. It expires with `url`.
    #[serde(skip_serializing_if = "Option::is_none")]
    thumbnail_url: Option<String>,
    url_expires_at: Timestamp,
}

/// Signs and verifies download URLs. All code that reads a message or a file needs one. Cheap to clone.
#[derive(Clone)]
pub struct UrlSigner {
    key: Arc<hmac::Key>,
    /// The server's public URL with no final slash, or empty if that is not known.
    base: Arc<str>,
    lifetime: Duration,
}

impl UrlSigner {
    pub fn new(key: hmac::Key, base: &str, lifetime: Duration) -> Self {
        Self { key: Arc::new(key), base: base.into(), lifetime }
    }

    pub fn sign(&self, facts: FileFacts) -> SignedFile {
        // The expiry is rounded up, so that consecutive reads give the same URL, which a browser can cache.
        let step = (self.lifetime.as_secs() as i64 / 4).max(1);
        let expires = (Timestamp::now().plus(self.lifetime).millis() / 1000 / step + 1) * step;
        let url_of = |id: &FileId| {
            let signature = BASE64_URL_SAFE_NO_PAD.encode(hmac::sign(&self.key, &signed_text(id, expires)));
            format!("{}/v1/files/{id}/content?expires={expires}&signature={signature}", self.base)
        };
        SignedFile {
            url: url_of(&facts.id),
            thumbnail_url: facts.thumbnail_id().as_ref().map(url_of),
            url_expires_at: Timestamp::from_millis(expires * 1000),
            facts,
        }
    }

    /// Verifies a URL's signature and expiry. `expires` is a Unix time in seconds.
    pub fn check(&self, id: &FileId, expires: i64, signature: &str) -> Result<()> {
        let signature = BASE64_URL_SAFE_NO_PAD.decode(signature).unwrap_or_default();
        if hmac::verify(&self.key, &signed_text(id, expires), &signature).is_err() {
            return Err(Error::Unauthenticated("the URL's signature does not match".to_owned()));
        }
        if expires.saturating_mul(1000) <= Timestamp::now().millis() {
            return Err(Error::TokenExpired);
        }
        Ok(())
    }
}

fn signed_text(id: &FileId, expires: i64) -> Vec<u8> {
    format!("{expires} {id}").into_bytes()
}
