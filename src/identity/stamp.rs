//! Checks a token against its user's ban, revocation and erasure.

use super::directory::KnownUser;
use crate::model::{Error, LoginId, Reason, Result, Tenant, Timestamp};

/// The parts of a token that can make it invalid before it expires.
#[derive(Clone)]
pub struct TokenStamp {
    pub(super) issued_at: Option<Timestamp>,
    pub(super) login: Option<LoginId>,
    pub(super) tenant: Tenant,
}

impl KnownUser {
    pub(super) fn check(&self, &TokenStamp { issued_at, login, .. }: &TokenStamp) -> Result<()> {
        let is_kept = login.is_some() && login == self.kept_login;
        if self.being_erased || !is_kept && self.tokens_revoked_at.is_some_and(|at| issued_at <= Some(at)) {
            return Err(Error::TokenRevoked);
        }
        check_not_banned(self.banned_until)
    }
}

pub fn check_not_banned(until: Option<Timestamp>) -> Result<()> {
    if until > Some(Timestamp::now()) {
        return Err(Error::Forbidden(Reason::Banned, "you are banned"));
    }
    Ok(())
}
