//! Builds the parts for contacts, joining and moderation.

use std::sync::Arc;

use crate::{
    before_write::BeforeWrite,
    config::Settings,
    files::FileCopier,
    identity::Identity,
    membership::{Contacts, Directory, Editor, Invites},
    moderation::{Bans, MemberPurger, ReactionRemover, ReportQueue, Reporter},
    platform::RateLimit,
};

pub struct CommunityParts {
    pub contacts: Arc<Contacts>,
    pub directory: Arc<Directory>,
    pub invites: Arc<Invites>,
    pub reporter: Arc<Reporter>,
    pub reports: Arc<ReportQueue>,
    pub bans: Arc<Bans>,
    pub reaction_remover: Arc<ReactionRemover>,
    pub purger: MemberPurger,
}

impl CommunityParts {
    pub fn new(
        settings: &Arc<Settings>,
        identity: &Arc<Identity>,
        editor: &Arc<Editor>,
        files: Arc<FileCopier>,
        hook: Option<Arc<BeforeWrite>>,
    ) -> Self {
        let (database, signer, limits) = (&editor.database, &editor.appender.signer, &settings.limits);
        let requests = RateLimit::per_minute(
            limits.rate,
            limits.contact_requests_per_minute,
            "too many contact requests",
        );
        Self {
            contacts: Arc::new(Contacts {
                database: database.clone(),
                settings: settings.clone(),
                identity: identity.clone(),
                appender: editor.appender.clone(),
                queue: editor.queue.clone(),
                requests: requests.named("contact_requests"),
            }),
            directory: Arc::new(Directory {
                database: database.clone(),
                settings: settings.clone(),
                editor: editor.clone(),
            }),
            invites: Arc::new(Invites {
                database: database.clone(),
                settings: settings.clone(),
                editor: editor.clone(),
            }),
            reporter: Arc::new(Reporter {
                database: database.clone(),
                settings: settings.clone(),
                signer: signer.clone(),
                editor: editor.clone(),
                files,
                hook,
                rate: RateLimit::per_minute(limits.rate, limits.reports_per_minute, "too many reports")
                    .named("reports"),
            }),
            reports: Arc::new(ReportQueue {
                database: database.clone(),
                signer: signer.clone(),
                editor: editor.clone(),
            }),
            bans: Arc::new(Bans {
                database: database.clone(),
                settings: settings.clone(),
                identity: identity.clone(),
                editor: editor.clone(),
            }),
            reaction_remover: Arc::new(ReactionRemover { editor: editor.clone(), signer: signer.clone() }),
            purger: MemberPurger {
                database: database.clone(),
                editor: editor.clone(),
                signer: signer.clone(),
            },
        }
    }
}
