//! The dependencies that all sessions of this replica share.

use std::sync::Arc;

use crate::{
    config::Settings,
    model::UrlSigner,
    platform::Database,
    push::{
        catch_ups::CatchUps,
        channel_feeds::ChannelFeeds,
        devices::CursorWriter,
        fanout::{Relay, RouteKeeper},
        ledger::Ledger,
        mailbox::Mailboxes,
    },
};

pub struct SessionContext {
    pub database: Database,
    pub settings: Arc<Settings>,
    pub signer: UrlSigner,
    pub ledger: Arc<dyn Ledger>,
    pub mailboxes: Arc<Mailboxes>,
    pub cursors: Arc<CursorWriter>,
    pub feeds: Arc<ChannelFeeds>,
    pub route_keeper: Arc<RouteKeeper>,
    pub relay: Arc<Relay>,
    pub catch_ups: CatchUps,
}
