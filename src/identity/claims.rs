//! Checks a JWT's signature and reads its claims, for both HS256 and JWKS tokens.

use std::time::Duration;

use jsonwebtoken::{Algorithm, DecodingKey, Validation, errors::ErrorKind};
use serde_json::{Map, Value};

use crate::model::{Error, LoginId, Result, TenantId, Timestamp, UserId};

/// How far `nbf` and `iat` may be in the future, so that an issuer with a fast clock does not lock out its users.
const CLOCK_LEEWAY: Duration = Duration::from_secs(60);

pub type SignedClaims = Map<String, Value>;

pub struct Claims {
    pub user: UserId,
    pub name: Option<String>,
    pub tenant: Option<TenantId>,
    /// Set if the token belongs to a login of a built-in account.
    pub login: Option<LoginId>,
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
    pub fn read(signed: &SignedClaims, user_claim: &str, tenant_claim: &str) -> Result<Self> {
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
        Ok(Self {
            user,
            name: text("name").map(str::to_owned),
            tenant: tenant_in(signed, tenant_claim)?,
            login: None,
            issued_at: time("iat"),
            expires_at,
        })
    }
}

/// A claim that is not a valid tenant is refused, since ignoring it would put the user among those who have none.
fn tenant_in(signed: &SignedClaims, claim: &str) -> Result<Option<TenantId>> {
    let nested = || {
        let mut path = claim.split('.');
        let outer = signed.get(path.next()?)?;
        path.try_fold(outer, |value, name| value.get(name))
    };
    let tenant = match signed.get(claim).or_else(nested) {
        None | Some(Value::Null) => return Ok(None),
        Some(Value::String(text)) => text.clone(),
        Some(Value::Number(number)) if !number.is_f64() => number.to_string(),
        Some(_) => return Err(refused(&format!("its `{claim}` claim must be one tenant, as a string"))),
    };
    tenant.parse().map(Some).map_err(|problem| refused(&format!("in its `{claim}` claim, {problem}")))
}

/// The values of the `aud` claim, which may be a string or a list. `None` if the claim is absent.
pub fn audiences(signed: &SignedClaims) -> Option<impl Iterator<Item = &str>> {
    let claim = signed.get("aud").filter(|claim| !claim.is_null())?;
    Some(claim.as_array().map_or(std::slice::from_ref(claim), Vec::as_slice).iter().filter_map(Value::as_str))
}

pub fn refused(why: &str) -> Error {
    Error::Unauthenticated(format!("the token was refused: {why}"))
}
