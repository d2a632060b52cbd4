//! The list of migrations, each with its up and down scripts and the data that would block rolling it back.

use std::{fmt, str::FromStr};

use anyhow::{Context, Error, Result, ensure};
use sqlx::AssertSqlSafe;

use crate::platform::db::state::StateKey;

pub struct Migration {
    /// The first release that includes this migration.
    release: &'static str,
    pub up: Scripts,
    /// On MySQL, its statements undo those of `up` one for one, from the last to the first.
    pub down: Scripts,
    /// Features that the previous version cannot handle, and that therefore block a rollback. Each has a query that
    /// returns a row if the feature is in use.
    pub obstacles: &'static [(&'static str, &'static str)],
}

pub struct Scripts {
    pub sqlite: &'static str,
    mysql: &'static str,
}

impl Scripts {
    pub fn mysql_statements(&self) -> Vec<&'static str> {
        self.mysql.split_inclusive(';').filter(|statement| statement.ends_with(';')).collect()
    }
}

macro_rules! scripts {
    ($file:literal) => {
        Scripts {
            sqlite: include_str!(concat!("../../../../migrations/sqlite/", $file)),
            mysql: include_str!(concat!("../../../../migrations/mysql/", $file)),
        }
    };
}

/// Version N is entry N - 1. A released entry is never edited.
const MIGRATIONS: &[Migration] = &[
    Migration {
        release: "0.1.0",
        up: scripts!("0001_initial.sql"),
        // There is no earlier release to go back to.
        down: Scripts { sqlite: "", mysql: "" },
        obstacles: &[],
    },
    Migration {
        release: "0.2.0",
        up: scripts!("0002_failover.sql"),
        down: scripts!("0002_failover.down.sql"),
        obstacles: &[(
            "event types that version 0.1.0 cannot read",
            "SELECT 1 FROM events WHERE type > 17 UNION ALL SELECT 1 FROM private_events WHERE type > 17 LIMIT 1",
        )],
    },
    Migration {
        release: "0.2.0",
        up: scripts!("0003_bounds.sql"),
        down: scripts!("0003_bounds.down.sql"),
        obstacles: &[(
            "a dissolved conversation that a running server has yet to clear away",
            "SELECT 1 FROM dissolutions LIMIT 1",
        )],
    },
    Migration {
        release: "0.2.0",
        up: scripts!("0004_text.sql"),
        down: scripts!("0004_text.down.sql"),
        obstacles: &[],
    },
    Migration {
        release: "0.2.0",
        up: scripts!("0005_control.sql"),
        down: scripts!("0005_control.down.sql"),
        obstacles: &[
            (
                "tenants, which an older version would not keep apart",
                "SELECT 1 FROM users WHERE tenant <> '' UNION ALL SELECT 1 FROM conversations WHERE tenant <> '' LIMIT 1",
            ),
            (
                "messages that expire, or that have expired or been purged",
                "SELECT 1 FROM expiries UNION ALL SELECT 1 FROM conversations WHERE purged_at IS NOT NULL \
                 UNION ALL SELECT 1 FROM conversation_heads WHERE message_ttl_seconds IS NOT NULL OR has_expired = 1 LIMIT 1",
            ),
        ],
    },
    Migration {
        release: "0.2.0",
        up: scripts!("0006_notifications.sql"),
        down: scripts!("0006_notifications.down.sql"),
        obstacles: &[],
    },
    Migration {
        release: "0.2.0",
        up: scripts!("0007_import.sql"),
        down: scripts!("0007_import.down.sql"),
        obstacles: &[("imported history", "SELECT 1 FROM imported_messages LIMIT 1")],
    },
    Migration {
        release: "0.2.0",
        up: scripts!("0008_communities.sql"),
        down: scripts!("0008_communities.down.sql"),
        obstacles: &[
            (
                "bans or slow mode, which an older version would not enforce",
                "SELECT 1 FROM bans UNION ALL SELECT 1 FROM member_purges \
                 UNION ALL SELECT 1 FROM conversation_heads WHERE slow_mode_seconds > 0 LIMIT 1",
            ),
            (
                "reports, contacts or forwarded messages",
                "SELECT 1 FROM reports UNION ALL SELECT 1 FROM contacts UNION ALL SELECT 1 FROM forwards LIMIT 1",
            ),
            (
                "open conversations, invites, or a conversation's description or picture",
                "SELECT 1 FROM invites UNION ALL SELECT 1 FROM conversations \
                 WHERE join_rule <> 1 OR COALESCE(description, avatar_url) IS NOT NULL LIMIT 1",
            ),
        ],
    },
    Migration {
        release: "0.2.0",
        up: scripts!("0009_streams.sql"),
        down: scripts!("0009_streams.down.sql"),
        obstacles: &[(
            "a streamed message that a running server has yet to end",
            "SELECT 1 FROM streams LIMIT 1",
        )],
    },
];

