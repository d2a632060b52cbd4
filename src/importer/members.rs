//! Brings a conversation's members and bans into line with the source, until the conversation is in use.

use std::collections::BTreeMap;

use anyhow::Result;
use indexmap::IndexMap;
use reqwest::Method;
use serde_json::json;

use super::{
    conversations::Target,
    ids::message_id,
    report::{Problem, Report},
    server::{IDS_PER_REQUEST, Server},
    stage::{Stage, StagedConversation, StagedMember},
    users::Users,
};
use crate::model::{ConversationRecord, JoinRule, Kind, Role, Timestamp, UserId};

/// The source's members, by their ids here.
pub type SourceMembers = IndexMap<UserId, StagedMember>;

pub struct MemberImport<'a> {
    pub server: &'a Server,
    pub stage: &'a Stage,
    pub staged: &'a StagedConversation,
    pub target: &'a Target,
    pub wanted: &'a SourceMembers,
}

impl MemberImport<'_> {
    /// Call it before adding history, which one whom the source has removed must not see.
    pub async fn remove_former(&self, report: &mut Report) -> Result<()> {
        let Self { target, staged, .. } = self;
        let follows_source = self.stage.has_all_members && target.is_from_import() && !target.is_closed();
        for id in target.members.keys().filter(|id| staged.record.is_some() && !self.wanted.contains_key(*id))
        {
            if !follows_source {
                report.note(Problem::OtherMember, &staged.place, id);
                continue;
            }
            let path = ["conversations", target.id.as_ref(), "members", id.as_ref()];
            match self.server.write(Method::DELETE, &path, &json!({})).await? {
                Ok(_) => report.note(Problem::RemovedSince, &staged.place, id),
                Err(refusal) => report.note(Problem::Refused, &staged.place, refusal),
            }
        }
        Ok(())
    }

    /// Call it once the history is there.
    pub async fn add_missing(&self, report: &mut Report) -> Result<()> {
        let Self { target, wanted, .. } = *self;
        let missing = Vec::from_iter(wanted.keys().filter(|id| !target.members.contains_key(id)));
        if target.earlier.is_some() {
            report.members.skipped += (wanted.len() - missing.len()) as u64;
        }
        // Once it is in use, one who is missing may have left or been removed.
        if target.is_closed() {
            missing.into_iter().for_each(|id| report.note(Problem::LiveConversation, &wanted[id].place, id));
            return Ok(());
        }
        let per_request = IDS_PER_REQUEST.min(self.server.limits.group_members.get());
        for (first_seq, users) in self.by_first_seq(missing).await? {
            for some in users.chunks(per_request) {
                self.add(some, first_seq, report).await?;
            }
        }
        self.set_roles_and_silences(report).await
    }

    pub async fn add_bans(&self, users: &mut Users<'_>, report: &mut Report) -> Result<()> {
        let Self { server, target, .. } = *self;
        let mut bans = self.stage.bans(self.staged.key)?;
        // Once it is in use, a ban may have been lifted here.
        bans.retain(|(_, ban)| !target.is_closed() && ban.until.is_none_or(|until| until > Timestamp::now()));
        users.prepare(bans.iter().map(|(_, ban)| &ban.user), &target.tenant, report).await?;
        for (place, ban) in &bans {
            let Some(id) = users.get(&ban.user, &target.tenant) else {
                report.note(Problem::ErasedUser, place, "");
                continue;
            };
            let path = ["conversations", target.id.as_ref(), "bans", id.as_ref()];
            match server.write(Method::PUT, &path, &json!({"until": ban.until})).await? {
                Ok(_) => report.bans += 1,
                Err(refusal) => report.note(Problem::Refused, place, refusal),
            }
        }
        Ok(())
    }

    /// Lets users join, if they could in the source. Call it last, since whoever joins can write.
    pub async fn open_up(&self, record: &ConversationRecord, report: &mut Report) -> Result<()> {
        let Self { server, target, .. } = *self;
        let is_ours = target.earlier.is_none() || target.is_from_import();
        if record.join == JoinRule::Open
            && is_ours
            && !target.is_closed()
            && let Err(refusal) = server
                .write(Method::PATCH, &["conversations", target.id.as_ref()], &json!({"join": record.join}))
                .await?
        {
            report.note(Problem::Refused, &self.staged.place, refusal);
        }
        Ok(())
    }

    /// It lowers no role, and so leaves an owner in place.
    async fn set_roles_and_silences(&self, report: &mut Report) -> Result<()> {
        let Self { target, wanted, .. } = *self;
        let has_owner =
            target.members.iter().any(|(id, role)| *role == Role::Owner && wanted.contains_key(id));
        let may_have = |role: &Role| target.kind != Kind::Direct && !(has_owner && *role == Role::Owner);
        for (id, StagedMember { place, record, .. }) in wanted {
            let role = record
                .role
                .filter(may_have)
                .filter(|role| role > target.members.get(id).unwrap_or(&Role::Member));
            let mut change = json!({"role": role});
            record.silenced_until.into_iter().for_each(|until| change["silenced_until"] = json!(until));
            if role.is_some() || record.silenced_until.is_some() {
                let path = ["conversations", target.id.as_ref(), "members", id.as_ref()];
                if let Err(refusal) = self.server.write(Method::PATCH, &path, &change).await? {
                    report.note(Problem::Refused, place, refusal);
                }
            }
        }
        Ok(())
    }

    /// Groups users by the first event that they may see. The server lowers `i64::MAX` to their joining.
    async fn by_first_seq<'a>(&self, users: Vec<&'a UserId>) -> Result<BTreeMap<i64, Vec<&'a UserId>>> {
        let mut first_messages = BTreeMap::new();
        for (id, after) in users.iter().filter_map(|id| Some((*id, self.wanted[*id].sees_after?))) {
            let first = self.stage.messages_after(self.staged.key, after, 1)?.pop();
            first_messages.insert(id, first.map(|message| message_id(&message.record.id)));
        }
        let ids = Vec::from_iter(first_messages.values().flatten().cloned());
        let status = if ids.is_empty() { None } else { self.server.status(&self.target.id, &ids).await? };
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        for id in users {
            let first_seq = first_messages.get(id).map_or(1, |first| {
                let stored = status
                    .as_ref()
                    .zip(first.as_ref())
                    .and_then(|(status, id)| status.messages.get(id.as_ref()));
                stored.map_or(i64::MAX, |message| message.seq.0)
            });
            groups.entry(first_seq).or_default().push(id);
        }
        Ok(groups)
    }

    /// If the server refuses them together, it adds them one by one.
    async fn add(&self, users: &[&UserId], first_seq: i64, report: &mut Report) -> Result<()> {
        let path = ["conversations", self.target.id.as_ref(), "members"];
        let mut requests = vec![users];
        while let Some(users) = requests.pop() {
            let body = json!({"users": users, "first_seq": first_seq});
            match self.server.write(Method::POST, &path, &body).await? {
                Ok(_) => report.members.imported += users.len() as u64,
                Err(refusal) if users.len() == 1 => {
                    report.note(Problem::Refused, &self.wanted[users[0]].place, refusal)
                }
                Err(_) => requests.extend(users.chunks(1).rev()),
            }
        }
        Ok(())
    }
}
