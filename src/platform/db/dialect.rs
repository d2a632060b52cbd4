//! What differs between SQLite and MySQL in raw statements.

use std::time::Duration;

use sea_orm::{DbBackend, sea_query::Expr};
use serde::Serialize;
use utoipa::ToSchema;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum Dialect {
    Sqlite,
    MySql,
}

impl Dialect {
    pub fn pick<T>(self, sqlite: T, mysql: T) -> T {
        match self {
            Self::Sqlite => sqlite,
            Self::MySql => mysql,
        }
    }

    pub fn backend(self) -> DbBackend {
        self.pick(DbBackend::Sqlite, DbBackend::MySql)
    }

    /// The database's clock plus `delay`, for the query builder.
    pub fn now_plus(self, delay: Duration) -> Expr {
        sea_orm::ExprTrait::add(Expr::cust(self.now()), millis(delay))
    }

    /// The database's clock minus `age`, for the query builder.
    pub fn now_minus(self, age: Duration) -> Expr {
        sea_orm::ExprTrait::sub(Expr::cust(self.now()), millis(age))
    }

    /// The database's clock in milliseconds. Leases use it so that replicas' clocks need not agree.
    pub fn now(self) -> &'static str {
        self.pick(
            "CAST(unixepoch('subsec') * 1000 AS INTEGER)",
            "CAST(UNIX_TIMESTAMP(NOW(3)) * 1000 AS SIGNED)",
        )
    }

    /// SQLite needs no row locks: its transaction already excludes every other writer.
    pub fn for_update(self) -> &'static str {
        self.pick("", "FOR UPDATE")
    }

    pub fn for_update_skip_locked(self) -> &'static str {
        self.pick("", "FOR UPDATE SKIP LOCKED")
    }

    /// An index hint for locking reads. Without it, MySQL scans a small table and waits for locks on unrelated rows.
    pub fn by_primary_key(self) -> &'static str {
        self.pick("", "FORCE INDEX (PRIMARY)")
    }

    /// An index hint that goes after a table's name, and forces the planner to use the index `name`.
    pub fn by_index(self, name: &str) -> String {
        self.pick(format!("INDEXED BY {name}"), format!("FORCE INDEX ({name})"))
    }

    /// The function that gives the largest of its arguments.
    pub fn greatest(self) -> &'static str {
        self.pick("MAX", "GREATEST")
    }

    /// An inner join whose tables the planner may not reorder.
    pub fn join_in_order(self) -> &'static str {
        self.pick("CROSS JOIN", "STRAIGHT_JOIN")
    }

    /// The upsert clause of an INSERT. In `assignments`, `new(column)` is the value that was to be inserted.
    pub fn on_conflict(self, assignments: &str) -> String {
        match self {
            Self::Sqlite => {
                format!("ON CONFLICT DO UPDATE SET {}", assignments.replace("new(", "(excluded."))
            }
            Self::MySql => format!("ON DUPLICATE KEY UPDATE {}", assignments.replace("new(", "VALUES(")),
        }
    }
}

/// Converts a duration to milliseconds, the unit in which tables store times.
pub fn millis(time: Duration) -> i64 {
    time.as_millis().try_into().unwrap_or(i64::MAX)
}
