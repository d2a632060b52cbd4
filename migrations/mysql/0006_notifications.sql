-- This does nothing. The down script must have as many statements as this one, and its last only deletes jobs.
DO 0;

-- Where a device's push notifications go.
CREATE TABLE push_tokens (
    device_key      BIGINT PRIMARY KEY,
    user_key        BIGINT NOT NULL,
    -- 1 APNs, 2 FCM, 3 Expo, 4 Web Push
    provider        BIGINT NOT NULL,
    -- JSON: the token, or the subscription.
    address         VARBINARY(8192) NOT NULL,
    -- A hash of the token or the endpoint, which only one device may have.
    address_hash    VARBINARY(32) NOT NULL,
    -- The family of the login that registered it, for a built-in account.
    login           VARBINARY(32),
    registered_at   BIGINT NOT NULL,
    disabled_reason VARBINARY(128),
    -- The last badge that its provider accepted.
    badge           BIGINT NOT NULL,
    -- Expo's id for a notification whose receipt has yet to be read, and when it was sent.
    ticket          VARBINARY(128),
    ticket_at       BIGINT
) ENGINE = InnoDB;
CREATE UNIQUE INDEX push_tokens_by_address ON push_tokens (address_hash);
CREATE INDEX push_tokens_by_user ON push_tokens (user_key, provider);
CREATE INDEX push_tokens_by_ticket ON push_tokens (ticket_at);

-- A user who has no row has the defaults.
CREATE TABLE notification_preferences (
    user_key     BIGINT PRIMARY KEY,
    -- 1 all, 2 mentions, 3 none
    level        BIGINT NOT NULL,
    preview      SMALLINT NOT NULL,
    paused_until BIGINT,
    -- JSON
    quiet_hours  VARBINARY(255)
) ENGINE = InnoDB;

-- What became of one message's notifications at one provider.
CREATE TABLE notifications (
    conversation_key BIGINT NOT NULL,
    seq              BIGINT NOT NULL,
    provider         BIGINT NOT NULL,
    -- The message's.
    created_at       BIGINT NOT NULL,
    -- Packed (device_key, state, reason).
    outcomes         LONGBLOB NOT NULL,
    PRIMARY KEY (conversation_key, seq, provider)
) ENGINE = InnoDB;
CREATE INDEX notifications_by_age ON notifications (created_at);

-- The member's level for this conversation, in place of their own.
ALTER TABLE members ADD COLUMN
    notify BIGINT;
-- Set for a message that is to cause no notification.
ALTER TABLE events ADD COLUMN
    silent SMALLINT;
-- The device's acks past this came from a connection in the background. Null if there are none.
ALTER TABLE devices ADD COLUMN
    seen BIGINT;
