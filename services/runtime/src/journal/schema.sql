-- Every run, with what lists filter on. `listing` follows changes of state, not every event.
CREATE TABLE runs (
    id TEXT PRIMARY KEY,
    tenant TEXT NOT NULL,
    user_id TEXT NOT NULL,
    parent_id TEXT,
    origin BIGINT NOT NULL,
    agent TEXT NOT NULL,
    conversation_id TEXT,
    turn BIGINT NOT NULL,
    request_id TEXT,
    state BIGINT NOT NULL,
    ending BIGINT NOT NULL DEFAULT 0,
    tokens BIGINT NOT NULL DEFAULT 0,
    cost DOUBLE PRECISION NOT NULL DEFAULT 0,
    end_time BIGINT,
    charter BLOB NOT NULL,
    listing BLOB NOT NULL,
    feedback BLOB
);
CREATE INDEX runs_of_tenant ON runs (tenant, id) WHERE parent_id IS NULL;
CREATE INDEX runs_of_user ON runs (tenant, user_id, id) WHERE parent_id IS NULL;
CREATE UNIQUE INDEX runs_of_conversation ON runs (tenant, user_id, conversation_id, turn)
    WHERE conversation_id IS NOT NULL;
CREATE UNIQUE INDEX runs_of_request ON runs (tenant, user_id, request_id)
    WHERE request_id IS NOT NULL;

-- The journal: a row for the events of each commit. Two writers that continue from the same
-- event collide on the key, and that is the only lock.
CREATE TABLE entries (
    run_id TEXT NOT NULL,
    first_sequence BIGINT NOT NULL,
    last_sequence BIGINT NOT NULL,
    tenant TEXT NOT NULL,
    events BLOB NOT NULL,
    PRIMARY KEY (run_id, first_sequence)
);

-- Top-level runs that are not yet over and handed to memory, and who drives each.
-- Without an owner, a run is claimed once it is due. With one, being due tells the owner that
-- someone else has written to the journal, as often as `signals` counts.
CREATE TABLE work (
    run_id TEXT PRIMARY KEY,
    tenant TEXT NOT NULL,
    user_id TEXT NOT NULL,
    conversation_id TEXT,
    turn BIGINT NOT NULL,
    owner TEXT,
    epoch BIGINT NOT NULL DEFAULT 0,
    due_time BIGINT,
    signals BIGINT NOT NULL DEFAULT 0,
    orphaned BOOLEAN NOT NULL DEFAULT FALSE
) WITHOUT ROWID;
CREATE INDEX work_of_user ON work (tenant, user_id, conversation_id);
CREATE INDEX work_due ON work (due_time) WHERE due_time IS NOT NULL;

-- One lease for each replica, however many runs it owns.
CREATE TABLE replicas (
    id TEXT PRIMARY KEY,
    expire_time BIGINT NOT NULL
) WITHOUT ROWID;

-- Calls that wait for a person. The id is the call's idempotency key.
CREATE TABLE pending_calls (
    id TEXT PRIMARY KEY,
    tenant TEXT NOT NULL,
    user_id TEXT NOT NULL,
    approver_role TEXT NOT NULL,
    kind BIGINT NOT NULL,
    position TEXT NOT NULL,
    pending BLOB NOT NULL
);
CREATE INDEX pending_calls_in_order ON pending_calls (tenant, position);

-- The outbox for the gateway and the evaluator. A row stays until it is acknowledged.
CREATE TABLE feed (
    consumer TEXT NOT NULL,
    id TEXT NOT NULL,
    tenant TEXT NOT NULL,
    item BLOB NOT NULL,
    PRIMARY KEY (consumer, id)
) WITHOUT ROWID;

-- What each tenant spent on models, by days since the Unix epoch.
CREATE TABLE spending (
    tenant TEXT NOT NULL,
    day BIGINT NOT NULL,
    tokens BIGINT NOT NULL,
    cost DOUBLE PRECISION NOT NULL,
    PRIMARY KEY (tenant, day)
) WITHOUT ROWID;
