//! Stores the text of open streams. Whoever changes a stream must hold its conversation's lock.
//!
//! An append rewrites only the stream's row, which has the text since the last block, so its cost does not grow with the
//! text. A row for each append would dirty a page for each stream in a commit, and give a read thousands of rows to join.
//! The end of the stream moves the text into the message's own row.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use sea_orm::{EntityTrait, FromQueryResult, PaginatorTrait, Set};

use super::expiry::{JOIN_EXPIRY, is_expired};
use crate::{
    model::{
        ConversationId, ConversationKey, LogPosition, Result, Seq, StreamState, Timestamp, UserId, UserKey,
    },
    platform::{Conn, Txn, sql},
    schema::{stream, stream_block},
};

/// A tail of this size becomes a block.
const BLOCK_BYTES: usize = 512;

/// The blocks of the message `e` as one text. SQLite takes `''` as the separator. MySQL appends it to each block, and
/// takes its separator from the `/*! */` comment, which SQLite skips.
macro_rules! joined_blocks {
    () => {
        "COALESCE((SELECT GROUP_CONCAT(sb.text, '' ORDER BY sb.first_byte /*! SEPARATOR '' */) FROM stream_blocks sb \
         WHERE sb.conversation_key = e.conversation_key AND sb.seq = e.seq), '')"
    };
}
pub(super) use joined_blocks;

/// The text of the message `e`. One statement reads the state and the text, so the stream cannot end in between.
macro_rules! text_so_far {
    () => {
        concat!(
            "CASE WHEN e.stream_state = 1 THEN CONCAT(",
            joined_blocks!(),
            ", (SELECT st.tail FROM streams st WHERE st.conversation_key = e.conversation_key AND st.seq = e.seq)) \
             ELSE e.text END"
        )
    };
}
pub(super) use text_so_far;
const _: () = assert!(StreamState::Open as i64 == 1);

#[derive(FromQueryResult)]
pub struct OpenStream {
    conversation_key: ConversationKey,
    seq: Seq,
    pub author_key: UserKey,
    pub author: Option<UserId>,
    pub(super) by_system: bool,
    opened_at: Timestamp,
    appended_at: Timestamp,
    length: i64,
    pub(super) tail: String,
}

/// A stream is overdue if its last append was no later than `appended_at`, or its send no later than `opened_at`.
#[derive(Clone, Copy)]
pub struct StreamCutoffs {
    pub appended_at: Timestamp,
    pub opened_at: Timestamp,
}

impl OpenStream {
    /// Reads the streams that are open among these messages, unless they have expired.
    pub async fn read(conn: &Conn, positions: BTreeSet<LogPosition>) -> Result<BTreeMap<LogPosition, Self>> {
        let (tables, is_expired) = (with_messages(conn), is_expired(conn.dialect()));
        let query = sql!(
            "SELECT s.conversation_key, s.seq, s.author_key, u.user_id AS author, s.by_system, s.opened_at, s.appended_at, s.length, s.tail \
             FROM {tables} LEFT JOIN users u ON u.user_key = s.author_key WHERE NOT {is_expired} AND (s.conversation_key, s.seq) IN (..)"
        );
        let streams: Vec<Self> = conn.rows(query.among(positions)).await?;
        Ok(streams.into_iter().map(|stream| (stream.position(), stream)).collect())
    }

    pub(super) fn new(
        (conversation_key, seq): LogPosition,
        author_key: UserKey,
        by_system: bool,
        text: String,
        at: Timestamp,
    ) -> Self {
        let length = text.len() as i64;
        Self {
            conversation_key,
            seq,
            author_key,
            author: None,
            by_system,
            opened_at: at,
            appended_at: at,
            length,
            tail: text,
        }
    }

    pub fn position(&self) -> LogPosition {
        (self.conversation_key, self.seq)
    }

    pub fn length(&self) -> usize {
        self.length as usize
    }

    pub fn is_overdue(&self, cutoffs: StreamCutoffs) -> bool {
        self.appended_at <= cutoffs.appended_at || self.opened_at <= cutoffs.opened_at
    }

    /// Changes only this copy, until [`store_streams`].
    pub fn append(&mut self, text: &str) {
        self.tail.push_str(text);
        self.length += text.len() as i64;
        self.appended_at = Timestamp::now();
    }
}

