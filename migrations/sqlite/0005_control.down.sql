DROP INDEX deletions_by_age;
DROP TABLE deletions;
DROP INDEX expiries_by_time;
DROP TABLE expiries;
ALTER TABLE events DROP COLUMN expires_at;
ALTER TABLE conversations DROP COLUMN purged_at;
ALTER TABLE conversations DROP COLUMN expired_seq;
ALTER TABLE conversation_heads DROP COLUMN has_expired;
ALTER TABLE conversation_heads DROP COLUMN message_ttl_seconds;
DELETE FROM server_state WHERE name IN ('stale_metadata', 'message_lifetime', 'deleted_content');
DROP INDEX metadata_terms_by_term;
DROP TABLE metadata_terms;
DROP INDEX conversations_by_tenant;
DROP INDEX conversations_by_kind;
DROP INDEX conversations_by_age;
ALTER TABLE users DROP COLUMN kept_login;
ALTER TABLE conversations DROP COLUMN tenant;
DROP INDEX users_by_tenant;
ALTER TABLE users DROP COLUMN tenant;
DROP INDEX actions_by_user;
DROP INDEX actions_by_key;
DROP TABLE actions;
-- Earlier versions read a settings.updated event's draft from the event itself.
UPDATE private_events AS p SET data = json_set(p.data, '$.me.draft', m.draft) FROM members m
    WHERE m.conversation_key = p.conversation_key AND m.user_key = p.user_key
    AND p.type = 15 AND m.draft IS NOT NULL AND json_valid(p.data);
