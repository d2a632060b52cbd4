//! Keeps tenants apart. Every path by which a caller finds a user, or brings one into a conversation, takes its rule
//! from here.
//!
//! Two rules are enough. A user finds only users of their own tenant ([`reachable_by`]). A conversation has only members
//! of its own tenant ([`check_belong`]), and all else that a user can see is in a conversation that they are a member
//! of, or could join. Both rules read SQL, never a cache.

use sea_orm::{ColumnTrait, EntityTrait, QueryFilter, QuerySelect, Set, Value, sea_query::Expr};

use super::changes::{lock_row, restrict};
use crate::{
    cluster::{FeatureGate, TENANTS_AND_RETENTION},
    model::{Caller, Error, Result, Tenant, User, UserId, UserKey},
    platform::{Conn, Txn, select_among, sql},
    schema::user,
};

const MIXED: Error = Error::Conflict("the users and the conversation are not all of one tenant");
const FIXED: Error =
    Error::Conflict("tenant: it cannot change once the user is in a conversation or has a contact");

/// A user, with their tenant as SQL had it.
#[derive(Clone)]
pub struct TenantUser {
    pub user: User,
    pub tenant: Tenant,
    pub is_erased: bool,
}

/// The SQL condition under which `caller` may know that the user in the row `users` exists, and its values. For a row
/// of `conversations`, it says whether that is of the caller's tenant.
pub fn reachable_by(caller: UserKey, users: &str) -> (String, Vec<Value>) {
    match caller {
        UserKey::SYSTEM => ("1 = 1".to_owned(), Vec::new()),
        _ => (
            format!("{users}.tenant = (SELECT own.tenant FROM users own WHERE own.user_key = ?)"),
            vec![caller.into()],
        ),
    }
}

/// [`reachable_by`] for the query builder.
pub fn is_reachable(caller: UserKey) -> Expr {
    let (condition, values) = reachable_by(caller, "users");
    Expr::cust_with_values(condition, values)
}

/// Reads those of the users whom `caller` may know of, including any who are erased or being erased.
pub async fn reachable_users(conn: &Conn, caller: UserKey, ids: Vec<UserId>) -> Result<Vec<TenantUser>> {
    let among = |ids| {
        user::Entity::find()
            .select_only()
            .columns([user::Column::UserKey, user::Column::UserId, user::Column::Tenant])
            .expr(Expr::cust("COALESCE(erased_at, erasure_begun_at, 0)"))
            .filter(user::Column::UserId.is_in(ids))
            .filter(is_reachable(caller))
            .into_tuple()
            .all(conn)
    };
    let found = |(key, id, tenant, erased_at): (_, _, _, i64)| TenantUser {
        user: User { key, id },
        tenant,
        is_erased: erased_at > 0,
    };
    Ok(select_among(ids, among).await?.into_iter().map(found).collect())
}

/// Fails unless all the users are of this tenant. A user is told the same as for an unknown id.
pub fn check_belong<'a>(
    caller: &Caller,
    tenant: &Tenant,
    users: impl IntoIterator<Item = &'a TenantUser>,
) -> Result<()> {
    match users.into_iter().find(|other| other.tenant != *tenant) {
        None => Ok(()),
        Some(other) if caller.user().is_some() => Err(Error::UserNotFound(other.user.id.clone())),
        Some(_) => Err(MIXED),
    }
}

/// Call it before storing a tenant, since an older replica would not keep it apart from the others.
pub fn check_enforced(features: &FeatureGate, tenant: &Tenant) -> Result<()> {
    if tenant.is_none() { Ok(()) } else { features.require(TENANTS_AND_RETENTION, "a tenant") }
}

/// Whether the user is in a conversation, is on either side of a contact, or has the events of one that they left in their timeline.
pub async fn is_fixed(conn: &Conn, user: UserKey) -> Result<bool> {
    let traces = sql!(
        "SELECT user_key FROM members WHERE user_key = ? \
         UNION ALL SELECT user_key FROM contacts WHERE user_key = ? UNION ALL SELECT other_key FROM contacts WHERE other_key = ? \
         UNION ALL SELECT user_key FROM timeline_heads WHERE user_key = ? AND head > expired LIMIT 1",
        user,
        user,
        user,
        user
    );
    Ok(conn.tuple::<UserKey>(traces).await?.is_some())
}

/// Moves a user to a tenant. Joining a conversation locks the same row, so the two cannot pass each other.
pub async fn move_to_tenant(txn: &Txn, features: &FeatureGate, user: UserKey, tenant: &Tenant) -> Result<()> {
    if lock_row(txn, user).await?.is_none_or(|row| row.tenant == *tenant) {
        return Ok(());
    }
    if is_fixed(txn, user).await? {
        return Err(FIXED);
    }
    check_enforced(features, tenant)?;
    restrict(txn, user, user::ActiveModel { tenant: Set(tenant.clone()), ..Default::default() }).await
}
