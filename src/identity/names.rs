//! Stores a user's name together with the forms under which it is searched.

use sea_orm::{ColumnTrait, EntityTrait, QueryFilter, Set};

use crate::{
    model::UserKey,
    platform::Txn,
    schema::{name_term, user},
    text::{Folded, caseless},
};

/// The width of `users.name_folded`.
pub const FOLDED_BYTES: usize = 128;
/// A name in a script without spaces has about two terms for each character. No real name has this many.
const TERMS_MAX: usize = 256;

/// The start of a name without its case, as `users.name_folded` holds it.
pub fn name_prefix(name: &str) -> String {
    let mut folded = caseless(name);
    folded.truncate(folded.floor_char_boundary(FOLDED_BYTES));
    folded
}

/// The columns of `users` that hold a name. Whoever writes them must also call [`index_name`].
pub fn named(name: Option<&str>) -> user::ActiveModel {
    user::ActiveModel {
        name: Set(name.map(str::to_owned)),
        name_folded: Set(name.map(name_prefix)),
        ..Default::default()
    }
}

/// Replaces the user's search terms. The transaction must have locked or written the user's row.
pub fn index_name(txn: &Txn, user: UserKey, name: Option<&str>) {
    txn.defer(name_term::Entity::delete_many().filter(name_term::Column::UserKey.eq(user)));
    let terms = Folded::new(name.unwrap_or_default()).terms().into_iter().take(TERMS_MAX);
    txn.defer_inserts(
        terms.map(|term| name_term::ActiveModel { user_key: Set(user), term: Set(term) }),
        None,
    );
}
