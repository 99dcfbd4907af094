-- One row for each finished run. `live` marks users' top-level runs, and `due_time` those that
-- are sampled and wait to be scored.
CREATE TABLE records (
    run_id TEXT PRIMARY KEY,
    tenant TEXT NOT NULL,
    user_id TEXT NOT NULL,
    agent TEXT NOT NULL,
    version BIGINT NOT NULL,
    live BOOLEAN NOT NULL,
    end_time BIGINT NOT NULL,
    succeeded BIGINT NOT NULL,
    turns DOUBLE PRECISION NOT NULL,
    tokens DOUBLE PRECISION NOT NULL,
    cost DOUBLE PRECISION NOT NULL,
    seconds DOUBLE PRECISION NOT NULL,
    body BLOB NOT NULL,
    due_time BIGINT,
    caller BLOB,
    grade BIGINT,
    completion DOUBLE PRECISION,
    quality DOUBLE PRECISION,
    feedback DOUBLE PRECISION,
    feedback_time BIGINT NOT NULL DEFAULT 0
) WITHOUT ROWID;
CREATE INDEX records_live ON records (tenant, agent, end_time, run_id) WHERE live;
CREATE INDEX records_by_end ON records (end_time);
CREATE INDEX records_by_user ON records (tenant, user_id);
CREATE INDEX records_due ON records (due_time) WHERE due_time IS NOT NULL;
CREATE INDEX records_scored ON records (tenant, agent, version, end_time) WHERE grade IS NOT NULL;
CREATE INDEX records_rated ON records (tenant, agent, version, end_time)
    WHERE live AND feedback IS NOT NULL;

-- Users who were erased, by digest, so that a late item of the feed does not bring them back.
CREATE TABLE erasures (
    tenant TEXT NOT NULL,
    digest BLOB NOT NULL,
    erase_time BIGINT NOT NULL,
    PRIMARY KEY (tenant, digest)
);
CREATE INDEX erasures_by_time ON erasures (erase_time);

-- `notify_time` is set while the webhook has not been told of the present state.
CREATE TABLE alerts (
    id TEXT PRIMARY KEY,
    tenant TEXT NOT NULL,
    agent TEXT NOT NULL,
    version BIGINT NOT NULL,
    metric TEXT NOT NULL,
    state BIGINT NOT NULL,
    body BLOB NOT NULL,
    notify_time BIGINT,
    attempts BIGINT NOT NULL DEFAULT 0,
    webhook_error TEXT NOT NULL DEFAULT ''
);
CREATE INDEX alerts_by_tenant ON alerts (tenant, id);
CREATE UNIQUE INDEX alerts_firing ON alerts (tenant, agent, metric) WHERE state = 1;
CREATE INDEX alerts_due ON alerts (notify_time) WHERE notify_time IS NOT NULL;

-- In `staged_cases`, `cases` and `trials`, `user_id` is the user whose run a case was made from.
CREATE TABLE staged_cases (
    tenant TEXT NOT NULL,
    upload_id TEXT NOT NULL,
    ordinal BIGINT NOT NULL,
    case_id TEXT NOT NULL,
    user_id TEXT,
    create_time BIGINT NOT NULL,
    body BLOB NOT NULL,
    PRIMARY KEY (tenant, upload_id, ordinal)
);

-- The dataset that each recent upload became.
CREATE TABLE uploads (
    tenant TEXT NOT NULL,
    upload_id TEXT NOT NULL,
    create_time BIGINT NOT NULL,
    body BLOB NOT NULL,
    PRIMARY KEY (tenant, upload_id)
);

CREATE TABLE datasets (
    tenant TEXT NOT NULL,
    name TEXT NOT NULL,
    version BIGINT NOT NULL,
    set_id TEXT NOT NULL,
    digest BLOB NOT NULL,
    body BLOB NOT NULL,
    PRIMARY KEY (tenant, name, version)
);

CREATE TABLE cases (
    tenant TEXT NOT NULL,
    set_id TEXT NOT NULL,
    ordinal BIGINT NOT NULL,
    case_id TEXT NOT NULL,
    user_id TEXT,
    body BLOB NOT NULL,
    PRIMARY KEY (tenant, set_id, ordinal)
);
CREATE INDEX cases_by_user ON cases (tenant, user_id) WHERE user_id IS NOT NULL;

-- `lease_time` is set while an experiment runs. Once it has passed, any replica may take over.
CREATE TABLE experiments (
    id TEXT PRIMARY KEY,
    tenant TEXT NOT NULL,
    request_key BLOB,
    agent TEXT NOT NULL,
    dataset TEXT NOT NULL,
    set_id TEXT NOT NULL,
    pinned BOOLEAN NOT NULL DEFAULT FALSE,
    lease_time BIGINT,
    caller BLOB NOT NULL,
    filter_rules BLOB NOT NULL,
    body BLOB NOT NULL,
    UNIQUE (tenant, request_key)
);
CREATE INDEX experiments_by_tenant ON experiments (tenant, id);
CREATE INDEX experiments_running ON experiments (lease_time) WHERE lease_time IS NOT NULL;
CREATE UNIQUE INDEX experiments_pinned ON experiments (tenant, dataset, agent) WHERE pinned;

-- `ordinal` orders trials by case and then by repeat. `run_id` is that of the last turn.
CREATE TABLE trials (
    tenant TEXT NOT NULL,
    experiment_id TEXT NOT NULL,
    ordinal BIGINT NOT NULL,
    case_id TEXT NOT NULL,
    user_id TEXT,
    run_id TEXT,
    grade BIGINT NOT NULL,
    body BLOB NOT NULL,
    PRIMARY KEY (experiment_id, ordinal)
);
CREATE INDEX trials_by_run ON trials (run_id);
CREATE INDEX trials_by_user ON trials (tenant, user_id) WHERE user_id IS NOT NULL;
