//! Holds an archive's records in a temporary SQLite database, so that they can be read back in order with little memory.
//!
//! SQLite unlinks the file as it creates it, so not even a kill leaves content behind. Users are kept in memory.

use anyhow::Result;
use indexmap::IndexMap;
use rusqlite::{Connection, OptionalExtension, Row, params};
use serde::de::DeserializeOwned;

use super::report::{Problem, Report};
use crate::model::{BanRecord, ConversationRecord, MemberRecord, MessageRecord, Role, Timestamp, UserRecord};

const SCHEMA: &str = "
    PRAGMA journal_mode = OFF; PRAGMA cache_size = -16384; PRAGMA temp_store = FILE; BEGIN;
    CREATE TABLE conversations (key INTEGER PRIMARY KEY, source TEXT UNIQUE, place TEXT, record TEXT, creator TEXT,
                                truncated_at INTEGER, is_unreadable INTEGER DEFAULT 0);
    CREATE TABLE members (conversation INTEGER, user TEXT, place TEXT, record TEXT, sees_from INTEGER,
                          UNIQUE (conversation, user));
    CREATE TABLE messages (conversation INTEGER, at INTEGER, id TEXT, thread TEXT, place TEXT, record TEXT);
    CREATE TABLE reactions (message TEXT, emoji TEXT, user TEXT, place TEXT);
    CREATE TABLE bans (conversation INTEGER, user TEXT, place TEXT, record TEXT, UNIQUE (conversation, user));
    CREATE TABLE relations (kind TEXT, user TEXT, other TEXT, place TEXT);";
/// These are built after the rows are written, which is far quicker than keeping them up to date.
const INDEXES: &str = "
    CREATE INDEX messages_by_time ON messages (conversation, at);
    CREATE INDEX messages_by_id ON messages (id, conversation);
    CREATE INDEX reactions_by_message ON reactions (message);";
/// The `at` of a message that has no time, which puts it first.
const NO_TIME: i64 = -1;
/// A page of messages ends once its records have this many bytes.
const PAGE_BYTES: usize = 1 << 20;

pub struct StagedUser {
    pub record: UserRecord,
    pub place: String,
    /// False for one who is known only from a message.
    pub is_listed: bool,
    /// What else a user map may call them, such as a handle or an e-mail address.
    pub aliases: Vec<String>,
}

pub struct StagedConversation {
    pub key: i64,
    /// Its id in the archive.
    pub source: String,
    pub place: String,
    /// `None` if only its messages or members name it.
    pub record: Option<ConversationRecord>,
    /// Its record is flawed. Without its tenant and its rules, it must not be created.
    pub is_unreadable: bool,
}

/// A message's position in the order of its conversation.
#[derive(Clone, Copy)]
pub struct Order {
    micros: i64,
    pub row: i64,
}

impl Order {
    pub const START: Self = Self { micros: i64::MIN, row: 0 };
    const END: Self = Self { micros: i64::MAX, row: i64::MAX };
}

pub struct StagedMember {
    pub place: String,
    pub record: MemberRecord,
    /// They may see only the messages after this position.
    pub sees_after: Option<Order>,
}

/// What one user has declared about another.
#[derive(Clone, Copy)]
pub enum Relation {
    Block,
    Contact,
}

impl Relation {
    /// The route under `/v1` that sets it.
    pub fn route(self) -> &'static str {
        match self {
            Self::Block => "blocks",
            Self::Contact => "contacts",
        }
    }
}

pub struct StagedMessage {
    pub order: Order,
    pub place: String,
    pub record: MessageRecord,
}

pub struct Stage {
    pub(super) database: Connection,
    pub users: IndexMap<String, StagedUser>,
    /// Whether a listed conversation's members are all of them, and not only the new ones.
    pub has_all_members: bool,
    last_conversation: Option<(String, i64)>,
    has_reactions: bool,
}

impl Stage {
    pub fn new() -> Result<Self> {
        let database = Connection::open("")?;
        database.execute_batch(SCHEMA)?;
        Ok(Self {
            database,
            users: IndexMap::new(),
            has_all_members: false,
            last_conversation: None,
            has_reactions: false,
        })
    }

    /// The first record of a user holds, unless it is not from the list of users.
    pub fn add_user(&mut self, user: StagedUser, report: &mut Report) {
        match self.users.get(&user.record.id) {
            Some(known) if known.is_listed && user.is_listed => {
                report.note(Problem::Duplicate, &user.place, format!("the user {}", user.record.id));
            }
            Some(known) if known.is_listed || !user.is_listed && known.record.name.is_some() => {}
            _ => drop(self.users.insert(user.record.id.clone(), user)),
        }
    }

