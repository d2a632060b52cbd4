//! What an operator uses: commands, backups, upgrades and telemetry.

mod audit;
mod backup;
mod bench;
mod commands;
mod copy;
mod diagnostics;
mod health;
mod replay;
mod schema;
mod start_up;
mod telemetry;
mod trace;
mod upgrade;
