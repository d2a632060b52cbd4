-- Times are milliseconds since 1970. A column named *_key is an internal integer, and *_id is what clients
-- see. There are no foreign keys: every write path locks what it depends on.

-- platform

CREATE TABLE server_state (
    name  TEXT PRIMARY KEY,
    value TEXT NOT NULL
) STRICT, WITHOUT ROWID;

-- identity

CREATE TABLE users (
    user_key          INTEGER PRIMARY KEY AUTOINCREMENT,
    user_id           TEXT NOT NULL UNIQUE,
    name              TEXT,
    -- The start of the name in lower case, for search.
    name_folded       TEXT,
    avatar_url        TEXT,
    metadata          TEXT,
    banned_until      INTEGER,
    tokens_revoked_at INTEGER,
    -- Null unless one is under way.
    erasure_begun_at  INTEGER,
    -- An erased user keeps a bare row, so that logs can name the sender and old tokens stay revoked.
    erased_at         INTEGER,
    -- The count in server_state when one of the four above last changed.
    restricted_in     INTEGER,
    created_at        INTEGER NOT NULL
) STRICT;
CREATE INDEX users_by_restriction ON users (restricted_in);
CREATE INDEX users_by_erasure ON users (erasure_begun_at);
CREATE INDEX users_by_name ON users (name_folded);

CREATE TABLE accounts (
    user_key      INTEGER PRIMARY KEY,
    username      TEXT NOT NULL UNIQUE,
    password_hash TEXT NOT NULL
) STRICT;

-- A family of refresh tokens, of which only the latest is good. Both parts are kept as SHA-256.
CREATE TABLE logins (
    family     BLOB PRIMARY KEY,
    latest     BLOB NOT NULL,
    user_key   INTEGER NOT NULL,
    expires_at INTEGER NOT NULL
) STRICT, WITHOUT ROWID;
CREATE INDEX logins_by_user ON logins (user_key);

-- outbox

CREATE TABLE outbox (
    job_id      INTEGER PRIMARY KEY,
    commit_id   INTEGER NOT NULL,
    destination TEXT NOT NULL,
    -- 1 pending, 2 published, 3 done, 4 dead
    state       INTEGER NOT NULL,
    -- Packed (conversation_key, seq, created_at). A seq below 0 stands for the notice about that message.
    events      BLOB NOT NULL,
    -- Of a push job: its new messages, until it is first done. So each counts as fanned out once.
    messages    INTEGER NOT NULL DEFAULT 0,
    -- Leases given out. With lease_owner, it fences a former owner.
    attempts    INTEGER NOT NULL,
    -- Tries that failed by the job's own fault.
    strikes     INTEGER NOT NULL DEFAULT 0,
    -- Leases in a row that ended with a crash.
    takeovers   INTEGER NOT NULL DEFAULT 0,
    lease_owner TEXT,
    -- The lease's end while leased, the next try while waiting, the time that it ended once done or dead.
    due_at      INTEGER NOT NULL,
    last_error  TEXT,
    traceparent TEXT,
    created_at  INTEGER NOT NULL
) STRICT;
CREATE INDEX outbox_by_due ON outbox (destination, state, due_at);
CREATE INDEX outbox_by_commit ON outbox (commit_id);

CREATE TABLE replicas (
    replica_id TEXT PRIMARY KEY,
    version    TEXT NOT NULL,
    -- Whether it is set up to use each.
    redis      INTEGER NOT NULL,
    rabbitmq   INTEGER NOT NULL,
    started_at INTEGER NOT NULL,
    expires_at INTEGER NOT NULL
) STRICT, WITHOUT ROWID;

-- Which replica runs each singleton chore.
CREATE TABLE leases (
    name       TEXT PRIMARY KEY,
    owner      TEXT NOT NULL,
    expires_at INTEGER NOT NULL
) STRICT, WITHOUT ROWID;

-- journal

-- The narrow row that every write to a conversation locks first.
CREATE TABLE conversation_heads (
    conversation_key INTEGER PRIMARY KEY,
    last_seq         INTEGER NOT NULL,
    last_message_seq INTEGER NOT NULL,
    -- Of the last message, or else of the creation. In microseconds, so that lists seldom tie.
    active_at        INTEGER NOT NULL,
    member_version   INTEGER NOT NULL,
    -- As in sender_blocks, for the events since the last whole block.
    senders          BLOB NOT NULL
) STRICT;

-- Who sent each of the 64 events past after_seq, packed: -1 for all but an unrecalled message.
CREATE TABLE sender_blocks (
    conversation_key INTEGER NOT NULL,
    after_seq        INTEGER NOT NULL,
    senders          BLOB NOT NULL,
    PRIMARY KEY (conversation_key, after_seq)
) STRICT, WITHOUT ROWID;

