//! What an app sees: routes, frames, webhooks and their limits.

mod accounts;
mod amendments;
mod bad_input;
mod budgets;
mod contract;
mod control;
mod conversations;
mod erasure;
mod files;
mod growth;
mod jwks;
mod members;
pub mod messages;
mod pages;
mod privacy;
mod reading;
mod revocation;
mod search;
mod signals;
mod sockets;
mod sync;
mod threads;
mod tokens;
mod user_tables;
mod users;
mod visibility;
mod webhooks;
