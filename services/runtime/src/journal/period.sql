-- For usage reports.
CREATE INDEX runs_by_end ON runs (tenant, end_time, id)
    WHERE parent_id IS NULL AND end_time IS NOT NULL;
-- For lists of an agent's runs, with those in which it was a child.
CREATE INDEX children_of_agent ON runs (tenant, agent, id) WHERE parent_id IS NOT NULL;
