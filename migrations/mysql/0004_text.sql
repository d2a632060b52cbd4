-- The search terms of each user's name.
CREATE TABLE name_terms (
    user_key BIGINT NOT NULL,
    term     VARBINARY(32) NOT NULL,
    PRIMARY KEY (user_key, term)
) ENGINE = InnoDB;
CREATE INDEX name_terms_by_term ON name_terms (term, user_key);

-- The SHA-256 of the forms that a username shares with its look-alikes, in lower case and as it was typed.
-- Older accounts may share one.
ALTER TABLE accounts ADD COLUMN
    skeleton VARBINARY(32);
CREATE INDEX accounts_by_skeleton ON accounts (skeleton);
ALTER TABLE accounts ADD COLUMN
    typed_skeleton VARBINARY(32);
CREATE INDEX accounts_by_typed_skeleton ON accounts (typed_skeleton);

-- Set for a picture that has a thumbnail, which is the row whose id is the picture's and then `.thumbnail`.
ALTER TABLE files ADD COLUMN
    width BIGINT;
ALTER TABLE files ADD COLUMN
    height BIGINT;

-- The identity provider's last good key set, under the SHA-256 of its URL.
CREATE TABLE provider_keys (
    url_hash VARBINARY(32) PRIMARY KEY,
    document MEDIUMBLOB NOT NULL
) ENGINE = InnoDB;

-- Text is folded in a new way. A database that has never served has no epoch, and nothing to index again.
REPLACE INTO server_state (name, value) SELECT 'stale_terms', '0' FROM server_state WHERE name = 'epoch';
REPLACE INTO server_state (name, value) SELECT 'stale_names', '0' FROM server_state WHERE name = 'epoch';

-- Version 0.1 would keep a thumbnail after its message was recalled, so a rollback marks them all for deletion. On the
-- way up there are none.
UPDATE files SET state = 3, collect_at = 0 WHERE file_id LIKE '%.thumbnail';
