-- A silence that its member took along when they left. It binds them again if they come back.
CREATE TABLE kept_silences (
    user_key         BIGINT NOT NULL,
    conversation_key BIGINT NOT NULL,
    silenced_until   BIGINT NOT NULL,
    PRIMARY KEY (user_key, conversation_key)
) ENGINE = InnoDB;

-- Dissolved conversations that still have rows in members, or files that are not yet doomed.
CREATE TABLE dissolutions (
    conversation_key BIGINT PRIMARY KEY
) ENGINE = InnoDB;

-- Retention has emptied events.recipients up to this event.
ALTER TABLE conversations ADD COLUMN
    pruned_seq BIGINT NOT NULL DEFAULT 0;

-- Of the events that retention has pruned, the last that one of the member's devices had acknowledged.
ALTER TABLE members ADD COLUMN
    delivered_seq BIGINT NOT NULL DEFAULT 0;

-- These two find messages without passing over other events, and roots without passing over replies.
CREATE INDEX events_by_type ON events (conversation_key, type, thread, seq);
CREATE INDEX thread_replies_by_seq ON thread_replies (conversation_key, seq);

-- A search reads the documents of its caller's conversations. The FULLTEXT key stays, since a replica of
-- version 0.1 searches with it during an upgrade.
CREATE INDEX search_documents_by_conversation ON search_documents (conversation_key, created_at, seq);
CREATE INDEX search_documents_by_time ON search_documents (created_at);
