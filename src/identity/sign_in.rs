//! Turns a token, or the header `Tidings-User`, into a user.

use jsonwebtoken::Algorithm;
use sea_orm::EntityTrait;
use serde_json::json;

use super::{
    Identity,
    changes::lock_row,
    claims::{Claims, refused},
    directory::{KnownUser, UserRow},
    stamp::{TokenStamp, check_not_banned},
    tenants::{is_fixed, move_to_tenant},
};
use crate::{
    before_write::Check,
    model::{Error, Reason, Result, Tenant, Timestamp, User, UserId, UserKey},
    platform::Txn,
    schema::user,
};

const TOKEN_BYTES_MAX: usize = 16 << 10;
const OTHER_TENANT: Error =
    Error::Forbidden(Reason::Tenant, "the token names a tenant that is not this user's");

/// An authenticated user, valid until their token expires.
pub struct SignedIn {
    pub user: User,
    pub pass: TokenStamp,
    pub expires_at: Timestamp,
}

/// Who signed a token.
#[derive(PartialEq)]
enum Issuer {
    App,
    Provider,
}

impl Identity {
    /// Accepts only a user's token.
    pub async fn sign_in(&self, token: &str) -> Result<SignedIn> {
        let (Claims { user: id, name, tenant, login, issued_at, expires_at }, issuer) =
            self.verify(token).await?;
        let tenant = Tenant(tenant);
        // Check restrictions before creating the user, or an old token would bring an erased user back.
        let pass = TokenStamp { issued_at, login, tenant: tenant.clone() };
        let known = self.find_any([&id]).await?.remove(&id);
        known.as_ref().map_or(Ok(()), |known| known.check(&pass))?;
        let is_other_tenant = !tenant.is_none() && known.as_ref().is_none_or(|known| known.tenant != tenant);
        let user = match known.filter(|known| !known.erased) {
            Some(known) => User { key: known.key, id },
            None => Box::pin(self.first_sign_in(id, name, &tenant, issuer)).await?,
        };
        if is_other_tenant {
            Box::pin(self.claim_tenant(user.key, &tenant)).await?;
        }
        Ok(SignedIn { pass, user, expires_at })
    }

    /// Returns the user for the header `Tidings-User`. Unlike a token it creates nobody, since a key that may only read
    /// can send it.
    pub async fn act_as(&self, id: UserId) -> Result<User> {
        let known = self.find_any([&id]).await?.remove(&id).filter(KnownUser::is_present);
        let Some(known) = known else { return Err(Error::UserNotFound(id)) };
        check_not_banned(known.banned_until).map(|()| User { key: known.key, id })
    }

    /// Creates the user. They chose the name that an identity provider gives, so the hook sees that one. If it refuses
    /// the name, the user starts without one.
    async fn first_sign_in(
        &self,
        id: UserId,
        mut name: Option<String>,
        tenant: &Tenant,
        issuer: Issuer,
    ) -> Result<User> {
        if let Some(hook) = self.hook.as_ref().filter(|_| issuer == Issuer::Provider && name.is_some()) {
            let check = Check::of_profile(&id, json!({"name": name}));
            name = match hook.check(check, |replacement| Ok(replacement.name.apply(name.clone()))).await {
                Err(Error::Refused(_)) => None,
                checked => checked?.unwrap_or(name),
            };
        }
        self.ensure_one(id, name.as_deref(), tenant).await
    }

    /// Gives the token's tenant to a user who has none yet. It reads first, so that a refused token never competes with
    /// writes.
    async fn claim_tenant(&self, user: UserKey, tenant: &Tenant) -> Result<()> {
        match self.stored_tenant(user).await? {
            stored if stored == *tenant => return Ok(()),
            stored if !stored.is_none() || is_fixed(&self.database, user).await? => return Err(OTHER_TENANT),
            _ => {}
        }
        let claim = |txn: Txn| async move {
            if lock_row(&txn, user).await?.is_some_and(|row| !row.tenant.is_none() && row.tenant != *tenant) {
                return Err(OTHER_TENANT);
            }
            match move_to_tenant(&txn, &self.features, user, tenant).await {
                Err(Error::Conflict(_)) => Err(OTHER_TENANT),
                moved => moved,
            }
        };
        self.database.transaction(claim).await?;
        self.refresh_restrictions().await
    }

    /// Returns why a token that was accepted no longer is, if so.
    pub(super) async fn refusal(&self, user: &User, pass: TokenStamp) -> Result<Option<Error>> {
        let Some(known) = self.find_any([&user.id]).await?.remove(&user.id) else { return Ok(None) };
        if let Err(refusal) = known.check(&pass) {
            return Ok(Some(refusal));
        }
        // The cache may not yet have the tenant that the token was accepted with.
        let is_moved = !pass.tenant.is_none()
            && known.tenant != pass.tenant
            && self.stored_tenant(user.key).await? != pass.tenant;
        Ok(is_moved.then_some(OTHER_TENANT))
    }

    async fn stored_tenant(&self, user: UserKey) -> Result<Tenant> {
        let row: Option<UserRow> =
            user::Entity::find_by_id(user).into_partial_model().one(&self.database).await?;
        Ok(row.map(|row| row.tenant).unwrap_or_default())
    }

    /// Verifies a JWT. Its algorithm selects the kind of key, so a public key is never used as an HMAC secret.
    async fn verify(&self, token: &str) -> Result<(Claims, Issuer)> {
        if token.len() > TOKEN_BYTES_MAX {
            return Err(refused("it is longer than 16 KiB"));
        }
        match (jsonwebtoken::decode_header(token), &self.jwks) {
            (Ok(header), _) if header.alg == Algorithm::HS256 => Ok((self.keys.verify(token)?, Issuer::App)),
            (Ok(header), Some(jwks)) if !matches!(header.alg, Algorithm::HS384 | Algorithm::HS512) => {
                Ok((Box::pin(jwks.verify(token, &header)).await?, Issuer::Provider))
            }
            (_, Some(_)) => Err(refused(
                "it is not a JWT whose `alg` is HS256, ES256, ES384, EdDSA, or of the RS or PS family",
            )),
            (_, None) => Err(refused("it is not a JWT whose `alg` is HS256, and `jwks.url` is not set")),
        }
    }
}
