//! Takes a member's report of a message.

use std::sync::Arc;

use sea_orm::{ColumnTrait, EntityTrait, QueryFilter, QuerySelect, Set};
use serde::Deserialize;
use serde_json::json;
use utoipa::ToSchema;

use super::read::{Report, decode, not_found, read_report};
use crate::{
    before_write::{BeforeWrite, Check, CheckedAction, Replacement},
    cluster::COMMUNITIES,
    config::{Limits, Settings},
    files::{FileCopier, keep_copies},
    identity::user_keys,
    journal::{expired_among, messages_at, visible_message},
    membership::{AdminList, Editing, Editor, checked_conversation},
    model::{
        Caller, CommitId, ConversationId, Error, EventRef, FileFacts, LogPosition, Message, ReportId,
        ReportState, Result, Seq, Timestamp, UrlSigner, User, UserKey, check_size,
    },
    outbox::{Staged, next_commit_id},
    platform::{Conn, Database, RateLimit, sql},
    schema::report,
    telemetry::metric,
};

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewReport {
    reason: String,
}

pub struct Reporter {
    pub database: Database,
    pub settings: Arc<Settings>,
    pub signer: UrlSigner,
    pub editor: Arc<Editor>,
    pub files: Arc<FileCopier>,
    pub hook: Option<Arc<BeforeWrite>>,
    pub rate: RateLimit,
}

/// A report that has passed every check that needs no lock.
struct CheckedReport<'a> {
    id: ReportId,
    caller: &'a Caller,
    position: LogPosition,
    reason: String,
    files: Vec<FileFacts>,
}

impl Reporter {
    /// Returns the report, and whether this call created it.
    pub async fn report(
        &self,
        (caller, user): (&Caller, &User),
        id: &ConversationId,
        seq: Seq,
        NewReport { mut reason }: NewReport,
    ) -> Result<(Report, bool)> {
        let limits = &self.settings.limits;
        check_reason(&reason, limits)?;
        let (key, conversation) = checked_conversation(&self.database, user, id).await?;
        let position = (key, seq);
        if let Some(earlier) = earlier(&self.database, user.key, position).await? {
            let mut report = read_report(&self.database, &self.signer, earlier).await?;
            if report.message.is_streaming() {
                caller.payer().map_or(Ok(()), |user| self.rate.spend(user.0, 1))?;
                self.editor.edit(caller, id, &[], |editing| self.renew(editing, caller, earlier)).await?;
                report = read_report(&self.database, &self.signer, earlier).await?;
            }
            return Ok((report, false));
        }
        let message = self.reportable(&self.database, caller, position).await?;
        self.editor.appender.features.require(COMMUNITIES, "a report")?;
        caller.payer().map_or(Ok(()), |user| self.rate.spend(user.0, 1))?;
        if let Some(hook) = &self.hook {
            let check = Check::new(
                CheckedAction::CreateReport,
                user,
                &conversation,
                json!({"message_seq": seq, "reason": reason}),
            );
            let replace = |replacement: Replacement| {
                let replaced = replacement.reason.apply(Some(reason.clone())).unwrap_or_default();
                check_reason(&replaced, limits).map(|()| replaced)
            };
            reason = hook.check(check, replace).await?.unwrap_or(reason);
        }
        let may_copy = !message.attachments.is_empty() && has_room(&self.database, user.key, limits).await?;
        let files =
            self.files.copy_apart(user.key, if may_copy { &message.attachments } else { &[] }).await?;
        let checked = &CheckedReport { id: ReportId(next_commit_id().0), caller, position, reason, files };
        let stored = self.editor.edit(caller, id, &[], |editing| self.store(editing, checked)).await;
        // This frees the copies only if no report has kept them.
        self.files.discard(&checked.files).await;
        stored?;
        let found = earlier(&self.database, user.key, position).await?.ok_or(Error::MessageNotFound)?;
        metric::MODERATION.add_to(["report"], found == checked.id);
        Ok((read_report(&self.database, &self.signer, found).await?, found == checked.id))
    }

