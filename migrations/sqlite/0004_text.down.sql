-- Version 0.1 would keep a thumbnail after its message was recalled.
UPDATE files SET state = 3, collect_at = 0 WHERE file_id LIKE '%.thumbnail';
DELETE FROM server_state WHERE name = 'stale_names';
DELETE FROM server_state WHERE name = 'stale_terms';
DROP TABLE provider_keys;
ALTER TABLE files DROP COLUMN height;
ALTER TABLE files DROP COLUMN width;
DROP INDEX accounts_by_typed_skeleton;
ALTER TABLE accounts DROP COLUMN typed_skeleton;
DROP INDEX accounts_by_skeleton;
ALTER TABLE accounts DROP COLUMN skeleton;
DROP INDEX name_terms_by_term;
DROP TABLE name_terms;
