-- What the replicas last agreed about the database. It has one row.
CREATE TABLE timeline (
    incarnation TEXT NOT NULL,
    storage TEXT NOT NULL,
    -- When the database was last found to have gone back in time.
    rewind_time BIGINT NOT NULL,
    -- The value of `--restored` that was last acted on.
    label TEXT NOT NULL
);
INSERT INTO timeline VALUES ('', '', 0, '');

-- How many commits each replica has made, and the storage on which it last found them all.
CREATE TABLE witnesses (
    id TEXT PRIMARY KEY,
    commits BIGINT NOT NULL,
    vouches_for TEXT NOT NULL,
    seen_time BIGINT NOT NULL
) WITHOUT ROWID;

-- How often the database has gone back in time since the run was accepted.
ALTER TABLE work ADD COLUMN rewinds BIGINT NOT NULL DEFAULT 0
