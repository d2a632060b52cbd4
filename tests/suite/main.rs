//! The black-box suite: the real binary, over real HTTP and WebSocket.
//!
//! It runs on SQLite, or unchanged on the profile that `TEST_PROFILE` names (`scripts/test-services`).
#![cfg(unix)]
// A test's future holds those of all its helpers.
#![recursion_limit = "256"]

mod support;

mod accounts;
mod amendments;
mod audit;
mod backup;
mod bad_input;
mod balancer;
mod bench;
mod budgets;
mod channels;
mod chaos;
mod commands;
mod contract;
mod control;
mod convergence;
mod conversations;
mod copy;
mod crashes;
mod delivery;
mod diagnostics;
mod erasure;
mod failover;
mod faults;
mod files;
mod group_replication;
mod growth;
mod jwks;
mod layers;
mod members;
mod messages;
mod operations;
mod outages;
mod outbox;
mod pages;
mod power_cut;
mod previous_release;
mod privacy;
mod rabbitmq;
mod reading;
mod readme;
mod redis;
mod redis_outages;
mod repair;
mod replay;
mod replicas;
mod revocation;
mod schema;
mod search;
mod signals;
mod sockets;
mod start_up;
mod sync;
mod telemetry;
mod threads;
mod tokens;
mod trace;
mod upgrade;
mod users;
mod versions;
mod visibility;
mod webhooks;
