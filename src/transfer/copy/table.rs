//! Describes any table of the schema, and builds the statements that read and write a key range (a "stretch") of it.
//! Every value is handled as an integer or as bytes.

use anyhow::{Context, Result};
use sea_orm::Value;
use sqlx::{ColumnIndex, Decode, MySqlConnection, Type};

use crate::{
    platform::{Dialect, StateKey, mysql_literal},
    transfer::sqlite_file::SqliteFile,
};

/// Tables that are not copied, because they describe the database itself or its running servers.
const LEFT_OUT: [&str; 5] = ["tidings_migrations", "replicas", "leases", "commit_counters", "lost_commits"];

pub struct Table {
    pub name: String,
    /// The primary key's columns come first.
    columns: Vec<(String, ColumnKind)>,
    key_length: usize,
}

#[derive(Clone, Copy, PartialEq)]
enum ColumnKind {
    Integer,
    Text,
    Blob,
}

#[derive(PartialEq)]
pub struct TableRow(Vec<Value>);

impl TableRow {
    pub fn bytes(&self) -> usize {
        self.0.iter().map(|value| if let Value::Bytes(Some(bytes)) = value { bytes.len() } else { 8 }).sum()
    }
}

impl Table {
    /// Returns the tables to copy. The list comes from MySQL, since SQLite has extra tables of its own.
    pub async fn all(source: &SqliteFile, target: &mut MySqlConnection) -> Result<Vec<Self>> {
        let columns = "SELECT CAST(c.table_name AS CHAR), CAST(c.column_name AS CHAR), CAST(k.ordinal_position AS SIGNED) \
             FROM information_schema.columns c LEFT JOIN information_schema.key_column_usage k \
             ON k.table_schema = DATABASE() AND k.table_name = c.table_name AND k.column_name = c.column_name \
             AND k.constraint_name = 'PRIMARY' WHERE c.table_schema = DATABASE() \
             ORDER BY c.table_name, k.ordinal_position IS NULL, k.ordinal_position, c.ordinal_position";
        let columns: Vec<(String, String, Option<i64>)> = sqlx::query_as(columns).fetch_all(target).await?;
        let kinds = "SELECT t.name, c.name, c.type FROM sqlite_schema t, pragma_table_info(t.name) c WHERE t.type = 'table'";
        let kinds = source.rows::<(String, String, String)>(kinds.to_owned()).await?;

        let column = |(table, name, _): &(String, String, _)| {
            let found = kinds.iter().find(|known| (&known.0, &known.1) == (table, name));
            let kind = match &*found.with_context(|| format!("{table}.{name} is not of Tidings' schema"))?.2 {
                "INTEGER" => ColumnKind::Integer,
                "TEXT" => ColumnKind::Text,
                _ => ColumnKind::Blob,
            };
            Ok((name.clone(), kind))
        };
        let table = |own: &[(String, String, Option<i64>)]| {
            let key_length = own.iter().filter(|column| column.2.is_some()).count();
            Ok(Self {
                name: own[0].0.clone(),
                columns: own.iter().map(column).collect::<Result<_>>()?,
                key_length,
            })
        };
        columns.chunk_by(|a, b| a.0 == b.0).filter(|own| !LEFT_OUT.contains(&&*own[0].0)).map(table).collect()
    }

    pub fn decode<'row, R>(&self, row: &'row R) -> Result<TableRow>
    where
        R: sqlx::Row,
        usize: ColumnIndex<R>,
        i64: Decode<'row, R::Database> + Type<R::Database>,
        Vec<u8>: Decode<'row, R::Database> + Type<R::Database>,
    {
        let value = |(at, (_, kind)): (usize, &(String, ColumnKind))| match kind {
            ColumnKind::Integer => row.try_get::<Option<i64>, _>(at).map(Value::from),
            ColumnKind::Text | ColumnKind::Blob => row.try_get::<Option<Vec<u8>>, _>(at).map(Value::from),
        };
        Ok(TableRow(self.columns.iter().enumerate().map(value).collect::<Result<_, _>>()?))
    }

    pub fn select(
        &self,
        dialect: Dialect,
        after: Option<&TableRow>,
        through: Option<&TableRow>,
        limit: usize,
    ) -> String {
        let all = self.names(self.columns.len());
        let key = self.names(self.key_length);
        format!("SELECT {all} FROM {} ORDER BY {key} LIMIT {limit}", self.stretch(dialect, after, through))
    }

    /// Returns `table WHERE condition` for the rows with keys in `(after, through]`. The copy's own markers are left
    /// out.
    pub fn stretch(&self, dialect: Dialect, after: Option<&TableRow>, through: Option<&TableRow>) -> String {
        let own = (self.name == "server_state").then(|| {
            format!("name NOT IN ('{}', '{}')", StateKey::CopyingFrom.name(), StateKey::MovedTo.name())
        });
        let ends = [
            after.map(|row| self.compare(dialect, ">", row)),
            through.map(|row| self.compare(dialect, "<=", row)),
        ];
        let conditions = Vec::from_iter(ends.into_iter().chain([own, Some("1 = 1".to_owned())]).flatten());
        format!("{} WHERE {}", self.name, conditions.join(" AND "))
    }

    /// Builds the statement that writes `rows`. `REPLACE` deletes any row from an earlier run that has one of their
    /// unique values. That row is written again when the copy reaches its key range.
    pub fn replace(&self, rows: &[TableRow]) -> Option<String> {
        let list = |row: &TableRow| format!("({})", Vec::from_iter(row.0.iter().map(literal)).join(","));
        let values = Vec::from_iter(rows.iter().map(list)).join(",");
        (!rows.is_empty()).then(|| {
            format!("REPLACE INTO {} ({}) VALUES {values}", self.name, self.names(self.columns.len()))
        })
    }

    fn names(&self, count: usize) -> String {
        Vec::from_iter(self.columns[..count].iter().map(|(name, _)| format!("`{name}`"))).join(", ")
    }

    /// Builds a comparison of the primary key with that of `row`, in the only form that the dialect's planner turns
    /// into a range scan.
    fn compare(&self, dialect: Dialect, sign: &str, row: &TableRow) -> String {
        let key = self.columns.iter().zip(&row.0).take(self.key_length);
        if dialect == Dialect::Sqlite {
            let typed = |((_, kind), value): (&(String, ColumnKind), _)| match kind {
                ColumnKind::Text => format!("CAST({} AS TEXT)", literal(value)),
                _ => literal(value),
            };
            return format!(
                "({}) {sign} ({})",
                self.names(self.key_length),
                Vec::from_iter(key.map(typed)).join(", ")
            );
        }
        let strict = sign.trim_end_matches('=');
        key.rev().fold(String::new(), |rest, ((name, _), value)| match literal(value) {
            value if rest.is_empty() => format!("`{name}` {sign} {value}"),
            value => format!("(`{name}` {strict} {value} OR `{name}` = {value} AND {rest})"),
        })
    }
}

/// Formats a value as a MySQL literal, which SQLite accepts too.
fn literal(value: &Value) -> String {
    let mut text = String::new();
    mysql_literal(value, &mut text);
    text
}
