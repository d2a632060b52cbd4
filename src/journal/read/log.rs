//! Reads a conversation's log.

use sea_orm::FromQueryResult;

use crate::{
    journal::{
        rows::{COLUMNS, EditedMessages, EventRow, JOIN_NAMES},
        visibility::{JOIN_READER, caller_lists, caller_sees},
    },
    model::{Caller, ConversationKey, Event, Limit, Result, Seq, SeqPage, StreamedTextBudget, UrlSigner},
    platform::{Conn, sql},
};

/// Returns a page of events after `after`. Those that the caller may not see have no content. `after` must not be
/// before the part of the log that the caller may list.
pub async fn event_page(
    conn: &Conn,
    signer: &UrlSigner,
    caller: &Caller,
    conversation: ConversationKey,
    after: Seq,
    limit: Limit,
) -> Result<SeqPage<Event>> {
    #[derive(FromQueryResult)]
    struct Row {
        #[sea_orm(nested)]
        event: EventRow,
        visible: bool,
    }
    let visible = caller_sees(caller);
    let listed = caller_lists(caller);
    let index = conn.dialect().by_primary_key();
    let query = sql!(
        "SELECT {COLUMNS}, {visible} AS visible FROM events e {index} {JOIN_NAMES} {JOIN_READER} \
         WHERE e.conversation_key = ? AND e.seq > ? AND e.seq <= ? AND {listed} ORDER BY e.seq",
        caller.key(),
        conversation,
        after,
        after.0.saturating_add(limit.probe()),
    );
    let mut rows: Vec<Row> = conn.rows(query).await?;
    let has_more = limit.cut(&mut rows);
    let edited = EditedMessages::read(conn, rows.iter().map(|row| &row.event)).await?;
    let mut items: Vec<_> =
        rows.into_iter().map(|row| row.event.into_shown_event(row.visible, &edited, signer)).collect();
    let is_cut = StreamedTextBudget::cut(&mut items, |event| event.data.message());
    Ok(SeqPage { items, has_more: has_more || is_cut })
}
