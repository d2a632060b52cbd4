//! The crash matrices of `docs/guarantees.md`. Each case runs with the sweep off, and looks at what the client
//! got, at the jobs in SQL, and at the ledger.
//!
//! A release build has no fault points, so run them in a debug build.

mod ack;
mod cache;
mod forward;
mod lease;
mod message;
mod outbox;
mod push;
mod redis;
mod rig;
mod write;
