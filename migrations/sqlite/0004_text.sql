-- The search terms of each user's name.
CREATE TABLE name_terms (
    user_key INTEGER NOT NULL,
    term     TEXT NOT NULL,
    PRIMARY KEY (user_key, term)
) STRICT, WITHOUT ROWID;
CREATE INDEX name_terms_by_term ON name_terms (term, user_key);

-- The SHA-256 of the forms that a username shares with its look-alikes, in lower case and as it was typed.
-- Older accounts may share one.
ALTER TABLE accounts ADD COLUMN
    skeleton BLOB;
CREATE INDEX accounts_by_skeleton ON accounts (skeleton);
ALTER TABLE accounts ADD COLUMN
    typed_skeleton BLOB;
CREATE INDEX accounts_by_typed_skeleton ON accounts (typed_skeleton);

-- Set for a picture that has a thumbnail, which is the row whose id is the picture's and then `.thumbnail`.
ALTER TABLE files ADD COLUMN
    width INTEGER;
ALTER TABLE files ADD COLUMN
    height INTEGER;

-- The identity provider's last good key set, under the SHA-256 of its URL.
CREATE TABLE provider_keys (
    url_hash BLOB PRIMARY KEY,
    document BLOB NOT NULL
) STRICT, WITHOUT ROWID;

-- Text is folded in a new way. A database that has never served has no epoch, and nothing to index again.
REPLACE INTO server_state (name, value) SELECT 'stale_terms', '0' FROM server_state WHERE name = 'epoch';
REPLACE INTO server_state (name, value) SELECT 'stale_names', '0' FROM server_state WHERE name = 'epoch';
