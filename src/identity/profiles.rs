//! Reads and updates user profiles. `membership` decides who may see whose profile.

use sea_orm::{ColumnTrait, EntityTrait, QueryFilter, Set};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{
    Identity,
    changes::restrict,
    lookup::lock_users,
    names::{index_name, named},
};
use crate::{
    model::{
        Caller, Error, Metadata, Patch, RawMetadata, Reason, Result, Timestamp, UserId, UserKey, check_size,
    },
    platform::{Conn, Txn, select_among},
    schema::user,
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
    /// Shown to the system only.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub banned_until: Option<Timestamp>,
}

/// Replaces the whole profile: what is absent is cleared.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct ProfileUpdate {
    /// If given, the id in the path.
    id: Option<UserId>,
    name: Option<String>,
    avatar_url: Option<String>,
    metadata: Option<RawMetadata>,
    /// For the system only. Absent leaves a ban as it is, and `null` lifts it. Alone, it leaves the profile as it is.
    #[serde(default)]
    #[schema(value_type = Option<Timestamp>)]
    banned_until: Patch<Timestamp>,
}

impl Profile {
    pub(super) fn shown_to(caller: &Caller, row: user::Model) -> Self {
        Self {
            user_key: row.user_key,
            id: row.user_id,
            name: row.name,
            avatar_url: row.avatar_url,
            metadata: row.metadata.unwrap_or_default(),
            banned_until: row.banned_until.filter(|_| caller.user().is_none()),
        }
    }
}

/// Returns the profiles in no particular order, omitting unknown and erased users.
pub async fn profiles(conn: &Conn, caller: &Caller, ids: Vec<UserId>) -> Result<Vec<Profile>> {
    let among = |ids| {
        user::Entity::find()
            .filter(user::Column::ErasedAt.is_null())
            .filter(user::Column::UserId.is_in(ids))
            .all(conn)
    };
    Ok(select_among(ids, among).await?.into_iter().map(|row| Profile::shown_to(caller, row)).collect())
}

impl Identity {
    pub async fn put_profile(&self, caller: &Caller, id: UserId, update: ProfileUpdate) -> Result<Profile> {
        match caller.user() {
            Some(user) if user.id != id => {
                return Err(Error::Forbidden(Reason::Role, "you can change only your own profile"));
            }
            Some(_) if !matches!(update.banned_until, Patch::Keep) => {
                return Err(Error::Forbidden(Reason::Role, "only the system may set `banned_until`"));
            }
            Some(_) if !self.settings.users_may.edit_profile => {
                return Err(Error::Forbidden(
                    Reason::Setting,
                    "this app does not let users edit their profile",
                ));
            }
            _ => {}
        }
        if update.id.is_some_and(|given| given != id) {
            return Err(Error::invalid("id: differs from the id in the path"));
        }
        let ban = (!matches!(update.banned_until, Patch::Keep)).then(|| update.banned_until.apply(None));
        let only_ban = ban.is_some()
            && update.name.is_none()
            && update.avatar_url.is_none()
            && update.metadata.is_none();
        let limits = &self.settings.limits;
        let name = update.name.as_deref();
        let avatar_url = update.avatar_url;
        check_size("name", name.map_or(0, str::len), limits.name_bytes.get())?;
        check_size("avatar_url", avatar_url.as_ref().map_or(0, String::len), limits.url_bytes.get())?;
        let metadata = update.metadata.map(|raw| raw.check(limits)).transpose()?.unwrap_or_default();

        let user_key = self.ensure_one(id.clone(), None).await?.key;
        let columns =
            &user::ActiveModel { avatar_url: Set(avatar_url), metadata: Set(Some(metadata)), ..named(name) };
        let put = |txn: Txn| async move {
            if let Some(until) = ban {
                restrict(
                    &txn,
                    user_key,
                    user::ActiveModel { banned_until: Set(until), ..Default::default() },
                )
                .await?;
            }
            lock_users(&txn, [user_key]).await?;
            if !only_ban {
                user::Entity::update_many()
                    .set(columns.clone())
                    .filter(user::Column::UserKey.eq(user_key))
                    .exec(&txn)
                    .await?;
                index_name(&txn, user_key, name);
            }
            Ok(())
        };
        self.database.transaction(put).await?;
        if ban.is_some() {
            self.refresh_restrictions().await?;
        }
        profiles(&self.database, caller, vec![id.clone()]).await?.pop().ok_or(Error::UserNotFound(id))
    }
}
