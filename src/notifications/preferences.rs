//! When and how each user wants to be notified.

use std::{collections::HashMap, sync::Arc};

use jiff::{civil::Time, tz::TimeZone};
use sea_orm::{ColumnTrait, EntityTrait, QueryFilter, Set};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{
    cluster::{FeatureGate, NOTIFICATIONS},
    identity::lock_users,
    model::{Error, NotifyLevel, Patch, Result, Timestamp, UserKey},
    platform::{Conn, Database, Txn, select_among},
    schema::notification_preference as row,
};

#[derive(Clone, Serialize, ToSchema)]
#[schema(as = NotificationPreferences)]
pub struct Preferences {
    /// A conversation's own `notify` takes its place.
    pub(super) level: NotifyLevel,
    /// Without it, a notification has no text and no names.
    pub(super) preview: bool,
    #[schema(required)]
    pub(super) paused_until: Option<Timestamp>,
    #[schema(required)]
    pub(super) quiet_hours: Option<QuietHours>,
}

impl Default for Preferences {
    fn default() -> Self {
        Self { level: NotifyLevel::All, preview: true, paused_until: None, quiet_hours: None }
    }
}

/// A time of each day without notifications. It may span midnight.
#[derive(Clone, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct QuietHours {
    /// Like `22:00`. It is included, and `to` is not.
    from: String,
    to: String,
    /// Like `Europe/Berlin`.
    time_zone: String,
}

impl QuietHours {
    fn parse(&self) -> Result<(Time, Time, TimeZone)> {
        let time = |field, text: &str| {
            let time = Time::strptime("%H:%M", text.trim());
            time.map_err(|_| {
                Error::invalid(format!("quiet_hours.{field}: expected a time from 00:00 to 23:59"))
            })
        };
        let zone = TimeZone::get(self.time_zone.trim()).ok().filter(|zone| !zone.is_unknown());
        let zone =
            zone.ok_or_else(|| Error::invalid("quiet_hours.time_zone: expected a name like Europe/Berlin"))?;
        Ok((time("from", &self.from)?, time("to", &self.to)?, zone))
    }

    /// Returns them in their usual spelling.
    fn check(self) -> Result<Self> {
        let (from, to, zone) = self.parse()?;
        if from == to {
            return Err(Error::invalid(
                "quiet_hours: `from` and `to` must differ; for a whole day, set `level` to none",
            ));
        }
        let [from, to] = [from, to].map(|time| time.strftime("%H:%M").to_string());
        Ok(Self { from, to, time_zone: zone.iana_name().unwrap_or("UTC").to_owned() })
    }

    pub(super) fn hold_at(&self, at: Timestamp) -> bool {
        let (Ok((from, to, zone)), Ok(at)) = (self.parse(), jiff::Timestamp::from_millisecond(at.millis()))
        else {
            return false;
        };
        let time = zone.to_datetime(at).time();
        if from < to { (from..to).contains(&time) } else { !(to..from).contains(&time) }
    }
}

/// An absent field stays as it is, and `null` returns it to its default.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(as = NotificationPreferencesUpdate)]
pub struct PreferencesUpdate {
    #[serde(default)]
    #[schema(value_type = Option<NotifyLevel>)]
    level: Patch<NotifyLevel>,
    #[serde(default)]
    #[schema(value_type = Option<bool>)]
    preview: Patch<bool>,
    #[serde(default)]
    #[schema(value_type = Option<Timestamp>)]
    paused_until: Patch<Timestamp>,
    #[serde(default)]
    #[schema(value_type = Option<QuietHours>)]
    quiet_hours: Patch<QuietHours>,
}

pub struct PreferenceStore {
    pub database: Database,
    pub features: Arc<FeatureGate>,
}

impl PreferenceStore {
    pub async fn get(&self, user: UserKey) -> Result<Preferences> {
        Ok(preferences_of(&self.database, vec![user]).await?.remove(&user).unwrap_or_default())
    }

    pub async fn update(&self, user: UserKey, update: PreferencesUpdate) -> Result<Preferences> {
        self.features.require(NOTIFICATIONS, "notification preferences")?;
        let PreferencesUpdate { level, preview, paused_until, quiet_hours } = &update;
        let quiet_hours = &quiet_hours.clone().try_map(QuietHours::check)?;
        let update = |txn: Txn| async move {
            lock_users(&txn, [user]).await?;
            let old = preferences_of(&txn, vec![user]).await?.remove(&user).unwrap_or_default();
            let default = Preferences::default();
            let new = Preferences {
                level: level.clone().apply(Some(old.level)).unwrap_or(default.level),
                preview: preview.clone().apply(Some(old.preview)).unwrap_or(default.preview),
                paused_until: paused_until.clone().apply(old.paused_until),
                quiet_hours: quiet_hours.clone().apply(old.quiet_hours),
            };
            let hours = new.quiet_hours.as_ref().map(|hours| serde_json::json!(hours).to_string());
            txn.defer(row::Entity::delete_many().filter(row::Column::UserKey.eq(user)));
            txn.defer(row::Entity::insert(row::ActiveModel {
                user_key: Set(user),
                level: Set(new.level),
                preview: Set(new.preview),
                paused_until: Set(new.paused_until),
                quiet_hours: Set(hours),
            }));
            Ok(new)
        };
        self.database.transaction(update).await
    }

    pub async fn erase(&self, user: UserKey) -> Result<()> {
        let erase = |txn: Txn| async move { Ok(row::Entity::delete_by_id(user).exec(&txn).await?) };
        self.database.transaction(erase).await.map(drop)
    }
}

/// Leaves out the users who have never changed theirs.
pub async fn preferences_of(conn: &Conn, users: Vec<UserKey>) -> Result<HashMap<UserKey, Preferences>> {
    let among = |users| row::Entity::find().filter(row::Column::UserKey.is_in(users)).all(conn);
    let decode = |row::Model { user_key, level, preview, paused_until, quiet_hours }| {
        let quiet_hours = quiet_hours.and_then(|json: String| serde_json::from_str(&json).ok());
        (user_key, Preferences { level, preview, paused_until, quiet_hours })
    };
    Ok(select_among(users, among).await?.into_iter().map(decode).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quiet_hours_follow_the_users_clock_over_midnight_and_summer_time() {
        for (from, to, at, holds) in [
            ("22:00", "07:00", "2030-01-31T21:00:00Z", true),
            ("22:00", "07:00", "2030-01-31T20:59:59Z", false),
            ("22:00", "07:00", "2030-07-31T20:00:00Z", true),
            ("22:00", "07:00", "2030-01-31T05:59:59Z", true),
            ("22:00", "07:00", "2030-01-31T06:00:00Z", false),
            ("9:00", "17:00", "2030-01-31T08:00:00Z", true),
            ("9:00", "17:00", "2030-01-31T16:00:00Z", false),
        ] {
            let hours = QuietHours { from: from.into(), to: to.into(), time_zone: "europe/berlin".into() };
            let at = Timestamp::from_millis(at.parse::<jiff::Timestamp>().unwrap().as_millisecond());
            assert_eq!(hours.check().unwrap().hold_at(at), holds, "{from} to {to} at {at:?}");
        }
    }
}
