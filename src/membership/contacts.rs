//! Contacts between users. Each user has a row for their own side, and gets `contact.updated` when it changes.

mod pair;
mod service;

pub use pair::{Pair, check_are_contacts};
pub use service::{Contact, ContactQuery, Contacts};
