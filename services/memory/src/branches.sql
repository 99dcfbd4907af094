-- The branch that a turn continues if it names none. NULL is the first branch, whose head is this
-- row and whose turns are in `turns`.
ALTER TABLE conversations ADD branch TEXT;

CREATE TABLE branches (
    tenant TEXT NOT NULL,
    owner TEXT NOT NULL,
    conversation TEXT NOT NULL,
    id TEXT NOT NULL,
    -- These count what the branch shares with its ancestors too. It has no agent until its first turn.
    agent TEXT NOT NULL,
    turns BIGINT NOT NULL,
    messages BIGINT NOT NULL,
    layout BLOB NOT NULL,
    fork BLOB NOT NULL,
    PRIMARY KEY (tenant, owner, conversation, id)
);

-- A branch's own turns, as in `turns`.
CREATE TABLE branch_turns (
    tenant TEXT NOT NULL,
    owner TEXT NOT NULL,
    conversation TEXT NOT NULL,
    branch TEXT NOT NULL,
    until BIGINT NOT NULL,
    run_id TEXT NOT NULL,
    started_at BIGINT NOT NULL,
    body BLOB NOT NULL,
    PRIMARY KEY (tenant, owner, conversation, branch, until)
)
