//! Finds or creates the conversation here that a conversation of the source goes into.

use std::collections::{BTreeMap, HashSet};

use anyhow::Result;
use indexmap::IndexSet;
use reqwest::Method;
use serde::Serialize;

use super::{
    fit::{fit_avatar, fit_metadata, fit_text},
    ids::{conversation_ids, fingerprint},
    report::{Problem, Report},
    server::Server,
    stage::StagedConversation,
    users::TenantName,
};
use crate::{
    messages::{ConversationStatus, ImportQuery},
    model::{ConversationId, ConversationRecord, History, Kind, Metadata, Posting, Role, Timestamp, UserId},
};

/// The `client_id` of a conversation that an import created starts with this. Hashes of its source and of its own id
/// follow, so that a request with that `client_id` can find no other conversation.
const ORIGIN_PREFIX: &str = "import:";

/// A conversation here, as it was before this run added anything to it.
pub struct Target {
    pub id: ConversationId,
    pub kind: Kind,
    pub tenant: TenantName,
    pub members: BTreeMap<UserId, Role>,
    /// `None` if this run created it.
    pub earlier: Option<ConversationStatus>,
}

impl Target {
    /// Whether nothing more can be imported into it.
    pub fn is_closed(&self) -> bool {
        self.earlier.as_ref().is_some_and(|status| status.is_live || status.is_dissolved)
    }

    /// Whether an earlier import created it.
    pub fn is_from_import(&self) -> bool {
        self.earlier.as_ref().and_then(origin_of).is_some()
    }
}

#[derive(Serialize)]
struct NewConversation<'a> {
    id: &'a ConversationId,
    client_id: String,
    kind: Kind,
    members: &'a [UserId],
    name: Option<String>,
    description: Option<String>,
    avatar_url: Option<String>,
    slow_mode_seconds: Option<i64>,
    metadata: Option<Metadata>,
    history: History,
    posting: Posting,
    message_ttl_seconds: Option<i64>,
    tenant: &'a TenantName,
    created_at: Timestamp,
}

/// A conversation of the source, with what decides where it goes.
pub struct Wanted<'a> {
    pub staged: &'a StagedConversation,
    pub record: &'a ConversationRecord,
    pub tenant: &'a TenantName,
    pub members: IndexSet<UserId>,
    pub has_all_members: bool,
    pub created_at: Timestamp,
}

pub struct Conversations<'a> {
    server: &'a Server,
    /// What this run has used so far, which in a dry run the server does not know.
    ids: HashSet<ConversationId>,
    pairs: HashSet<Vec<UserId>>,
}

impl<'a> Conversations<'a> {
    pub fn new(server: &'a Server) -> Self {
        Self { server, ids: HashSet::new(), pairs: HashSet::new() }
    }

    /// Returns `None` if there can be no such conversation, which is then in the report.
    pub async fn find_or_create(
        &mut self,
        wanted: &Wanted<'_>,
        report: &mut Report,
    ) -> Result<Option<Target>> {
        let Wanted { staged, record, members, .. } = wanted;
        let mut pair = Vec::from_iter(members.iter().take(3).cloned());
        pair.sort();
        let kind = match record.kind {
            Kind::Direct if pair.len() == 2 && self.pairs.insert(pair.clone()) => Kind::Direct,
            _ if members.len() > self.server.limits.group_members.get() => Kind::Channel,
            Kind::Direct | Kind::Group => Kind::Group,
            Kind::Channel => Kind::Channel,
        };
        pair.retain(|_| kind == Kind::Direct);
        if kind == Kind::Direct {
            let query = ImportQuery { pair: pair.clone(), ..Default::default() };
            if let Some(status) = self.server.look_up(&query).await?.conversation {
                let target = self.read(status).await?;
                return Ok(Some(self.reuse(target, report)));
            }
        }
        let origin = format!("{ORIGIN_PREFIX}{}:", fingerprint(&staged.source));
        let (mut free, mut of_the_app) = (None, None);
        let ids = conversation_ids(&record.id, &staged.source, wanted.tenant.as_deref());
        for id in Vec::from_iter(ids.filter(|id| !self.ids.contains(id))) {
            let Some(status) = self.server.status(&id, &[]).await? else {
                free = free.or(Some(id));
                continue;
            };
            let is_ours = origin_of(&status).map(|its| its.starts_with(&origin));
            let target = self.read(status).await?;
            match is_ours {
                Some(true) if target.tenant == *wanted.tenant && !is_of_another_pair(&target, wanted) => {
                    if shares_no_member(&target, wanted) {
                        report.note(
                            Problem::Refused,
                            &staged.place,
                            "it has none of these members here; is the user map the same?",
                        );
                        return Ok(None);
                    }
                    return Ok(Some(self.reuse(target, report)));
                }
                None if is_same(&target, wanted, kind) => of_the_app = of_the_app.or(Some(target)),
                _ => {}
            }
        }
        if let Some(target) = of_the_app {
            return Ok(Some(self.reuse(target, report)));
        }
        if let Some(id) = free {
            let client_id = origin + &fingerprint(id.as_ref());
            return self.create(wanted, (id, client_id), kind, &pair, report).await;
        }
        report.note(Problem::Refused, &staged.place, "every id that the conversation could have is taken");
        Ok(None)
    }

