//! The secrets that sign and check users' HS256 tokens. No database is involved.

use std::time::Duration;

use aws_lc_rs::hmac;
use jsonwebtoken::{Algorithm, DecodingKey, EncodingKey, Header};
use serde::Serialize;
use serde_json::{Value, json};
use utoipa::ToSchema;

use super::claims::{Claims, audiences, refused, signed_by};
use crate::{
    config::Settings,
    model::{Error, LoginId, Result, Timestamp, UserId},
    platform::DataDir,
};

const LOGIN_CLAIM: &str = "tidings_login";
const LIFETIME_DEFAULT: Duration = Duration::from_secs(24 * 3600);
const LIFETIME_MAX: Duration = Duration::from_secs(10 * 365 * 24 * 3600);

pub struct Keys {
    signing: EncodingKey,
    /// The current secret, then the previous ones.
    checking: Vec<DecodingKey>,
    audiences: Vec<String>,
    root: hmac::Key,
}

#[derive(Serialize, ToSchema)]
pub struct IssuedToken {
    pub token: String,
    pub expires_at: Timestamp,
}

impl Keys {
    /// Takes the secret from the settings, or else from the data folder, which generates it once.
    pub fn load(settings: &Settings) -> anyhow::Result<Self> {
        let current = match &settings.jwt_secret {
            Some(secret) => secret.clone(),
            None => DataDir::open(&settings.data_dir)?.secret("jwt_secret")?,
        };
        let checking = [&current].into_iter().chain(&settings.jwt_previous_secrets);
        Ok(Self {
            signing: EncodingKey::from_secret(current.expose().as_bytes())?,
            checking: checking
                .map(|secret| DecodingKey::from_secret(secret.expose().as_bytes()))
                .collect::<Result<_, _>>()?,
            audiences: settings.jwt_audience.iter().chain(&settings.jwks.audience.0).cloned().collect(),
            root: hmac::Key::new(hmac::HMAC_SHA256, current.expose().as_bytes()),
        })
    }

    /// Signs a token, which lasts a day by default.
    pub fn issue(&self, user: &UserId, name: Option<&str>, ttl_seconds: Option<u64>) -> Result<IssuedToken> {
        self.sign(user, name.map(|name| ("name", name.into())), ttl_seconds)
    }

    /// Signs the access token of a built-in account's login.
    pub(super) fn issue_for_login(
        &self,
        user: &UserId,
        login: LoginId,
        ttl_seconds: u64,
    ) -> Result<IssuedToken> {
        self.sign(user, Some((LOGIN_CLAIM, json!(login))), Some(ttl_seconds))
    }

    fn sign(
        &self,
        user: &UserId,
        claim: Option<(&str, Value)>,
        ttl_seconds: Option<u64>,
    ) -> Result<IssuedToken> {
        let ttl = ttl_seconds.unwrap_or(LIFETIME_DEFAULT.as_secs());
        if !(1..=LIFETIME_MAX.as_secs()).contains(&ttl) {
            return Err(Error::invalid(format!("ttl_seconds: must be from 1 to {}", LIFETIME_MAX.as_secs())));
        }
        let now = Timestamp::now().millis();
        // Rounded up, so that the token lasts at least as long as was asked.
        let expires = (now + 999) / 1000 + ttl as i64;
        let mut claims = json!({"sub": user, "iat": now / 1000, "exp": expires});
        if let Some((name, value)) = claim {
            claims[name] = value;
        }
        let token = jsonwebtoken::encode(&Header::default(), &claims, &self.signing).map_err(Error::fault)?;
        Ok(IssuedToken { token, expires_at: Timestamp::from_millis(expires * 1000) })
    }

    pub(super) fn verify(&self, token: &str) -> Result<Claims> {
        let signed = signed_by(token, Algorithm::HS256, &self.checking)?;
        let signed =
            signed.ok_or_else(|| refused("its signature does not match this server's JWT secret"))?;
        // An app may sign tokens for other purposes, such as a password reset, with the same secret.
        if audiences(&signed)
            .is_some_and(|mut given| !given.any(|name| self.audiences.iter().any(|own| own == name)))
        {
            return Err(refused("its `aud` claim names none of the audiences in `jwt_audience`"));
        }
        let login = signed.get(LOGIN_CLAIM).and_then(Value::as_i64).map(LoginId);
        Ok(Claims { login, ..Claims::read(&signed, "sub", "tenant")? })
    }

    /// Derives a key for another purpose from the JWT secret. Every replica derives the same key.
    pub fn derive(&self, purpose: &str) -> hmac::Key {
        hmac::Key::new(hmac::HMAC_SHA256, hmac::sign(&self.root, purpose.as_bytes()).as_ref())
    }
}
