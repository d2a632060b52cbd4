ALTER TABLE search_documents RENAME TO former_documents;
CREATE TABLE search_documents (
    -- Declared, since VACUUM may renumber a rowid that is not.
    "rowid"          INTEGER PRIMARY KEY,
    conversation_key INTEGER NOT NULL,
    seq              INTEGER NOT NULL,
    -- The message's updated_seq. An older write changes nothing.
    version          INTEGER NOT NULL,
    sender_key       INTEGER NOT NULL,
    created_at       INTEGER NOT NULL,
    -- ASCII words that stand for the text.
    terms            TEXT NOT NULL,
    UNIQUE (conversation_key, seq)
) STRICT;

CREATE VIRTUAL TABLE search_terms USING fts5 (terms, content = search_documents, tokenize = ascii, detail = none, columnsize = 0);
-- Or a recalled message's words would stay in the index until it is next merged.
INSERT INTO search_terms (search_terms, rank) VALUES ('secure-delete', 1);

CREATE TRIGGER search_documents_inserted AFTER INSERT ON search_documents BEGIN
    INSERT INTO search_terms (rowid, terms) VALUES (new.rowid, new.terms);
END;

CREATE TRIGGER search_documents_updated AFTER UPDATE ON search_documents WHEN new.terms <> old.terms BEGIN
    INSERT INTO search_terms (search_terms, rowid, terms) VALUES ('delete', old.rowid, old.terms);
    INSERT INTO search_terms (rowid, terms) VALUES (new.rowid, new.terms);
END;

CREATE TRIGGER search_documents_deleted AFTER DELETE ON search_documents BEGIN
    INSERT INTO search_terms (search_terms, rowid, terms) VALUES ('delete', old.rowid, old.terms);
END;

INSERT INTO search_documents (conversation_key, seq, version, sender_key, created_at, terms)
    SELECT conversation_key, seq, version, sender_key, created_at, terms FROM former_documents;
DROP TABLE former_documents;

DROP INDEX thread_replies_by_seq;
DROP INDEX events_by_type;
ALTER TABLE members DROP COLUMN delivered_seq;
ALTER TABLE conversations DROP COLUMN pruned_seq;
DROP TABLE dissolutions;
DROP TABLE kept_silences;