    async fn read(&self, status: ConversationStatus) -> Result<Target> {
        let members =
            if status.is_dissolved { BTreeMap::new() } else { self.server.members(&status.id).await? };
        Ok(Target {
            id: status.id.clone(),
            kind: status.kind,
            tenant: status.tenant.clone(),
            members,
            earlier: Some(status),
        })
    }

    fn reuse(&mut self, target: Target, report: &mut Report) -> Target {
        report.conversations.skipped += 1;
        self.ids.insert(target.id.clone());
        target
    }

    /// A group or a channel starts with no members, so that nobody can write in it until its history is there.
    async fn create(
        &mut self,
        &Wanted { staged, record, tenant, created_at, .. }: &Wanted<'_>,
        (id, client_id): (ConversationId, String),
        kind: Kind,
        members: &[UserId],
        report: &mut Report,
    ) -> Result<Option<Target>> {
        let (limits, place) = (&self.server.limits, &staged.place);
        let new = NewConversation {
            id: &id,
            client_id,
            kind,
            members,
            name: fit_text("name", record.name.clone(), limits.name_bytes, place, report),
            description: fit_text(
                "description",
                record.description.clone(),
                limits.description_bytes,
                place,
                report,
            ),
            avatar_url: fit_avatar(record.avatar_url.clone(), limits, place, report),
            slow_mode_seconds: record.slow_mode_seconds,
            metadata: fit_metadata(record.metadata.clone(), limits, place, report),
            history: record.history,
            posting: record.posting,
            message_ttl_seconds: record.message_ttl_seconds,
            tenant,
            created_at,
        };
        let answer = match self.server.write(Method::POST, &["conversations"], &new).await? {
            Ok(answer) => answer,
            Err(refusal) => {
                report.note(Problem::Refused, place, refusal);
                return Ok(None);
            }
        };
        // The two users of a direct conversation may just have begun one themselves.
        let id = answer["id"].as_str().and_then(|id| id.parse().ok()).unwrap_or(id);
        let problems = [
            (staged.record.is_none(), Problem::UnlistedConversation),
            (id.as_ref() != record.id, Problem::Renamed),
            (kind != record.kind, Problem::KindChanged),
        ];
        for (_, problem) in problems.into_iter().filter(|(holds, _)| *holds) {
            report.note(problem, place, &id);
        }
        report.conversations.imported += 1;
        report.members.imported += members.len() as u64;
        self.ids.insert(id.clone());
        let members = members.iter().map(|id| (id.clone(), Role::Member)).collect();
        Ok(Some(Target { id, kind, tenant: tenant.clone(), members, earlier: None }))
    }
}

fn origin_of(status: &ConversationStatus) -> Option<&str> {
    status.client_id.as_ref().map(AsRef::as_ref).filter(|id| id.starts_with(ORIGIN_PREFIX))
}

/// A direct conversation's members never change, so after the user map has, it is no longer the source's.
fn is_of_another_pair(target: &Target, wanted: &Wanted<'_>) -> bool {
    target.kind == Kind::Direct
        && !wanted.members.is_empty()
        && target.members.keys().any(|id| !wanted.members.contains(id))
}

fn shares_no_member(target: &Target, wanted: &Wanted<'_>) -> bool {
    let is_open = !target.is_closed() && wanted.has_all_members;
    is_open
        && !target.members.is_empty()
        && !wanted.members.is_empty()
        && !wanted.members.iter().any(|id| target.members.contains_key(id))
}

/// Whether a conversation that the app created under the wanted id is the source's. It is not if that would show the
/// history to anybody new. A dissolved one is, so that what was purged does not come back under another id.
fn is_same(target: &Target, wanted: &Wanted<'_>, kind: Kind) -> bool {
    let is_dissolved = target.earlier.as_ref().is_some_and(|status| status.is_dissolved);
    let has_imports = target.earlier.as_ref().is_some_and(|status| status.newest_at.is_some());
    let has_stranger = target.members.keys().any(|id| !wanted.members.contains(id));
    let is_alike = target.tenant == *wanted.tenant && target.kind != Kind::Direct && kind != Kind::Direct;
    is_dissolved || is_alike && (has_imports || !has_stranger)
}
