//! Exports the whole installation, a page at a time. It takes no snapshot, so it may include what changes meanwhile.

use std::{collections::HashMap, sync::Arc};

use sea_orm::{ColumnTrait, EntityTrait, FromQueryResult, QueryFilter, QueryOrder};
use serde::{Deserialize, Serialize};

use crate::{
    actions::{ActionLog, KeyUse},
    identity::{Identity, reachable_users},
    journal::{last_seq, message_records, record_id_before},
    model::{
        ActionKind, BanRecord, BlockRecord, ContactRecord, ContactState, ConversationKey, ConversationRecord,
        Cursor, ExportPage, Limit, MemberRecord, Result, Role, Seq, Timestamp, UrlSigner, UserKey,
        UserRecord,
    },
    platform::{Database, sql},
    schema::{conversation, conversation_head},
    telemetry::metric,
};

/// A page takes no further step once it has this many records, or has taken this many steps.
const RECORDS_PER_PAGE: usize = 500;
const STEPS_PER_PAGE: usize = 64;
const ROWS_PER_STEP: usize = 200;

/// What the next step reads. Each has the last key that is done.
#[derive(Serialize, Deserialize)]
enum Position {
    Users(Option<Cursor>),
    Blocks(UserKey, UserKey),
    Contacts(UserKey, UserKey),
    Conversations(ConversationKey),
    Bans(ConversationKey, UserKey),
    Members(ConversationKey, UserKey),
    Messages(ConversationKey, Seq),
}

pub struct InstallationExporter {
    pub database: Database,
    pub identity: Arc<Identity>,
    pub actions: Arc<ActionLog>,
    pub signer: UrlSigner,
}

impl InstallationExporter {
    pub async fn page(&self, key_use: &KeyUse, cursor: Option<&Cursor>) -> Result<ExportPage> {
        if cursor.is_none() {
            self.actions.commit(key_use.action(ActionKind::ExportAll)).await?;
        }
        let mut next = Some(Cursor::position(cursor)?.unwrap_or(Position::Users(None)));
        let mut page = ExportPage::default();
        for _ in 0..STEPS_PER_PAGE {
            let Some(position) = next.take_if(|_| records_in(&page) < RECORDS_PER_PAGE) else { break };
            next = match position {
                Position::Users(cursor) => Some(self.add_users(&mut page, cursor).await?),
                Position::Blocks(user, blocked) => Some(self.add_blocks(&mut page, user, blocked).await?),
                Position::Contacts(user, other) => Some(self.add_contacts(&mut page, user, other).await?),
                Position::Bans(key, after) => Some(self.add_bans(&mut page, key, after).await?),
                Position::Conversations(after) => self.add_conversation(&mut page, after).await?,
                Position::Members(key, after) => Some(self.add_members(&mut page, key, after).await?),
                Position::Messages(key, after) => Some(self.add_messages(&mut page, key, after).await?),
            };
        }
        metric::EXPORTED.add(records_in(&page));
        Ok(ExportPage { next: next.as_ref().map(Cursor::at), ..page })
    }

    async fn add_users(&self, page: &mut ExportPage, cursor: Option<Cursor>) -> Result<Position> {
        let mut users = self.identity.all_profiles(None, cursor.as_ref(), Limit::MAX).await?;
        let ids = users.items.iter().map(|profile| profile.id.clone()).collect();
        let states = reachable_users(&self.database, UserKey::SYSTEM, ids).await?;
        users.items.retain(|profile| {
            !states.iter().any(|state| state.is_erased && state.user.key == profile.user_key)
        });
        page.users.extend(users.items.into_iter().map(|profile| UserRecord {
            id: profile.id.to_string(),
            name: profile.name,
            avatar_url: profile.avatar_url,
            metadata: Some(profile.metadata).filter(|metadata| !metadata.is_empty()),
            tenant: profile.tenant.0.map(|id| id.to_string()),
            banned_until: profile.banned_until,
            username: profile.username,
        }));
        Ok(users.next.map_or(Position::Blocks(UserKey(0), UserKey(0)), |next| Position::Users(Some(next))))
    }

