DROP INDEX search_documents_by_time ON search_documents;
DROP INDEX search_documents_by_conversation ON search_documents;
DROP INDEX thread_replies_by_seq ON thread_replies;
DROP INDEX events_by_type ON events;
ALTER TABLE members DROP COLUMN delivered_seq;
ALTER TABLE conversations DROP COLUMN pruned_seq;
DROP TABLE dissolutions;
DROP TABLE kept_silences;
