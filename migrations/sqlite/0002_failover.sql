-- What a replica can read and enforce. Version 0.1 does not write it.
ALTER TABLE replicas ADD COLUMN
    feature_level INTEGER NOT NULL DEFAULT 1;

-- Each transaction of a server raises one of these counters. One that falls shows that commits were lost.
CREATE TABLE commit_counters (
    counter_id   INTEGER PRIMARY KEY,
    replica_id   TEXT NOT NULL,
    commits      INTEGER NOT NULL,
    messages     INTEGER NOT NULL,
    -- By the clock of that replica.
    committed_at INTEGER NOT NULL
) STRICT;

-- How far each counter fell in the loss that began this epoch.
CREATE TABLE lost_commits (
    counter_id   INTEGER PRIMARY KEY,
    commits      INTEGER NOT NULL,
    messages     INTEGER NOT NULL,
    -- The last commit that survived, if one is known, and the last that was lost.
    last_kept_at INTEGER,
    last_lost_at INTEGER NOT NULL,
    found_at     INTEGER NOT NULL
) STRICT;
