//! The admin key, and the secrets that sign and check users' HS256 tokens. No database is involved.

use std::time::Duration;

use aws_lc_rs::constant_time::verify_slices_are_equal;
use jsonwebtoken::{Algorithm, DecodingKey, EncodingKey, Header, Validation, errors::ErrorKind};
use serde::Serialize;
use serde_json::{Map, Value, json};
use utoipa::ToSchema;

use crate::{
    config::{Secret, Settings},
    model::{Error, Result, Timestamp, UserId},
    platform::DataDir,
};

const TOKEN_BYTES_MAX: usize = 16 << 10;
const LIFETIME_DEFAULT: Duration = Duration::from_secs(24 * 3600);
const LIFETIME_MAX: Duration = Duration::from_secs(10 * 365 * 24 * 3600);
/// An issuer whose clock is a little ahead must not lock out the users whom it just signed in.
const NOT_BEFORE_LEEWAY: Duration = Duration::from_secs(60);

pub struct Keys {
    admin_key: Secret,
    signing: EncodingKey,
    /// The current secret, then the previous ones.
    checking: Vec<DecodingKey>,
    validation: Validation,
}

pub(super) struct Claims {
    pub user: UserId,
    pub name: Option<String>,
    pub expires_at: Timestamp,
}

#[derive(Serialize, ToSchema)]
pub struct IssuedToken {
    pub token: String,
    pub expires_at: Timestamp,
}

impl Keys {
    /// Takes each secret from the settings, or else from the data folder, which generates it once.
    pub fn load(settings: &Settings) -> anyhow::Result<Self> {
        let secret = |given: &Option<Secret>, name| match given {
            Some(secret) => Ok(secret.clone()),
            None => DataDir::open(&settings.data_dir)?.secret(name),
        };
        let current = secret(&settings.jwt_secret, "jwt_secret")?;
        let checking = [&current].into_iter().chain(&settings.jwt_previous_secrets);
        // The library checks the signature. Times are checked here, where they are exact to the millisecond.
        let mut validation = Validation::new(Algorithm::HS256);
        validation.required_spec_claims.clear();
        (validation.validate_exp, validation.validate_aud) = (false, false);
        Ok(Self {
            admin_key: secret(&settings.admin_key, "admin_key")?,
            signing: EncodingKey::from_secret(current.expose().as_bytes())?,
            checking: checking
                .map(|secret| DecodingKey::from_secret(secret.expose().as_bytes()))
                .collect::<Result<_, _>>()?,
            validation,
        })
    }

    pub fn is_admin_key(&self, bearer: &str) -> bool {
        verify_slices_are_equal(bearer.as_bytes(), self.admin_key.expose().as_bytes()).is_ok()
    }

    /// Signs a token, by default for a day.
    pub fn issue(&self, user: &UserId, name: Option<&str>, ttl_seconds: Option<u64>) -> Result<IssuedToken> {
        let ttl = ttl_seconds.unwrap_or(LIFETIME_DEFAULT.as_secs());
        if !(1..=LIFETIME_MAX.as_secs()).contains(&ttl) {
            return Err(Error::invalid(format!("ttl_seconds: must be from 1 to {}", LIFETIME_MAX.as_secs())));
        }
        let now = Timestamp::now().millis();
        // Rounded up, so that the token lasts at least as long as was asked.
        let expires = (now + 999) / 1000 + ttl as i64;
        let mut claims = json!({"sub": user, "iat": now / 1000, "exp": expires});
        if let Some(name) = name {
            claims["name"] = name.into();
        }
        let token = jsonwebtoken::encode(&Header::default(), &claims, &self.signing).map_err(Error::fault)?;
        Ok(IssuedToken { token, expires_at: Timestamp::from_millis(expires * 1000) })
    }

    pub(super) fn verify(&self, token: &str) -> Result<Claims> {
        let claims = self.signed_claims(token)?;
        let time = |name| {
            let seconds = claims.get(name).and_then(Value::as_f64);
            seconds.map(|seconds| Timestamp::from_millis((seconds * 1000.0) as i64))
        };
        let text = |name| claims.get(name).and_then(Value::as_str);

        let expires_at =
            time("exp").ok_or_else(|| refused("it needs an `exp` claim, in seconds since 1970"))?;
        let now = Timestamp::now();
        if expires_at <= now {
            return Err(Error::TokenExpired);
        }
        if time("nbf").is_some_and(|start| start.since(now) > NOT_BEFORE_LEEWAY) {
            return Err(refused("its `nbf` claim is in the future"));
        }
        let user = text("sub").ok_or_else(|| refused("it needs a `sub` claim, the user id as a string"))?;
        let user = user.parse().map_err(|problem| refused(&format!("in its `sub` claim, {problem}")))?;
        Ok(Claims { user, name: text("name").map(str::to_owned), expires_at })
    }

    fn signed_claims(&self, token: &str) -> Result<Map<String, Value>> {
        if token.len() > TOKEN_BYTES_MAX {
            return Err(refused("it is longer than 16 KiB"));
        }
        for key in &self.checking {
            match jsonwebtoken::decode(token, key, &self.validation).map_err(|error| error.into_kind()) {
                Ok(token) => return Ok(token.claims),
                Err(ErrorKind::InvalidSignature) => {}
                Err(_) => return Err(refused("it is not a JWT whose `alg` is HS256")),
            }
        }
        Err(refused("its signature does not match this server's JWT secret"))
    }
}

fn refused(why: &str) -> Error {
    Error::Unauthenticated(format!("the token was refused: {why}"))
}
