-- What a replica can read and enforce. Version 0.1 does not write it.
ALTER TABLE replicas ADD COLUMN
    feature_level BIGINT NOT NULL DEFAULT 1;

-- Each transaction of a server raises one of these counters. One that falls shows that commits were lost.
CREATE TABLE commit_counters (
    counter_id   BIGINT PRIMARY KEY,
    replica_id   VARBINARY(64) NOT NULL,
    commits      BIGINT NOT NULL,
    messages     BIGINT NOT NULL,
    -- By the clock of that replica.
    committed_at BIGINT NOT NULL
) ENGINE = InnoDB;

-- How far each counter fell in the loss that began this epoch.
CREATE TABLE lost_commits (
    counter_id   BIGINT PRIMARY KEY,
    commits      BIGINT NOT NULL,
    messages     BIGINT NOT NULL,
    -- The last commit that survived, if one is known, and the last that was lost.
    last_kept_at BIGINT,
    last_lost_at BIGINT NOT NULL,
    found_at     BIGINT NOT NULL
) ENGINE = InnoDB;
