//! Lists and searches a tenant's open conversations, and lets a user join one.

use std::sync::Arc;

use sea_orm::Value;
use serde::Deserialize;
use utoipa::IntoParams;

use super::entry::{DirectoryEntry, ENTRY};
use crate::{
    config::Settings,
    identity::{reachable_by, reachable_users},
    membership::{editor::Editor, members::take_in_members},
    model::{
        Caller, ConversationId, Cursor, Error, JoinRule, Limit, Page, Reason, Result, Tenant, User,
        check_size,
    },
    outbox::Staged,
    platform::{Conn, Database, Sql},
    telemetry::metric,
    text::{Query, Term},
};

/// How many of a query's terms narrow the candidates in SQL. Each candidate is then checked against the whole query.
const TERMS_IN_SQL: usize = 3;
/// A term with more index entries than this is common, so its first page is found sooner by going through the directory in order.
const RARE_ENTRIES_MAX: i64 = 2000;
const OPEN: i64 = JoinRule::Open as i64;

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct DirectoryQuery {
    /// Words of the name or the description, or their starts.
    q: Option<String>,
    /// For the system only. Without it, the system gets the conversations that have no tenant.
    tenant: Option<Tenant>,
    cursor: Option<Cursor>,
    #[serde(default)]
    limit: Limit,
}

pub struct Directory {
    pub database: Database,
    pub settings: Arc<Settings>,
    pub editor: Arc<Editor>,
}

impl Directory {
    /// Returns a page of open conversations, largest first.
    pub async fn list(&self, caller: &Caller, request: DirectoryQuery) -> Result<Page<DirectoryEntry>> {
        let DirectoryQuery { q, tenant, cursor, limit } = request;
        check_size("q", q.as_ref().map_or(0, String::len), self.settings.limits.name_bytes.get())?;
        let tenant = match (caller.user(), tenant) {
            (Some(_), Some(_)) => {
                return Err(Error::Forbidden(Reason::Role, "only the system may give `tenant`"));
            }
            (Some(user), None) => self.tenant_of(user).await?,
            (None, tenant) => tenant.unwrap_or_default(),
        };
        let query = q.filter(|text| !text.trim().is_empty()).map(|text| Query::new(&text));
        let terms = query.as_ref().map(Query::terms);
        if terms.as_ref().is_some_and(Vec::is_empty) {
            return Ok(Page { items: Vec::new(), next: None });
        }
        let (source, source_values) = with_terms(&self.database, &tenant, terms.unwrap_or_default()).await?;
        let (size, key): (i64, i64) = Cursor::position(cursor.as_ref())?.unwrap_or((i64::MAX, i64::MAX));
        let select = format!(
            "SELECT {ENTRY} FROM {source} c.join_rule = {OPEN} AND c.tenant = ? AND c.member_count <= ? \
             AND (c.member_count < ? OR c.conversation_key < ?) ORDER BY c.member_count DESC, c.conversation_key DESC LIMIT ?"
        );
        let last_values = [tenant.into(), size.into(), size.into(), key.into(), limit.probe().into()];
        let values = [caller.key().into()].into_iter().chain(source_values).chain(last_values);
        let rows = self.database.rows(Sql::new(select, values.collect())).await?;
        let mut page = Page::from_probe(rows, limit, |entry: &DirectoryEntry| {
            (entry.member_count, entry.conversation_key)
        });
        if let Some(query) = query {
            page.items.retain(|DirectoryEntry { name, description, .. }| {
                query.is_in(&[name, description].map(|text| text.as_deref().unwrap_or_default()).join("\n"))
            });
        }
        Ok(page)
    }

    /// Safe to repeat.
    pub async fn join(&self, caller: &Caller, user: &User, id: &ConversationId) -> Result<()> {
        // Read first, so that nobody can lock a conversation that they may not know of.
        let (is_reachable, reach) = reachable_by(user.key, "c");
        let select = format!(
            "SELECT {ENTRY} FROM conversations c WHERE c.conversation_id = ? AND c.dissolved_at IS NULL AND {is_reachable} \
             AND (c.join_rule = {OPEN} OR EXISTS (SELECT 1 FROM members m WHERE m.conversation_key = c.conversation_key AND m.user_key = ?))"
        );
        let values = [user.key.into(), id.clone().into()].into_iter().chain(reach).chain([user.key.into()]);
        let entry: DirectoryEntry = self
            .database
            .row(Sql::new(select, values.collect()))
            .await?
            .ok_or(Error::ConversationNotFound)?;
        if entry.is_member {
            return Ok(());
        }
        self.editor
            .edit_as_newcomer(caller, id, |editing| async move {
                if editing.members.status(user.key).is_some() {
                    return Ok(Staged::default());
                }
                if editing.conversation.join != JoinRule::Open {
                    return Err(Error::ConversationNotFound);
                }
                let tenant = &editing.conversation.tenant.clone();
                take_in_members(editing, &self.settings, tenant, std::slice::from_ref(user), None).await
            })
            .await?;
        metric::JOINS.add_to(["directory"], 1);
        Ok(())
    }

    async fn tenant_of(&self, user: &User) -> Result<Tenant> {
        let found = reachable_users(&self.database, user.key, vec![user.id.clone()]).await?.pop();
        found.filter(|found| !found.is_erased).map(|found| found.tenant).ok_or(Error::TokenRevoked)
    }
}

/// The tables and the first conditions that give the conversations `c` which have these terms, and their values.
async fn with_terms(conn: &Conn, tenant: &Tenant, mut terms: Vec<Term>) -> Result<(String, Vec<Value>)> {
    // The longest term is likely to be the rarest.
    terms.sort_by_key(|term| std::cmp::Reverse(term.text.len()));
    terms.truncate(TERMS_IN_SQL);
    let dialect = conn.dialect();
    let mut source = format!("conversations c {} WHERE ", dialect.by_index("conversations_by_size"));
    let mut values = Vec::new();
    if let Some(longest) = terms.first() {
        let (index, join) = (dialect.by_index("directory_terms_by_term"), dialect.join_in_order());
        let range = format!(
            "SELECT conversation_key FROM directory_terms {index} WHERE tenant = ? AND term BETWEEN ? AND ?"
        );
        let bounds =
            longest.ranges().map(|[first, last]| [tenant.clone().into(), first.into(), last.into()]).concat();
        let count = format!("SELECT COUNT(*) FROM ({range} LIMIT {RARE_ENTRIES_MAX}) entries");
        let count = Sql::new(format!("SELECT ({count}) + ({count})"), bounds.clone());
        if conn.tuple::<i64>(count).await? < Some(RARE_ENTRIES_MAX) {
            source = format!(
                "({range} UNION {range}) found {join} conversations c ON c.conversation_key = found.conversation_key WHERE "
            );
            values = bounds;
            terms.remove(0);
        }
    }
    let in_range = "EXISTS (SELECT 1 FROM directory_terms o WHERE o.conversation_key = c.conversation_key AND o.term BETWEEN ? AND ?)";
    source += &format!("({in_range} OR {in_range}) AND ").repeat(terms.len());
    values.extend(terms.iter().flat_map(|term| term.ranges().concat()).map(Value::from));
    Ok((source, values))
}
