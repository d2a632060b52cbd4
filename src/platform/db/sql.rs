//! Raw SQL statements, and lists of keys for any statement.
//!
//! Each distinct length of a list needs its own prepared statement, which evicts another from the connection's cache,
//! and MySQL limits the number of prepared statements for the whole server. So lists of keys are padded to a power of
//! two.

use sea_orm::{
    DbErr, QueryTrait, Statement, Value,
    sea_query::{IntoValueTuple, OnConflict},
};

use super::dialect::Dialect;
use crate::model::Result;

pub const ROWS_PER_STATEMENT: usize = 256;
/// The placeholder for the list in [`Sql::among`], or for the conditions in [`Sql::for_any`].
const KEY_LIST: &str = "(..)";

/// A statement and its values. Build one with [`sql!`].
pub struct Sql {
    text: String,
    values: Vec<Value>,
    expansion: Expansion,
}

enum Expansion {
    Once,
    Among(Vec<Vec<Value>>),
    /// The text for one set of values, what goes between two such texts, and the sets.
    Joined(String, &'static str, Vec<Vec<Value>>),
    ForEach(Vec<Vec<Value>>),
}

/// Builds a statement, as in `sql!("SELECT {columns} FROM t WHERE a = ?", a)`. Use braces only for constants, and bind
/// every other value with `?`.
macro_rules! sql {
    ($text:literal $(, $value:expr)* $(,)?) => {
        $crate::platform::Sql::new(format!($text), vec![$($value.into()),*])
    };
}
pub(crate) use sql;

impl Sql {
    /// The batch size of [`Sql::for_any`] and [`Sql::for_each`], whose cost grows faster than the number of sets.
    pub const SETS_PER_STATEMENT: usize = 64;

    pub fn new(text: String, values: Vec<Value>) -> Self {
        Self { text, values, expansion: Expansion::Once }
    }

    /// Fills `IN (..)` with `keys`, which are distinct values or tuples. The `(..)` must come after every `?`.
    ///
    /// A long list runs as several statements, in the order given. An empty list runs no statement.
    pub fn among<K: IntoValueTuple>(self, keys: impl IntoIterator<Item = K>) -> Self {
        let keys = keys.into_iter().map(|key| key.into_value_tuple().into_iter().collect()).collect();
        Self { expansion: Expansion::Among(keys), ..self }
    }

    /// Fills `(..)` with a copy of `condition` for each set of values, joined by OR.
    ///
    /// Use it to read a range under each of many keys. MySQL uses a range scan only if both bounds are constants. The
    /// sets are padded with zeros, which must match no row.
    pub fn for_any<const N: usize>(select: String, condition: &'static str, sets: Vec<[i64; N]>) -> Self {
        let expansion = Expansion::Joined(condition.to_owned(), " OR ", values_of(sets));
        Self { text: select, values: Vec::new(), expansion }
    }

    /// Fills `(..)` with a derived table that has these columns, and a row for each set of values.
    ///
    /// Use it when the values are the keys of different tables. The sets are padded as for [`Sql::for_any`].
    pub fn from_table<const N: usize>(select: String, columns: [&str; N], sets: Vec<[i64; N]>) -> Self {
        let row = columns.map(|column| format!("CAST(? AS SIGNED) AS {column}")).join(", ");
        let expansion = Expansion::Joined(format!("SELECT {row}"), " UNION ALL ", values_of(sets));
        Self { text: select, values: Vec::new(), expansion }
    }

    /// Gives [`Sql::for_any`] the values of the `?`s that come before its `(..)`.
    pub fn with_values(self, values: Vec<Value>) -> Self {
        Self { values, ..self }
    }

    /// Like [`Sql::for_any`], but repeats the whole SELECT, so that each set has its own LIMIT. It costs much more.
    pub fn for_each<const N: usize>(select: String, sets: Vec<[i64; N]>) -> Self {
        Self { text: select, values: Vec::new(), expansion: Expansion::ForEach(values_of(sets)) }
    }

