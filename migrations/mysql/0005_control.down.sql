DROP INDEX deletions_by_age ON deletions;
DROP TABLE deletions;
DROP INDEX expiries_by_time ON expiries;
DROP TABLE expiries;
ALTER TABLE events DROP COLUMN expires_at;
ALTER TABLE conversations DROP COLUMN purged_at;
ALTER TABLE conversations DROP COLUMN expired_seq;
ALTER TABLE conversation_heads DROP COLUMN has_expired;
ALTER TABLE conversation_heads DROP COLUMN message_ttl_seconds;
DELETE FROM server_state WHERE name IN ('stale_metadata', 'message_lifetime', 'deleted_content');
DROP INDEX metadata_terms_by_term ON metadata_terms;
DROP TABLE metadata_terms;
DROP INDEX conversations_by_tenant ON conversations;
DROP INDEX conversations_by_kind ON conversations;
DROP INDEX conversations_by_age ON conversations;
ALTER TABLE users DROP COLUMN kept_login;
ALTER TABLE conversations DROP COLUMN tenant;
DROP INDEX users_by_tenant ON users;
ALTER TABLE users DROP COLUMN tenant;
DROP INDEX actions_by_user ON actions;
DROP INDEX actions_by_key ON actions;
DROP TABLE actions;
-- Earlier versions read a settings.updated event's draft from the event itself.
UPDATE private_events p JOIN members m ON m.conversation_key = p.conversation_key AND m.user_key = p.user_key
    SET p.data = CAST(JSON_SET(CONVERT(p.data USING utf8mb4), '$.me.draft', CONVERT(m.draft USING utf8mb4)) AS CHAR CHARACTER SET utf8mb4)
    WHERE p.type = 15 AND m.draft IS NOT NULL AND JSON_VALID(CONVERT(p.data USING utf8mb4));
