-- The connection over which a replica last renewed its lease. It closes when the process dies.
ALTER TABLE replicas ADD session BIGINT;

-- A long run's `Run` once it has ended, which spares folding its journal.
ALTER TABLE runs ADD details BLOB;

-- What a user has spent in a day, under a hash that names nobody. The totals include what calls in
-- progress have set aside. That part is also in `held_*`, and counts as spent after `held_until`.
CREATE TABLE user_spending (
    day BIGINT NOT NULL,
    account TEXT NOT NULL,
    tokens BIGINT NOT NULL,
    cost DOUBLE PRECISION NOT NULL,
    held_tokens BIGINT NOT NULL,
    held_cost DOUBLE PRECISION NOT NULL,
    held_until BIGINT NOT NULL,
    PRIMARY KEY (day, account)
) WITHOUT ROWID;

-- The runs that a user or a tenant has started in the minute from `start_time`.
CREATE TABLE run_rates (
    account TEXT PRIMARY KEY,
    start_time BIGINT NOT NULL,
    runs BIGINT NOT NULL
) WITHOUT ROWID;

-- Until when a Model's provider has asked for no calls.
CREATE TABLE model_pauses (
    tenant TEXT NOT NULL,
    model TEXT NOT NULL,
    end_time BIGINT NOT NULL,
    PRIMARY KEY (tenant, model)
) WITHOUT ROWID
