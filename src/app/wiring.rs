//! Builds the modules, chooses their adapters, and lists their tasks.

use std::sync::Arc;

use anyhow::{Context, Result, anyhow};

use super::tasks::{Stage, Tasks};
use crate::{
    admin::Admin,
    config::Settings,
    gateway::{Gateway, Services},
    identity::{Identity, Keys},
    journal::Journal,
    membership::{Membership, SharedSnapshots},
    messages::{Lane, Messages},
    model::{ReplicaId, Timestamp},
    outbox::{Bus, Consumer, Destination, MemoryBus, Outbox, RabbitBus},
    platform::{Database, Dialect, Redis},
    push::{Adapters, MemoryLedger, MemoryRoutes, Push, RedisLedger, RedisRoutes, Relay},
    search::{DatabaseIndex, Index, OpenSearchIndex, Search},
    telemetry::Telemetry,
};

pub async fn build(
    settings: Arc<Settings>,
    database: Database,
    replica: ReplicaId,
    telemetry: Telemetry,
) -> Result<Services> {
    let epoch =
        database.epoch().await.map_err(|error| anyhow!(error.cause())).context("cannot read the epoch")?;
    let redis = settings.redis_url.as_ref().map(|url| Redis::new(url.expose(), &epoch)).transpose()?;
    let rabbit = settings.amqp_url.as_ref().map(|url| RabbitBus::new(url.expose(), &epoch, &settings.outbox));
    let rabbit = rabbit.transpose()?.map(Arc::new);
    let bus: Arc<dyn Bus> = match &rabbit {
        Some(rabbit) => rabbit.clone(),
        None => Arc::new(MemoryBus::new(settings.outbox.queue.get())),
    };
    let index: Option<Box<dyn Index>> = match &settings.opensearch_url {
        _ if !settings.search.enabled => None,
        Some(url) => Some(Box::new(OpenSearchIndex::new(url.expose(), &epoch, database.clone())?)),
        None => Some(Box::new(DatabaseIndex(database.clone()))),
    };
    let adapters = push_adapters(&settings, redis.as_ref(), &replica);

    let identity = Arc::new(Identity::new(database.clone(), settings.clone(), Keys::load(&settings)?));
    identity.refresh_bans().await.map_err(|error| anyhow!(error.cause())).context("cannot read the bans")?;
    let outbox = Arc::new(Outbox::new(database.clone(), settings.clone(), replica, bus));
    let journal = Arc::new(Journal::new(database.clone(), settings.clone(), outbox.clone()));
    let membership = Arc::new(Membership::new(
        database.clone(),
        settings.clone(),
        identity.clone(),
        journal.clone(),
        outbox.clone(),
        redis.clone().map(SharedSnapshots),
    ));
    let messages = Arc::new(Messages::new(
        &database,
        settings.clone(),
        identity.clone(),
        membership.clone(),
        journal.clone(),
        outbox.clone(),
    ));
    let push = Arc::new(Push::new(
        database.clone(),
        settings.clone(),
        journal.clone(),
        membership.clone(),
        outbox.clone(),
        adapters,
        epoch,
    ));
    let search = Arc::new(Search {
        database: database.clone(),
        identity: identity.clone(),
        outbox: outbox.clone(),
        journal: journal.clone(),
        membership: membership.clone(),
        index,
    });
    let admin = Admin {
        started_at: Timestamp::now(),
        settings: settings.clone(),
        telemetry,
        database: database.clone(),
        redis,
        rabbit,
        identity: identity.clone(),
        outbox: outbox.clone(),
        journal,
        membership: membership.clone(),
        push: push.clone(),
        search: search.clone(),
    };
    Ok(Services { settings, database, identity, membership, messages, outbox, push, search, admin })
}