    async fn add_blocks(&self, page: &mut ExportPage, user: UserKey, blocked: UserKey) -> Result<Position> {
        let join = self.database.dialect().join_in_order();
        let query = sql!(
            "SELECT b.user_key, b.blocked_key, u.user_id, o.user_id AS blocked_id FROM blocks b \
             {join} users u ON u.user_key = b.user_key {join} users o ON o.user_key = b.blocked_key \
             WHERE b.user_key >= ? AND (b.user_key, b.blocked_key) > (?, ?) AND COALESCE(o.erased_at, o.erasure_begun_at, u.erasure_begun_at) IS NULL \
             ORDER BY b.user_key, b.blocked_key LIMIT {ROWS_PER_STEP}",
            user,
            user,
            blocked
        );
        let rows: Vec<(UserKey, UserKey, String, String)> = self.database.tuples(query).await?;
        let more = rows.get(ROWS_PER_STEP - 1).map(|&(user, blocked, ..)| Position::Blocks(user, blocked));
        page.blocks.extend(rows.into_iter().map(|(.., user, blocked)| BlockRecord { user, blocked }));
        Ok(more.unwrap_or(Position::Contacts(UserKey(0), UserKey(0))))
    }

    async fn add_contacts(&self, page: &mut ExportPage, user: UserKey, other: UserKey) -> Result<Position> {
        let join = self.database.dialect().join_in_order();
        let query = sql!(
            "SELECT k.user_key, k.other_key, u.user_id, o.user_id AS other_id FROM contacts k \
             {join} users u ON u.user_key = k.user_key {join} users o ON o.user_key = k.other_key \
             WHERE k.user_key >= ? AND (k.user_key, k.other_key) > (?, ?) AND k.state <> ? \
             AND COALESCE(o.erasure_begun_at, u.erasure_begun_at) IS NULL ORDER BY k.user_key, k.other_key LIMIT {ROWS_PER_STEP}",
            user,
            user,
            other,
            ContactState::Incoming
        );
        let rows: Vec<(UserKey, UserKey, String, String)> = self.database.tuples(query).await?;
        let more = rows.get(ROWS_PER_STEP - 1).map(|&(user, other, ..)| Position::Contacts(user, other));
        page.contacts.extend(rows.into_iter().map(|(.., user, contact)| ContactRecord { user, contact }));
        Ok(more.unwrap_or(Position::Conversations(ConversationKey(0))))
    }

    async fn add_bans(
        &self,
        page: &mut ExportPage,
        key: ConversationKey,
        after: UserKey,
    ) -> Result<Position> {
        let now = self.database.dialect().now();
        let query = sql!(
            "SELECT b.user_key, c.conversation_id, u.user_id, b.banned_until FROM bans b \
             LEFT JOIN conversations c ON c.conversation_key = b.conversation_key LEFT JOIN users u ON u.user_key = b.user_key \
             WHERE b.conversation_key = ? AND b.user_key > ? AND (b.banned_until IS NULL OR b.banned_until > {now}) \
             AND COALESCE(u.erased_at, u.erasure_begun_at) IS NULL ORDER BY b.user_key LIMIT {ROWS_PER_STEP}",
            key,
            after
        );
        let rows: Vec<(UserKey, String, String, Option<Timestamp>)> = self.database.tuples(query).await?;
        let more = rows.get(ROWS_PER_STEP - 1).map(|&(user, ..)| Position::Bans(key, user));
        page.bans.extend(rows.into_iter().map(|(_, conversation_id, user, until)| BanRecord {
            conversation_id,
            user,
            until,
        }));
        Ok(more.unwrap_or(Position::Messages(key, Seq(0))))
    }

