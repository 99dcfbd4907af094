-- An attachment is stored once for a tenant. Whoever adds or removes a reference locks this row.
CREATE TABLE attachments (
    tenant TEXT NOT NULL,
    id TEXT NOT NULL,
    media_type TEXT NOT NULL,
    size BIGINT NOT NULL,
    tokens BIGINT NOT NULL,
    PRIMARY KEY (tenant, id)
) WITHOUT ROWID;

CREATE TABLE attachment_contents (
    tenant TEXT NOT NULL,
    id TEXT NOT NULL,
    content BLOB NOT NULL,
    PRIMARY KEY (tenant, id)
);

-- A user's right to an attachment, through a top-level run. An upload has the empty `run_id`.
-- From `check_time` on, the reference lasts only as long as its conversation does.
CREATE TABLE attachment_references (
    tenant TEXT NOT NULL,
    id TEXT NOT NULL,
    user_id TEXT NOT NULL,
    run_id TEXT NOT NULL,
    conversation_id TEXT,
    name TEXT NOT NULL,
    check_time BIGINT,
    PRIMARY KEY (tenant, id, user_id, run_id)
) WITHOUT ROWID;
CREATE INDEX attachment_references_of_user ON attachment_references (tenant, user_id, id);
CREATE INDEX attachment_references_of_run ON attachment_references (run_id);
CREATE INDEX attachment_references_due ON attachment_references (check_time)
    WHERE check_time IS NOT NULL;

-- Of a deferred call: a digest of its conversation, tool and arguments. So the same call is not
-- submitted again until its outcome has joined the conversation.
ALTER TABLE work ADD deferred_call TEXT;
CREATE UNIQUE INDEX work_deferred ON work (tenant, user_id, deferred_call)
    WHERE deferred_call IS NOT NULL
