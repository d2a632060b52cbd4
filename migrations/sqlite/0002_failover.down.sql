DROP TABLE lost_commits;
DROP TABLE commit_counters;
ALTER TABLE replicas DROP COLUMN feature_level;
