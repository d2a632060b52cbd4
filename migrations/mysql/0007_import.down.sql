DROP TABLE imported_messages;
ALTER TABLE conversations DROP COLUMN imported_seq;
