//! Checks against the settings that several kinds of change share.

use crate::{
    config::Limits,
    model::{Caller, Error, Reason, Result},
};

/// Enforces a `users_may` setting. Those settings restrict users, and never the system.
pub fn check_setting(caller: &Caller, users_may: bool, refusal: &'static str) -> Result<()> {
    if caller.user().is_some() && !users_may {
        return Err(Error::Forbidden(Reason::Setting, refusal));
    }
    Ok(())
}

pub fn check_group_size(limits: &Limits, members: usize) -> Result<()> {
    let limit = limits.group_members.get();
    if members > limit {
        return Err(Error::LimitReached(format!("a group holds at most {limit} members")));
    }
    Ok(())
}
