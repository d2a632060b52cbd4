//! Delivers events to connected devices, and tracks what each has acknowledged. Start at [`Connector::connect`].
//!
//! ```text
//! job ─► router ─► routes (who is connected) ─► ledger ─► (relay) ─► mailbox ─► session ─► frames
//!                                                  ▲                     ▲         │ a gap: read the timeline
//! ack ─► mailbox ─► cursor in SQL ─► clear ────────┘        sweep: compare with SQL
//! ```
//!
//! Channels take another path. A channel's job only announces the end of its log, and each replica then reads the new
//! events once for all its sessions.
//!
//! An event with a `user_seq` is recorded in the device's ledger before it is sent, and is removed only when the stored
//! cursor covers it. Routes, ledgers and mailboxes may all be lost, because the timeline and the cursor in SQL are the
//! source of truth.

mod catch_ups;
mod channel_feeds;
mod devices;
mod fanout;
mod ledger;
mod long_poll;
mod mailbox;
mod resume;
mod route_refresh;
mod routes;
mod session;
mod sweep;

pub use catch_ups::CatchUps;
pub use channel_feeds::ChannelFeeds;
pub use devices::{
    Acknowledgements, CursorWriter, DeviceAudit, DeviceProgress, DeviceRemover, DeviceReport, DeviceReports,
    OwnDevice, Receipt, Receipts, devices_of, last_seen_times, prune_skips,
};
pub use fanout::{
    FanOut, LocalDelivery, PacedWaker, PresenceChanges, Relay, RelayMessage, RouteKeeper, RoutePublisher,
};
pub use ledger::{Ledger, MemoryLedger, RedisLedger};
pub use long_poll::{LongPolls, Polls, SyncPage, SyncRequest};
pub use mailbox::{ConnectionId, Mailbox, Mailboxes};
pub use resume::{Resume, ResumeCheck};
pub use route_refresh::RouteRefresh;
pub use routes::{MemoryRoutes, RedisRoutes, Route, Routes};
pub use session::{Connector, HelloQueue, Ready, Session, SessionContext, SessionEnd, SessionHandle};
pub use sweep::{DeliveryHealth, Sweep};
