//! The parameters of the conversation list, and the list of one member's conversations.

use sea_orm::Value;
use serde::Deserialize;
use utoipa::{IntoParams, ToSchema};

use super::view::View;
use crate::{
    journal::IS_LIVE,
    membership::MetadataFilter,
    model::{Cursor, Kind, Limit, Page, Result, Tenant, User, UserId, UserKey, even_if_empty},
    platform::Conn,
};

#[derive(Clone, Default, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct Listing {
    pub(super) kind: Option<Kind>,
    /// A JSON object of up to 16 scalars, which the top level of a conversation's metadata must all have.
    #[serde(default, deserialize_with = "even_if_empty")]
    pub(super) metadata: Option<String>,
    /// For the system only: the conversations that this user is in.
    #[serde(default, deserialize_with = "even_if_empty")]
    pub(super) member: Option<UserId>,
    /// For the system only. Empty is for those that have no tenant.
    #[serde(default, deserialize_with = "even_if_empty")]
    #[param(value_type = Option<String>)]
    pub(super) tenant: Option<Tenant>,
    pub(super) archived: Option<bool>,
    /// Only those with, or without, an unread message.
    pub(super) unread: Option<bool>,
    /// By default `last_message`. That needs a member, so the system's list without `member` has the newest first.
    #[param(inline)]
    pub(super) order: Option<ListOrder>,
    pub(super) cursor: Option<Cursor>,
    #[serde(default)]
    pub(super) limit: Limit,
}

#[derive(Clone, Copy, Default, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
#[schema(as = Order)]
pub enum ListOrder {
    /// The conversation with the latest message comes first.
    #[default]
    LastMessage,
    /// Stable while messages arrive, for a full reload.
    Id,
}

impl Listing {
    pub fn everything(cursor: Option<Cursor>) -> Self {
        Self { order: Some(ListOrder::Id), cursor, limit: Limit::MAX, ..Self::default() }
    }

    /// The filters on `conversations c`, each after an `AND`, and their values.
    pub(super) fn conditions(&self, MetadataFilter(terms): &MetadataFilter) -> (String, Vec<Value>) {
        // MySQL would turn an `EXISTS` into a join, and might then start from the most common term.
        let has_term = "(SELECT 1 FROM metadata_terms t WHERE t.conversation_key = c.conversation_key AND t.term = ?) = 1";
        let columns = [
            ("c.kind = ?", self.kind.map(Value::from)),
            ("c.tenant = ?", self.tenant.clone().map(Value::from)),
        ];
        let terms = terms.iter().map(|term| (has_term, Some(term.clone().into())));
        columns
            .into_iter()
            .chain(terms)
            .filter_map(|(condition, value)| Some((format!(" AND {condition}"), value?)))
            .unzip()
    }
}

/// Returns a page of the user's own conversations. The `unread` filter is applied after paging, so a short page is not
/// necessarily the last.
pub async fn own_page(
    conn: &Conn,
    user: &User,
    listing: &Listing,
    metadata: &MetadataFilter,
) -> Result<Page<View>> {
    let mut page = member_page(conn, user.key, user.key, listing, metadata).await?;
    View::count_unread(conn, user.key, &mut page.items).await?;
    page.items.retain(|view| listing.unread.is_none_or(|wanted| wanted == view.is_unread()));
    Ok(page)
}

/// Reads a page of the member's conversations as `viewer` sees them, without unread counts. `limits.user_conversations`
/// bounds the sort. To keep it cheap, the subquery sorts only keys and joins only the tables that it needs.
pub async fn member_page(
    conn: &Conn,
    member: UserKey,
    viewer: UserKey,
    listing: &Listing,
    metadata: &MetadataFilter,
) -> Result<Page<View>> {
    let Listing { cursor, limit, archived, unread, .. } = listing;
    let order = listing.order.unwrap_or_default();
    let (mut conditions, mut values) = listing.conditions(metadata);
    let join = conn.dialect().join_in_order();
    let [head, conversation] = ["conversation_heads h ON h", "conversations c ON c"]
        .map(|table| format!("{join} {table}.conversation_key = m.conversation_key"));
    let if_needed = if !values.is_empty() || matches!(order, ListOrder::Id) { &*conversation } else { "" };
    let sort = match order {
        ListOrder::LastMessage => {
            let (active_at, key) = Cursor::position(cursor.as_ref())?.unwrap_or((i64::MAX, i64::MAX));
            conditions += " AND (h.active_at, h.conversation_key) < (?, ?)";
            values.extend([active_at.into(), key.into()]);
            "h.active_at DESC, h.conversation_key DESC"
        }
        ListOrder::Id => {
            conditions += " AND c.conversation_id > ?";
            values.push(Cursor::position::<String>(cursor.as_ref())?.unwrap_or_default().into());
            "c.conversation_id"
        }
    };
    if let Some(archived) = *archived {
        conditions += " AND m.archived = ?";
        values.push(archived.into());
    }
    if *unread == Some(true) {
        conditions += " AND h.last_message_seq > m.read_seq";
    }
    values.extend([member.into(), limit.probe().into()]);
    let keys = format!(
        "SELECT m.conversation_key FROM members m {head} {if_needed} WHERE {IS_LIVE} {conditions} AND m.user_key = ? ORDER BY {sort} LIMIT ?"
    );
    let views = View::read_all(conn, viewer, &keys, values, sort).await?;
    Ok(match order {
        ListOrder::LastMessage => {
            Page::from_probe(views, *limit, |view| (view.active_at, view.tail.conversation_key.0))
        }
        ListOrder::Id => Page::from_probe(views, *limit, |view| view.conversation.id.clone()),
    })
}
