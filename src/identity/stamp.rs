//! Checks a token against its user's ban, revocation and erasure.

use super::directory::KnownUser;
use crate::model::{Error, Reason, Result, Timestamp};

/// The part of a token that revocation depends on: its issue time.
#[derive(Clone, Copy)]
pub struct TokenStamp {
    pub(super) issued_at: Option<Timestamp>,
}

impl KnownUser {
    pub(super) fn check(&self, TokenStamp { issued_at }: TokenStamp) -> Result<()> {
        if self.being_erased || self.tokens_revoked_at.is_some_and(|at| issued_at <= Some(at)) {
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
