-- This does nothing. The down script must have as many statements as this one, and its last only restores drafts.
DO 0;

-- What the app's backend did with its API keys.
CREATE TABLE actions (
    action_key      BIGINT PRIMARY KEY AUTO_INCREMENT,
    created_at      BIGINT NOT NULL,
    key_name        VARBINARY(64) NOT NULL,
    kind            BIGINT NOT NULL,
    user_id         VARBINARY(128),
    conversation_id VARBINARY(128),
    -- The method and the route template of a request that ran as a user.
    route           VARBINARY(255),
    trace_id        VARBINARY(32) NOT NULL
) ENGINE = InnoDB;
CREATE INDEX actions_by_key ON actions (key_name, action_key);
CREATE INDEX actions_by_user ON actions (user_id, action_key);

-- Empty for those who have no tenant, so that they compare as one tenant.
ALTER TABLE users ADD COLUMN
    tenant VARBINARY(128) NOT NULL DEFAULT '';
CREATE INDEX users_by_tenant ON users (tenant, user_key);
ALTER TABLE conversations ADD COLUMN
    tenant VARBINARY(128) NOT NULL DEFAULT '';

-- The login that changed the password. Its tokens are exempt from tokens_revoked_at.
ALTER TABLE users ADD COLUMN
    kept_login BIGINT;

-- These three list the conversations that are not dissolved, in order of creation.
CREATE INDEX conversations_by_age ON conversations (dissolved_at, conversation_key);
CREATE INDEX conversations_by_kind ON conversations (kind, dissolved_at, conversation_key);
CREATE INDEX conversations_by_tenant ON conversations (tenant, dissolved_at, conversation_key);

-- A hash of each top-level scalar in a conversation's metadata, together with its name.
CREATE TABLE metadata_terms (
    conversation_key BIGINT NOT NULL,
    term             VARBINARY(16) NOT NULL,
    PRIMARY KEY (conversation_key, term)
) ENGINE = InnoDB;
CREATE INDEX metadata_terms_by_term ON metadata_terms (term, conversation_key);
REPLACE INTO server_state (name, value) SELECT 'stale_metadata', '0' FROM server_state WHERE name = 'epoch';

-- It is in the head row because a send needs it, and reads that row under its lock anyway.
ALTER TABLE conversation_heads ADD COLUMN
    message_ttl_seconds BIGINT;
-- Whether a message has expired here, so that a retry of a send must also look for the digest of its client_id.
ALTER TABLE conversation_heads ADD COLUMN
    has_expired SMALLINT NOT NULL DEFAULT 0;
-- Every message up to this event has expired.
ALTER TABLE conversations ADD COLUMN
    expired_seq BIGINT NOT NULL DEFAULT 0;
ALTER TABLE conversations ADD COLUMN
    purged_at BIGINT;
-- Set for a message that was sent under a time to live. Once its content is deleted, this is 0 and type is -1.
ALTER TABLE events ADD COLUMN
    expires_at BIGINT;

-- The messages that have a time to live, until their content is deleted.
CREATE TABLE expiries (
    conversation_key BIGINT NOT NULL,
    expires_at       BIGINT NOT NULL,
    seq              BIGINT NOT NULL,
    -- Whether the log has the event that tells of it.
    announced        SMALLINT NOT NULL,
    PRIMARY KEY (conversation_key, expires_at, seq)
) ENGINE = InnoDB;
CREATE INDEX expiries_by_time ON expiries (announced, expires_at);

-- Conversations in which the content of the events in (after_seq, through_seq] has yet to be deleted.
CREATE TABLE deletions (
    conversation_key BIGINT PRIMARY KEY,
    after_seq        BIGINT NOT NULL,
    through_seq      BIGINT NOT NULL,
    is_purge         SMALLINT NOT NULL,
    created_at       BIGINT NOT NULL
) ENGINE = InnoDB;
CREATE INDEX deletions_by_age ON deletions (is_purge, created_at);
