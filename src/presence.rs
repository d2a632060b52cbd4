//! Ephemeral updates for connected users, which are never stored: who is online, and signals such as typing. Start at
//! [`PresenceTracker`] or [`Signals`].

mod read_signals;
mod signals;
mod stream_signals;
mod tracker;

pub use read_signals::ReadSignals;
pub use signals::{Signal, Signals};
pub use stream_signals::StreamSignals;
pub use tracker::{Presence, PresenceTracker, Watches, Watchlist};
