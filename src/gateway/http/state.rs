//! The router's state. A handler takes only the services that it names, as `State<Arc<Service>>`.

use std::sync::Arc;

use axum::extract::FromRef;

use crate::{
    actions::ActionLog,
    admin::{
        Auditor, Diagnostics, Exporter, InstallationExporter, JobLister, MessageTracer, Replayer,
        StatusReporter,
    },
    config::Settings,
    files::{Downloads, Uploads},
    gateway::{
        lifecycle::Lifecycle,
        limits::{Capacity, RateLimits},
        socket::SocketServices,
    },
    identity::{Accounts, ApiKeys, Identity},
    inbox::{Inbox, OwnChanges, ReadMarks},
    membership::{
        Blocks, Contacts, ConversationCreator, ConversationUpdater, Directory, Dissolver, Invites, Lobby,
        Members, UserVisibility,
    },
    messages::{Amender, HistoryImporter, HistoryReader, Sender, Streamer},
    moderation::{Bans, ReactionRemover, ReportQueue, Reporter},
    notifications::{PreferenceStore, Providers, Registrar, Tester},
    presence::{PresenceTracker, Signals},
    push::{DeviceRemover, DeviceReports, LongPolls, Receipts},
    search::{Reindex, Search},
    telemetry::Telemetry,
};

/// Cheap to clone, because axum clones it for each request.
#[derive(Clone)]
pub struct RouterState(pub Arc<HandlerServices>);

macro_rules! handler_services {
    (pub struct $name:ident { $($field:ident: $service:ty,)+ }) => {
        pub struct $name { $(pub $field: Arc<$service>,)+ }

        $(impl FromRef<RouterState> for Arc<$service> {
            fn from_ref(state: &RouterState) -> Self {
                state.0.$field.clone()
            }
        })+
    };
}

handler_services! {
    pub struct HandlerServices {
        settings: Settings,
        telemetry: Telemetry,
        lifecycle: Lifecycle,
        rates: RateLimits,
        capacity: Capacity,
        sockets: SocketServices,
        identity: Identity,
        api_keys: ApiKeys,
        actions: ActionLog,
        accounts: Accounts,
        lobby: Lobby,
        visibility: UserVisibility,
        blocks: Blocks,
        contacts: Contacts,
        directory: Directory,
        invites: Invites,
        reporter: Reporter,
        reports: ReportQueue,
        bans: Bans,
        reaction_remover: ReactionRemover,
        creator: ConversationCreator,
        updater: ConversationUpdater,
        dissolver: Dissolver,
        members: Members,
        sender: Sender,
        amender: Amender,
        streamer: Streamer,
        history: HistoryReader,
        inbox: Inbox,
        own_changes: OwnChanges,
        read_marks: ReadMarks,
        uploads: Uploads,
        downloads: Downloads,
        search: Search,
        reindex: Reindex,
        long_polls: LongPolls,
        receipts: Receipts,
        devices: DeviceReports,
        remover: DeviceRemover,
        signals: Signals,
        presence: PresenceTracker,
        providers: Providers,
        registrar: Registrar,
        preferences: PreferenceStore,
        tester: Tester,
        status: StatusReporter,
        jobs: JobLister,
        replayer: Replayer,
        tracer: MessageTracer,
        auditor: Auditor,
        diagnostics: Diagnostics,
        exporter: Exporter,
        importer: HistoryImporter,
        installation_exporter: InstallationExporter,
    }
}
