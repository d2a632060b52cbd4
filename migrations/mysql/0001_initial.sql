-- Times are milliseconds since 1970. A column named *_key is an internal integer, and *_id is what clients
-- see. There are no foreign keys: every write path locks what it depends on.
--
-- All text is UTF-8 in binary columns, so no collation can merge two values or pad one with spaces.
-- Statements are split at semicolons, so a comment must not hold one.

-- platform

CREATE TABLE server_state (
    name  VARBINARY(128) PRIMARY KEY,
    value VARBINARY(128) NOT NULL
) ENGINE = InnoDB;

-- identity

CREATE TABLE users (
    user_key          BIGINT PRIMARY KEY AUTO_INCREMENT,
    user_id           VARBINARY(128) NOT NULL UNIQUE,
    name              MEDIUMBLOB,
    -- The start of the name in lower case, for search.
    name_folded       VARBINARY(128),
    avatar_url        MEDIUMBLOB,
    metadata          MEDIUMBLOB,
    banned_until      BIGINT,
    tokens_revoked_at BIGINT,
    -- Null unless one is under way.
    erasure_begun_at  BIGINT,
    -- An erased user keeps a bare row, so that logs can name the sender and old tokens stay revoked.
    erased_at         BIGINT,
    -- The count in server_state when one of the four above last changed.
    restricted_in     BIGINT,
    created_at        BIGINT NOT NULL,
    KEY users_by_name (name_folded),
    KEY users_by_restriction (restricted_in),
    KEY users_by_erasure (erasure_begun_at)
) ENGINE = InnoDB;

CREATE TABLE accounts (
    user_key      BIGINT PRIMARY KEY,
    username      VARBINARY(128) NOT NULL UNIQUE,
    password_hash VARBINARY(255) NOT NULL
) ENGINE = InnoDB;

-- A family of refresh tokens, of which only the latest is good. Both parts are kept as SHA-256.
CREATE TABLE logins (
    family     VARBINARY(32) PRIMARY KEY,
    latest     VARBINARY(32) NOT NULL,
    user_key   BIGINT NOT NULL,
    expires_at BIGINT NOT NULL,
    KEY logins_by_user (user_key)
) ENGINE = InnoDB;

-- outbox

CREATE TABLE outbox (
    job_id      BIGINT PRIMARY KEY,
    commit_id   BIGINT NOT NULL,
    destination VARBINARY(128) NOT NULL,
    -- 1 pending, 2 published, 3 done, 4 dead
    state       SMALLINT NOT NULL,
    -- Packed (conversation_key, seq, created_at). A seq below 0 stands for the notice about that message.
    events      MEDIUMBLOB NOT NULL,
    -- Of a push job: its new messages, until it is first done. So each counts as fanned out once.
    messages    BIGINT NOT NULL DEFAULT 0,
    -- Leases given out. With lease_owner, it fences a former owner.
    attempts    BIGINT NOT NULL,
    -- Tries that failed by the job's own fault.
    strikes     BIGINT NOT NULL DEFAULT 0,
    -- Leases in a row that ended with a crash.
    takeovers   BIGINT NOT NULL DEFAULT 0,
    lease_owner VARBINARY(64),
    -- The lease's end while leased, the next try while waiting, the time that it ended once done or dead.
    due_at      BIGINT NOT NULL,
    last_error  VARBINARY(1024),
    traceparent VARBINARY(64),
    created_at  BIGINT NOT NULL,
    KEY outbox_by_due (destination, state, due_at),
    KEY outbox_by_commit (commit_id)
) ENGINE = InnoDB;

CREATE TABLE replicas (
    replica_id VARBINARY(64) PRIMARY KEY,
    version    VARBINARY(64) NOT NULL,
    -- Whether it is set up to use each.
    redis      SMALLINT NOT NULL,
    rabbitmq   SMALLINT NOT NULL,
    started_at BIGINT NOT NULL,
    expires_at BIGINT NOT NULL
) ENGINE = InnoDB;

-- Which replica runs each singleton chore.
CREATE TABLE leases (
    name       VARBINARY(128) PRIMARY KEY,
    owner      VARBINARY(64) NOT NULL,
    expires_at BIGINT NOT NULL
) ENGINE = InnoDB;

-- journal

-- The narrow row that every write to a conversation locks first.
CREATE TABLE conversation_heads (
    conversation_key BIGINT PRIMARY KEY,
    last_seq         BIGINT NOT NULL,
    last_message_seq BIGINT NOT NULL,
    -- Of the last message, or else of the creation. In microseconds, so that lists seldom tie.
    active_at        BIGINT NOT NULL,
    member_version   BIGINT NOT NULL,
    -- As in sender_blocks, for the events since the last whole block.
    senders          VARBINARY(1024) NOT NULL
) ENGINE = InnoDB;

