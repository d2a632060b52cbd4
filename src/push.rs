//! Gets events to devices, and keeps track of what each has acknowledged. Start at [`Push::connect`].
//!
//! ```text
//! job ─► router ─► routes (who is connected) ─► ledger ─► (relay) ─► mailbox ─► session ─► frames
//!                                                  ▲                     ▲         │ a gap: read the timeline
//! ack ─► mailbox ─► cursor in SQL ─► clear ────────┘        sweep: compare with SQL
//! ```
//!
//! A channel's job only says how far its log has come: each replica's feed reads it, once for all its sessions.
//!
//! An event with a `user_seq` is in the device's ledger before it is in a frame, and leaves it only when the stored cursor
//! covers it. Routes, ledger and mailboxes may all be lost: the timeline and the cursor are the truth.

mod acks;
mod audit;
mod catch_ups;
mod crowd;
mod cursors;
mod devices;
mod feeds;
mod following;
mod frames;
mod funnel;
mod hello;
mod ledger;
mod mailbox;
mod presence;
mod relay;
mod report;
mod resume;
mod router;
mod routes;
mod session;
mod signals;
mod sweep;
mod sync;
mod turns;
mod upkeep;

use std::sync::Arc;

pub use hello::Ready;
pub use ledger::{Ledger, MemoryLedger, RedisLedger};
pub use mailbox::Link;
pub use presence::Presence;
pub use relay::Relay;
pub use report::{DeviceProgress, DeviceReport, OwnDevice, Receipt};
pub use resume::Resume;
pub use routes::{MemoryRoutes, RedisRoutes, Routes};
pub use session::{Ending, Session};
pub use signals::Signal;
pub use sync::{SyncPage, SyncRequest};

use self::{
    catch_ups::CatchUps, crowd::Crowd, cursors::Cursors, feeds::Feeds, mailbox::Mailboxes, presence::Watches,
    resume::UsersAhead, sync::Polls, turns::Turns, upkeep::Upkeep,
};
use crate::{
    config::Settings,
    journal::Journal,
    membership::Membership,
    model::{Epoch, ReplicaId, Timestamp},
    outbox::Outbox,
    platform::{Database, Era},
};

pub struct Push {
    database: Database,
    settings: Arc<Settings>,
    journal: Arc<Journal>,
    membership: Arc<Membership>,
    outbox: Arc<Outbox>,
    routes: Box<dyn Routes>,
    ledger: Box<dyn Ledger>,
    relay: Option<Relay>,
    epoch: Epoch,
    restored_at: Option<Timestamp>,
    mailboxes: Mailboxes,
    crowd: Crowd,
    cursors: Cursors,
    polls: Polls,
    feeds: Feeds,
    watches: Watches,
    upkeep: Upkeep,
    users_ahead: UsersAhead,
    hellos: Turns,
    catch_ups: CatchUps,
    /// Apart from those of sessions, so that delivery never waits behind a request.
    poll_reads: CatchUps,
}

pub struct Adapters {
    pub routes: Box<dyn Routes>,
    pub ledger: Box<dyn Ledger>,
    /// `None` if `routes` never leads to another replica.
    pub relay: Option<Relay>,
}

impl Push {
    pub fn new(
        database: Database,
        settings: Arc<Settings>,
        journal: Arc<Journal>,
        membership: Arc<Membership>,
        outbox: Arc<Outbox>,
        Adapters { routes, ledger, relay }: Adapters,
        Era { epoch, restored_at }: Era,
    ) -> Self {
        Self {
            catch_ups: CatchUps::new(&settings.limits),
            poll_reads: CatchUps::new(&settings.limits),
            database,
            settings,
            journal,
            membership,
            outbox,
            routes,
            ledger,
            relay,
            epoch,
            restored_at,
            mailboxes: Mailboxes::default(),
            crowd: Crowd::default(),
            cursors: Cursors::default(),
            polls: Polls::default(),
            feeds: Feeds::default(),
            watches: Watches::default(),
            upkeep: Upkeep::default(),
            users_ahead: UsersAhead::default(),
            hellos: Turns::default(),
        }
    }

    pub fn epoch(&self) -> &Epoch {
        &self.epoch
    }

    /// Connections that have said hello.
    pub fn sessions(&self) -> usize {
        self.mailboxes.len()
    }

    fn replica(&self) -> &ReplicaId {
        self.outbox.replica()
    }
}
