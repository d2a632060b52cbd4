-- A silence that its member took along when they left. It binds them again if they come back.
CREATE TABLE kept_silences (
    user_key         INTEGER NOT NULL,
    conversation_key INTEGER NOT NULL,
    silenced_until   INTEGER NOT NULL,
    PRIMARY KEY (user_key, conversation_key)
) STRICT, WITHOUT ROWID;

-- Dissolved conversations that still have rows in members, or files that are not yet doomed.
CREATE TABLE dissolutions (
    conversation_key INTEGER PRIMARY KEY
) STRICT;

-- Retention has emptied events.recipients up to this event.
ALTER TABLE conversations ADD COLUMN
    pruned_seq INTEGER NOT NULL DEFAULT 0;

-- Of the events that retention has pruned, the last that one of the member's devices had acknowledged.
ALTER TABLE members ADD COLUMN
    delivered_seq INTEGER NOT NULL DEFAULT 0;

-- These two find messages without passing over other events, and roots without passing over replies.
CREATE INDEX events_by_type ON events (conversation_key, type, thread, seq);
CREATE INDEX thread_replies_by_seq ON thread_replies (conversation_key, seq);

-- A search reads the documents of its caller's conversations, so each conversation's now lie together.
DROP TRIGGER search_documents_inserted;
DROP TRIGGER search_documents_updated;
DROP TRIGGER search_documents_deleted;
DROP TABLE search_terms;
ALTER TABLE search_documents RENAME TO former_documents;
CREATE TABLE search_documents (
    conversation_key INTEGER NOT NULL,
    seq              INTEGER NOT NULL,
    -- The message's updated_seq. An older write changes nothing.
    version          INTEGER NOT NULL,
    sender_key       INTEGER NOT NULL,
    created_at       INTEGER NOT NULL,
    -- ASCII words that stand for the text.
    terms            TEXT NOT NULL,
    PRIMARY KEY (conversation_key, seq)
) STRICT, WITHOUT ROWID;
INSERT INTO search_documents
    SELECT conversation_key, seq, version, sender_key, created_at, terms FROM former_documents ORDER BY 1, 2;
DROP TABLE former_documents;
CREATE INDEX search_documents_by_conversation ON search_documents (conversation_key, created_at, seq);
CREATE INDEX search_documents_by_time ON search_documents (created_at);
