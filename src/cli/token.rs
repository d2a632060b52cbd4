//! `tidings token`: signs a token for a user.

use anyhow::Result;

use super::output::print;
use crate::{client::local_keys, config::Settings, model::UserId};

#[derive(clap::Args)]
pub struct Arguments {
    /// The user's id. They exist from the first time that they use a token.
    user: UserId,
    /// The user's name, if they are new
    #[arg(long)]
    name: Option<String>,
    /// How long the token lasts [default: a day]
    #[arg(long, value_name = "SECONDS")]
    ttl: Option<u64>,
}

/// Needs the JWT secret only: no server and no database.
pub fn run(settings: &Settings, arguments: Arguments) -> Result<()> {
    print(local_keys(settings)?.issue(&arguments.user, arguments.name.as_deref(), arguments.ttl)?.token)
}
