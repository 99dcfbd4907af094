-- What the work after a run's end had to drop, a line for each. They are shown from `warn_after` on.
ALTER TABLE runs ADD late_warnings TEXT;
ALTER TABLE runs ADD warn_after BIGINT
