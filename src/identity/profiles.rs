//! Reads user profiles. `membership` decides whose profile a user may see within their tenant.

use sea_orm::{
    ColumnTrait, EntityTrait, FromQueryResult, JoinType, QueryFilter, QueryOrder, QuerySelect, QueryTrait,
    RelationTrait, Select,
};
use serde::Serialize;
use utoipa::ToSchema;

use super::{Identity, tenants::is_reachable};
use crate::{
    model::{Caller, Cursor, Limit, Metadata, Page, Result, Tenant, Timestamp, UserId, UserKey},
    platform::{Conn, select_among},
    schema::{account, user},
};

#[derive(Clone, Debug, Serialize, ToSchema)]
#[schema(as = User)]
pub struct Profile {
    #[serde(skip)]
    pub user_key: UserKey,
    pub id: UserId,
    pub name: Option<String>,
    pub avatar_url: Option<String>,
    pub metadata: Metadata,
    /// Of their built-in account, in lower case.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub username: Option<String>,
    #[serde(skip_serializing_if = "Tenant::is_none")]
    #[schema(required = false)]
    pub tenant: Tenant,
    /// Shown to the system only.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub banned_until: Option<Timestamp>,
}

#[derive(FromQueryResult)]
struct ProfileRow {
    #[sea_orm(nested)]
    user: user::Model,
    username: Option<String>,
}

impl ProfileRow {
    fn shown_to(self, caller: &Caller) -> Profile {
        let Self { user, username } = self;
        Profile {
            user_key: user.user_key,
            id: user.user_id,
            name: user.name,
            avatar_url: user.avatar_url,
            metadata: user.metadata.unwrap_or_default(),
            username,
            tenant: user.tenant,
            banned_until: user.banned_until.filter(|_| caller.user().is_none()),
        }
    }
}

/// Selects the [`ProfileRow`] of every user whom the caller may know of.
fn select_profiles(caller: &Caller) -> Select<user::Entity> {
    user::Entity::find()
        .join_rev(JoinType::LeftJoin, account::Relation::User.def())
        .column(account::Column::Username)
        .filter(user::Column::ErasedAt.is_null())
        .filter(is_reachable(caller.key()))
}

/// Returns the profiles in no particular order, omitting unknown and erased users, and those of other tenants.
pub async fn profiles(conn: &Conn, caller: &Caller, ids: Vec<UserId>) -> Result<Vec<Profile>> {
    profiles_by(conn, caller, user::Column::UserId, ids).await
}

/// Like [`profiles`], for the users who have one of these values in `column`.
pub async fn profiles_by<K: Clone + Into<sea_orm::Value>>(
    conn: &Conn,
    caller: &Caller,
    column: user::Column,
    values: Vec<K>,
) -> Result<Vec<Profile>> {
    let among =
        |values| select_profiles(caller).filter(column.is_in(values)).into_model::<ProfileRow>().all(conn);
    Ok(select_among(values, among).await?.into_iter().map(|row| row.shown_to(caller)).collect())
}

impl Identity {
    /// Returns the first users whose whole name folds to this. It is for the system.
    pub(super) async fn with_name(&self, folded: &str, limit: Limit) -> Result<Vec<Profile>> {
        let named = select_profiles(&Caller::System).filter(user::Column::NameFolded.eq(folded));
        let rows = named.limit(limit.count() as u64).into_model::<ProfileRow>().all(&self.database).await?;
        Ok(rows.into_iter().map(|row| row.shown_to(&Caller::System)).collect())
    }

    /// Returns a page of all users, or of one tenant's, oldest first. It is for the system.
    pub async fn all_profiles(
        &self,
        tenant: Option<Tenant>,
        cursor: Option<&Cursor>,
        limit: Limit,
    ) -> Result<Page<Profile>> {
        let page = select_profiles(&Caller::System)
            .apply_if(tenant, |users, tenant| users.filter(user::Column::Tenant.eq(tenant)))
            .filter(user::Column::UserKey.gt(Cursor::position::<UserKey>(cursor)?.unwrap_or_default()))
            .order_by_asc(user::Column::UserKey)
            .limit(limit.probe() as u64);
        let rows = page.into_model::<ProfileRow>().all(&self.database).await?;
        Ok(Page::from_probe(rows, limit, |row| row.user.user_key).map(|row| row.shown_to(&Caller::System)))
    }
}
