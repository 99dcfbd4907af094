CREATE TABLE releases (
    tenant TEXT NOT NULL,
    agent TEXT NOT NULL,
    number BIGINT NOT NULL,
    agent_version BIGINT NOT NULL,
    was_live BOOLEAN NOT NULL,
    body BLOB NOT NULL,
    PRIMARY KEY (tenant, agent, number)
);

-- Which releases an agent's users get. Zero means none. A row counts only while `applied_version`
-- is the agent's current version, so applying the agent ends its releases in the same commit.
CREATE TABLE rollouts (
    tenant TEXT NOT NULL,
    agent TEXT NOT NULL,
    applied_version BIGINT NOT NULL,
    live BIGINT NOT NULL,
    candidate BIGINT NOT NULL,
    percent BIGINT NOT NULL,
    PRIMARY KEY (tenant, agent)
)
