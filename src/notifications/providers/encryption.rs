//! Encrypts a Web Push message for one browser, as RFC 8291 specifies.

use aws_lc_rs::{
    aead::{AES_128_GCM, Aad, LessSafeKey, Nonce, UnboundKey},
    agreement::{ECDH_P256, PrivateKey, UnparsedPublicKey, agree},
    error::Unspecified,
    hkdf::{HKDF_SHA256, KeyType, Salt},
};

/// The header names a record size, and the one record is smaller.
const RECORD_BYTES: u32 = 4096;
/// Ends the plaintext of the last record.
const LAST_RECORD: u8 = 2;

/// Fails if `browser_key` is not a point on the curve.
pub fn encrypt(browser_key: &[u8], secret: &[u8], plaintext: &[u8]) -> Result<Vec<u8>, Unspecified> {
    let mut salt = [0; 16];
    aws_lc_rs::rand::fill(&mut salt)?;
    encrypt_with(&PrivateKey::generate(&ECDH_P256)?, &salt, (browser_key, secret), plaintext)
}

fn encrypt_with(
    key: &PrivateKey,
    salt: &[u8],
    (browser_key, secret): (&[u8], &[u8]),
    plaintext: &[u8],
) -> Result<Vec<u8>, Unspecified> {
    let public = key.compute_public_key()?;
    let info = [b"WebPush: info\0", browser_key, public.as_ref()].concat();
    let material: [u8; 32] =
        agree(key, UnparsedPublicKey::new(&ECDH_P256, browser_key), Unspecified, |shared| {
            derive(secret, shared, &info)
        })?;
    let cipher: [u8; 16] = derive(salt, &material, b"Content-Encoding: aes128gcm\0")?;
    let nonce = Nonce::assume_unique_for_key(derive(salt, &material, b"Content-Encoding: nonce\0")?);

    let mut record = [plaintext, &[LAST_RECORD]].concat();
    LessSafeKey::new(UnboundKey::new(&AES_128_GCM, &cipher)?).seal_in_place_append_tag(
        nonce,
        Aad::empty(),
        &mut record,
    )?;
    Ok([salt, &RECORD_BYTES.to_be_bytes(), &[public.as_ref().len() as u8], public.as_ref(), &record].concat())
}

fn derive<const N: usize>(salt: &[u8], material: &[u8], info: &[u8]) -> Result<[u8; N], Unspecified> {
    struct Length(usize);
    impl KeyType for Length {
        fn len(&self) -> usize {
            self.0
        }
    }
    let mut bytes = [0; N];
    Salt::new(HKDF_SHA256, salt).extract(material).expand(&[info], Length(N))?.fill(&mut bytes)?;
    Ok(bytes)
}

#[cfg(test)]
mod tests {
    use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};

    use super::*;

    /// The example in section 5 of RFC 8291.
    #[test]
    fn the_rfcs_message_is_reproduced() {
        let [key, salt, browser_key, secret] = [
            "yfWPiYE-n46HLnH0KqZOF1fJJU3MYrct3AELtAQ-oRw",
            "DGv6ra1nlYgDCS1FRnbzlw",
            "BCVxsr7N_eNgVRqvHtD0zTZsEc6-VV-JvLexhqUzORcxaOzi6-AYWXvTBHm4bjyPjs7Vd8pZGH6SRpkNtoIAiw4",
            "BTBZMqHH6r4Tts7J_aSIgg",
        ]
        .map(|text| BASE64_URL_SAFE_NO_PAD.decode(text).unwrap());
        let key = PrivateKey::from_private_key(&ECDH_P256, &key).unwrap();
        let body =
            encrypt_with(&key, &salt, (&browser_key, &secret), b"When I grow up, I want to be a watermelon");
        assert_eq!(
            BASE64_URL_SAFE_NO_PAD.encode(body.unwrap()),
            "DGv6ra1nlYgDCS1FRnbzlwAAEABBBP4z9KsN6nGRTbVYI_c7VJSPQTBtkgcy27mlmlMoZIIgDll6e3vCYLocInmYWAmS6TlzAC8wEqKK6PBru3jl7A_\
             yl95bQpu6cVPTpK4Mqgkf1CXztLVBSt2Ks3oZwbuwXPXLWyouBWLVWGNWQexSgSxsj_Qulcy4a-fN"
        );
    }
}
