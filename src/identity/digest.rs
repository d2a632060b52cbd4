//! The hash under which tokens and other long values are stored.

use aws_lc_rs::digest::{SHA256, digest};

use crate::model::LoginId;

pub fn sha256(text: &str) -> Vec<u8> {
    digest(&SHA256, text.as_bytes()).as_ref().to_vec()
}

/// The number that stands for a login in its access tokens. `family` is as stored, so the number does not reveal the
/// refresh token.
pub fn login_id(family: &[u8]) -> LoginId {
    LoginId(family.iter().take(6).fold(0, |number, byte| number << 8 | i64::from(*byte)))
}
