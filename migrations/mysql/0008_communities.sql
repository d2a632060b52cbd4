-- join_rule is 1 for invite and 2 for open.
ALTER TABLE conversations ADD COLUMN
    join_rule SMALLINT NOT NULL DEFAULT 1, ADD COLUMN
    description MEDIUMBLOB, ADD COLUMN
    avatar_url MEDIUMBLOB;

-- The directory, in order of size.
CREATE INDEX conversations_by_size ON conversations (join_rule, tenant, member_count, conversation_key);

-- Finds a channel's admins without passing over its members.
CREATE INDEX members_by_role ON members (role, conversation_key);

-- It is in the head row because a send needs it.
ALTER TABLE conversation_heads ADD COLUMN
    slow_mode_seconds BIGINT NOT NULL DEFAULT 0;

-- JSON: who first wrote a forwarded message, and when.
ALTER TABLE events ADD COLUMN
    forwarded_from MEDIUMBLOB;

-- Users whom an admin keeps out of a conversation.
CREATE TABLE bans (
    conversation_key BIGINT NOT NULL,
    user_key         BIGINT NOT NULL,
    -- Null if the ban has no end.
    banned_until     BIGINT,
    banned_by        BIGINT NOT NULL,
    created_at       BIGINT NOT NULL,
    PRIMARY KEY (conversation_key, user_key),
    KEY bans_by_user (user_key)
) ENGINE = InnoDB;

-- Purges of a banned user's messages and reactions that have not finished.
CREATE TABLE member_purges (
    conversation_key BIGINT NOT NULL,
    user_key         BIGINT NOT NULL,
    -- Their messages up to here are left.
    through_seq      BIGINT NOT NULL,
    created_at       BIGINT NOT NULL,
    PRIMARY KEY (conversation_key, user_key)
) ENGINE = InnoDB;

-- When a member last sent under slow mode. It outlives the member's row, so that joining again does not end the wait.
CREATE TABLE slow_sends (
    user_key         BIGINT NOT NULL,
    conversation_key BIGINT NOT NULL,
    sent_at          BIGINT NOT NULL,
    PRIMARY KEY (user_key, conversation_key)
) ENGINE = InnoDB;

-- A member's report of a message.
CREATE TABLE reports (
    -- Rises with time.
    report_key       BIGINT NOT NULL,
    conversation_key BIGINT NOT NULL,
    seq              BIGINT NOT NULL,
    sender_key       BIGINT NOT NULL,
    -- The first author of a forwarded message, or else the sender.
    author_key       BIGINT NOT NULL,
    reporter_key     BIGINT NOT NULL,
    -- 1 open, 2 dismissed, 3 actioned
    state            BIGINT NOT NULL,
    created_at       BIGINT NOT NULL,
    closed_at        BIGINT,
    file_bytes       BIGINT NOT NULL,
    reason           MEDIUMBLOB NOT NULL,
    -- JSON: the message as it stood, without its attachments.
    message          MEDIUMBLOB NOT NULL,
    -- JSON: the copies of its attachments. Their rows in files belong to no conversation and no user.
    files            MEDIUMBLOB NOT NULL,
    PRIMARY KEY (report_key),
    UNIQUE KEY reports_by_message (conversation_key, seq, reporter_key),
    KEY reports_by_conversation (conversation_key, state, report_key),
    KEY reports_by_state (state, report_key),
    KEY reports_by_sender (sender_key),
    KEY reports_by_reporter (reporter_key)
) ENGINE = InnoDB;

-- Codes that let their holder join a conversation.
CREATE TABLE invites (
    code             VARBINARY(128) NOT NULL,
    conversation_key BIGINT NOT NULL,
    -- Its creator.
    user_key         BIGINT NOT NULL,
    created_at       BIGINT NOT NULL,
    expires_at       BIGINT,
    max_uses         BIGINT,
    uses             BIGINT NOT NULL,
    PRIMARY KEY (code),
    KEY invites_by_conversation (conversation_key, created_at),
    KEY invites_by_user (user_key)
) ENGINE = InnoDB;

-- One user's side of a contact. A request to a user who has blocked its sender has only the sender's row.
CREATE TABLE contacts (
    user_key   BIGINT NOT NULL,
    other_key  BIGINT NOT NULL,
    -- 1 outgoing, 2 incoming, 3 accepted
    state      BIGINT NOT NULL,
    created_at BIGINT NOT NULL,
    PRIMARY KEY (user_key, other_key),
    KEY contacts_by_other (other_key)
) ENGINE = InnoDB;

-- The search terms of each open conversation's name and description.
CREATE TABLE directory_terms (
    conversation_key BIGINT NOT NULL,
    term             VARBINARY(32) NOT NULL,
    tenant           VARBINARY(128) NOT NULL,
    PRIMARY KEY (conversation_key, term),
    KEY directory_terms_by_term (tenant, term, conversation_key)
) ENGINE = InnoDB;

-- The forwarded copies of each user's messages, which the user's erasure recalls.
CREATE TABLE forwards (
    user_key         BIGINT NOT NULL,
    conversation_key BIGINT NOT NULL,
    seq              BIGINT NOT NULL,
    PRIMARY KEY (user_key, conversation_key, seq)
) ENGINE = InnoDB;
