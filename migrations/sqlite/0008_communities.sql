-- 1 invite, 2 open
ALTER TABLE conversations ADD COLUMN
    join_rule INTEGER NOT NULL DEFAULT 1;
ALTER TABLE conversations ADD COLUMN
    description TEXT;
ALTER TABLE conversations ADD COLUMN
    avatar_url TEXT;

-- The directory, in order of size.
CREATE INDEX conversations_by_size ON conversations (join_rule, tenant, member_count, conversation_key);

-- Finds a channel's admins without passing over its members.
CREATE INDEX members_by_role ON members (role, conversation_key);

-- It is in the head row because a send needs it.
ALTER TABLE conversation_heads ADD COLUMN
    slow_mode_seconds INTEGER NOT NULL DEFAULT 0;

-- JSON: who first wrote a forwarded message, and when.
ALTER TABLE events ADD COLUMN
    forwarded_from TEXT;

-- Users whom an admin keeps out of a conversation.
CREATE TABLE bans (
    conversation_key INTEGER NOT NULL,
    user_key         INTEGER NOT NULL,
    -- Null if the ban has no end.
    banned_until     INTEGER,
    banned_by        INTEGER NOT NULL,
    created_at       INTEGER NOT NULL,
    PRIMARY KEY (conversation_key, user_key)
) STRICT, WITHOUT ROWID;
CREATE INDEX bans_by_user ON bans (user_key);

-- Purges of a banned user's messages and reactions that have not finished.
CREATE TABLE member_purges (
    conversation_key INTEGER NOT NULL,
    user_key         INTEGER NOT NULL,
    -- Their messages up to here are left.
    through_seq      INTEGER NOT NULL,
    created_at       INTEGER NOT NULL,
    PRIMARY KEY (conversation_key, user_key)
) STRICT, WITHOUT ROWID;

-- When a member last sent under slow mode. It outlives the member's row, so that joining again does not end the wait.
CREATE TABLE slow_sends (
    user_key         INTEGER NOT NULL,
    conversation_key INTEGER NOT NULL,
    sent_at          INTEGER NOT NULL,
    PRIMARY KEY (user_key, conversation_key)
) STRICT, WITHOUT ROWID;

-- A member's report of a message.
CREATE TABLE reports (
    -- Rises with time.
    report_key       INTEGER NOT NULL,
    conversation_key INTEGER NOT NULL,
    seq              INTEGER NOT NULL,
    sender_key       INTEGER NOT NULL,
    -- The first author of a forwarded message, or else the sender.
    author_key       INTEGER NOT NULL,
    reporter_key     INTEGER NOT NULL,
    -- 1 open, 2 dismissed, 3 actioned
    state            INTEGER NOT NULL,
    created_at       INTEGER NOT NULL,
    closed_at        INTEGER,
    file_bytes       INTEGER NOT NULL,
    reason           TEXT NOT NULL,
    -- JSON: the message as it stood, without its attachments.
    message          TEXT NOT NULL,
    -- JSON: the copies of its attachments. Their rows in files belong to no conversation and no user.
    files            TEXT NOT NULL,
    PRIMARY KEY (report_key)
) STRICT;
CREATE UNIQUE INDEX reports_by_message ON reports (conversation_key, seq, reporter_key);
CREATE INDEX reports_by_conversation ON reports (conversation_key, state, report_key);
CREATE INDEX reports_by_state ON reports (state, report_key);
CREATE INDEX reports_by_sender ON reports (sender_key);
CREATE INDEX reports_by_reporter ON reports (reporter_key);

-- Codes that let their holder join a conversation.
CREATE TABLE invites (
    code             TEXT NOT NULL,
    conversation_key INTEGER NOT NULL,
    -- Its creator.
    user_key         INTEGER NOT NULL,
    created_at       INTEGER NOT NULL,
    expires_at       INTEGER,
    max_uses         INTEGER,
    uses             INTEGER NOT NULL,
    PRIMARY KEY (code)
) STRICT, WITHOUT ROWID;
CREATE INDEX invites_by_conversation ON invites (conversation_key, created_at);
CREATE INDEX invites_by_user ON invites (user_key);

-- One user's side of a contact. A request to a user who has blocked its sender has only the sender's row.
CREATE TABLE contacts (
    user_key   INTEGER NOT NULL,
    other_key  INTEGER NOT NULL,
    -- 1 outgoing, 2 incoming, 3 accepted
    state      INTEGER NOT NULL,
    created_at INTEGER NOT NULL,
    PRIMARY KEY (user_key, other_key)
) STRICT, WITHOUT ROWID;
CREATE INDEX contacts_by_other ON contacts (other_key);

-- The search terms of each open conversation's name and description.
CREATE TABLE directory_terms (
    conversation_key INTEGER NOT NULL,
    term             TEXT NOT NULL,
    tenant           TEXT NOT NULL,
    PRIMARY KEY (conversation_key, term)
) STRICT, WITHOUT ROWID;
CREATE INDEX directory_terms_by_term ON directory_terms (tenant, term, conversation_key);

-- The forwarded copies of each user's messages, which the user's erasure recalls.
CREATE TABLE forwards (
    user_key         INTEGER NOT NULL,
    conversation_key INTEGER NOT NULL,
    seq              INTEGER NOT NULL,
    PRIMARY KEY (user_key, conversation_key, seq)
) STRICT, WITHOUT ROWID;
