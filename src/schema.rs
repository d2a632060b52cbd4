//! A sea-orm entity for each table. The files in `migrations/` create the tables and explain their columns.
//!
//! Plain queries use these entities and the query builder. Raw SQL is for statements that depend on locks, an index or
//! a multi-row form that the entities cannot express: appending events, the visibility rule, and claiming jobs.
//! `platform/db/tests.rs` compares the entities with the migrated schema.
//!
//! On MySQL, text is stored in binary columns so that it compares byte for byte. The default collation treats `Bob` and
//! `bób` as equal, and even `utf8mb4_bin` ignores trailing spaces.

pub mod account;
pub mod action;
pub mod ban;
pub mod block;
pub mod cleared_history;
pub mod commit_counter;
pub mod contact;
pub mod conversation;
pub mod conversation_head;
pub mod deletion;
pub mod device;
pub mod device_skip;
pub mod directory_term;
pub mod dissolution;
pub mod event;
pub mod expiry;
pub mod file;
pub mod forward;
pub mod hidden_message;
pub mod imported_message;
pub mod invite;
pub mod job;
pub mod kept_silence;
pub mod lease;
pub mod login;
pub mod lost_commit;
pub mod member;
pub mod member_purge;
pub mod mention;
pub mod metadata_term;
pub mod name_term;
pub mod notification;
pub mod notification_preference;
pub mod pin;
pub mod private_event;
pub mod provider_keys;
pub mod push_token;
pub mod reaction;
pub mod replica;
pub mod report;
pub mod search_document;
pub mod sender_block;
pub mod server_state;
pub mod slow_send;
pub mod stream;
pub mod stream_block;
pub mod thread_reply;
pub mod timeline_block;
pub mod timeline_head;
pub mod user;