    fn note_user(&mut self, id: &str, place: &str) {
        if !self.users.contains_key(id) {
            let record = UserRecord { id: id.to_owned(), ..Default::default() };
            let user = StagedUser { record, place: place.to_owned(), is_listed: false, aliases: Vec::new() };
            self.users.insert(id.to_owned(), user);
        }
    }

    fn conversation_key(&mut self, source: &str, place: &str) -> Result<i64> {
        if let Some((_, key)) = self.last_conversation.as_ref().filter(|(last, _)| last == source) {
            return Ok(*key);
        }
        let insert = "INSERT OR IGNORE INTO conversations (source, place) VALUES (?, ?)";
        self.database.prepare_cached(insert)?.execute([source, place])?;
        let select = "SELECT key FROM conversations WHERE source = ?";
        let key = self.database.prepare_cached(select)?.query_row([source], |row| row.get(0))?;
        self.last_conversation = Some((source.to_owned(), key));
        Ok(key)
    }

    /// `source` is what its members and messages give as `conversation_id`. Returns false if it was listed before.
    pub fn add_conversation(
        &mut self,
        source: &str,
        record: &ConversationRecord,
        place: &str,
    ) -> Result<bool> {
        let key = self.conversation_key(source, place)?;
        let update = "UPDATE conversations SET record = ?, place = ? WHERE key = ? AND record IS NULL";
        let values = params![serde_json::to_string(record)?, place, key];
        Ok(self.database.prepare_cached(update)?.execute(values)? == 1)
    }

    pub fn add_unreadable_conversation(&mut self, source: &str, place: &str) -> Result<()> {
        let key = self.conversation_key(source, place)?;
        Ok(self
            .database
            .execute("UPDATE conversations SET is_unreadable = 1 WHERE key = ?", [key])
            .map(drop)?)
    }

    /// The creator becomes the owner, if they are a member.
    pub fn set_creator(&self, source: &str, user: &str) -> Result<()> {
        let mut update =
            self.database.prepare_cached("UPDATE conversations SET creator = ? WHERE source = ?")?;
        Ok(update.execute([user, source]).map(drop)?)
    }

    /// The conversation's messages from before this time are left out.
    pub fn truncate(&self, source: &str, at: Timestamp) -> Result<()> {
        let mut update =
            self.database.prepare_cached("UPDATE conversations SET truncated_at = ? WHERE source = ?")?;
        Ok(update.execute(params![at.millis() * 1000, source]).map(drop)?)
    }

    /// A member who has been added may not see the messages from before this time.
    pub fn hide_before(&mut self, member: &MemberRecord, at: Timestamp) -> Result<()> {
        let key = self.conversation_key(&member.conversation_id, "")?;
        let mut update = self
            .database
            .prepare_cached("UPDATE members SET sees_from = ? WHERE conversation = ? AND user = ?")?;
        Ok(update.execute(params![at.millis() * 1000, key, member.user]).map(drop)?)
    }

    /// A later record of a member takes the place of an earlier one, if it says more than that they are one.
    pub fn add_member(&mut self, record: &MemberRecord, place: &str) -> Result<()> {
        self.note_user(&record.user, place);
        let key = self.conversation_key(&record.conversation_id, place)?;
        let insert = "INSERT INTO members VALUES (?, ?, ?, ?, NULL) ON CONFLICT DO UPDATE SET record = excluded.record WHERE ?";
        let says_more =
            record.role.is_some() || record.silenced_until.is_some() || record.history_after.is_some();
        let values = params![key, record.user, place, serde_json::to_string(record)?, says_more];
        Ok(self.database.prepare_cached(insert)?.execute(values).map(drop)?)
    }

    /// `micros` orders messages of the same millisecond.
    pub fn add_message(&mut self, mut record: MessageRecord, micros: i64, place: &str) -> Result<()> {
        for user in users_in(&record) {
            self.note_user(user, place);
        }
        let key = self.conversation_key(&std::mem::take(&mut record.conversation_id), place)?;
        let at = record.created_at.map_or(NO_TIME, |time| time.millis() * 1000 + micros);
        let values = params![key, at, record.id, record.thread, place, serde_json::to_string(&record)?];
        Ok(self
            .database
            .prepare_cached("INSERT INTO messages VALUES (?, ?, ?, ?, ?, ?)")?
            .execute(values)
            .map(drop)?)
    }

    /// For a source whose message ids are unique across conversations.
    pub fn add_reaction(&mut self, message: &str, emoji: &str, user: &str, place: &str) -> Result<()> {
        self.note_user(user, place);
        self.has_reactions = true;
        let mut insert = self.database.prepare_cached("INSERT INTO reactions VALUES (?, ?, ?, ?)")?;
        Ok(insert.execute([message, emoji, user, place]).map(drop)?)
    }