-- A conversation's log. A message is the row of the event that created it.
-- It keeps its rowid: rows can be long, and SQLite reads all of a long row to compare its key.
CREATE TABLE events (
    conversation_key INTEGER NOT NULL,
    seq              INTEGER NOT NULL,
    type             INTEGER NOT NULL,
    -- 0 is the system.
    actor_key        INTEGER NOT NULL,
    commit_id        INTEGER NOT NULL,
    created_at       INTEGER NOT NULL,
    -- The message that the event is about, which for a new message is its own seq.
    message_seq      INTEGER,
    -- Whom a removal removed.
    removed_key      INTEGER,
    client_id        TEXT,
    request_hash     BLOB,
    updated_seq      INTEGER,
    reply_to         INTEGER,
    thread           INTEGER,
    reply_count      INTEGER,
    edited_at        INTEGER,
    recalled_at      INTEGER,
    pinned           INTEGER,
    -- Packed (user_key, user_seq).
    recipients       BLOB NOT NULL,
    -- The JSON of any event but a new message. For a reply, how many replies its thread had with it.
    data             TEXT,
    text             TEXT,
    metadata         TEXT,
    mentions         TEXT,
    attachments      TEXT,
    reactions        TEXT,
    PRIMARY KEY (conversation_key, seq)
) STRICT;
-- The sender comes first, so that this also finds all that one user wrote.
CREATE UNIQUE INDEX events_by_client_id ON events (actor_key, conversation_key, client_id);

-- The one row of a user that a send writes, until the tail has grown into a block.
CREATE TABLE timeline_heads (
    user_key   INTEGER PRIMARY KEY,
    head       INTEGER NOT NULL,
    -- As in timeline_blocks, for the entries since the last whole block.
    tail       BLOB NOT NULL,
    -- Retention has taken the entries up to here. Any other that is missing is damage.
    expired    INTEGER NOT NULL DEFAULT 0,
    -- The next entry is no older than this.
    kept_since INTEGER NOT NULL
) STRICT;

-- The 32 entries up to through_seq, packed (conversation_key, seq). A seq of 0 stands for a private event.
CREATE TABLE timeline_blocks (
    user_key    INTEGER NOT NULL,
    through_seq INTEGER NOT NULL,
    entries     BLOB NOT NULL,
    PRIMARY KEY (user_key, through_seq)
) STRICT, WITHOUT ROWID;

CREATE TABLE private_events (
    user_key         INTEGER NOT NULL,
    user_seq         INTEGER NOT NULL,
    conversation_key INTEGER NOT NULL,
    type             INTEGER NOT NULL,
    commit_id        INTEGER NOT NULL,
    created_at       INTEGER NOT NULL,
    data             TEXT NOT NULL,
    PRIMARY KEY (user_key, user_seq)
) STRICT;

CREATE TABLE hidden_messages (
    user_key         INTEGER NOT NULL,
    conversation_key INTEGER NOT NULL,
    seq              INTEGER NOT NULL,
    PRIMARY KEY (user_key, conversation_key, seq)
) STRICT, WITHOUT ROWID;

-- membership

-- A dissolved conversation keeps its row, so that its id is never given out again.
CREATE TABLE conversations (
    conversation_key INTEGER PRIMARY KEY AUTOINCREMENT,
    conversation_id  TEXT NOT NULL UNIQUE,
    -- 1 direct, 2 group, 3 channel
    kind             INTEGER NOT NULL,
    -- 1 all, 2 since_joined
    history          INTEGER NOT NULL,
    -- 1 members, 2 admins, 3 nobody
    posting          INTEGER NOT NULL,
    member_count     INTEGER NOT NULL,
    -- The two members of a direct conversation, in key order.
    pair_low         INTEGER,
    pair_high        INTEGER,
    creator_key      INTEGER NOT NULL,
    client_id        TEXT,
    created_at       INTEGER NOT NULL,
    -- The event that made it a channel.
    channel_since    INTEGER,
    dissolved_at     INTEGER,
    name             TEXT,
    metadata         TEXT NOT NULL,
    UNIQUE (pair_low, pair_high),
    UNIQUE (creator_key, client_id)
) STRICT;

CREATE TABLE members (
    conversation_key INTEGER NOT NULL,
    user_key         INTEGER NOT NULL,
    -- 1 member, 2 admin, 3 owner
    role             INTEGER NOT NULL,
    -- Repeats the conversation's kind, so that a user's channels are one range of an index.
    in_channel       INTEGER NOT NULL,
    joined_seq       INTEGER NOT NULL,
    first_seq        INTEGER NOT NULL,
    read_seq         INTEGER NOT NULL,
    cleared_seq      INTEGER NOT NULL DEFAULT 0,
    silenced_until   INTEGER,
    muted            INTEGER NOT NULL DEFAULT 0,
    pinned           INTEGER NOT NULL DEFAULT 0,
    archived         INTEGER NOT NULL DEFAULT 0,
    draft            TEXT,
    PRIMARY KEY (conversation_key, user_key)
) STRICT, WITHOUT ROWID;
CREATE INDEX members_by_user ON members (user_key, in_channel, conversation_key);

-- Outlives the member's row, which has a copy, so that what was cleared stays so for one who joins again.
CREATE TABLE cleared_histories (
    user_key         INTEGER NOT NULL,
    conversation_key INTEGER NOT NULL,
    cleared_seq      INTEGER NOT NULL,
    PRIMARY KEY (user_key, conversation_key)
) STRICT, WITHOUT ROWID;

