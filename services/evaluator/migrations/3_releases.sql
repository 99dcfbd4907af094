-- `candidate` is the number of the release that had a share of the users when the run began, and
-- `in_share` says whether the run's user was among them.
ALTER TABLE records ADD COLUMN candidate BIGINT;
ALTER TABLE records ADD COLUMN in_share BOOLEAN NOT NULL DEFAULT FALSE;
CREATE INDEX records_shared ON records (tenant, agent, candidate, in_share, end_time)
    WHERE candidate IS NOT NULL;
-- A Monitor reads these after every scored run, and most runs have none of them.
CREATE INDEX records_shared_completion ON records (tenant, agent, candidate, in_share, end_time)
    WHERE candidate IS NOT NULL AND completion IS NOT NULL;
CREATE INDEX records_shared_quality ON records (tenant, agent, candidate, in_share, end_time)
    WHERE candidate IS NOT NULL AND quality IS NOT NULL;
CREATE INDEX records_shared_feedback ON records (tenant, agent, candidate, in_share, end_time)
    WHERE candidate IS NOT NULL AND feedback IS NOT NULL;

-- A recorded case that is imported again finds its earlier self by this.
CREATE INDEX cases_recorded ON cases (tenant, user_id, case_id, set_id) WHERE user_id IS NOT NULL;

-- The versions that an experiment ran, if it counts for a gate.
ALTER TABLE experiments ADD COLUMN pins BLOB