/// A version of the schema that this build knows.
#[derive(Clone, Copy, PartialEq)]
pub struct SchemaVersion(pub i64);

impl SchemaVersion {
    pub const LATEST: Self = Self(MIGRATIONS.len() as i64);

    /// The migrations to apply to a schema at version `finished`, in order and with their versions.
    pub(super) fn ups(self, finished: i64) -> impl Iterator<Item = (i64, &'static Migration)> {
        (finished + 1..=self.0).map(numbered)
    }

    /// The migrations to undo on a schema at version `begun`, newest first and with their versions.
    pub(super) fn downs(self, begun: i64) -> impl Iterator<Item = (i64, &'static Migration)> {
        (self.0 + 1..=begun).rev().map(numbered)
    }
}

fn numbered(version: i64) -> (i64, &'static Migration) {
    (version, &MIGRATIONS[version as usize - 1])
}

/// Parses a release such as `0.1.0`, or a schema version number.
impl FromStr for SchemaVersion {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let text = text.trim().trim_start_matches('v');
        // Match on major and minor only, since a patch release has no migrations. A release can have several, so take
        // the last.
        let series = |release: &str| Vec::from_iter(release.split('.').take(2).map(str::to_owned));
        let by_release = MIGRATIONS.iter().rposition(|migration| series(migration.release) == series(text));
        let by_number = text.parse().ok().filter(|number| (1..=Self::LATEST.0).contains(number));
        by_release.map(|index| index as i64 + 1).or(by_number).map(Self).with_context(|| {
            let mut releases = Vec::from_iter(MIGRATIONS.iter().map(|migration| migration.release));
            releases.dedup();
            format!(
                "expected a release ({}), or a schema version from 1 to {}",
                releases.join(", "),
                Self::LATEST
            )
        })
    }
}

impl fmt::Display for SchemaVersion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

pub fn check_known(version: i64) -> Result<()> {
    ensure!(
        version <= SchemaVersion::LATEST.0,
        "its schema is version {version}, newer than this build of tidings, which knows versions up to {}; \
         run the newer build, or use it to go back with `tidings migrate --to {}`",
        SchemaVersion::LATEST,
        env!("CARGO_PKG_VERSION")
    );
    Ok(())
}

pub fn obstacle(feature: &str, target: SchemaVersion) -> Error {
    anyhow::anyhow!(
        "it cannot go back to schema version {target}, because it holds {feature}; nothing was changed"
    )
}

/// The statements that a rollback runs first. They record the rollback, so that a newer replica that was only frozen
/// exits, and they clear the feature level, so that the replicas that start next agree on it again.
pub fn note_rollback(target: SchemaVersion) -> AssertSqlSafe<String> {
    let level = StateKey::FeatureLevel.name();
    let rollback = StateKey::RolledBackTo.name();
    AssertSqlSafe(format!(
        "REPLACE INTO server_state (name, value) VALUES ('{rollback}', '{target}'); \
         DELETE FROM server_state WHERE name = '{level}'"
    ))
}

/// The statement that ends every migration run. It deletes the record of a rollback to any version other than `target`,
/// which this run has superseded.
pub fn forget_rollback(target: SchemaVersion) -> AssertSqlSafe<String> {
    let rollback = StateKey::RolledBackTo.name();
    AssertSqlSafe(format!("DELETE FROM server_state WHERE name = '{rollback}' AND value <> '{target}'"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_later_migration_has_a_way_down_for_each_statement() {
        for Migration { up, down, .. } in &MIGRATIONS[1..] {
            assert_eq!(down.mysql_statements().len(), up.mysql_statements().len());
            assert!(!down.sqlite.is_empty());
        }
    }

    #[test]
    fn a_version_is_a_release_or_a_number() {
        let parse = |text: &str| text.parse::<SchemaVersion>().ok().map(|version| version.0);
        for first in ["0.1.0", "v0.1.0", "0.1", "0.1.3", "1"] {
            assert_eq!(parse(first), Some(1), "{first}");
        }
        assert_eq!(parse(env!("CARGO_PKG_VERSION")), Some(SchemaVersion::LATEST.0));
        for unknown in ["0", "99", "0.0.1", "9.1.0", "", "latest"] {
            assert_eq!(parse(unknown), None, "{unknown}");
        }
    }
}
