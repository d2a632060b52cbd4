//! Built-in accounts with usernames and passwords, for an app that has no sign-in of its own. A login yields an
//! ordinary user token. Start at [`Accounts`].

mod logins;
mod password_change;
mod passwords;
mod service;
mod usernames;

pub use password_change::PasswordChange;
pub use service::{Accounts, Credentials, Login, RefreshToken};
pub use usernames::{find_account, skeletons};
