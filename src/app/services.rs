//! Builds every part of a replica, from the bottom layer up.

use std::{net::SocketAddr, sync::Arc, time::Duration};

use anyhow::{Context, Result};
use parking_lot::Mutex;
use tokio::time::Instant;

use super::{adapters::Adapters, community_parts::CommunityParts, push_parts::PushParts};
use crate::{
    actions::ActionLog,
    admin::{
        Auditor, Diagnostics, Eraser, Exporter, Gauges, InstallationExporter, JobLister, MessageTracer,
        Pruner, Replayer, ServiceProbes, SessionProbes, StatusReporter,
    },
    before_write::BeforeWrite,
    cluster::{BackfillTask, CurrentEpoch, FeatureGate, Leases, Registry},
    config::{Forwarding, Settings},
    files::{Downloads, FileCollector, FileCopier, FileStore, Pictures, Uploads, release_conversation_files},
    gateway::{Capacity, HandlerServices, Lifecycle, RateLimits, RouterState, SocketServices},
    identity::{Accounts, ApiKeys, Identity, Keys, NameUpgrade},
    inbox::{Inbox, OwnChanges, ReadMarks},
    journal::Appender,
    membership::{
        Blocks, CacheRepair, CacheWarmer, ChangeQueue, ConversationCreator, ConversationUpdater, Dissolver,
        Editor, Lobby, LocalCache, MemberCache, Members, MetadataUpgrade, RedisCache, RowBudgets,
        UserVisibility,
    },
    messages::{
        Amender, Committer, Forwarder, HistoryImporter, HistoryReader, Intake, Leadership, MessageCopier,
        MessageEraser, PieceQueues, Screening, Sender, StreamTimeouts, Streamer, WriteQueues, WriterServices,
    },
    model::{Error, ReplicaId, Timestamp, UrlSigner},
    moderation::MemberPurger,
    notifications::{NotificationWorker, PreferenceStore, Providers, Registrar, Tester},
    outbox::{Bus, Destination, JobReports, Lanes, Outbox, RabbitBus, ResultBatcher},
    platform::{Database, Redis},
    presence::{PresenceTracker, ReadSignals, Signals, StreamSignals, Watches},
    push::{CatchUps, Connector, DeviceAudit, DeviceReports, HelloQueue, LongPolls, Receipts, ResumeCheck},
    retention::{Ageing, Announcer, Deleter, Retention},
    search::{IndexAudit, Indexer, Reindex, Search},
    telemetry::Telemetry,
    webhooks::{Endpoint, EventSource, WebhookWorker},
};

/// A replica's components: those that background tasks run, and in `handlers` those that serve requests.
pub struct Services {
    pub settings: Arc<Settings>,
    pub database: Database,
    pub redis: Option<Redis>,
    pub rabbit: Option<Arc<RabbitBus>>,
    pub bus: Arc<dyn Bus>,
    pub registry: Arc<Registry>,
    pub leases: Leases,
    pub lanes: Arc<Lanes>,
    pub results: Arc<ResultBatcher>,
    pub writers: Arc<WriterServices>,
    pub read_signals: Arc<ReadSignals>,
    pub stream_signals: StreamSignals,
    pub stream_timeouts: StreamTimeouts,
    pub repair: Arc<CacheRepair>,
    pub indexer: Arc<Indexer>,
    pub collector: Arc<FileCollector>,
    pub push: PushParts,
    pub source: Arc<EventSource>,
    pub webhooks: Vec<Arc<WebhookWorker>>,
    pub notifiers: Vec<Arc<NotificationWorker>>,
    pub eraser: Eraser,
    pub purger: MemberPurger,
    pub pruner: Pruner,
    pub ageing: Ageing,
    pub retention: Retention,
    pub name_upgrade: BackfillTask<NameUpgrade>,
    pub metadata_upgrade: BackfillTask<MetadataUpgrade>,
    pub gauges: Gauges,
    pub handlers: RouterState,
}

