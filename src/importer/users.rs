//! Decides which user here each user of the source is, and creates those who are missing.
//!
//! A profile that is already here is never replaced. A user belongs to one tenant, so in a conversation of another
//! tenant they become a further user, `ID@TENANT`.

use std::collections::HashMap;

use anyhow::Result;
use indexmap::{IndexMap, IndexSet};
use reqwest::Method;
use serde::Serialize;

use super::{
    fit::{fit_avatar, fit_metadata, fit_text},
    ids::user_id,
    report::{Problem, Report},
    server::{IDS_PER_REQUEST, Server},
    stage::StagedUser,
};
use crate::{
    messages::ImportQuery,
    model::{Metadata, Timestamp, UserId},
};

pub type TenantName = Option<String>;

#[derive(PartialEq)]
enum UserState {
    In(TenantName),
    /// They have been erased here, or could not be created.
    Absent,
}

#[derive(Serialize)]
struct NewProfile<'a> {
    name: Option<String>,
    avatar_url: Option<String>,
    metadata: Option<Metadata>,
    #[serde(skip_serializing_if = "Option::is_none")]
    tenant: Option<&'a String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    banned_until: Option<Timestamp>,
}

/// A user to find or create: their id here, their source, and the tenant that they get if they are new.
type NeededUser<'a> = (UserId, &'a StagedUser, TenantName);

pub struct Users<'a> {
    server: &'a Server,
    sources: &'a IndexMap<String, StagedUser>,
    renamed: HashMap<String, UserId>,
    states: HashMap<UserId, UserState>,
}

impl<'a> Users<'a> {
    pub fn new(
        server: &'a Server,
        sources: &'a IndexMap<String, StagedUser>,
        renamed: HashMap<String, UserId>,
    ) -> Self {
        Self { server, sources, renamed, states: HashMap::new() }
    }

