-- A streamed message's state. While it is open, its text is in the two tables below, and `text` is null.
ALTER TABLE events ADD COLUMN
    stream_state SMALLINT;
-- The event that ended the stream.
ALTER TABLE events ADD COLUMN
    stream_end BIGINT;

-- The one row of an open stream that an append writes, until the tail has grown into a block.
CREATE TABLE streams (
    conversation_key BIGINT NOT NULL,
    seq              BIGINT NOT NULL,
    -- 0 is the system.
    author_key       BIGINT NOT NULL,
    -- The system opened it, so its author need not be a member.
    by_system        SMALLINT NOT NULL,
    opened_at        BIGINT NOT NULL,
    appended_at      BIGINT NOT NULL,
    -- The bytes of the blocks and the tail together.
    length           BIGINT NOT NULL,
    tail             MEDIUMBLOB NOT NULL,
    PRIMARY KEY (conversation_key, seq),
    KEY streams_by_author (author_key)
) ENGINE = InnoDB;

-- The text of an open stream before its tail. A block is never changed.
CREATE TABLE stream_blocks (
    conversation_key BIGINT NOT NULL,
    seq              BIGINT NOT NULL,
    first_byte       BIGINT NOT NULL,
    text             MEDIUMBLOB NOT NULL,
    PRIMARY KEY (conversation_key, seq, first_byte)
) ENGINE = InnoDB;
