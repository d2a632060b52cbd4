//! Builds the modules, chooses their adapters, and lists their tasks.

use std::{net::SocketAddr, sync::Arc};

use anyhow::{Context, Result, anyhow};
use futures_util::future::join_all;

use super::tasks::{Stage, Tasks};
use crate::{
    admin::Admin,
    config::Settings,
    files::{Files, release_some},
    gateway::{Gateway, Services},
    identity::{Accounts, Identity, Keys},
    journal::Journal,
    membership::{Membership, SharedSnapshots},
    messages::{Lane, Messages},
    model::{ReplicaId, Timestamp, UrlSigner},
    outbox::{Bus, Consumer, Destination, MemoryBus, Outbox, RabbitBus},
    platform::{Database, Dialect, Era, Redis, every},
    push::{Adapters, MemoryLedger, MemoryRoutes, Push, RedisLedger, RedisRoutes, Relay},
    search::{DatabaseIndex, Index, OpenSearchIndex, Search},
    telemetry::Telemetry,
    webhooks::{Endpoint, Feed, Source},
};

pub async fn build(
    settings: Arc<Settings>,
    database: Database,
    replica: ReplicaId,
    era: Era,
    telemetry: Arc<Telemetry>,
    address: SocketAddr,
) -> Result<Services> {
    let epoch = &era.epoch;
    let redis = settings.redis_url.as_ref().map(|url| Redis::new(url.expose(), epoch)).transpose()?;
    let rabbit = settings.amqp_url.as_ref().map(|url| RabbitBus::new(url.expose(), epoch, &settings.outbox));
    let rabbit = rabbit.transpose()?.map(Arc::new);
    let bus: Arc<dyn Bus> = match &rabbit {
        Some(rabbit) => rabbit.clone(),
        None => Arc::new(MemoryBus::new(settings.outbox.queue.get())),
    };
    let index: Option<Box<dyn Index>> = match &settings.opensearch_url {
        _ if !settings.search.enabled => None,
        Some(url) => Some(Box::new(OpenSearchIndex::new(url.expose(), epoch, database.clone())?)),
        None => Some(Box::new(DatabaseIndex(database.clone()))),
    };
    let adapters = push_adapters(&settings, redis.as_ref(), &replica);

    let keys = Keys::load(&settings)?;
    let (key, lifetime) = (keys.derive("file URLs"), settings.files.url_seconds.get());
    UrlSigner { key, base: public_url(&settings, address), lifetime }.install();
    let identity = Arc::new(Identity::new(database.clone(), settings.clone(), keys)?);
    let restrictions = identity.refresh_restrictions().await;
    restrictions.map_err(|error| anyhow!(error.cause())).context("cannot read the bans and revocations")?;
    let accounts = Arc::new(Accounts::new(identity.clone()));
    let outbox = Arc::new(Outbox::new(database.clone(), settings.clone(), replica, bus)?);
    let journal = Arc::new(Journal::new(database.clone(), settings.clone(), outbox.clone()));
    let membership = Arc::new(Membership::new(
        database.clone(),
        settings.clone(),
        identity.clone(),
        journal.clone(),
        outbox.clone(),
        redis.clone().map(SharedSnapshots),
    ));
    let files = Arc::new(Files::new(database.clone(), settings.clone(), membership.clone())?);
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
        era,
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
        accounts: accounts.clone(),
        files: files.clone(),
        messages: messages.clone(),
        outbox: outbox.clone(),
        journal,
        membership: membership.clone(),
        push: push.clone(),
        search: search.clone(),
    };
    Ok(Services {
        settings,
        database,
        identity,
        accounts,
        files,
        membership,
        messages,
        outbox,
        push,
        search,
        admin,
    })
}

fn public_url(settings: &Settings, address: SocketAddr) -> String {
    match &settings.public_url {
        Some(url) => url.trim_end_matches('/').to_owned(),
        None if address.ip().is_unspecified() => String::new(),
        None => format!("http://{address}"),
    }
}

fn source(Services { identity, membership, push, admin, .. }: &Services) -> Arc<Source> {
    let (identity, journal) = (identity.clone(), admin.journal.clone());
    Arc::new(Source { identity, journal, membership: membership.clone(), push: push.clone() })
}

pub fn endpoints(services: &Services) -> Result<Vec<Endpoint>> {
    let settings = &services.settings;
    settings.webhooks.iter().map(|webhook| Endpoint::new(webhook, settings, source(services))).collect()
}

