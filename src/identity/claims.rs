//! Checks a JWT's signature and reads its claims, for both HS256 and JWKS tokens.

use std::time::Duration;

use jsonwebtoken::{Algorithm, DecodingKey, Validation, errors::ErrorKind};
use serde_json::{Map, Value};

use crate::model::{Error, Result, Timestamp, UserId};

/// How far `nbf` and `iat` may be in the future, so that an issuer with a fast clock does not lock out its users.
const CLOCK_LEEWAY: Duration = Duration::from_secs(60);

pub type SignedClaims = Map<String, Value>;

pub struct Claims {
    pub user: UserId,
    pub name: Option<String>,
    pub issued_at: Option<Timestamp>,
    pub expires_at: Timestamp,
}

/// Returns the token's claims, or `None` if none of `keys` signed it.
pub fn signed_by<'a>(
    token: &str,
    algorithm: Algorithm,
    keys: impl IntoIterator<Item = &'a DecodingKey>,
) -> Result<Option<SignedClaims>> {
    // The library checks only the signature. `Claims::read` checks the times, to the millisecond.
    let mut validation = Validation::new(algorithm);
    validation.required_spec_claims.clear();
    (validation.validate_exp, validation.validate_aud) = (false, false);
    for key in keys {
        match jsonwebtoken::decode(token, key, &validation).map_err(|error| error.into_kind()) {
            Ok(token) => return Ok(Some(token.claims)),
            Err(ErrorKind::InvalidSignature) => {}
            Err(_) => return Err(refused("its claims or its signature cannot be decoded")),
        }
    }
    Ok(None)
}

impl Claims {
    pub fn read(signed: &SignedClaims, user_claim: &str) -> Result<Self> {
        let time = |name| {
            let seconds = signed.get(name).and_then(Value::as_f64);
            seconds.map(|seconds| Timestamp::from_millis((seconds * 1000.0) as i64))
        };
        let text = |name| signed.get(name).and_then(Value::as_str);

        let expires_at =
            time("exp").ok_or_else(|| refused("it needs an `exp` claim, in seconds since 1970"))?;
        let now = Timestamp::now();
        if expires_at <= now {
            return Err(Error::TokenExpired);
        }
        // Without this check, an `iat` given in milliseconds by mistake would be later than every revocation.
        for name in ["nbf", "iat"] {
            if time(name).is_some_and(|start| start.since(now) > CLOCK_LEEWAY) {
                return Err(refused(&format!("its `{name}` claim, in seconds since 1970, is in the future")));
            }
        }
        let user = text(user_claim)
            .ok_or_else(|| refused(&format!("it needs a `{user_claim}` claim, the user id as a string")))?;
        let user =
            user.parse().map_err(|problem| refused(&format!("in its `{user_claim}` claim, {problem}")))?;
        Ok(Self { user, name: text("name").map(str::to_owned), issued_at: time("iat"), expires_at })
    }
}

/// The values of the `aud` claim, which may be a string or a list. `None` if the claim is absent.
pub fn audiences(signed: &SignedClaims) -> Option<impl Iterator<Item = &str>> {
    let claim = signed.get("aud").filter(|claim| !claim.is_null())?;
    Some(claim.as_array().map_or(std::slice::from_ref(claim), Vec::as_slice).iter().filter_map(Value::as_str))
}

pub fn refused(why: &str) -> Error {
    Error::Unauthenticated(format!("the token was refused: {why}"))
}
