//! Starts a replica's background tasks, and assigns each to the [`Stage`] of the shutdown in which it stops.

use std::sync::Arc;

use futures_util::future::{OptionFuture, join_all};

use super::{
    services::Services,
    tasks::{Stage, Tasks},
};
use crate::{
    admin::Eraser,
    cluster::{BACKFILL_SCHEDULE, PASS_ALLOWANCE, Schedule, run_task},
    gateway::HandlerServices,
    journal::shorten_timelines,
    messages::{BatchWriter, QueueKind},
    moderation::MemberPurger,
    notifications::{delete_old_outcomes, read_expo_receipts},
    outbox::{Claimer, ClockWatch, Consumer, Destination, FailureRecorder, Worker, delete_done_jobs},
    platform::{Dialect, Redis, every, prune_commit_counters},
    retention::Retention,
    search::Reindex,
    webhooks::{FeedConsumer, give_up_old_jobs},
};

pub fn spawn_background_tasks(tasks: &mut Tasks, services: &Arc<Services>) {
    spawn_writers_and_workers(tasks, services);
    spawn_delivery(tasks, services);
    spawn_housekeeping(tasks, services);
    tasks.spawn(Stage::Links, services, async |all, stop| all.registry.run_renewal(&stop).await);
    if let Some(redis) = &services.redis {
        spawn_for_redis(tasks, services, redis);
    }
}

fn spawn_writers_and_workers(tasks: &mut Tasks, services: &Arc<Services>) {
    let Services { settings, database, lanes, .. } = &**services;
    for kind in QueueKind::ALL {
        let writer = BatchWriter::new(services.writers.clone(), kind);
        tasks.spawn(Stage::Producers, services, async |_, stop| writer.run(&stop).await);
    }
    let failures = FailureRecorder { database: database.clone(), tries: settings.outbox.tries.signed() };
    for lane in lanes.iter() {
        let claimer = Claimer {
            database: database.clone(),
            replica: services.registry.id().clone(),
            lane: lane.clone(),
            failures: failures.clone(),
            batch_max: settings.outbox.queue.get().div_ceil(2),
        };
        tasks.spawn(Stage::Producers, services, async move |_, stop| claimer.run(&stop).await);
    }
    let clock = Arc::new(ClockWatch::new(database.clone(), settings));
    tasks.spawn(Stage::Producers, &clock, async |clock, stop| {
        stop.run_until_cancelled(every(ClockWatch::PAUSE, "clock watch", &stop, || clock.pass())).await;
    });
    let mut consumers: Vec<(Destination, Arc<dyn Consumer>)> = vec![
        (Destination::Push, services.push.fan_out.clone()),
        (Destination::Membership, services.repair.clone()),
        (Destination::Search, services.indexer.clone()),
    ];
    if let Some(rabbit) = services.rabbit.clone().filter(|_| settings.feed) {
        consumers
            .push((Destination::Feed, Arc::new(FeedConsumer { source: services.source.clone(), rabbit })));
    }
    for (destination, consumer) in consumers {
        let worker = Worker { lane: lanes.of(destination).clone(), consumer, failures: failures.clone() };
        tasks.spawn(Stage::Consumers, services, async move |_, stop| worker.run(&stop).await);
    }
    for notifier in &services.notifiers {
        tasks.spawn(Stage::Consumers, notifier, async |notifier, stop| notifier.run(&stop).await);
    }
    // Webhook workers are cancelled outright, so that a shutdown does not wait for the app's endpoint.
    for webhook in &services.webhooks {
        tasks.spawn(Stage::Consumers, webhook, async |webhook, stop| {
            stop.run_until_cancelled(webhook.run()).await;
        });
    }
    tasks.spawn(Stage::Links, services, async |all, stop| {
        all.results.run(&all.database, all.settings.outbox.lease_seconds.get(), &stop).await
    });
    tasks.spawn(Stage::Links, services, async |all, stop| all.bus.run(&all.results, &stop).await);
}

fn spawn_delivery(tasks: &mut Tasks, services: &Arc<Services>) {
    let push = &services.push;
    if services.settings.push.sweep {
        tasks.spawn(Stage::Producers, &push.sweep, async |sweep, stop| sweep.run(&stop).await);
    }
    tasks.spawn(Stage::Producers, &push.feeds, async |feeds, stop| feeds.run(&stop).await);
    tasks.spawn(Stage::Producers, &services.handlers.0.presence, async |presence, stop| {
        presence.run(&stop).await
    });
    tasks.spawn(Stage::Producers, &services.read_signals, async |signals, stop| signals.run(&stop).await);
    tasks.spawn(Stage::Consumers, services, async |all, stop| all.stream_signals.run(&stop).await);
    tasks.spawn(Stage::Consumers, &push.waker, async |waker, stop| waker.run(&stop).await);
    tasks.spawn(Stage::Consumers, &push.cursors, async |cursors, stop| cursors.run(&stop).await);
}

