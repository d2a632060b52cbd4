//! What users show of themselves. Who may look at whom is `membership`'s question.

use sea_orm::FromQueryResult;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{Identity, lock_users, restrictions::restrict};
use crate::{
    model::{
        Caller, Cursor, Error, Limit, Metadata, Page, Patch, RawMetadata, Reason, Result, Timestamp, UserId,
        UserKey, check_size,
    },
    platform::{Txn, sql},
};

/// The width of `users.name_folded`.
const FOLDED_BYTES: usize = 128;

#[derive(Clone, Debug, Serialize, ToSchema, FromQueryResult)]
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

fn columns(caller: &Caller) -> String {
    let ban = if caller.user().is_some() { "NULL" } else { "banned_until" };
    format!(
        "user_key, user_id AS id, name, avatar_url, COALESCE(metadata, '{{}}') AS metadata, {ban} AS banned_until"
    )
}

impl Identity {
    /// In no set order, leaving out ids that are nobody's.
    pub async fn profiles(
        &self,
        caller: &Caller,
        ids: impl IntoIterator<Item = UserId>,
    ) -> Result<Vec<Profile>> {
        let columns = columns(caller);
        self.database
            .rows(sql!("SELECT {columns} FROM users WHERE erased_at IS NULL AND user_id IN (..)").among(ids))
            .await
    }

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
        let (limits, name, avatar_url) = (&self.settings.limits, update.name, update.avatar_url);
        check_size("name", name.as_ref().map_or(0, String::len), limits.name_bytes.get())?;
        check_size("avatar_url", avatar_url.as_ref().map_or(0, String::len), limits.url_bytes.get())?;
        let metadata = update.metadata.map(|raw| raw.check(limits)).transpose()?.unwrap_or_default();

        let user_key = self.ensure_one(id.clone(), None).await?.key;
        let profile = &Profile { user_key, id, name, avatar_url, metadata, banned_until: None };
        let put = |txn: Txn| async move {
            if let Some(until) = ban {
                restrict(&txn, user_key, "banned_until = ?", [until.into()]).await?;
            }
            lock_users(&txn, [user_key]).await?;
            if only_ban { Ok(()) } else { store(&txn, profile).await }
        };
        self.database.transaction(put).await?;
        if ban.is_some() {
            self.refresh_restrictions().await?;
        }
        self.profiles(caller, [profile.id.clone()])
            .await?
            .pop()
            .ok_or_else(|| Error::UserNotFound(profile.id.clone()))
    }

    /// Users whose id starts with `prefix`, or whose name does in any case, oldest first.
    pub async fn search(
        &self,
        caller: &Caller,
        prefix: &str,
        cursor: Option<&Cursor>,
        limit: Limit,
    ) -> Result<Page<Profile>> {
        if caller.user().is_some() && !self.settings.users_may.search_users {
            return Err(Error::Forbidden(Reason::Setting, "this app does not let users search for users"));
        }
        if prefix.is_empty() || prefix.len() > FOLDED_BYTES {
            return Err(Error::invalid(format!("q: must have 1 to {FOLDED_BYTES} bytes")));
        }
        // A range, unlike LIKE, has no wildcards to escape and uses the index on both dialects.
        let end = |prefix: &str| format!("{prefix}{}", char::MAX);
        let columns = columns(caller);
        let query = sql!(
            "SELECT {columns} FROM users \
             WHERE (user_id BETWEEN ? AND ? OR name_folded BETWEEN ? AND ?) AND erased_at IS NULL AND user_key + 0 > ? \
             ORDER BY user_key + 0 LIMIT ?",
            prefix,
            end(prefix),
            fold(prefix),
            end(&fold(prefix)),
            Cursor::position::<i64>(cursor)?.unwrap_or(0),
            limit.probe(),
        );
        let rows: Vec<Profile> = self.database.rows(query).await?;
        Ok(Page::from_probe(rows, limit, |profile| profile.user_key.0, |profile| profile))
    }
}

async fn store(txn: &Txn, profile: &Profile) -> Result<()> {
    let update = sql!(
        "UPDATE users SET name = ?, name_folded = ?, avatar_url = ?, metadata = ? WHERE user_key = ?",
        profile.name.clone(),
        profile.name.as_deref().map(fold),
        profile.avatar_url.clone(),
        profile.metadata.clone(),
        profile.user_key,
    );
    txn.execute(update).await.map(drop)
}

pub(super) fn fold(name: &str) -> String {
    // Letter by letter: `str::to_lowercase` treats a final sigma differently, and a prefix would miss.
    let mut folded: String = name.chars().flat_map(char::to_uppercase).flat_map(char::to_lowercase).collect();
    folded.truncate(folded.floor_char_boundary(FOLDED_BYTES));
    folded
}