    pub(super) fn statements(self, dialect: Dialect) -> Vec<Statement> {
        let backend = dialect.backend();
        let repeated = |sets: &[Vec<Value>], text: &dyn Fn(usize) -> String| {
            let statement = |chunk: &[Vec<Value>]| {
                let count = chunk.len().next_power_of_two();
                let padded = chunk.iter().flatten().cloned().chain(std::iter::repeat(0_i64.into()));
                let values = self.values.iter().cloned().chain(padded.take(count * chunk[0].len()));
                Statement::from_sql_and_values(backend, text(count), values)
            };
            sets.chunks(Self::SETS_PER_STATEMENT).map(statement).collect()
        };
        let keys = match self.expansion {
            Expansion::Once => return vec![Statement::from_sql_and_values(backend, self.text, self.values)],
            Expansion::Among(keys) => keys,
            Expansion::Joined(one, separator, sets) => {
                let all = |count| format!("({})", vec![&*one; count].join(separator));
                return repeated(&sets, &|count| self.text.replacen(KEY_LIST, &all(count), 1));
            }
            Expansion::ForEach(sets) => {
                let one = format!("SELECT * FROM ({}) one", self.text);
                return repeated(&sets, &|count| vec![&*one; count].join(" UNION ALL "));
            }
        };
        let for_chunk = |chunk: &[Vec<Value>]| {
            let count = chunk.len().next_power_of_two();
            let width = chunk[0].len();
            let list = match (width, dialect) {
                (1, _) => placeholders(1, count),
                (_, Dialect::MySql) => format!("({})", placeholders(count, width)),
                // SQLite searches an index for row values only if they come from a SELECT.
                (_, Dialect::Sqlite) => format!("(SELECT * FROM (VALUES {}))", placeholders(count, width)),
            };
            let padded = chunk.iter().cycle().take(count).flatten();
            let values = self.values.iter().chain(padded).cloned();
            Statement::from_sql_and_values(backend, self.text.replacen(KEY_LIST, &list, 1), values)
        };
        keys.chunks(ROWS_PER_STATEMENT).map(for_chunk).collect()
    }
}

fn values_of<const N: usize>(sets: Vec<[i64; N]>) -> Vec<Vec<Value>> {
    sets.into_iter().map(|set| set.map(Value::from).into()).collect()
}

/// Returns a list of placeholders, such as `(?,?),(?,?)` for two rows of width two.
pub fn placeholders(rows: usize, width: usize) -> String {
    vec![format!("({})", vec!["?"; width].join(",")); rows].join(",")
}

/// A raw statement, or a query of sea-orm's builder.
pub trait IntoStatements {
    fn into_statements(self, dialect: Dialect) -> Vec<Statement>;
}

impl IntoStatements for Sql {
    fn into_statements(self, dialect: Dialect) -> Vec<Statement> {
        self.statements(dialect)
    }
}

impl<Q: QueryTrait> IntoStatements for Q {
    fn into_statements(self, dialect: Dialect) -> Vec<Statement> {
        vec![self.build(dialect.backend())]
    }
}

/// Splits keys into lists for `is_in`, each padded with repeats to a power of two. Returns no list if there are no
/// keys.
pub fn key_lists<K: Clone>(keys: impl IntoIterator<Item = K>) -> Vec<Vec<K>> {
    let padded = |keys: &[K]| keys.iter().cycle().take(keys.len().next_power_of_two()).cloned().collect();
    Vec::from_iter(keys).chunks(ROWS_PER_STATEMENT).map(padded).collect()
}

/// Runs `select` for each of the [`key_lists`], and joins the rows.
pub async fn select_among<K: Clone, T, F>(keys: Vec<K>, mut select: impl FnMut(Vec<K>) -> F) -> Result<Vec<T>>
where
    F: Future<Output = Result<Vec<T>, DbErr>>,
{
    let mut rows = Vec::new();
    for keys in key_lists(keys) {
        rows.extend(select(keys).await?);
    }
    Ok(rows)
}

/// Makes an insert do nothing where a row with the same values in these unique columns exists.
pub fn keep_existing<C: sea_orm::ColumnTrait, const N: usize>(key: [C; N]) -> OnConflict {
    OnConflict::columns(key).do_nothing_on(key).to_owned()
}
