-- A streamed message's state. While it is open, its text is in the two tables below, and `text` is null.
ALTER TABLE events ADD COLUMN
    stream_state INTEGER;
-- The event that ended the stream.
ALTER TABLE events ADD COLUMN
    stream_end INTEGER;

-- The one row of an open stream that an append writes, until the tail has grown into a block.
CREATE TABLE streams (
    conversation_key INTEGER NOT NULL,
    seq              INTEGER NOT NULL,
    -- 0 is the system.
    author_key       INTEGER NOT NULL,
    -- The system opened it, so its author need not be a member.
    by_system        INTEGER NOT NULL,
    opened_at        INTEGER NOT NULL,
    appended_at      INTEGER NOT NULL,
    -- The bytes of the blocks and the tail together.
    length           INTEGER NOT NULL,
    tail             TEXT NOT NULL,
    PRIMARY KEY (conversation_key, seq)
) STRICT, WITHOUT ROWID;
CREATE INDEX streams_by_author ON streams (author_key);

-- The text of an open stream before its tail. A block is never changed.
CREATE TABLE stream_blocks (
    conversation_key INTEGER NOT NULL,
    seq              INTEGER NOT NULL,
    first_byte       INTEGER NOT NULL,
    text             TEXT NOT NULL,
    PRIMARY KEY (conversation_key, seq, first_byte)
) STRICT, WITHOUT ROWID;
