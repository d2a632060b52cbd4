//! Replaces a user's profile. The system sets their ban and their tenant with the same request.

use sea_orm::{ColumnTrait, EntityTrait, QueryFilter, Set};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{
    Identity,
    changes::restrict,
    lookup::lock_users,
    names::{index_name, named},
    profiles::{Profile, profiles},
    tenants::move_to_tenant,
};
use crate::{
    actions::KeyUse,
    before_write::{Check, Replacement},
    config::Limits,
    model::{
        ActionKind, Caller, Error, Metadata, Patch, RawMetadata, Reason, Result, Tenant, TenantId, Timestamp,
        UserId, check_size,
    },
    platform::Txn,
    schema::user,
};

/// Replaces the whole profile: what is absent is cleared.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct ProfileUpdate {
    /// If given, the id in the path.
    id: Option<UserId>,
    /// If given, the username that the user has.
    username: Option<String>,
    name: Option<String>,
    avatar_url: Option<String>,
    metadata: Option<RawMetadata>,
    /// For the system only. Absent leaves a ban as it is, and `null` lifts it. Alone, it leaves the profile as it is.
    #[serde(default)]
    #[schema(value_type = Option<Timestamp>)]
    banned_until: Patch<Timestamp>,
    /// Only the system may change it, until the user is in a conversation. Absent or alone, it is like `banned_until`.
    #[serde(default)]
    #[schema(value_type = Option<String>)]
    tenant: Patch<TenantId>,
}

/// The part of a profile that its user writes, within the limits.
#[derive(Clone, Serialize)]
struct OwnFields {
    #[serde(skip_serializing_if = "Option::is_none")]
    name: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    avatar_url: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    metadata: Option<Metadata>,
}

impl OwnFields {
    fn check_sizes(self, limits: &Limits) -> Result<Self> {
        check_size("name", self.name.as_ref().map_or(0, String::len), limits.name_bytes.get())?;
        check_size("avatar_url", self.avatar_url.as_ref().map_or(0, String::len), limits.url_bytes.get())?;
        Ok(self)
    }

    fn replaced(self, replacement: Replacement, limits: &Limits) -> Result<Self> {
        let replaced = Self {
            name: replacement.name.apply(self.name),
            avatar_url: replacement.avatar_url.apply(self.avatar_url),
            metadata: replacement.metadata.try_map(|raw| raw.check(limits))?.apply(self.metadata),
        };
        replaced.check_sizes(limits)
    }

    fn is_empty(&self) -> bool {
        self.name.is_none() && self.avatar_url.is_none() && self.metadata.is_none()
    }
}

impl Identity {
    /// `key_use` is set if the caller is the system.
    pub async fn put_profile(
        &self,
        caller: &Caller,
        key_use: Option<&KeyUse>,
        id: UserId,
        update: ProfileUpdate,
    ) -> Result<Profile> {
        self.check_may_put(caller, &id, &update).await?;
        let limits = &self.settings.limits;
        let ProfileUpdate { name, avatar_url, metadata, banned_until, tenant, .. } = update;
        let metadata = metadata.map(|raw| raw.check(limits)).transpose()?;
        let mut fields = OwnFields { name, avatar_url, metadata }.check_sizes(limits)?;
        if let Some(hook) = self.hook.as_ref().filter(|_| caller.user().is_some()) {
            let replace = |replacement| fields.clone().replaced(replacement, limits);
            fields = hook.check(Check::of_profile(&id, &fields), replace).await?.unwrap_or(fields);
        }
        let ban = (!banned_until.is_keep()).then(|| banned_until.apply(None));
        let tenant = &(!tenant.is_keep() && caller.user().is_none()).then(|| Tenant(tenant.apply(None)));
        let is_restricted = ban.is_some() || tenant.is_some();
        let fields = &Some(fields).filter(|fields| !(is_restricted && fields.is_empty()));

        let user = &self.ensure_one(id.clone(), None, &tenant.clone().unwrap_or_default()).await?;
        let put = |txn: Txn| async move {
            lock_users(&txn, [user.key]).await?;
            if let Some(tenant) = tenant {
                move_to_tenant(&txn, &self.features, user.key, tenant).await?;
            }
            if let Some((until, key_use)) = ban.zip(key_use) {
                restrict(
                    &txn,
                    user.key,
                    user::ActiveModel { banned_until: Set(until), ..Default::default() },
                )
                .await?;
                let kind = if until.is_some() { ActionKind::Ban } else { ActionKind::Unban };
                key_use.action(kind).on_user(&user.id).write(&txn);
            }
            if let Some(OwnFields { name, avatar_url, metadata }) = fields.clone() {
                let columns = user::ActiveModel {
                    avatar_url: Set(avatar_url),
                    metadata: Set(Some(metadata.unwrap_or_default())),
                    ..named(name.as_deref())
                };
                txn.defer(
                    user::Entity::update_many().set(columns).filter(user::Column::UserKey.eq(user.key)),
                );
                index_name(&txn, user.key, name.as_deref());
            }
            Ok(())
        };
        self.database.transaction(put).await?;
        if is_restricted {
            self.refresh_restrictions().await?;
        }
        profiles(&self.database, caller, vec![id.clone()]).await?.pop().ok_or(Error::UserNotFound(id))
    }

    /// A profile that was read can be put back, so the fields that cannot change are accepted with their present values.
    async fn check_may_put(&self, caller: &Caller, id: &UserId, update: &ProfileUpdate) -> Result<()> {
        match caller.user() {
            Some(user) if user.id != *id => {
                return Err(Error::Forbidden(Reason::Role, "you can change only your own profile"));
            }
            Some(_) if !update.banned_until.is_keep() => {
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
        if update.id.as_ref().is_some_and(|given| given != id) {
            return Err(Error::invalid("id: differs from the id in the path"));
        }
        let names_own_tenant = caller.user().is_some() && !update.tenant.is_keep();
        if update.username.is_none() && !names_own_tenant {
            return Ok(());
        }
        let current = profiles(&self.database, caller, vec![id.clone()]).await?.pop();
        let (username, tenant) =
            current.map(|profile| (profile.username, profile.tenant)).unwrap_or_default();
        if update.username.is_some() && update.username != username {
            return Err(Error::invalid("username: it cannot be changed"));
        }
        if names_own_tenant && update.tenant.value() != tenant.0.as_ref() {
            return Err(Error::Forbidden(Reason::Role, "only the system may set `tenant`"));
        }
        Ok(())
    }
}
