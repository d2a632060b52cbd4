//! Lists and closes reports, for the system and for the admins of their conversations.

use std::sync::Arc;

use sea_orm::{EntityTrait, Value};
use serde::Deserialize;
use utoipa::{IntoParams, ToSchema};

use super::read::{Report, not_found, read_report, read_reports};
use crate::{
    journal::IS_LIVE,
    membership::{AdminList, Editing, Editor, conversation_ids, history_access},
    model::{
        Caller, ConversationId, Cursor, Error, Limit, Page, Reason, ReportId, ReportState, Result, Role,
        StreamedTextBudget, Timestamp, UrlSigner, UserKey,
    },
    outbox::Staged,
    platform::{Database, Sql, sql},
    schema::report,
    telemetry::metric,
};

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct ReportQuery {
    state: Option<ReportState>,
    conversation_id: Option<ConversationId>,
    cursor: Option<Cursor>,
    #[serde(default)]
    limit: Limit,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct ReportUpdate {
    state: ReportState,
}

pub struct ReportQueue {
    pub database: Database,
    pub signer: UrlSigner,
    pub editor: Arc<Editor>,
}

impl ReportQueue {
    /// Returns a page of the reports that the caller may handle, oldest first.
    pub async fn list(&self, caller: &Caller, query: ReportQuery) -> Result<Page<Report>> {
        let (mut source, mut values) = self.handled_by(caller);
        if let Some(id) = &query.conversation_id {
            let access = history_access(&self.database, caller, id)
                .await?
                .require_admin("only an admin may read reports")?;
            source += " AND r.conversation_key = ?";
            values.push(access.conversation.into());
        }
        if let Some(state) = query.state {
            source += " AND r.state = ?";
            values.push(state.into());
        }
        self.page(&source, values, query.cursor.as_ref(), query.limit).await
    }

    /// Returns a page of the reports that the user has made, for their export.
    pub async fn made_by(&self, user: UserKey, cursor: Option<&Cursor>) -> Result<Page<Report>> {
        self.page("reports r WHERE r.reporter_key = ?", vec![user.into()], cursor, Limit::MAX).await
    }

    pub async fn update(
        &self,
        caller: &Caller,
        id: ReportId,
        ReportUpdate { state }: ReportUpdate,
    ) -> Result<Report> {
        let (source, mut values) = self.handled_by(caller);
        values.push(id.into());
        let found = Sql::new(format!("SELECT r.conversation_key FROM {source} AND r.report_key = ?"), values);
        let key = self.database.tuple(found).await?.ok_or_else(not_found)?;
        let conversation =
            &conversation_ids(&self.database, [key].into()).await?.remove(&key).ok_or_else(not_found)?;
        let update = |editing| set_state(editing, id, state);
        let updated = match caller {
            Caller::System => self.editor.edit_even_if_dissolved(conversation, &[], update).await,
            _ => self.editor.edit(caller, conversation, &[], update).await,
        };
        updated.map_err(|error| match error {
            Error::ConversationNotFound | Error::Forbidden(Reason::Role, _) => not_found(),
            other => other,
        })?;
        metric::MODERATION.add_to(["close_report"], state != ReportState::Open);
        read_report(&self.database, &self.signer, id).await
    }

    /// The tables and conditions that give the reports `r` which the caller may handle, and their values.
    fn handled_by(&self, caller: &Caller) -> (String, Vec<Value>) {
        let Some(user) = caller.user() else { return ("reports r WHERE 1 = 1".to_owned(), Vec::new()) };
        let dialect = self.database.dialect();
        let (by_user, join) = (dialect.by_index("members_by_user"), dialect.join_in_order());
        let (by_conversation, admin) = (dialect.by_index("reports_by_conversation"), Role::Admin as i64);
        let source = format!(
            "members m {by_user} {join} reports r {by_conversation} ON r.conversation_key = m.conversation_key \
             WHERE m.user_key = ? AND m.role >= {admin} AND {IS_LIVE} AND m.user_key NOT IN (r.sender_key, r.author_key)"
        );
        (source, vec![user.key.into()])
    }

    async fn page(
        &self,
        source: &str,
        mut values: Vec<Value>,
        cursor: Option<&Cursor>,
        limit: Limit,
    ) -> Result<Page<Report>> {
        values
            .extend([Cursor::position::<ReportId>(cursor)?.unwrap_or_default().into(), limit.probe().into()]);
        let ids =
            format!("SELECT r.report_key FROM {source} AND r.report_key > ? ORDER BY r.report_key LIMIT ?");
        let Page { items, next } =
            Page::from_probe(self.database.tuples(Sql::new(ids, values)).await?, limit, |id: &ReportId| *id);
        let mut items = read_reports(&self.database, &self.signer, items).await?;
        let is_cut = StreamedTextBudget::cut(&mut items, |report| Some(&report.message));
        let next = if is_cut { items.last().map(|last| Cursor::at(&last.id)) } else { next };
        Ok(Page { items, next })
    }
}

async fn set_state(editing: Editing<'_>, id: ReportId, state: ReportState) -> Result<Staged> {
    editing.require(Role::Admin, "only an admin may handle reports")?;
    let before = report::Entity::find_by_id(id).one(&editing.txn).await?.ok_or_else(not_found)?;
    if before.state == state {
        return Ok(Staged::default());
    }
    let closed_at = (state != ReportState::Open).then(Timestamp::now);
    editing.txn.defer(sql!(
        "UPDATE reports SET state = ?, closed_at = ? WHERE report_key = ?",
        state,
        closed_at,
        id
    ));
    if editing.members.is_dissolved() {
        return Ok(Staged::default());
    }
    editing.tell_admins(AdminList::Reports, &[before.sender_key, before.author_key], None).await
}