    async fn store(&self, editing: Editing<'_>, checked: &CheckedReport<'_>) -> Result<Staged> {
        let &CheckedReport { id, caller, position, ref reason, ref files } = checked;
        let txn = &editing.txn;
        if earlier(txn, caller.key(), position).await?.is_some() {
            return Ok(Staged::default());
        }
        let mut message = self.reportable(txn, caller, position).await?;
        (message.attachments, message.my_reactions) = Default::default();
        let author = message.forwarded_from.as_ref().map_or(&message.sender, |first| &first.sender);
        let keys = user_keys(txn, message.sender.iter().chain(author).cloned().collect()).await?;
        let [sender, author] = [&message.sender, author]
            .map(|id| id.as_ref().and_then(|id| keys.get(id)).copied().unwrap_or(UserKey::SYSTEM));
        keep_copies(txn, files).await?;
        let now = Timestamp::now();
        txn.defer(report::Entity::insert(report::ActiveModel {
            report_key: Set(id),
            conversation_key: Set(position.0),
            seq: Set(position.1),
            sender_key: Set(sender),
            author_key: Set(author),
            reporter_key: Set(caller.key()),
            state: Set(ReportState::Open),
            created_at: Set(now),
            closed_at: Set(None),
            file_bytes: Set(files.iter().map(|file| file.size).sum()),
            reason: Set(reason.clone()),
            message: Set(serde_json::to_string(&message).map_err(Error::fault)?),
            files: Set(json!(files).to_string()),
        }));
        let mut jobs = Staged::default();
        self.editor.appender.outbox.stage_report(txn, CommitId(id.0), EventRef::Report(id, now), &mut jobs);
        Ok(editing.tell_admins(AdminList::Reports, &[sender, author], None).await?.and(jobs))
    }

    /// Adds to a report the text that its message has streamed since, and opens the report again. The copy never loses text.
    async fn renew(&self, editing: Editing<'_>, caller: &Caller, id: ReportId) -> Result<Staged> {
        let txn = &editing.txn;
        let row = report::Entity::find_by_id(id).one(txn).await?.ok_or_else(not_found)?;
        let (copy, position) = (decode::<Message>(&row.message)?, (row.conversation_key, row.seq));
        let copied = copy.text.as_deref().unwrap_or_default();
        let has_grown =
            |now: &Message| now.text.as_ref().is_some_and(|text| text != copied && text.starts_with(copied));
        let now = messages_at(txn, &self.signer, caller, vec![position]).await?.remove(&position);
        let Some(Message { text, stream, .. }) = now.filter(has_grown) else { return Ok(Staged::default()) };
        txn.defer(sql!(
            "UPDATE reports SET message = ?, state = ?, closed_at = NULL WHERE report_key = ?",
            serde_json::to_string(&Message { text, stream, ..copy }).map_err(Error::fault)?,
            ReportState::Open,
            id
        ));
        editing.tell_admins(AdminList::Reports, &[row.sender_key, row.author_key], None).await
    }

    async fn reportable(&self, conn: &Conn, caller: &Caller, position: LogPosition) -> Result<Message> {
        let message = visible_message(conn, &self.signer, caller, position).await?;
        // By the database's clock, which retention follows, so that no copy is made of a message that it has passed.
        if !expired_among(conn, vec![position]).await?.is_empty() {
            return Err(Error::MessageNotFound);
        }
        if message.sender.as_ref() == caller.user().map(|user| &user.id) {
            return Err(Error::invalid("you cannot report your own message"));
        }
        if message.recalled_at.is_some() {
            return Err(Error::Conflict("the message has been recalled"));
        }
        Ok(message)
    }
}

fn check_reason(reason: &str, limits: &Limits) -> Result<()> {
    if reason.trim().is_empty() {
        return Err(Error::invalid("reason: it is empty"));
    }
    check_size("reason", reason.len(), limits.reason_bytes.get())
}

async fn earlier(
    conn: &Conn,
    reporter: UserKey,
    (conversation, seq): LogPosition,
) -> Result<Option<ReportId>> {
    let report = report::Entity::find()
        .select_only()
        .column(report::Column::ReportKey)
        .filter(report::Column::ConversationKey.eq(conversation))
        .filter(report::Column::Seq.eq(seq))
        .filter(report::Column::ReporterKey.eq(reporter));
    Ok(report.into_tuple().one(conn).await?)
}

/// The copies in a user's reports have an allowance of their own, so that reporting does not use up the user's uploads.
/// Beyond that allowance a report is stored without its files: an abuser must not be able to use up a victim's reports.
async fn has_room(conn: &Conn, reporter: UserKey, limits: &Limits) -> Result<bool> {
    let used = sql!(
        "SELECT CAST(COALESCE(SUM(file_bytes), 0) AS SIGNED) FROM reports WHERE reporter_key = ?",
        reporter
    );
    Ok(conn.tuple::<i64>(used).await?.unwrap_or(0).unsigned_abs() <= limits.user_file_bytes)
}
