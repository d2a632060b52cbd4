//! Signs the JWTs with which a sender proves itself to a provider.

use anyhow::{Context, Result};
use aws_lc_rs::{
    rand::SystemRandom,
    signature::{EcdsaKeyPair, RSA_PKCS1_SHA256, RsaKeyPair},
};
use base64::{
    Engine,
    prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD},
};
use serde_json::{Value, json};

use crate::model::Timestamp;

/// Reads a private key. On its way through a variable or a form, its line breaks often become `\n` or spaces.
pub fn read_pem(text: &str) -> Result<Vec<u8>> {
    let body =
        text.split_once("-----BEGIN PRIVATE KEY-----").and_then(|(_, rest)| rest.split_once("-----END"));
    let (body, _) = body.context(
        "expected a key that starts with the line -----BEGIN PRIVATE KEY-----; for a path, use the `_file` setting",
    )?;
    let body = String::from_iter(body.replace("\\r", "").replace("\\n", "").split_whitespace());
    BASE64_STANDARD.decode(body).ok().context("the key is damaged: its lines are not base64")
}

pub fn now_seconds() -> i64 {
    Timestamp::now().millis() / 1000
}

pub fn es256(key: &EcdsaKeyPair, key_id: Option<&str>, claims: &Value) -> String {
    let sign =
        |text: &[u8]| key.sign(&SystemRandom::new(), text).expect("a checked key signs").as_ref().to_vec();
    signed("ES256", key_id, claims, sign)
}

pub fn rs256(key: &RsaKeyPair, key_id: Option<&str>, claims: &Value) -> String {
    signed("RS256", key_id, claims, |text| {
        let mut signature = vec![0; key.public_modulus_len()];
        key.sign(&RSA_PKCS1_SHA256, &SystemRandom::new(), text, &mut signature).expect("a checked key signs");
        signature
    })
}

fn signed(algorithm: &str, key_id: Option<&str>, claims: &Value, sign: impl Fn(&[u8]) -> Vec<u8>) -> String {
    let mut header = json!({"alg": algorithm, "typ": "JWT"});
    if let Some(id) = key_id {
        header["kid"] = json!(id);
    }
    let text = [&header, claims].map(|part| BASE64_URL_SAFE_NO_PAD.encode(part.to_string())).join(".");
    format!("{text}.{}", BASE64_URL_SAFE_NO_PAD.encode(sign(text.as_bytes())))
}