impl Services {
    pub async fn build(
        settings: Arc<Settings>,
        telemetry: Arc<Telemetry>,
        address: SocketAddr,
        database: Database,
        replica: ReplicaId,
        current: &CurrentEpoch,
    ) -> Result<Self> {
        let adapters = Adapters::choose(&settings, &database, &replica, &current.epoch)?;
        let keys = Keys::load(&settings)?;
        let signer = UrlSigner::new(
            keys.derive("file URLs"),
            &public_url(&settings, address),
            settings.files.url_seconds.get(),
        );
        let features = Arc::new(FeatureGate::default());
        let hook = BeforeWrite::new(&settings)?.map(Arc::new);
        let actions = Arc::new(ActionLog::new(database.clone()));
        let identity = Arc::new(Identity::new(
            database.clone(),
            settings.clone(),
            features.clone(),
            hook.clone(),
            keys,
        )?);
        identity
            .refresh_restrictions()
            .await
            .map_err(Error::into_cause)
            .context("cannot read the bans and revocations")?;

        // The cluster, the outbox and the journal.
        let registry =
            Arc::new(Registry::new(database.clone(), settings.clone(), replica.clone(), features.clone()));
        let leases = Leases { database: database.clone(), owner: replica.clone() };
        let results = Arc::new(ResultBatcher::default());
        let lanes = Arc::new(Lanes::new(&settings, &adapters.bus, &results)?);
        let jobs = JobReports { database: database.clone(), lanes: lanes.clone() };
        let outbox =
            Arc::new(Outbox { settings: settings.clone(), replica: replica.clone(), lanes: lanes.clone() });
        let message_lifetime = Some(Duration::from_secs(settings.retention.message_seconds.into()))
            .filter(|time| !time.is_zero());
        let appender = Arc::new(Appender {
            outbox: outbox.clone(),
            features: features.clone(),
            signer: signer.clone(),
            message_lifetime,
        });

        // Membership and messages.
        let local = Arc::new(LocalCache::default());
        let shared = adapters.redis.clone().map(RedisCache);
        let member_cache = Arc::new(MemberCache { database: database.clone(), local: local.clone() });
        let budgets = Arc::new(RowBudgets::new(&settings.limits));
        let queue = Arc::new(ChangeQueue::default());
        let editor = Arc::new(Editor {
            database: database.clone(),
            appender: appender.clone(),
            budgets: budgets.clone(),
            queue: queue.clone(),
            members: member_cache.clone(),
        });
        let creator = Arc::new(ConversationCreator {
            database: database.clone(),
            settings: settings.clone(),
            identity: identity.clone(),
            appender: appender.clone(),
            budgets: budgets.clone(),
            queue: queue.clone(),
            hook: hook.clone(),
        });
        let members = Arc::new(Members {
            database: database.clone(),
            settings: settings.clone(),
            identity: identity.clone(),
            editor: editor.clone(),
        });
        let blocks = Arc::new(Blocks {
            database: database.clone(),
            settings: settings.clone(),
            identity: identity.clone(),
            appender: appender.clone(),
        });
        let visibility = Arc::new(UserVisibility {
            database: database.clone(),
            is_public: settings.users_may.search_users,
        });
        let queues = WriteQueues::new(settings.database.send_queue.get(), settings.database.batch_rows.get());
        let intake = Arc::new(Intake::new(member_cache.clone(), Arc::new(queues)));
        let screening = hook.clone().map(|hook| {
            Arc::new(Screening {
                database: database.clone(),
                settings: settings.clone(),
                signer: signer.clone(),
                hook,
            })
        });
        let pieces = Arc::new(PieceQueues::default());
        let forwarding = settings.database.forwarding;
        let may_forward = forwarding != Forwarding::Never && !database.is_exclusive();
        let writers = Arc::new(WriterServices {
            queues: intake.queues.clone(),
            committer: Committer {
                database: database.for_sends(),
                settings: settings.clone(),
                members: member_cache.clone(),
                appender: appender.clone(),
                budgets: budgets.clone(),
                pieces: pieces.clone(),
            },
            warmer: CacheWarmer::new(database.clone(), local.clone(), shared.clone()),
            forwarder: adapters.redis.clone().filter(|_| may_forward).map(|redis| {
                let leadership = Leadership::new(leases.clone(), redis.clone(), forwarding);
                Arc::new(Forwarder::new(leadership, replica.clone(), database.clone(), redis, intake.clone()))
            }),
        });

        // Files and search.
        let store = Arc::new(FileStore::new(database.clone(), &settings)?);
        let downloads =
            Arc::new(Downloads { database: database.clone(), store: store.clone(), signer: signer.clone() });
        let collector = Arc::new(FileCollector { database: database.clone(), store: store.clone() });
        let uploads = Arc::new(Uploads {
            database: database.clone(),
            settings: settings.clone(),
            store: store.clone(),
            signer: signer.clone(),
            pictures: Pictures::new(
                database.clone(),
                store.clone(),
                features.clone(),
                settings.limits.picture_pixels.get() as u64,
            ),
            members: member_cache.clone(),
            under_way: Mutex::default(),
        });
        let file_copier = Arc::new(FileCopier(uploads.clone()));
        let index = adapters.index.clone();
        let indexer = Arc::new(Indexer { database: database.clone(), index: index.clone() });
        // OpenSearch has one index per epoch, so after a renewal the index is empty and needs a reindex.
        let epoch_to_reindex =
            current.restored_at.and(settings.opensearch_url.as_ref()).map(|_| current.epoch.clone());

        // Sending and communities come after files, because forwarded messages and reports copy files.
        let sender = Arc::new(Sender {
            screening: screening.clone(),
            features: features.clone(),
            settings: settings.clone(),
            identity: identity.clone(),
            intake: intake.clone(),
            copier: MessageCopier {
                database: database.clone(),
                features: features.clone(),
                signer: signer.clone(),
                members: member_cache.clone(),
                files: file_copier.clone(),
            },
        });
        let CommunityParts {
            contacts,
            directory,
            invites,
            reporter,
            reports,
            bans,
            reaction_remover,
            purger,
        } = CommunityParts::new(&settings, &identity, &editor, file_copier, hook.clone());

        // Delivery.
        let push = PushParts::new(&settings, &database, &signer, &adapters, &registry, &lanes);
        let Adapters { redis, rabbit, bus, routes, ledger, .. } = adapters;
        let resume = Arc::new(ResumeCheck::new(current.clone()));
        let devices = Arc::new(DeviceReports {
            database: database.clone(),
            routes: routes.clone(),
            ledger: ledger.clone(),
            registry: registry.clone(),
        });
        let signals = Arc::new(Signals {
            settings: settings.clone(),
            identity: identity.clone(),
            routes: routes.clone(),
            members: member_cache.clone(),
            relay: push.relay.clone(),
            hook: hook.clone(),
        });
        let read_signals =
            Arc::new(ReadSignals::new(member_cache.clone(), routes.clone(), push.relay.clone()));
        let read_marks = Arc::new(ReadMarks { intake: intake.clone(), signals: read_signals.clone() });
        let presence = Arc::new(PresenceTracker {
            database: database.clone(),
            routes: routes.clone(),
            visibility: visibility.clone(),
            changes: push.presence_changes.clone(),
            watches: Watches::default(),
            watched_max: settings.limits.watched_users.get(),
        });
        let source = Arc::new(EventSource { database: database.clone(), signer: signer.clone() });
        let webhook = |webhook| {
            let endpoint = Endpoint::new(webhook, &settings, source.clone())?;
            let lane = lanes.of(endpoint.destination).clone();
            let timeout = settings.webhook_delivery.timeout_seconds.get();
            Ok(Arc::new(WebhookWorker {
                database: database.clone(),
                lane,
                target: Box::new(endpoint),
                timeout,
            }))
        };
        let webhooks = settings.webhooks.iter().map(webhook).collect::<Result<_>>()?;

        let providers = Arc::new(Providers::load(&settings, &database).await?);
        let notifiers = Vec::from_iter(providers.senders().map(|sender| {
            let lane = lanes.of(Destination::Notify(sender.provider)).clone();
            Arc::new(NotificationWorker::new(
                database.clone(),
                settings.clone(),
                signer.clone(),
                lane,
                sender.clone(),
            ))
        }));
        let preferences =
            Arc::new(PreferenceStore { database: database.clone(), features: features.clone() });

        // The gateway.
        let services = ServiceProbes {
            database: database.clone(),
            redis: redis.clone(),
            data_dir: settings.database_url.is_none().then(|| settings.data_dir.clone()),
            rabbit: rabbit.clone(),
            index: index.clone(),
            files: store.clone(),
            identity: identity.clone(),
            providers: providers.clone(),
        };
        let sessions = SessionProbes { mailboxes: push.mailboxes.clone(), health: push.health.clone() };
        let lifecycle = Arc::new(Lifecycle::new(database.clone()));
        let rates = Arc::new(RateLimits::new(&settings, database.clone()));
        let capacity = Arc::new(Capacity::new(&settings.limits));
        let connector = Connector {
            context: push.sessions.clone(),
            replica: replica.clone(),
            publisher: push.publisher.clone(),
            remover: push.remover.clone(),
            resume: resume.clone(),
            hellos: HelloQueue::default(),
        };
        let handlers = HandlerServices {
            sockets: Arc::new(SocketServices {
                settings: settings.clone(),
                lifecycle: lifecycle.clone(),
                rates: rates.clone(),
                capacity: capacity.clone(),
                identity: identity.clone(),
                connector,
                sender: sender.clone(),
                read_marks: read_marks.clone(),
                signals: signals.clone(),
                presence: presence.clone(),
            }),
            accounts: Arc::new(Accounts::new(identity.clone())),
            lobby: Arc::new(Lobby {
                is_demo: settings.demo,
                creator: creator.clone(),
                members: members.clone(),
            }),
            updater: Arc::new(ConversationUpdater {
                settings: settings.clone(),
                editor: editor.clone(),
                hook: hook.clone(),
            }),
            dissolver: Arc::new(Dissolver {
                database: database.clone(),
                editor: editor.clone(),
                features: features.clone(),
                release_files: release_conversation_files,
            }),
            streamer: Arc::new(Streamer {
                database: database.clone(),
                settings: settings.clone(),
                intake: intake.clone(),
                screening: screening.clone(),
                signer: signer.clone(),
                rate: Streamer::rate_limit(&settings.limits),
            }),
            amender: Arc::new(Amender {
                database: database.clone(),
                settings: settings.clone(),
                identity: identity.clone(),
                intake: intake.clone(),
                screening,
                signer: signer.clone(),
            }),
            history: Arc::new(HistoryReader { database: database.clone(), signer: signer.clone() }),
            inbox: Arc::new(Inbox {
                database: database.clone(),
                settings: settings.clone(),
                signer: signer.clone(),
            }),
            own_changes: Arc::new(OwnChanges {
                database: database.clone(),
                settings: settings.clone(),
                appender: appender.clone(),
                queue: queue.clone(),
                signer: signer.clone(),
            }),
            uploads,
            search: Arc::new(Search {
                database: database.clone(),
                identity: identity.clone(),
                signer: signer.clone(),
                index: index.clone(),
            }),
            reindex: Arc::new(Reindex::new(
                database.clone(),
                index.clone(),
                features.clone(),
                epoch_to_reindex,
            )),
            long_polls: Arc::new(LongPolls {
                database: database.clone(),
                settings: settings.clone(),
                signer: signer.clone(),
                resume: resume.clone(),
                polls: push.polls.clone(),
                reads: CatchUps::new(&settings.limits),
            }),
            receipts: Arc::new(Receipts { database: database.clone(), signer: signer.clone() }),
            status: Arc::new(StatusReporter {
                settings: settings.clone(),
                services: services.clone(),
                sessions: sessions.clone(),
                registry: registry.clone(),
                jobs: jobs.clone(),
                epoch: current.epoch.clone(),
            }),
            replayer: Arc::new(Replayer {
                database: database.clone(),
                lanes: lanes.clone(),
                actions: actions.clone(),
            }),
            tracer: Arc::new(MessageTracer {
                database: database.clone(),
                identity: identity.clone(),
                jobs: jobs.clone(),
                devices: devices.clone(),
                providers: providers.clone(),
                retention: settings.retention.clone(),
            }),
            auditor: Arc::new(Auditor {
                database: database.clone(),
                signer: signer.clone(),
                index: IndexAudit { database: database.clone(), index: index.clone(), jobs: jobs.clone() },
                devices: DeviceAudit { database: database.clone(), ledger: ledger.clone() },
            }),
            diagnostics: Arc::new(Diagnostics {
                started_at: Timestamp::now(),
                settings: settings.clone(),
                telemetry: telemetry.clone(),
                services: services.clone(),
                sessions: sessions.clone(),
                registry: registry.clone(),
                jobs: jobs.clone(),
            }),
            exporter: Arc::new(Exporter {
                database: database.clone(),
                signer: signer.clone(),
                devices: devices.clone(),
                blocks: blocks.clone(),
                contacts: contacts.clone(),
                invites: invites.clone(),
                bans: bans.clone(),
                reports: reports.clone(),
                downloads: downloads.clone(),
                actions: actions.clone(),
                preferences: preferences.clone(),
            }),
            importer: Arc::new(HistoryImporter {
                intake,
                settings: settings.clone(),
                identity: identity.clone(),
                editor: editor.clone(),
            }),
            installation_exporter: Arc::new(InstallationExporter {
                database: database.clone(),
                identity: identity.clone(),
                actions: actions.clone(),
                signer: signer.clone(),
            }),
            registrar: Arc::new(Registrar {
                database: database.clone(),
                features: features.clone(),
                providers: providers.clone(),
                devices: push.remover.clone(),
            }),
            tester: Arc::new(Tester { database: database.clone(), providers: providers.clone() }),
            preferences: preferences.clone(),
            providers,
            jobs: Arc::new(JobLister { database: database.clone(), jobs: jobs.clone() }),
            remover: push.remover.clone(),
            settings: settings.clone(),
            identity: identity.clone(),
            api_keys: Arc::new(ApiKeys::load(&settings)?),
            actions,
            telemetry,
            lifecycle,
            rates,
            capacity,
            visibility,
            blocks,
            contacts: contacts.clone(),
            directory,
            invites,
            reporter,
            reports,
            bans,
            reaction_remover,
            creator,
            members,
            sender,
            read_marks,
            downloads,
            devices,
            signals,
            presence,
        };

        let announcer = Arc::new(Announcer {
            database: database.clone(),
            members: member_cache,
            appender,
            set_aside: Mutex::default(),
        });
        Ok(Self {
            stream_signals: StreamSignals {
                database: database.clone(),
                pieces,
                routes,
                relay: push.relay.clone(),
            },
            stream_timeouts: StreamTimeouts { settings: settings.clone(), editor: editor.clone() },
            ageing: Ageing {
                database: database.clone(),
                features: features.clone(),
                announcer: announcer.clone(),
                lifetime: message_lifetime,
                is_published: false.into(),
            },
            retention: Retention {
                database: database.clone(),
                announcer,
                deleter: Deleter {
                    database: database.clone(),
                    indexer: indexer.clone(),
                    reaction_scans: Mutex::default(),
                },
                files: collector.clone(),
                cleaned_up_at: Mutex::default(),
            },
            metadata_upgrade: BackfillTask::new(database.clone(), features.clone()),
            repair: Arc::new(CacheRepair { database: database.clone(), local, shared }),
            eraser: Eraser {
                database: database.clone(),
                identity,
                messages: MessageEraser {
                    database: database.clone(),
                    editor: editor.clone(),
                    signer: signer.clone(),
                },
                editor,
                contacts,
                devices: push.remover.clone(),
                preferences,
                files: collector.clone(),
                indexer: indexer.clone(),
            },
            name_upgrade: BackfillTask::new(database.clone(), features.clone()),
            pruner: Pruner {
                database: database.clone(),
                features,
                kept: settings.retention.timeline_seconds.get(),
                reports_kept: settings.retention.report_seconds.get(),
                due_at: Mutex::new(Instant::now()),
            },
            gauges: Gauges { services, sessions, jobs, hook },
            purger,
            handlers: RouterState(Arc::new(handlers)),
            settings,
            database,
            redis,
            rabbit,
            bus,
            registry,
            lanes,
            results,
            leases,
            writers,
            read_signals,
            indexer,
            collector,
            push,
            source,
            webhooks,
            notifiers,
        })
    }
}

fn public_url(settings: &Settings, address: SocketAddr) -> String {
    match &settings.public_url {
        Some(url) => url.trim_end_matches('/').to_owned(),
        None if address.ip().is_unspecified() => String::new(),
        None => format!("http://{address}"),
    }
}
