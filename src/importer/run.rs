//! One run of the importer, from the archive to the report.

use std::path::PathBuf;

use anyhow::{Context, Result};
use reqwest::Method;
use serde_json::json;

use super::{
    archive::Archive,
    conversations::{Conversations, Wanted},
    duplicates::settle_duplicates,
    history::HistoryImport,
    members::{MemberImport, SourceMembers},
    report::{Problem, Report},
    server::Server,
    sources::{Format, read_archive},
    stage::{Order, Relation, Stage, StagedConversation},
    user_map::UserMap,
    users::{TenantName, Users},
};
use crate::{
    client::Api,
    model::{ConversationRecord, Kind, TenantId, Timestamp},
    transfer::ProgressFn,
};

const SENDERS_SAMPLED: usize = 100;

#[derive(clap::Args)]
pub struct ImportOptions {
    /// A zip, a folder or a file
    path: PathBuf,
    /// The format, if it is not to be told from the content
    #[arg(long, value_name = "FORMAT")]
    from: Option<Format>,
    /// Change nothing, and print the report that the import would give
    #[arg(long)]
    pub dry_run: bool,
    /// A CSV file with two columns: a user of the source, and their id here
    #[arg(long, value_name = "FILE")]
    user_map: Option<PathBuf>,
    /// The tenant for the users and conversations that have none in the source
    #[arg(long)]
    tenant: Option<TenantId>,
    /// Write every problem to this file, as JSON Lines
    #[arg(long, value_name = "FILE")]
    problems: Option<PathBuf>,
}

pub async fn import(api: Api, options: &ImportOptions, progress: ProgressFn<'_>) -> Result<Report> {
    let user_map = options.user_map.as_deref().map(UserMap::read).transpose()?;
    let mut archive = Archive::open(&options.path)?;
    let server = Server::connect(api, options.dry_run).await?;
    let mut report = Report::new(options.problems.as_deref())?;
    let stage = stage(&mut archive, options.from, &mut report, progress).map_err(|error| {
        match error.is::<rusqlite::Error>() {
            true => {
                error.context("cannot sort the archive; set TMPDIR to a folder with room for twice its text")
            }
            false => error,
        }
    })?;
    let renamed = user_map.map(|map| map.apply(&stage.users, &mut report)).transpose()?.unwrap_or_default();

    let mut run = Run {
        server: &server,
        stage: &stage,
        archive,
        users: Users::new(&server, &stage.users, renamed),
        conversations: Conversations::new(&server),
        tenant: options.tenant.as_ref().map(ToString::to_string),
        report,
    };
    run.add_all(progress).await.context("the import has stopped; run it again to carry on")?;
    run.report.close_log()?;
    Ok(run.report)
}

fn stage(
    archive: &mut Archive,
    format: Option<Format>,
    report: &mut Report,
    progress: ProgressFn<'_>,
) -> Result<Stage> {
    let mut stage = Stage::new()?;
    read_archive(archive, format, &mut stage, report, progress)?;
    progress("sorting", 0, 0);
    stage.sort(report)?;
    settle_duplicates(&stage, report)?;
    Ok(stage)
}

struct Run<'a> {
    server: &'a Server,
    stage: &'a Stage,
    archive: Archive,
    users: Users<'a>,
    conversations: Conversations<'a>,
    /// For what has none in the source.
    tenant: TenantName,
    report: Report,
}

