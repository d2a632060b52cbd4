//! Case folding of names, for case-insensitive search and comparison.

use sea_orm::Set;

use crate::schema::user;

/// The width of `users.name_folded`.
pub const FOLDED_BYTES: usize = 128;

pub fn fold(name: &str) -> String {
    // Fold each character separately. `str::to_lowercase` treats a final sigma specially, which would break prefix
    // search.
    let mut folded: String = name.chars().flat_map(char::to_uppercase).flat_map(char::to_lowercase).collect();
    folded.truncate(folded.floor_char_boundary(FOLDED_BYTES));
    folded
}

/// The columns of `users` that hold a name.
pub fn named(name: Option<&str>) -> user::ActiveModel {
    user::ActiveModel {
        name: Set(name.map(str::to_owned)),
        name_folded: Set(name.map(fold)),
        ..Default::default()
    }
}
