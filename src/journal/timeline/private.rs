//! Events that only one user gets. They have a `user_seq` and no `seq`, and last as long as the timeline does.

use std::collections::HashMap;

use sea_orm::FromQueryResult;
use serde_json::Value;

use crate::{
    journal::{
        rows::{report_damage, stored_data},
        visibility::IS_LIVE,
    },
    model::{
        ConversationId, ConversationKey, Event, EventData, EventRef, EventType, Result, Timestamp, UserId,
        UserKey, UserSeq,
    },
    platform::{Conn, sql},
};

const SETTINGS: i64 = EventType::SettingsUpdated as i64;

/// Reads the private events that have not expired. An event about a conversation that its user has left is returned
/// without its content.
pub async fn read_private(
    conn: &Conn,
    positions: Vec<(UserKey, UserSeq)>,
) -> Result<HashMap<(UserKey, UserSeq), Event>> {
    #[derive(FromQueryResult)]
    struct Row {
        user_key: UserKey,
        user_seq: UserSeq,
        conversation_key: ConversationKey,
        kind: EventType,
        data: String,
        created_at: Timestamp,
        conversation_id: Option<ConversationId>,
        user_id: UserId,
        member: Option<UserKey>,
        draft: Option<String>,
    }
    let query = sql!(
        "SELECT p.user_key, p.user_seq, p.conversation_key, p.type AS kind, p.data, p.created_at, c.conversation_id, u.user_id, m.user_key AS `member`, \
         CASE WHEN p.type = {SETTINGS} THEN m.draft END AS draft \
         FROM private_events p \
         LEFT JOIN conversations c ON c.conversation_key = p.conversation_key LEFT JOIN users u ON u.user_key = p.user_key \
         LEFT JOIN members m ON m.conversation_key = p.conversation_key AND m.user_key = p.user_key AND {IS_LIVE} \
         WHERE (p.user_key, p.user_seq) IN (..)"
    );
    let event = |row: Row| {
        let Row { user_key, user_seq, kind, conversation_id, created_at: at, .. } = row;
        let id = EventRef::Private((user_key, user_seq), at);
        let is_visible = (row.member.is_some() || row.conversation_key == ConversationKey::NONE)
            && kind != EventType::Unknown;
        let json =
            if kind == EventType::SettingsUpdated { with_draft(row.data, row.draft) } else { row.data };
        let data =
            is_visible.then(|| stored_data(id, json).inspect_err(|error| report_damage(id, error)).ok());
        let data = data.flatten().unwrap_or(EventData::Invisible {});
        let event = Event {
            id,
            kind,
            conversation_id,
            seq: None,
            user_seq: None,
            actor: Some(row.user_id),
            at,
            data,
            conversation: row.conversation_key,
            in_channel: false,
        };
        ((user_key, user_seq), event)
    };
    Ok(conn.rows(query.among(positions)).await?.into_iter().map(event).collect())
}

/// A `settings.updated` event is stored without its draft, and gets the present one when it is read. A draft is usually
/// the text of the next message, so a copy here would outlive that message's recall or expiry.
fn with_draft(json: String, draft: Option<String>) -> String {
    let Ok(mut data) = serde_json::from_str::<Value>(&json) else { return json };
    data.pointer_mut("/me/draft").into_iter().for_each(|slot| *slot = draft.clone().into());
    data.to_string()
}
