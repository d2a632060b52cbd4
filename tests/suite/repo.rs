//! Checks of the repository itself: its imports, and the commands in its docs.

mod imports;
mod readme;
