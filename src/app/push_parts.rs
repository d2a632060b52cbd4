//! Builds the components of `push` and wires them together.

use std::sync::Arc;

use super::adapters::Adapters;
use crate::{
    cluster::Registry,
    config::Settings,
    model::UrlSigner,
    outbox::{Destination, Lanes},
    platform::Database,
    push::{
        CatchUps, ChannelFeeds, CursorWriter, DeliveryHealth, DeviceRemover, FanOut, LocalDelivery,
        Mailboxes, PacedWaker, Polls, PresenceChanges, Relay, RouteKeeper, RoutePublisher, RouteRefresh,
        SessionContext, Sweep,
    },
};

pub struct PushParts {
    pub mailboxes: Arc<Mailboxes>,
    pub waker: Arc<PacedWaker>,
    pub feeds: Arc<ChannelFeeds>,
    pub polls: Arc<Polls>,
    pub presence_changes: Arc<PresenceChanges>,
    pub route_keeper: Arc<RouteKeeper>,
    pub relay: Arc<Relay>,
    pub publisher: Arc<RoutePublisher>,
    pub cursors: Arc<CursorWriter>,
    pub remover: Arc<DeviceRemover>,
    pub health: Arc<DeliveryHealth>,
    pub sweep: Arc<Sweep>,
    pub fan_out: Arc<FanOut>,
    pub route_refresh: RouteRefresh,
    pub sessions: Arc<SessionContext>,
}

impl PushParts {
    pub fn new(
        settings: &Arc<Settings>,
        database: &Database,
        signer: &UrlSigner,
        adapters: &Adapters,
        registry: &Arc<Registry>,
        lanes: &Lanes,
    ) -> Self {
        let Adapters { redis, routes, ledger, .. } = adapters;
        let mailboxes = Arc::new(Mailboxes::default());
        let waker = Arc::new(PacedWaker::default());
        let feeds = Arc::new(ChannelFeeds::new(database.clone(), signer.clone(), waker.clone()));
        let polls = Arc::new(Polls::default());
        let presence_changes = Arc::new(PresenceChanges::default());
        let route_keeper = Arc::new(RouteKeeper::new(routes.clone(), redis.is_some()));
        let local = LocalDelivery {
            replica: registry.id().clone(),
            mailboxes: mailboxes.clone(),
            waker: waker.clone(),
            polls: polls.clone(),
            feeds: feeds.clone(),
            route_keeper: route_keeper.clone(),
            presence_changes: presence_changes.clone(),
            channel_pieces: Default::default(),
        };
        let relay = Arc::new(Relay { redis: redis.clone(), database: database.clone(), local });
        let publisher = Arc::new(RoutePublisher { routes: routes.clone(), relay: relay.clone() });
        let cursors = Arc::new(CursorWriter::new(database.clone(), ledger.clone(), mailboxes.clone()));
        let health = Arc::new(DeliveryHealth {
            route_keeper: route_keeper.clone(),
            registry: registry.clone(),
            push_lane: lanes.of(Destination::Push).clone(),
        });
        let sweep = Arc::new(Sweep {
            database: database.clone(),
            settings: settings.clone(),
            mailboxes: mailboxes.clone(),
            feeds: feeds.clone(),
            polls: polls.clone(),
            health: health.clone(),
        });
        Self {
            remover: Arc::new(DeviceRemover {
                database: database.clone(),
                mailboxes: mailboxes.clone(),
                publisher: publisher.clone(),
                ledger: ledger.clone(),
                devices_max: settings.limits.user_devices.get(),
            }),
            fan_out: Arc::new(FanOut {
                database: database.clone(),
                signer: signer.clone(),
                routes: routes.clone(),
                ledger: ledger.clone(),
                relay: relay.clone(),
                feeds: feeds.clone(),
            }),
            route_refresh: RouteRefresh {
                keeper: route_keeper.clone(),
                publisher: publisher.clone(),
                ledger: ledger.clone(),
                mailboxes: mailboxes.clone(),
                sweep: sweep.clone(),
            },
            sessions: Arc::new(SessionContext {
                database: database.clone(),
                settings: settings.clone(),
                signer: signer.clone(),
                ledger: ledger.clone(),
                mailboxes: mailboxes.clone(),
                cursors: cursors.clone(),
                feeds: feeds.clone(),
                route_keeper: route_keeper.clone(),
                relay: relay.clone(),
                catch_ups: CatchUps::new(&settings.limits),
            }),
            mailboxes,
            waker,
            feeds,
            polls,
            presence_changes,
            route_keeper,
            relay,
            publisher,
            cursors,
            health,
            sweep,
        }
    }
}