CREATE TABLE blocks (
    user_key    INTEGER NOT NULL,
    blocked_key INTEGER NOT NULL,
    created_at  INTEGER NOT NULL,
    PRIMARY KEY (user_key, blocked_key)
) STRICT, WITHOUT ROWID;

-- files

CREATE TABLE files (
    file_id          TEXT PRIMARY KEY,
    conversation_key INTEGER NOT NULL,
    uploader_key     INTEGER NOT NULL,
    -- 1 arriving, 2 stored, 3 doomed
    state            INTEGER NOT NULL,
    -- Null until a message carries the file.
    message_seq      INTEGER,
    name             TEXT NOT NULL,
    content_type     TEXT NOT NULL,
    -- While it arrives, what it may take of the quota.
    size             INTEGER NOT NULL,
    created_at       INTEGER NOT NULL,
    -- When the file may be collected. Null while a message carries it.
    collect_at       INTEGER
) STRICT, WITHOUT ROWID;
CREATE INDEX files_by_message ON files (conversation_key, message_seq);
CREATE INDEX files_by_uploader ON files (uploader_key);
CREATE INDEX files_by_collection ON files (collect_at);

-- The journal again. These are tables, not indexes on events, so that a plain send pays for none of them.

CREATE TABLE thread_replies (
    conversation_key INTEGER NOT NULL,
    thread           INTEGER NOT NULL,
    seq              INTEGER NOT NULL,
    PRIMARY KEY (conversation_key, thread, seq)
) STRICT, WITHOUT ROWID;

CREATE TABLE mentions (
    conversation_key INTEGER NOT NULL,
    user_key         INTEGER NOT NULL,
    seq              INTEGER NOT NULL,
    PRIMARY KEY (conversation_key, user_key, seq)
) STRICT, WITHOUT ROWID;

CREATE TABLE reactions (
    conversation_key INTEGER NOT NULL,
    seq              INTEGER NOT NULL,
    user_key         INTEGER NOT NULL,
    emoji            TEXT NOT NULL,
    created_at       INTEGER NOT NULL,
    PRIMARY KEY (conversation_key, seq, user_key, emoji)
) STRICT, WITHOUT ROWID;
CREATE INDEX reactions_by_user ON reactions (user_key);

CREATE TABLE pins (
    conversation_key INTEGER NOT NULL,
    seq              INTEGER NOT NULL,
    created_at       INTEGER NOT NULL,
    PRIMARY KEY (conversation_key, seq)
) STRICT, WITHOUT ROWID;

-- search

CREATE TABLE search_documents (
    -- Declared, since VACUUM may renumber a rowid that is not.
    "rowid"          INTEGER PRIMARY KEY,
    conversation_key INTEGER NOT NULL,
    seq              INTEGER NOT NULL,
    -- The message's updated_seq. An older write changes nothing.
    version          INTEGER NOT NULL,
    sender_key       INTEGER NOT NULL,
    created_at       INTEGER NOT NULL,
    -- ASCII words that stand for the text.
    terms            TEXT NOT NULL,
    UNIQUE (conversation_key, seq)
) STRICT;

CREATE VIRTUAL TABLE search_terms USING fts5 (terms, content = search_documents, tokenize = ascii, detail = none, columnsize = 0);
-- Or a recalled message's words would stay in the index until it is next merged.
INSERT INTO search_terms (search_terms, rank) VALUES ('secure-delete', 1);

CREATE TRIGGER search_documents_inserted AFTER INSERT ON search_documents BEGIN
    INSERT INTO search_terms (rowid, terms) VALUES (new.rowid, new.terms);
END;

CREATE TRIGGER search_documents_updated AFTER UPDATE ON search_documents WHEN new.terms <> old.terms BEGIN
    INSERT INTO search_terms (search_terms, rowid, terms) VALUES ('delete', old.rowid, old.terms);
    INSERT INTO search_terms (rowid, terms) VALUES (new.rowid, new.terms);
END;

CREATE TRIGGER search_documents_deleted AFTER DELETE ON search_documents BEGIN
    INSERT INTO search_terms (search_terms, rowid, terms) VALUES ('delete', old.rowid, old.terms);
END;

-- push

CREATE TABLE devices (
    device_key   INTEGER PRIMARY KEY AUTOINCREMENT,
    user_key     INTEGER NOT NULL,
    device_id    TEXT NOT NULL,
    -- The cursor. It only rises.
    acked        INTEGER NOT NULL,
    -- Raised by each hello.
    connection   INTEGER NOT NULL,
    created_at   INTEGER NOT NULL,
    last_seen_at INTEGER NOT NULL,
    UNIQUE (user_key, device_id)
) STRICT;

-- The stretches of a timeline that a reset moved a device's cursor over, unsent.
CREATE TABLE device_skips (
    device_key  INTEGER NOT NULL,
    after_seq   INTEGER NOT NULL,
    through_seq INTEGER NOT NULL,
    PRIMARY KEY (device_key, through_seq)
) STRICT, WITHOUT ROWID;