fn spawn_housekeeping(tasks: &mut Tasks, services: &Arc<Services>) {
    let HandlerServices { identity, capacity, .. } = &*services.handlers.0;
    tasks.spawn(Stage::Producers, identity, async |identity, stop| identity.run_restrictions(&stop).await);
    tasks.spawn(Stage::Producers, identity, async |identity, stop| identity.run_jwks(&stop).await);
    tasks.spawn(Stage::Producers, services, async |all, stop| all.stream_timeouts.run(&stop).await);
    let pause = services.settings.metrics.refresh_seconds.get();
    tasks.spawn(Stage::Producers, services, async move |all, stop| all.gauges.run(pause, &stop).await);
    tasks.spawn(Stage::Producers, capacity, async move |capacity, stop| {
        capacity.run_gauge(pause, &stop).await
    });
    if services.database.dialect() == Dialect::Sqlite {
        tasks.spawn(Stage::Consumers, services, async |all, stop| all.database.run_checkpoints(&stop).await);
    }

    // Resumable tasks, whose pending work is stored in SQL.
    let pause = services.settings.retention.interval_seconds.get();
    tasks.spawn(Stage::Producers, services, async |all, stop| {
        run_task(&all.eraser, Eraser::schedule(&all.settings), &all.leases, &stop).await
    });
    tasks.spawn(Stage::Producers, services, async |all, stop| {
        run_task(&*all.handlers.0.reindex, Reindex::SCHEDULE, &all.leases, &stop).await
    });
    tasks.spawn(Stage::Producers, services, async |all, stop| {
        run_task(&all.name_upgrade, BACKFILL_SCHEDULE, &all.leases, &stop).await
    });
    tasks.spawn(Stage::Producers, services, async |all, stop| {
        run_task(&all.metadata_upgrade, BACKFILL_SCHEDULE, &all.leases, &stop).await
    });
    tasks.spawn(Stage::Producers, services, async |all, stop| {
        run_task(&all.retention, Retention::SCHEDULE, &all.leases, &stop).await
    });
    tasks.spawn(Stage::Producers, services, async |all, stop| {
        run_task(&all.purger, MemberPurger::SCHEDULE, &all.leases, &stop).await
    });
    tasks.spawn(Stage::Producers, services, async move |all, stop| {
        let schedule = Schedule { poll: pause, lease_time: pause + PASS_ALLOWANCE, longest_retry: pause };
        run_task(&*all.handlers.0.dissolver, schedule, &all.leases, &stop).await
    });

    // Retention.
    tasks.spawn(Stage::Producers, services, async move |all, stop| {
        let Services { database, settings, leases, .. } = &*all;
        let outbox = || async {
            give_up_old_jobs(database, settings, &all.lanes).await?;
            delete_done_jobs(database, settings.retention.done_jobs_seconds.get()).await?;
            all.registry.delete_dead().await
        };
        let timelines = || shorten_timelines(database, settings.retention.timeline_seconds.get());
        let actions = || all.handlers.0.actions.delete_old(settings.retention.action_seconds.get());
        let outcomes = || delete_old_outcomes(database, settings.retention.notification_seconds.get());
        let receipt_delay = settings.notifications.expo.receipt_seconds.get();
        let receipts = || read_expo_receipts(database, &all.handlers.0.providers, receipt_delay);
        let expo = settings
            .notifications
            .expo
            .enabled
            .then(|| leases.run_periodic("Expo receipts", pause, &stop, receipts));
        tokio::join!(
            OptionFuture::from(expo),
            leases.run_periodic("notification retention", pause, &stop, outcomes),
            every(pause, "message lifetime", &stop, || all.ageing.publish()),
            leases.run_periodic("message retention", pause, &stop, || all.ageing.expire_old()),
            leases.run_periodic("action retention", pause, &stop, actions),
            leases.run_periodic("outbox retention", pause, &stop, outbox),
            leases.run_periodic("timeline retention", pause, &stop, timelines),
            leases.run_periodic("pruning", pause, &stop, || all.pruner.prune_if_due()),
            leases.run_periodic("file collection", pause, &stop, || all.collector.collect()),
            every(pause, "counter pruning", &stop, || prune_commit_counters(database)),
        );
    });
}

fn spawn_for_redis(tasks: &mut Tasks, services: &Arc<Services>, redis: &Redis) {
    let mut subscriptions = Vec::from(services.push.relay.subscriptions());
    subscriptions.push(services.repair.subscription());
    if let Some(forwarder) = &services.writers.forwarder {
        subscriptions.push(forwarder.subscription());
        tasks.spawn(Stage::Producers, forwarder, async |forwarder, stop| {
            forwarder.leadership.run(&stop).await
        });
        // It outlasts the writers, so that followers hear at once that their batches will not be committed here.
        tasks.spawn(Stage::Consumers, forwarder, async |forwarder, stop| {
            forwarder.serve_followers(&stop).await
        });
    }
    let redis = &Arc::new(redis.clone());
    tasks.spawn(Stage::Links, redis, async move |redis, stop| redis.run(&subscriptions, &stop).await);

    let all = services.clone();
    tasks.spawn(Stage::Producers, redis, async move |redis, stop| {
        stop.run_until_cancelled(redis.tried()).await;
        let lease_time = all.settings.outbox.lease_seconds.get();
        tokio::join!(all.push.route_keeper.run(lease_time, &stop), all.push.route_refresh.run(&stop));
    });
    let all = services.clone();
    tasks.spawn(Stage::Producers, redis, async move |redis, stop| {
        let HandlerServices { rates, accounts, contacts, reporter, streamer, .. } = &*all.handlers.0;
        let limits = [
            &rates.writes,
            &streamer.rate,
            &rates.reads.rate,
            &all.writers.committer.budgets.by_conversation,
            &all.writers.committer.budgets.by_user,
            &accounts.addresses,
            &accounts.logins,
            &accounts.usernames,
            &accounts.registrations,
            &contacts.requests,
            &reporter.rate,
        ];
        join_all(limits.map(|limit| limit.run_sharing(&redis, &stop))).await;
    });
}