    /// Creates the users whom the source lists. `tenant` is for those who have none.
    pub async fn create_listed(
        &mut self,
        tenant: &TenantName,
        report: &mut Report,
        done: impl Fn(usize),
    ) -> Result<()> {
        let listed = Vec::from_iter(self.sources.values().filter(|user| user.is_listed));
        for (index, some) in listed.chunks(IDS_PER_REQUEST).enumerate() {
            let wanted = |user: &&'a StagedUser| {
                (self.own_id(&user.record.id), *user, user.record.tenant.clone().or(tenant.clone()))
            };
            self.create(some.iter().map(wanted).collect(), report).await?;
            done(index * IDS_PER_REQUEST + some.len());
        }
        Ok(())
    }

    /// Creates whoever is needed for these users of the source to appear in a conversation of this tenant.
    pub async fn prepare<'b>(
        &mut self,
        sources: impl Iterator<Item = &'b String>,
        tenant: &TenantName,
        report: &mut Report,
    ) -> Result<()> {
        let all = self.sources;
        let sources = Vec::from_iter(IndexSet::<_>::from_iter(sources).into_iter().map(|id| &all[id]));
        let own = sources.iter().map(|user| (self.own_id(&user.record.id), *user, tenant.clone()));
        self.create(own.collect(), report).await?;
        let mut further = Vec::new();
        for user in sources {
            let id = self.id_in(&user.record.id, tenant);
            if !self.states.contains_key(&id) {
                report.note(Problem::TenantUser, &user.place, &id);
                further.push((id, user, tenant.clone()));
            }
        }
        self.create(further, report).await
    }

    /// The id of a user whom [`Self::prepare`] has been given with this tenant, unless they have been erased.
    pub fn get(&self, source: &str, tenant: &TenantName) -> Option<UserId> {
        let is_there = |id: &UserId| matches!(self.states.get(id), Some(UserState::In(its)) if its == tenant);
        Some(self.id_in(source, tenant)).filter(is_there)
    }

    /// The tenant of a user who has been found or created.
    pub fn tenant_of(&self, source: &str) -> Option<&TenantName> {
        match self.states.get(&self.own_id(source))? {
            UserState::In(tenant) => Some(tenant),
            UserState::Absent => None,
        }
    }

    /// The tenant of the first of these users who is here. It creates nobody.
    pub async fn tenant_among<'b>(&self, sources: impl Iterator<Item = &'b String>) -> Result<TenantName> {
        let users = Vec::from_iter(sources.map(|source| self.own_id(source)));
        let found =
            self.server.look_up(&ImportQuery { users: users.clone(), ..Default::default() }).await?.users;
        let tenant_of = |id: &UserId| match self.states.get(id) {
            Some(UserState::In(tenant)) => Some(tenant),
            _ => found.iter().find(|user| user.id == *id && !user.is_erased).map(|user| &user.tenant),
        };
        Ok(users.iter().find_map(tenant_of).cloned().flatten())
    }

    fn own_id(&self, source: &str) -> UserId {
        self.renamed.get(source).cloned().unwrap_or_else(|| user_id(source))
    }

    fn id_in(&self, source: &str, tenant: &TenantName) -> UserId {
        let own = self.own_id(source);
        match self.states.get(&own) {
            Some(UserState::In(its)) if its != tenant => {
                user_id(&format!("{own}@{}", tenant.as_deref().unwrap_or("no-tenant")))
            }
            _ => own,
        }
    }

    async fn create(&mut self, mut wanted: Vec<NeededUser<'a>>, report: &mut Report) -> Result<()> {
        wanted.retain(|(id, ..)| !self.states.contains_key(id));
        for some in wanted.chunks(IDS_PER_REQUEST) {
            let users = some.iter().map(|(id, ..)| id.clone()).collect();
            let found = self.server.look_up(&ImportQuery { users, ..Default::default() }).await?.users;
            let found = HashMap::<_, _>::from_iter(found.iter().map(|status| (&status.id, status)));
            for (id, user, tenant) in some {
                // Two users of the source may be one user here.
                if self.states.contains_key(id) {
                    continue;
                }
                let state = match found.get(id) {
                    Some(status) if status.is_erased => {
                        report.note(Problem::ErasedUser, &user.place, id);
                        UserState::Absent
                    }
                    Some(status) => {
                        report.users.skipped += 1;
                        if user.is_listed && !status.has_profile {
                            self.put(id, user, &status.tenant, report).await?;
                        } else if user.record.banned_until > Some(Timestamp::now()) && !status.is_banned {
                            report.note(Problem::NotBanned, &user.place, id);
                        }
                        UserState::In(status.tenant.clone())
                    }
                    None if self.put(id, user, tenant, report).await? => {
                        self.count_new(id, user, report);
                        UserState::In(tenant.clone())
                    }
                    None => UserState::Absent,
                };
                self.states.insert(id.clone(), state);
            }
        }
        Ok(())
    }

    fn count_new(
        &self,
        id: &UserId,
        StagedUser { record, place, is_listed, .. }: &StagedUser,
        report: &mut Report,
    ) {
        report.users.imported += 1;
        let is_renamed = record.id.parse::<UserId>().is_err() && !self.renamed.contains_key(&record.id);
        let problems = [
            (!is_listed, Problem::PlaceholderUser),
            (is_renamed, Problem::Renamed),
            (record.username.is_some(), Problem::Account),
        ];
        for (_, problem) in problems.into_iter().filter(|(holds, _)| *holds) {
            report.note(problem, place, id);
        }
    }

    /// Returns whether the server took the profile.
    async fn put(
        &self,
        id: &UserId,
        user: &StagedUser,
        tenant: &TenantName,
        report: &mut Report,
    ) -> Result<bool> {
        let (StagedUser { record, place, .. }, limits) = (user, &self.server.limits);
        let profile = NewProfile {
            name: fit_text("name", record.name.clone(), limits.name_bytes, place, report),
            avatar_url: fit_avatar(record.avatar_url.clone(), limits, place, report),
            metadata: fit_metadata(record.metadata.clone(), limits, place, report),
            tenant: tenant.as_ref(),
            banned_until: record.banned_until,
        };
        let put = self.server.write(Method::PUT, &["users", id.as_ref()], &profile).await?;
        Ok(put.map_err(|refusal| report.note(Problem::Refused, place, refusal)).is_ok())
    }
}
