-- Where a device's push notifications go.
CREATE TABLE push_tokens (
    device_key      INTEGER PRIMARY KEY,
    user_key        INTEGER NOT NULL,
    -- 1 APNs, 2 FCM, 3 Expo, 4 Web Push
    provider        INTEGER NOT NULL,
    -- JSON: the token, or the subscription.
    address         TEXT NOT NULL,
    -- A hash of the token or the endpoint, which only one device may have.
    address_hash    BLOB NOT NULL,
    -- The family of the login that registered it, for a built-in account.
    login           BLOB,
    registered_at   INTEGER NOT NULL,
    disabled_reason TEXT,
    -- The last badge that its provider accepted.
    badge           INTEGER NOT NULL,
    -- Expo's id for a notification whose receipt has yet to be read, and when it was sent.
    ticket          TEXT,
    ticket_at       INTEGER
) STRICT;
CREATE UNIQUE INDEX push_tokens_by_address ON push_tokens (address_hash);
CREATE INDEX push_tokens_by_user ON push_tokens (user_key, provider);
CREATE INDEX push_tokens_by_ticket ON push_tokens (ticket_at);

-- A user who has no row has the defaults.
CREATE TABLE notification_preferences (
    user_key     INTEGER PRIMARY KEY,
    -- 1 all, 2 mentions, 3 none
    level        INTEGER NOT NULL,
    preview      INTEGER NOT NULL,
    paused_until INTEGER,
    -- JSON
    quiet_hours  TEXT
) STRICT;

-- What became of one message's notifications at one provider.
CREATE TABLE notifications (
    conversation_key INTEGER NOT NULL,
    seq              INTEGER NOT NULL,
    provider         INTEGER NOT NULL,
    -- The message's.
    created_at       INTEGER NOT NULL,
    -- Packed (device_key, state, reason).
    outcomes         BLOB NOT NULL,
    PRIMARY KEY (conversation_key, seq, provider)
) STRICT;
CREATE INDEX notifications_by_age ON notifications (created_at);

-- The member's level for this conversation, in place of their own.
ALTER TABLE members ADD COLUMN
    notify INTEGER;
-- Set for a message that is to cause no notification.
ALTER TABLE events ADD COLUMN
    silent INTEGER;
-- The device's acks past this came from a connection in the background. Null if there are none.
ALTER TABLE devices ADD COLUMN
    seen INTEGER;
