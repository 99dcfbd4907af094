CREATE TABLE conversations (
    tenant TEXT NOT NULL,
    owner TEXT NOT NULL,
    id TEXT NOT NULL,
    agent TEXT NOT NULL,
    turns BIGINT NOT NULL,
    messages BIGINT NOT NULL,
    created_at BIGINT NOT NULL,
    updated_at BIGINT NOT NULL,
    title BLOB NOT NULL,
    state BLOB NOT NULL,
    layout BLOB NOT NULL,
    PRIMARY KEY (tenant, owner, id)
) WITHOUT ROWID;
CREATE INDEX conversations_by_change ON conversations (tenant, owner, updated_at, id);

CREATE TABLE turns (
    tenant TEXT NOT NULL,
    owner TEXT NOT NULL,
    conversation TEXT NOT NULL,
    -- The position after the last message of the turn.
    until BIGINT NOT NULL,
    run_id TEXT NOT NULL,
    started_at BIGINT NOT NULL,
    body BLOB NOT NULL,
    PRIMARY KEY (tenant, owner, conversation, until)
);

-- A row outlives erasure by a week, to refuse late writes. Its id is a hash, and names nobody.
CREATE TABLE shelves (
    tenant TEXT NOT NULL,
    id TEXT NOT NULL,
    last_seq BIGINT NOT NULL,
    -- Grows whenever an entry stops being live, so that replicas know to look.
    removals BIGINT NOT NULL,
    erased_at BIGINT NOT NULL,
    PRIMARY KEY (tenant, id)
) WITHOUT ROWID;
CREATE INDEX shelves_erased ON shelves (erased_at) WHERE erased_at > 0;

CREATE TABLE entries (
    tenant TEXT NOT NULL,
    shelf TEXT NOT NULL,
    seq BIGINT NOT NULL,
    id TEXT NOT NULL,
    -- Of a memory: the seq of its latest correction, or its own. An episode has none.
    latest BIGINT,
    superseded_by TEXT,
    fingerprint TEXT,
    expires_at BIGINT,
    body BLOB NOT NULL,
    PRIMARY KEY (tenant, shelf, seq)
);
CREATE UNIQUE INDEX entries_by_id ON entries (tenant, shelf, id);
CREATE INDEX entries_by_latest ON entries (tenant, shelf, latest, seq) WHERE latest IS NOT NULL;
CREATE INDEX entries_by_fingerprint ON entries (tenant, shelf, fingerprint)
    WHERE fingerprint IS NOT NULL;
CREATE INDEX entries_by_expiry ON entries (expires_at) WHERE expires_at IS NOT NULL;

-- The vector that each collection's model gave for a fixed text, as little-endian floats.
CREATE TABLE probes (
    collection TEXT PRIMARY KEY,
    vector BLOB NOT NULL
);

-- How far each vector index has got with each shelf.
CREATE TABLE indexed (
    tenant TEXT NOT NULL,
    shelf TEXT NOT NULL,
    vector_index TEXT NOT NULL,
    through BIGINT NOT NULL,
    PRIMARY KEY (tenant, shelf, vector_index)
) WITHOUT ROWID;

-- Vectors that have yet to be deleted.
CREATE TABLE discards (
    vector_index TEXT NOT NULL,
    tenant TEXT NOT NULL,
    shelf TEXT NOT NULL,
    seq BIGINT NOT NULL,
    PRIMARY KEY (vector_index, tenant, shelf, seq)
) WITHOUT ROWID
