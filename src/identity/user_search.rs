//! Finds users by the start of their id or of their name, or by the words of their name.

use std::collections::BTreeSet;

use sea_orm::Value;

use super::{
    Identity,
    names::{FOLDED_BYTES, name_prefix},
    profiles::{Profile, profiles_by},
    tenants::reachable_by,
};
use crate::{
    model::{Caller, Cursor, Error, Limit, Page, Reason, Result, UserKey},
    platform::Sql,
    schema::user,
    text::{Query, Term, end_of},
};

/// How many of a query's terms narrow the candidates in SQL. Each candidate's name is then checked against the rest.
const TERMS_IN_SQL: usize = 3;

impl Identity {
    /// Returns a page of matching users, oldest first.
    pub async fn search(
        &self,
        caller: &Caller,
        text: &str,
        cursor: Option<&Cursor>,
        limit: Limit,
    ) -> Result<Page<Profile>> {
        if caller.user().is_some() && !self.settings.users_may.search_users {
            return Err(Error::Forbidden(Reason::Setting, "this app does not let users search for users"));
        }
        if text.is_empty() || text.len() > FOLDED_BYTES {
            return Err(Error::invalid(format!("q: must have 1 to {FOLDED_BYTES} bytes")));
        }
        let after = Cursor::position::<UserKey>(cursor)?.unwrap_or_default();
        let query = Query::new(text);
        let by_start = BTreeSet::from_iter(
            self.database.tuples::<UserKey>(starting_with(caller, text, after, limit)).await?,
        );
        let mut candidates = by_start.clone();
        if let Some(by_words) = with_terms(caller, query.terms(), after, limit) {
            candidates.extend(self.database.tuples::<UserKey>(by_words).await?);
        }
        let Page { items: keys, next } = Page::from_probe(Vec::from_iter(candidates), limit, |key| *key);

        let mut users = profiles_by(&self.database, caller, user::Column::UserKey, keys).await?;
        users.retain(|user| {
            by_start.contains(&user.user_key) || user.name.as_deref().is_some_and(|name| query.is_in(name))
        });
        users.sort_by_key(|user| user.user_key);
        Ok(Page { items: users, next })
    }
}

/// Like [`with_terms`], it leaves other tenants out in SQL, since a page's cursor would otherwise reveal their users.
fn starting_with(caller: &Caller, text: &str, after: UserKey, limit: Limit) -> Sql {
    let name = name_prefix(text);
    let (is_reachable, reach) = reachable_by(caller.key(), "u");
    // The `+ 0` stops both query planners from scanning the primary key instead of the two ranges.
    let query = format!(
        "SELECT user_key FROM users u WHERE (user_id BETWEEN ? AND ? OR name_folded BETWEEN ? AND ?) \
         AND erased_at IS NULL AND ({is_reachable}) + 0 = 1 AND user_key + 0 > ? ORDER BY user_key + 0 LIMIT ?"
    );
    let ranges = [text.to_owned(), end_of(text), name.clone(), end_of(&name)].map(Value::from);
    Sql::new(query, ranges.into_iter().chain(reach).chain([after.into(), limit.probe().into()]).collect())
}

/// `None` if the query has no terms.
fn with_terms(caller: &Caller, mut terms: Vec<Term>, after: UserKey, limit: Limit) -> Option<Sql> {
    // The longest term is likely to be the rarest, so its range is the one that is read.
    terms.sort_by_key(|term| std::cmp::Reverse(term.text.len()));
    terms.truncate(TERMS_IN_SQL);
    let has = |table: &str| format!("({table}.term BETWEEN ? AND ? OR {table}.term BETWEEN ? AND ?)");
    let also =
        format!("AND EXISTS (SELECT 1 FROM name_terms o WHERE o.user_key = t.user_key AND {}) ", has("o"));
    let (is_reachable, reach) = reachable_by(caller.key(), "u");
    let query = format!(
        "SELECT DISTINCT t.user_key + 0 FROM name_terms t WHERE {} {}\
         AND (SELECT {is_reachable} FROM users u WHERE u.user_key = t.user_key) AND t.user_key + 0 > ? ORDER BY 1 LIMIT ?",
        has("t"),
        also.repeat(terms.len().checked_sub(1)?)
    );
    let values = terms
        .iter()
        .flat_map(|term| term.ranges().concat())
        .map(Value::from)
        .chain(reach)
        .chain([after.into(), limit.probe().into()]);
    Some(Sql::new(query, values.collect()))
}