    pub fn add_relation(&mut self, relation: Relation, user: &str, other: &str, place: &str) -> Result<()> {
        self.note_user(user, place);
        self.note_user(other, place);
        let mut insert = self.database.prepare_cached("INSERT INTO relations VALUES (?, ?, ?, ?)")?;
        Ok(insert.execute([relation.route(), user, other, place]).map(drop)?)
    }

    pub fn add_ban(&mut self, record: &BanRecord, place: &str) -> Result<()> {
        self.note_user(&record.user, place);
        let key = self.conversation_key(&record.conversation_id, place)?;
        let values = params![key, record.user, place, serde_json::to_string(record)?];
        Ok(self
            .database
            .prepare_cached("REPLACE INTO bans VALUES (?, ?, ?, ?)")?
            .execute(values)
            .map(drop)?)
    }

    /// Call it once, after the last record and before any read.
    pub fn sort(&self, report: &mut Report) -> Result<()> {
        self.database.execute_batch(INDEXES)?;
        let mut stray = self.database.prepare(
            "SELECT place FROM reactions r WHERE NOT EXISTS (SELECT 1 FROM messages WHERE id = r.message)",
        )?;
        for place in stray.query_map([], |row| row.get::<_, String>(0))? {
            report.note(Problem::ReactionsMissing, &place?, "its message is not in the archive");
        }
        let truncated = "FROM conversations c CROSS JOIN messages m WHERE m.conversation = c.key AND m.at < c.truncated_at";
        for place in self
            .database
            .prepare(&format!("SELECT m.place {truncated}"))?
            .query_map([], |row| row.get::<_, String>(0))?
        {
            report.note(Problem::Hidden, &place?, "its conversation was truncated");
        }
        self.database
            .execute(&format!("DELETE FROM messages WHERE rowid IN (SELECT m.rowid {truncated})"), [])?;
        Ok(())
    }

    /// The number of conversations and messages.
    pub fn size(&self) -> Result<u64> {
        let count = "SELECT (SELECT COUNT(*) FROM conversations) + (SELECT COUNT(*) FROM messages)";
        Ok(self.database.query_row(count, [], |row| row.get::<_, i64>(0))?.unsigned_abs())
    }

