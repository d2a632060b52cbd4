//! Usernames and passwords, for an app that has no sign-in of its own. They end in the same tokens as any other.

mod logins;
mod passwords;
mod service;

pub use service::{Accounts, Credentials, Login, RefreshToken, username_of};
