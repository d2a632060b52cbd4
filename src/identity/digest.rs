//! The hash under which tokens and other long values are stored.

use aws_lc_rs::digest::{SHA256, digest};

pub fn sha256(text: &str) -> Vec<u8> {
    digest(&SHA256, text.as_bytes()).as_ref().to_vec()
}
