//! The black-box suite: the real binary, over real HTTP and WebSocket.
//!
//! It runs on SQLite, or unchanged on the profile that `TEST_PROFILE` names (`scripts/test-services`).
#![cfg(unix)]
// A test's future holds those of all its helpers.
#![recursion_limit = "256"]

mod support;

mod api;
mod cluster;
mod communities;
mod delivery;
mod faults;
mod operations;
mod repo;
mod streams;
