//! Signs a request as the Standard Webhooks specification says.

use anyhow::{Context, Result};
use aws_lc_rs::hmac;
use base64::{
    Engine, alphabet,
    engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig},
};

use crate::model::Timestamp;

const SECRET_BYTES_MIN: usize = 24;
const BASE64: GeneralPurpose = GeneralPurpose::new(
    &alphabet::STANDARD,
    GeneralPurposeConfig::new().with_decode_padding_mode(DecodePaddingMode::Indifferent),
);

/// Signs with every secret, so that the endpoint can change to a new one at any time.
pub struct RequestSigner(Vec<hmac::Key>);

impl RequestSigner {
    pub fn new<'a>(secrets: impl Iterator<Item = &'a str>) -> Result<Self> {
        secrets.map(key_of).collect::<Result<_>>().map(Self)
    }

    pub fn headers(&self, id: String, body: &str) -> [(&'static str, String); 3] {
        let seconds = Timestamp::now().millis() / 1000;
        let signed = format!("{id}.{seconds}.{body}");
        let sign = |key| format!("v1,{}", BASE64.encode(hmac::sign(key, signed.as_bytes())));
        [
            ("webhook-id", id),
            ("webhook-timestamp", seconds.to_string()),
            ("webhook-signature", Vec::from_iter(self.0.iter().map(sign)).join(" ")),
        ]
    }
}

fn key_of(secret: &str) -> Result<hmac::Key> {
    let bytes = secret.strip_prefix("whsec_").and_then(|encoded| BASE64.decode(encoded).ok());
    let bytes = bytes.filter(|bytes| bytes.len() >= SECRET_BYTES_MIN).with_context(|| {
        format!("its `secret` and any `previous_secret` must be whsec_ and {SECRET_BYTES_MIN} bytes or more in base64 (`openssl rand -base64 32`)")
    })?;
    Ok(hmac::Key::new(hmac::HMAC_SHA256, &bytes))
}
