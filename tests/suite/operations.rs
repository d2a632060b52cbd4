//! What an operator uses: commands, backups, upgrades and telemetry.

mod audit;
mod backup;
mod bench;
mod buckets;
mod commands;
mod copy;
mod dependencies;
mod diagnostics;
mod health;
mod import;
mod platforms;
mod replay;
mod schema;
mod start_up;
mod telemetry;
mod trace;
mod upgrade;
