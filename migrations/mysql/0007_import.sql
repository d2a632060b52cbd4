-- Every message up to this event was imported.
ALTER TABLE conversations ADD COLUMN
    imported_seq BIGINT NOT NULL DEFAULT 0;

-- Finds an imported message by a hash of its source's id. A row outlives its message's content, so that a later import
-- does not bring back what was recalled or erased.
CREATE TABLE imported_messages (
    conversation_key BIGINT NOT NULL,
    source_hash      VARBINARY(16) NOT NULL,
    seq              BIGINT NOT NULL,
    PRIMARY KEY (conversation_key, source_hash)
) ENGINE = InnoDB;
