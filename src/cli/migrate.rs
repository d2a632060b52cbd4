//! `tidings migrate`: upgrades or downgrades the database schema.

use anyhow::Result;

use super::output::print;
use crate::{
    config::Settings,
    platform::{Database, SchemaVersion, migrate_to, open_existing},
};

#[derive(clap::Args)]
pub struct Arguments {
    /// A release such as 0.1.0, or a schema version. To go back, first stop every replica that is newer
    #[arg(long, value_name = "VERSION")]
    to: Option<SchemaVersion>,
}

pub async fn run(settings: &Settings, Arguments { to }: Arguments) -> Result<()> {
    let version = to.unwrap_or(SchemaVersion::LATEST);
    // A downgrade must not create a database. With a wrong path or URL it would succeed, and the operator would believe
    // that the real database had been rolled back.
    let database = if version == SchemaVersion::LATEST {
        Database::open(settings).await?
    } else {
        open_existing(settings).await?
    };
    migrate_to(&database, version).await?;
    database.close().await;
    print(format_args!("{} is at schema version {version}.", database.location()))
}