-- Who sent each of the 64 events past after_seq, packed: -1 for all but an unrecalled message.
CREATE TABLE sender_blocks (
    conversation_key BIGINT NOT NULL,
    after_seq        BIGINT NOT NULL,
    senders          VARBINARY(1024) NOT NULL,
    PRIMARY KEY (conversation_key, after_seq)
) ENGINE = InnoDB;

-- A conversation's log. A message is the row of the event that created it.
CREATE TABLE events (
    conversation_key BIGINT NOT NULL,
    seq              BIGINT NOT NULL,
    type             SMALLINT NOT NULL,
    -- 0 is the system.
    actor_key        BIGINT NOT NULL,
    commit_id        BIGINT NOT NULL,
    created_at       BIGINT NOT NULL,
    -- The message that the event is about, which for a new message is its own seq.
    message_seq      BIGINT,
    -- Whom a removal removed.
    removed_key      BIGINT,
    client_id        VARBINARY(128),
    request_hash     VARBINARY(16),
    updated_seq      BIGINT,
    reply_to         BIGINT,
    thread           BIGINT,
    reply_count      BIGINT,
    edited_at        BIGINT,
    recalled_at      BIGINT,
    pinned           SMALLINT,
    -- Packed (user_key, user_seq).
    recipients       MEDIUMBLOB NOT NULL,
    -- The JSON of any event but a new message. For a reply, how many replies its thread had with it.
    data             MEDIUMBLOB,
    text             MEDIUMBLOB,
    metadata         MEDIUMBLOB,
    mentions         MEDIUMBLOB,
    attachments      MEDIUMBLOB,
    reactions        MEDIUMBLOB,
    PRIMARY KEY (conversation_key, seq),
    -- The sender comes first, so that this also finds all that one user wrote.
    UNIQUE KEY events_by_client_id (actor_key, conversation_key, client_id)
) ENGINE = InnoDB;

-- The one row of a user that a send writes, until the tail has grown into a block.
CREATE TABLE timeline_heads (
    user_key   BIGINT PRIMARY KEY,
    head       BIGINT NOT NULL,
    -- As in timeline_blocks, for the entries since the last whole block.
    tail       VARBINARY(1024) NOT NULL,
    -- Retention has taken the entries up to here. Any other that is missing is damage.
    expired    BIGINT NOT NULL DEFAULT 0,
    -- The next entry is no older than this.
    kept_since BIGINT NOT NULL
) ENGINE = InnoDB;

-- The 32 entries up to through_seq, packed (conversation_key, seq). A seq of 0 stands for a private event.
CREATE TABLE timeline_blocks (
    user_key    BIGINT NOT NULL,
    through_seq BIGINT NOT NULL,
    entries     VARBINARY(1024) NOT NULL,
    PRIMARY KEY (user_key, through_seq)
) ENGINE = InnoDB;

CREATE TABLE private_events (
    user_key         BIGINT NOT NULL,
    user_seq         BIGINT NOT NULL,
    conversation_key BIGINT NOT NULL,
    type             SMALLINT NOT NULL,
    commit_id        BIGINT NOT NULL,
    created_at       BIGINT NOT NULL,
    data             MEDIUMBLOB NOT NULL,
    PRIMARY KEY (user_key, user_seq)
) ENGINE = InnoDB;

CREATE TABLE hidden_messages (
    user_key         BIGINT NOT NULL,
    conversation_key BIGINT NOT NULL,
    seq              BIGINT NOT NULL,
    PRIMARY KEY (user_key, conversation_key, seq)
) ENGINE = InnoDB;

-- membership

-- A dissolved conversation keeps its row, so that its id is never given out again.
CREATE TABLE conversations (
    conversation_key BIGINT PRIMARY KEY AUTO_INCREMENT,
    conversation_id  VARBINARY(128) NOT NULL UNIQUE,
    -- 1 direct, 2 group, 3 channel
    kind             SMALLINT NOT NULL,
    -- 1 all, 2 since_joined
    history          SMALLINT NOT NULL,
    -- 1 members, 2 admins, 3 nobody
    posting          SMALLINT NOT NULL,
    member_count     BIGINT NOT NULL,
    -- The two members of a direct conversation, in key order.
    pair_low         BIGINT,
    pair_high        BIGINT,
    creator_key      BIGINT NOT NULL,
    client_id        VARBINARY(128),
    created_at       BIGINT NOT NULL,
    -- The event that made it a channel.
    channel_since    BIGINT,
    dissolved_at     BIGINT,
    name             MEDIUMBLOB,
    metadata         MEDIUMBLOB NOT NULL,
    UNIQUE (pair_low, pair_high),
    UNIQUE (creator_key, client_id)
) ENGINE = InnoDB;

