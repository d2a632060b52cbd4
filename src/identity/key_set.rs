//! Parses an identity provider's JSON Web Key Set, and checks signatures against it.

use jsonwebtoken::{Algorithm, DecodingKey, Header};
use serde_json::Value;

use super::claims::{SignedClaims, signed_by};
use crate::model::Result;

const KEYS_MAX: usize = 100;
const RSA: [Algorithm; 6] = [
    Algorithm::RS256,
    Algorithm::RS384,
    Algorithm::RS512,
    Algorithm::PS256,
    Algorithm::PS384,
    Algorithm::PS512,
];

#[derive(Default)]
pub struct KeySet(Vec<PublicKey>);

struct PublicKey {
    id: Option<String>,
    /// The one that the key's `alg` names, or without that, all that suit its type.
    algorithms: Vec<Algorithm>,
    key: DecodingKey,
}

impl KeySet {
    /// Skips unsupported keys. A set with no usable key is an error of the provider's.
    pub fn parse(document: &[u8]) -> Result<Self, String> {
        let document: Value =
            serde_json::from_slice(document.strip_prefix(b"\xEF\xBB\xBF").unwrap_or(document))
                .map_err(|_| "its answer is not JSON".to_owned())?;
        let keys = Vec::from_iter(
            document["keys"].as_array().into_iter().flatten().filter_map(usable).take(KEYS_MAX),
        );
        match keys.is_empty() {
            true if document["jwks_uri"].is_string() => {
                Err("`jwks.url` is its discovery document; set it to the `jwks_uri` in there".to_owned())
            }
            true => Err("its answer has no `keys` for signatures of the types RSA, P-256, P-384 or Ed25519"
                .to_owned()),
            false => Ok(Self(keys)),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Returns the token's claims, or `None` if no key of the set signed it.
    pub fn check_signature(&self, token: &str, header: &Header) -> Result<Option<SignedClaims>> {
        let fits = |key: &&PublicKey| {
            key.algorithms.contains(&header.alg)
                && key.id.as_ref().zip(header.kid.as_ref()).is_none_or(|(id, wanted)| id == wanted)
        };
        signed_by(token, header.alg, self.0.iter().filter(fits).map(|key| &key.key))
    }
}

fn usable(key: &Value) -> Option<PublicKey> {
    let field = |name: &str| key[name].as_str();
    let point = || DecodingKey::from_ec_components(field("x")?, field("y")?).ok();
    let (mut algorithms, decoding) = match (field("kty")?, field("crv")) {
        ("RSA", _) => (RSA.to_vec(), DecodingKey::from_rsa_components(field("n")?, field("e")?).ok()?),
        ("EC", Some("P-256")) => (vec![Algorithm::ES256], point()?),
        ("EC", Some("P-384")) => (vec![Algorithm::ES384], point()?),
        ("OKP", Some("Ed25519")) => {
            (vec![Algorithm::EdDSA], DecodingKey::from_ed_components(field("x")?).ok()?)
        }
        _ => return None,
    };
    algorithms.retain(|algorithm| field("alg").is_none_or(|given| given.parse().ok() == Some(*algorithm)));
    let signs = field("use").is_none_or(|purpose| purpose == "sig") && !algorithms.is_empty();
    signs.then(|| PublicKey { id: field("kid").map(str::to_owned), algorithms, key: decoding })
}