/// Writes new or changed streams.
pub fn store_streams(txn: &Txn, streams: impl IntoIterator<Item = OpenStream>) {
    let (mut rows, mut blocks) = (Vec::new(), Vec::new());
    for stream in streams {
        let OpenStream { conversation_key: key, seq, length, mut tail, .. } = stream;
        if tail.len() >= BLOCK_BYTES {
            blocks.push(stream_block::ActiveModel {
                conversation_key: Set(key),
                seq: Set(seq),
                first_byte: Set(length - tail.len() as i64),
                text: Set(std::mem::take(&mut tail)),
            });
        }
        rows.push([
            key.into(),
            seq.into(),
            stream.author_key.into(),
            stream.by_system.into(),
            stream.opened_at.into(),
            stream.appended_at.into(),
            length.into(),
            tail.into(),
        ]);
    }
    if !rows.is_empty() {
        let update = txn
            .dialect()
            .on_conflict("appended_at = new(appended_at), length = new(length), tail = new(tail)");
        txn.defer_rows(
            "streams (conversation_key, seq, author_key, by_system, opened_at, appended_at, length, tail)",
            rows,
            &update,
        );
        txn.defer_inserts(blocks, None);
    }
}

/// Deletes the rows of these streams. The caller must also change `stream_state` in their messages' rows.
pub(super) fn delete_streams(txn: &Txn, positions: &[LogPosition]) {
    for table in ["streams", "stream_blocks"] {
        txn.defer(
            sql!("DELETE FROM {table} WHERE (conversation_key, seq) IN (..)").among(positions.to_vec()),
        );
    }
}

/// How many streams each of these authors has open.
pub async fn open_stream_counts(conn: &Conn, authors: BTreeSet<UserKey>) -> Result<HashMap<UserKey, i64>> {
    let query = sql!("SELECT author_key, COUNT(*) FROM streams WHERE author_key IN (..) GROUP BY author_key");
    Ok(conn.tuples(query.among(authors)).await?.into_iter().collect())
}

pub async fn open_stream_count(conn: &Conn) -> Result<u64> {
    Ok(stream::Entity::find().count(conn).await?)
}

/// Leaves out expired messages, whose streams retention deletes. It scans the open streams, since an index on
/// `appended_at` would double the cost of an append.
pub async fn overdue_streams(
    conn: &Conn,
    cutoffs: StreamCutoffs,
    count: usize,
) -> Result<Vec<(ConversationId, Seq)>> {
    let (tables, is_expired) = (with_messages(conn), is_expired(conn.dialect()));
    let query = sql!(
        "SELECT c.conversation_id, s.seq FROM {tables} \
         WHERE (s.appended_at <= ? OR s.opened_at <= ?) AND NOT {is_expired} ORDER BY s.appended_at LIMIT {count}",
        cutoffs.appended_at,
        cutoffs.opened_at
    );
    conn.tuples(query).await
}

/// The last 512 bytes or so of the author's open stream, if it has exactly this length.
pub async fn text_before(
    conn: &Conn,
    (key, seq): LogPosition,
    author: UserKey,
    length: usize,
) -> Result<Option<String>> {
    let query = sql!(
        "SELECT (SELECT b.text FROM stream_blocks b WHERE b.conversation_key = ? AND b.seq = ? ORDER BY b.first_byte DESC LIMIT 1), \
         tail FROM streams WHERE conversation_key = ? AND seq = ? AND author_key = ? AND length = ?",
        key,
        seq,
        key,
        seq,
        author,
        length as i64
    );
    Ok(conn.tuple::<(Option<String>, String)>(query).await?.map(|(block, tail)| {
        let mut text = block.unwrap_or_default() + &tail;
        text.split_off(text.floor_char_boundary(text.len().saturating_sub(BLOCK_BYTES)))
    }))
}

/// Joins `streams s` to its messages `e`, with what the rule for expiry needs.
fn with_messages(conn: &Conn) -> String {
    let join = conn.dialect().join_in_order();
    format!(
        "streams s {join} events e ON e.conversation_key = s.conversation_key AND e.seq = s.seq {JOIN_EXPIRY}"
    )
}
