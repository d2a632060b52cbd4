DROP TABLE stream_blocks;
DROP TABLE streams;
ALTER TABLE events DROP COLUMN stream_end;
ALTER TABLE events DROP COLUMN stream_state;