impl Run<'_> {
    async fn add_all(&mut self, progress: ProgressFn<'_>) -> Result<()> {
        let users = self.stage.users.len() as u64;
        self.users
            .create_listed(&self.tenant, &mut self.report, |done| progress("users", done as u64, users))
            .await?;
        let (mut done, total, mut after) = (0, self.stage.size()?, 0);
        let mut advance = |count: usize| {
            done += count as u64;
            progress("messages", done, total);
        };
        while let Some(staged) = self.stage.conversation_after(after)? {
            self.add_conversation(&staged, &mut advance).await?;
            advance(1);
            after = staged.key;
        }
        // Blocks come first, so that they hold back the same requests as in the source.
        self.report.blocks = self.add_relations(Relation::Block).await?;
        self.report.contacts = self.add_relations(Relation::Contact).await?;
        Ok(())
    }

    async fn add_conversation(&mut self, staged: &StagedConversation, done: impl FnMut(usize)) -> Result<()> {
        if staged.is_unreadable {
            return self.leave_out(staged, Problem::Unreadable);
        }
        let Self { server, stage, archive, users, report, .. } = self;
        let unlisted = ConversationRecord::new(staged.source.clone(), Kind::Group);
        let record = staged.record.as_ref().unwrap_or(&unlisted);
        let members = stage.members(staged.key)?;
        let of_members =
            || members.iter().find_map(|member| users.tenant_of(&member.record.user)).cloned().flatten();
        let mut tenant = record.tenant.clone().or(self.tenant.clone()).or_else(of_members);
        if tenant.is_none() && staged.record.is_none() {
            // A top-up may have only messages, and their senders then tell which tenant's conversation is meant.
            let first = stage.messages_after(staged.key, Order::START, SENDERS_SAMPLED)?;
            tenant =
                users.tenant_among(first.iter().filter_map(|message| message.record.sender.as_ref())).await?;
        }
        let tenant = &tenant;
        users.prepare(members.iter().map(|member| &member.record.user), tenant, report).await?;
        let members: SourceMembers = members
            .into_iter()
            .filter_map(|member| Some((users.get(&member.record.user, tenant)?, member)))
            .collect();

        let first_time = stage.first_time(staged.key)?;
        let created_at =
            record.created_at.or(first_time).unwrap_or_else(Timestamp::now).min(Timestamp::now());
        let wanted = Wanted {
            staged,
            record,
            tenant,
            members: members.keys().cloned().collect(),
            has_all_members: stage.has_all_members,
            created_at,
        };
        let Some(target) = &self.conversations.find_or_create(&wanted, report).await? else {
            return self.leave_out(staged, Problem::Refused);
        };
        let start = first_time.map_or(created_at, |first| first.min(created_at));
        let members = MemberImport { server, stage, staged, target, wanted: &members };
        members.remove_former(report).await?;
        HistoryImport { server, stage, archive, users, report, target, key: staged.key, start }
            .run(done)
            .await?;
        members.add_missing(report).await?;
        members.add_bans(users, report).await?;
        members.open_up(record, report).await?;
        if record.dissolved
            && !target.is_closed()
            && let Err(refusal) =
                server.write(Method::DELETE, &["conversations", target.id.as_ref()], &json!({})).await?
        {
            report.note(Problem::Refused, &staged.place, refusal);
        }
        Ok(())
    }

    /// Reports each message of a conversation that could not be created.
    fn leave_out(&mut self, staged: &StagedConversation, problem: Problem) -> Result<()> {
        let mut after = Order::START;
        while let Some(message) = self.stage.messages_after(staged.key, after, 1)?.pop() {
            self.report.note(problem, &message.place, "its conversation is left out");
            after = message.order;
        }
        Ok(())
    }

    /// Returns how many the server took.
    async fn add_relations(&mut self, relation: Relation) -> Result<u64> {
        let (mut after, mut count) = (0, 0);
        while let Some((row, place, users)) = self.stage.relation_after(relation, after)? {
            after = row;
            let tenant = &self.users.tenant_of(&users[0]).unwrap_or(&self.tenant).clone();
            self.users.prepare(users.iter(), tenant, &mut self.report).await?;
            let [Some(user), Some(other)] = users.map(|id| self.users.get(&id, tenant)) else {
                self.report.note(Problem::ErasedUser, &place, "");
                continue;
            };
            match self.server.relate(relation.route(), &user, &other).await? {
                Ok(()) => count += 1,
                Err(refusal) => self.report.note(Problem::Refused, &place, refusal),
            }
        }
        Ok(count)
    }
}