CREATE TABLE members (
    conversation_key BIGINT NOT NULL,
    user_key         BIGINT NOT NULL,
    -- 1 member, 2 admin, 3 owner
    role             SMALLINT NOT NULL,
    -- Repeats the conversation's kind, so that a user's channels are one range of an index.
    in_channel       SMALLINT NOT NULL,
    joined_seq       BIGINT NOT NULL,
    first_seq        BIGINT NOT NULL,
    read_seq         BIGINT NOT NULL,
    cleared_seq      BIGINT NOT NULL DEFAULT 0,
    silenced_until   BIGINT,
    muted            SMALLINT NOT NULL DEFAULT 0,
    pinned           SMALLINT NOT NULL DEFAULT 0,
    archived         SMALLINT NOT NULL DEFAULT 0,
    draft            MEDIUMBLOB,
    PRIMARY KEY (conversation_key, user_key),
    KEY members_by_user (user_key, in_channel, conversation_key)
) ENGINE = InnoDB;

-- Outlives the member's row, which has a copy, so that what was cleared stays so for one who joins again.
CREATE TABLE cleared_histories (
    user_key         BIGINT NOT NULL,
    conversation_key BIGINT NOT NULL,
    cleared_seq      BIGINT NOT NULL,
    PRIMARY KEY (user_key, conversation_key)
) ENGINE = InnoDB;

CREATE TABLE blocks (
    user_key    BIGINT NOT NULL,
    blocked_key BIGINT NOT NULL,
    created_at  BIGINT NOT NULL,
    PRIMARY KEY (user_key, blocked_key)
) ENGINE = InnoDB;

-- files

CREATE TABLE files (
    file_id          VARBINARY(128) PRIMARY KEY,
    conversation_key BIGINT NOT NULL,
    uploader_key     BIGINT NOT NULL,
    -- 1 arriving, 2 stored, 3 doomed
    state            SMALLINT NOT NULL,
    -- Null until a message carries the file.
    message_seq      BIGINT,
    name             MEDIUMBLOB NOT NULL,
    content_type     VARBINARY(255) NOT NULL,
    -- While it arrives, what it may take of the quota.
    size             BIGINT NOT NULL,
    created_at       BIGINT NOT NULL,
    -- When the file may be collected. Null while a message carries it.
    collect_at       BIGINT,
    KEY files_by_message (conversation_key, message_seq),
    KEY files_by_uploader (uploader_key),
    KEY files_by_collection (collect_at)
) ENGINE = InnoDB;

-- The journal again. These are tables, not indexes on events, so that a plain send pays for none of them.

CREATE TABLE thread_replies (
    conversation_key BIGINT NOT NULL,
    thread           BIGINT NOT NULL,
    seq              BIGINT NOT NULL,
    PRIMARY KEY (conversation_key, thread, seq)
) ENGINE = InnoDB;

CREATE TABLE mentions (
    conversation_key BIGINT NOT NULL,
    user_key         BIGINT NOT NULL,
    seq              BIGINT NOT NULL,
    PRIMARY KEY (conversation_key, user_key, seq)
) ENGINE = InnoDB;

CREATE TABLE reactions (
    conversation_key BIGINT NOT NULL,
    seq              BIGINT NOT NULL,
    user_key         BIGINT NOT NULL,
    emoji            VARBINARY(128) NOT NULL,
    created_at       BIGINT NOT NULL,
    PRIMARY KEY (conversation_key, seq, user_key, emoji),
    KEY reactions_by_user (user_key)
) ENGINE = InnoDB;

CREATE TABLE pins (
    conversation_key BIGINT NOT NULL,
    seq              BIGINT NOT NULL,
    created_at       BIGINT NOT NULL,
    PRIMARY KEY (conversation_key, seq)
) ENGINE = InnoDB;

-- search

CREATE TABLE search_documents (
    conversation_key BIGINT NOT NULL,
    seq              BIGINT NOT NULL,
    -- The message's updated_seq. An older write changes nothing.
    version          BIGINT NOT NULL,
    sender_key       BIGINT NOT NULL,
    created_at       BIGINT NOT NULL,
    -- ASCII words that stand for the text. FULLTEXT takes no binary column.
    terms            MEDIUMTEXT CHARACTER SET ascii NOT NULL,
    PRIMARY KEY (conversation_key, seq),
    FULLTEXT KEY search_terms (terms)
) ENGINE = InnoDB;

-- push

CREATE TABLE devices (
    device_key   BIGINT PRIMARY KEY AUTO_INCREMENT,
    user_key     BIGINT NOT NULL,
    device_id    VARBINARY(128) NOT NULL,
    -- The cursor. It only rises.
    acked        BIGINT NOT NULL,
    -- Raised by each hello.
    connection   BIGINT NOT NULL,
    created_at   BIGINT NOT NULL,
    last_seen_at BIGINT NOT NULL,
    UNIQUE (user_key, device_id)
) ENGINE = InnoDB;

-- The stretches of a timeline that a reset moved a device's cursor over, unsent.
CREATE TABLE device_skips (
    device_key  BIGINT NOT NULL,
    after_seq   BIGINT NOT NULL,
    through_seq BIGINT NOT NULL,
    PRIMARY KEY (device_key, through_seq)
) ENGINE = InnoDB;