    pub fn conversation_after(&self, key: i64) -> Result<Option<StagedConversation>> {
        let select = "SELECT key, source, place, record, is_unreadable AND record IS NULL FROM conversations WHERE key > ? ORDER BY key LIMIT 1";
        let read = |row: &Row<'_>| {
            let record = row.get_ref(3)?.as_str_or_null()?.map(|_| parse(row, 3)).transpose()?;
            Ok(StagedConversation {
                key: row.get(0)?,
                source: row.get(1)?,
                place: row.get(2)?,
                record,
                is_unreadable: row.get(4)?,
            })
        };
        Ok(self.database.prepare_cached(select)?.query_row([key], read).optional()?)
    }

    /// Returns the members in the source's order. One whose `history_after` is not in the archive sees no history.
    pub fn members(&self, conversation: i64) -> Result<Vec<StagedMember>> {
        let mut select = self.database.prepare_cached(
            "SELECT m.place, m.record, m.user IS c.creator, m.sees_from FROM members m \
             JOIN conversations c ON c.key = m.conversation WHERE m.conversation = ? ORDER BY m.rowid",
        )?;
        let mut find = self.database.prepare_cached(
            "SELECT at, rowid FROM messages INDEXED BY messages_by_id WHERE id = ? AND conversation = ?",
        )?;
        let members = select.query_map([conversation], |row| {
            let mut record: MemberRecord = parse(row, 1)?;
            record.role = if row.get(2)? { Some(Role::Owner) } else { record.role };
            let sees_after = match &record.history_after {
                Some(id) => Some(
                    find.query_row(params![id, conversation], order_in).optional()?.unwrap_or(Order::END),
                ),
                None => row.get::<_, Option<i64>>(3)?.map(|micros| Order { micros, row: 0 }),
            };
            Ok(StagedMember { place: row.get(0)?, record, sees_after })
        })?;
        Ok(members.collect::<Result<_, _>>()?)
    }

    /// Returns the place and the record of each of the conversation's bans.
    pub fn bans(&self, conversation: i64) -> Result<Vec<(String, BanRecord)>> {
        let mut select =
            self.database.prepare_cached("SELECT place, record FROM bans WHERE conversation = ?")?;
        let bans = select.query_map([conversation], |row| Ok((row.get(0)?, parse(row, 1)?)))?;
        Ok(bans.collect::<Result<_, _>>()?)
    }

    /// Returns the row, the place and the two users of the next relation of this kind.
    pub fn relation_after(&self, relation: Relation, row: i64) -> Result<Option<(i64, String, [String; 2])>> {
        let select = "SELECT rowid, place, user, other FROM relations WHERE kind = ? AND rowid > ? ORDER BY rowid LIMIT 1";
        let read = |row: &Row<'_>| Ok((row.get(0)?, row.get(1)?, [row.get(2)?, row.get(3)?]));
        Ok(self
            .database
            .prepare_cached(select)?
            .query_row(params![relation.route(), row], read)
            .optional()?)
    }

    /// The time of the conversation's first message that has one.
    pub fn first_time(&self, conversation: i64) -> Result<Option<Timestamp>> {
        let select = "SELECT MIN(at) / 1000 FROM messages WHERE conversation = ? AND at >= 0";
        let millis: Option<i64> =
            self.database.prepare_cached(select)?.query_row([conversation], |row| row.get(0))?;
        Ok(millis.map(Timestamp::from_millis))
    }

    pub fn messages_after(
        &self,
        conversation: i64,
        after: Order,
        count: usize,
    ) -> Result<Vec<StagedMessage>> {
        // Two ranges, since one would start at the first of many messages that have the same time.
        let mut select = self.database.prepare_cached(
            "SELECT at, rowid, place, record FROM messages WHERE conversation = ?1 AND at = ?2 AND rowid > ?3 \
             UNION ALL SELECT at, rowid, place, record FROM messages WHERE conversation = ?1 AND at > ?2 ORDER BY 1, 2",
        )?;
        let mut rows = select.query([conversation, after.micros, after.row])?;
        let (mut page, mut bytes) = (Vec::new(), 0);
        while page.len() < count
            && bytes < PAGE_BYTES
            && let Some(row) = rows.next()?
        {
            bytes += row.get_ref(3)?.as_bytes()?.len();
            let mut record = parse(row, 3)?;
            self.add_reactions_to(&mut record)?;
            page.push(StagedMessage { order: order_in(row)?, place: row.get(2)?, record });
        }
        Ok(page)
    }

    fn add_reactions_to(&self, message: &mut MessageRecord) -> Result<()> {
        if self.has_reactions {
            let mut select =
                self.database.prepare_cached("SELECT emoji, user FROM reactions WHERE message = ?")?;
            for reaction in select.query_map([&message.id], |row| Ok((row.get(0)?, row.get(1)?)))? {
                let (emoji, user) = reaction?;
                message.reactions.entry(emoji).or_default().push(user);
            }
        }
        Ok(())
    }

    /// If the message `id` comes before `order`, returns the root of its thread, which may be itself.
    pub fn root_before(&self, conversation: i64, id: &str, order: Order) -> Result<Option<String>> {
        let mut select = self.database.prepare_cached(
            "SELECT COALESCE(thread, id) FROM messages INDEXED BY messages_by_id \
             WHERE id = ? AND conversation = ? AND (at, rowid) < (?, ?)",
        )?;
        Ok(select
            .query_row(params![id, conversation, order.micros, order.row], |row| row.get(0))
            .optional()?)
    }

    /// Records that a message went into another thread than it names, or into none.
    pub fn set_thread(&self, order: Order, root: Option<&str>) -> Result<()> {
        let mut update = self.database.prepare_cached("UPDATE messages SET thread = ? WHERE rowid = ?")?;
        Ok(update.execute(params![root, order.row]).map(drop)?)
    }

    /// Forgets a message that is left out, so that no later one refers to it.
    pub fn remove_message(&self, row: i64) -> Result<()> {
        Ok(self.database.prepare_cached("DELETE FROM messages WHERE rowid = ?")?.execute([row]).map(drop)?)
    }
}

pub fn users_in(message: &MessageRecord) -> impl Iterator<Item = &String> {
    message
        .sender
        .iter()
        .chain(&message.forwarded_sender)
        .chain(&message.mentions)
        .chain(message.reactions.values().flatten())
}

fn order_in(row: &Row<'_>) -> rusqlite::Result<Order> {
    Ok(Order { micros: row.get(0)?, row: row.get(1)? })
}

pub fn parse<T: DeserializeOwned>(row: &Row<'_>, column: usize) -> rusqlite::Result<T> {
    serde_json::from_str(row.get_ref(column)?.as_str()?).map_err(|error| {
        rusqlite::Error::FromSqlConversionFailure(column, rusqlite::types::Type::Text, error.into())
    })
}
