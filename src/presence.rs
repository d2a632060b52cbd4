//! What connected users are told at once and is never stored: who is online, and signals such as typing.

mod signals;
mod tracker;

pub use signals::{Signal, Signals};
pub use tracker::{Presence, PresenceTracker, Watches, Watchlist};
