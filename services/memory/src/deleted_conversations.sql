-- Refuses the turns that were under way or queued when their conversation was deleted. The id is a
-- hash, and names nobody.
CREATE TABLE deleted_conversations (
    id TEXT PRIMARY KEY,
    deleted_at BIGINT NOT NULL
) WITHOUT ROWID;
CREATE INDEX deleted_conversations_by_age ON deleted_conversations (deleted_at)