fn spawn_workers(tasks: &mut Tasks, services: &Services, endpoints: Vec<Endpoint>) {
    let Services { settings, outbox, push, membership, search, admin, .. } = services;
    for (destination, _) in outbox.destinations() {
        tasks.spawn(Stage::Producers, outbox, async move |outbox, stop| {
            outbox.run_claimer(destination, &stop).await
        });
    }
    let mut consumers: Vec<(Destination, Arc<dyn Consumer>)> = vec![
        (Destination::Push, push.clone()),
        (Destination::Membership, membership.clone()),
        (Destination::Search, search.clone()),
    ];
    if let Some(rabbit) = admin.rabbit.clone().filter(|_| settings.feed) {
        consumers.push((Destination::Feed, Arc::new(Feed { source: source(services), rabbit })));
    }
    for (destination, consumer) in consumers {
        tasks.spawn(Stage::Consumers, outbox, async move |outbox, stop| {
            outbox.run_worker(destination, &*consumer, &stop).await
        });
    }
    // A shutdown does not wait for an app's endpoint.
    for endpoint in endpoints {
        tasks.spawn(Stage::Consumers, outbox, async move |outbox, stop| {
            stop.run_until_cancelled(outbox.run_deliveries(endpoint.destination, &endpoint)).await;
        });
    }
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

pub fn spawn(tasks: &mut Tasks, gateway: &Arc<Gateway>, endpoints: Vec<Endpoint>, era: &Era) {
    let Services { messages, outbox, push, admin, .. } = &***gateway;
    for lane in [Lane::Small, Lane::Large] {
        tasks.spawn(Stage::Producers, messages, async move |messages, stop| {
            messages.run_writer(lane, &stop).await
        });
    }
    spawn_workers(tasks, gateway, endpoints);
    if gateway.database.dialect() == Dialect::Sqlite {
        tasks.spawn(Stage::Consumers, gateway, async |gateway, stop| {
            gateway.database.run_checkpoints(&stop).await
        });
    }
    if gateway.settings.push.sweep {
        tasks.spawn(Stage::Producers, push, async |push, stop| push.run_sweep(&stop).await);
    }
    // OpenSearch has an index for each epoch, and that of a renewed one starts empty.
    let to_fill = era.restored_at.and(gateway.settings.opensearch_url.as_ref()).map(|_| era.epoch.clone());
    tasks.spawn(Stage::Producers, &gateway.search, async |search, stop| {
        search.run_reindex(to_fill, &stop).await
    });
    tasks.spawn(Stage::Producers, &gateway.identity, async |identity, stop| {
        identity.run_restrictions(&stop).await
    });
    tasks.spawn(Stage::Producers, &gateway.identity, async |identity, stop| identity.run_jwks(&stop).await);
    tasks.spawn(Stage::Producers, gateway, async |gateway, stop| gateway.admin.run_erasures(&stop).await);
    tasks.spawn(Stage::Producers, gateway, async |gateway, stop| gateway.admin.run_pruning(&stop).await);
    tasks.spawn(Stage::Producers, &gateway.membership, async |membership, stop| {
        membership.run_dissolutions(release_some, &stop).await
    });
    tasks.spawn(Stage::Producers, gateway, async |gateway, stop| {
        let collector = gateway.outbox.run_singleton("file collection", &stop, || gateway.files.collect());
        stop.run_until_cancelled(collector).await;
    });
    tasks.spawn(Stage::Producers, gateway, async |gateway, stop| {
        let pause = gateway.settings.retention.interval_seconds.get();
        every(pause, "counter pruning", &stop, || gateway.database.prune_commit_counters()).await
    });
    tasks.spawn(Stage::Producers, outbox, async |outbox, stop| outbox.run_retention(&stop).await);
    tasks.spawn(Stage::Producers, &admin.journal, async |journal, stop| journal.run_retention(&stop).await);
    tasks.spawn(Stage::Producers, gateway, async |gateway, stop| gateway.admin.run_gauges(&stop).await);
    tasks.spawn(Stage::Producers, gateway, async |gateway, stop| gateway.run_gauges(&stop).await);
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
        let Services { membership, accounts, .. } = &**gateway;
        let limits = [
            &gateway.writes,
            &gateway.reads.rate,
            &membership.row_budgets.by_conversation,
            &membership.row_budgets.by_user,
            &accounts.addresses,
            &accounts.logins,
            &accounts.registrations,
        ];
        join_all(limits.map(|limit| limit.run_sharing(&redis, &stop))).await;
    });
}
