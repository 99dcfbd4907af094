-- For usage reports.
CREATE INDEX runs_by_end ON runs (tenant, end_time, id)
    WHERE parent_id IS NULL AND end_time IS NOT NULL;