fn push_adapters(settings: &Settings, redis: Option<&Redis>, replica: &ReplicaId) -> Adapters {
    match redis {
        Some(redis) => Adapters {
            routes: Box::new(RedisRoutes::new(
                redis.clone(),
                replica.clone(),
                settings.outbox.lease_seconds.get(),
            )),
            ledger: Box::new(RedisLedger::new(redis.clone(), settings.into())),
            relay: Some(Relay(redis.clone())),
        },
        None => Adapters {
            routes: Box::<MemoryRoutes>::default(),
            ledger: Box::new(MemoryLedger::new(settings.into())),
            relay: None,
        },
    }
}

pub fn spawn(tasks: &mut Tasks, gateway: &Arc<Gateway>) {
    let Services { messages, outbox, push, admin, .. } = &***gateway;
    for lane in [Lane::Small, Lane::Large] {
        tasks.spawn(Stage::Producers, messages, async move |messages, stop| {
            messages.run_writer(lane, &stop).await
        });
    }
    for destination in Destination::ALL {
        let consumer: Arc<dyn Consumer> = match destination {
            Destination::Push => push.clone(),
            Destination::Membership => gateway.membership.clone(),
            Destination::Search => gateway.search.clone(),
        };
        tasks.spawn(Stage::Producers, outbox, async move |outbox, stop| {
            outbox.run_claimer(destination, &stop).await
        });
        tasks.spawn(Stage::Consumers, outbox, async move |outbox, stop| {
            outbox.run_worker(destination, &*consumer, &stop).await;
        });
    }
    if gateway.database.dialect() == Dialect::Sqlite {
        tasks.spawn(Stage::Consumers, gateway, async |gateway, stop| {
            gateway.database.run_checkpoints(&stop).await
        });
    }
    if gateway.settings.push.sweep {
        tasks.spawn(Stage::Producers, push, async |push, stop| push.run_sweep(&stop).await);
    }
    tasks.spawn(Stage::Producers, &gateway.search, async |search, stop| search.run_reindex(&stop).await);
    tasks.spawn(Stage::Producers, &gateway.identity, async |identity, stop| identity.run_bans(&stop).await);
    tasks.spawn(Stage::Producers, outbox, async |outbox, stop| outbox.run_retention(&stop).await);
    tasks.spawn(Stage::Producers, &admin.journal, async |journal, stop| journal.run_retention(&stop).await);
    tasks.spawn(Stage::Producers, gateway, async |gateway, stop| gateway.admin.run_gauges(&stop).await);
    tasks.spawn(Stage::Producers, push, async |push, stop| push.run_feeds(&stop).await);
    tasks.spawn(Stage::Producers, push, async |push, stop| push.run_presence(&stop).await);
    tasks.spawn(Stage::Consumers, push, async |push, stop| push.run_crowd(&stop).await);
    tasks.spawn(Stage::Consumers, push, async |push, stop| push.run_cursors(&stop).await);
    tasks.spawn(Stage::Links, outbox, async |outbox, stop| outbox.run_settler(&stop).await);
    tasks.spawn(Stage::Links, outbox, async |outbox, stop| outbox.run_renewal(&stop).await);
    tasks.spawn(Stage::Links, outbox, async |outbox, stop| outbox.run_bus(&stop).await);
    if let Some(redis) = &admin.redis {
        spawn_for_redis(tasks, gateway, &Arc::new(redis.clone()));
    }
}

fn spawn_for_redis(tasks: &mut Tasks, gateway: &Arc<Gateway>, redis: &Arc<Redis>) {
    let mut subscriptions = Vec::from(gateway.push.subscriptions());
    subscriptions.push(gateway.membership.subscription());
    tasks.spawn(Stage::Links, redis, async move |redis, stop| redis.run(&subscriptions, &stop).await);

    let push = gateway.push.clone();
    tasks.spawn(Stage::Producers, redis, async move |redis, stop| {
        stop.run_until_cancelled(redis.tried()).await;
        tokio::join!(push.run_route_lease(&stop), push.run_rejoins(&stop));
    });
    let gateway = gateway.clone();
    tasks.spawn(Stage::Producers, redis, async move |redis, stop| {
        let (writes, rows) = (&gateway.writes, &gateway.messages.row_budget);
        tokio::join!(writes.run_sharing(&redis, &stop), rows.run_sharing(&redis, &stop));
    });
}