    /// Returns `None` after the last conversation.
    async fn add_conversation(
        &self,
        page: &mut ExportPage,
        after: ConversationKey,
    ) -> Result<Option<Position>> {
        let next = conversation::Entity::find()
            .filter(conversation::Column::ConversationKey.gt(after))
            .order_by_asc(conversation::Column::ConversationKey);
        let Some(row) = next.one(&self.database).await? else { return Ok(None) };
        let key = row.conversation_key;
        if row.purged_at.is_some() {
            return Ok(Some(Position::Conversations(key)));
        }
        let head = conversation_head::Entity::find_by_id(key).one(&self.database).await?;
        let dissolved = row.dissolved_at.is_some();
        page.conversations.push(ConversationRecord {
            id: row.conversation_id.to_string(),
            kind: row.kind,
            name: row.name,
            metadata: Some(row.metadata).filter(|metadata| !metadata.is_empty()),
            description: row.description,
            avatar_url: row.avatar_url,
            join: row.join_rule,
            slow_mode_seconds: head
                .as_ref()
                .map(|head| head.slow_mode_seconds)
                .filter(|seconds| *seconds > 0),
            history: row.history,
            posting: row.posting,
            message_ttl_seconds: head.and_then(|head| head.message_ttl_seconds),
            tenant: row.tenant.0.map(|id| id.to_string()),
            created_at: Some(row.created_at),
            dissolved,
        });
        Ok(Some(if dissolved { Position::Messages(key, Seq(0)) } else { Position::Members(key, UserKey(0)) }))
    }

    async fn add_members(
        &self,
        page: &mut ExportPage,
        key: ConversationKey,
        after: UserKey,
    ) -> Result<Position> {
        #[derive(FromQueryResult)]
        struct Row {
            conversation_id: String,
            user_key: UserKey,
            user_id: String,
            role: Role,
            silenced_until: Option<Timestamp>,
            first_seq: Seq,
        }
        let query = sql!(
            "SELECT c.conversation_id, m.user_key, u.user_id, m.role, m.silenced_until, m.first_seq FROM members m \
             LEFT JOIN conversations c ON c.conversation_key = m.conversation_key LEFT JOIN users u ON u.user_key = m.user_key \
             WHERE m.conversation_key = ? AND m.user_key > ? AND u.erasure_begun_at IS NULL ORDER BY m.user_key LIMIT {ROWS_PER_STEP}",
            key,
            after
        );
        let rows: Vec<Row> = self.database.rows(query).await?;
        let more = rows.get(ROWS_PER_STEP - 1).map(|last| Position::Members(key, last.user_key));
        let mut unseen = HashMap::from([(Seq(1), None)]);
        for Row { conversation_id, user_id, role, silenced_until, first_seq, .. } in rows {
            let history_after = match unseen.get(&first_seq) {
                Some(known) => Option::clone(known),
                None => record_id_before(&self.database, (key, first_seq)).await?,
            };
            unseen.insert(first_seq, history_after.clone());
            page.members.push(MemberRecord {
                conversation_id,
                user: user_id,
                role: Some(role),
                silenced_until,
                history_after,
            });
        }
        Ok(more.unwrap_or(Position::Bans(key, UserKey(0))))
    }

    async fn add_messages(
        &self,
        page: &mut ExportPage,
        key: ConversationKey,
        after: Seq,
    ) -> Result<Position> {
        // The end is read first, so that a page that reaches it has missed nothing before it.
        let end = last_seq(&self.database, key).await?;
        let (messages, through) = message_records(&self.database, &self.signer, (key, after)).await?;
        page.messages.extend(messages);
        Ok(if through < end { Position::Messages(key, through) } else { Position::Conversations(key) })
    }
}

fn records_in(page: &ExportPage) -> usize {
    let ExportPage { users, blocks, contacts, conversations, members, bans, messages, .. } = page;
    users.len()
        + blocks.len()
        + contacts.len()
        + conversations.len()
        + members.len()
        + bans.len()
        + messages.len()
}
