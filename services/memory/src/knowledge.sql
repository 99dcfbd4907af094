CREATE TABLE collections (
    tenant TEXT NOT NULL,
    name TEXT NOT NULL,
    -- Separated by line breaks. Empty means every user.
    roles TEXT NOT NULL,
    trusted BIGINT NOT NULL,
    documents BIGINT NOT NULL,
    passages BIGINT NOT NULL,
    updated_at BIGINT NOT NULL,
    PRIMARY KEY (tenant, name)
) WITHOUT ROWID;

-- A document's text is its passages, which are entries whose fingerprint is a hash of its name.
CREATE TABLE documents (
    tenant TEXT NOT NULL,
    collection TEXT NOT NULL,
    name TEXT NOT NULL,
    body BLOB NOT NULL,
    PRIMARY KEY (tenant, collection, name)
);

-- An entry used to have a vector only for its start. Partitions with long ones are embedded again.
UPDATE indexed SET through = 0 WHERE EXISTS (
    SELECT 1 FROM entries e
    WHERE e.tenant = indexed.tenant AND e.shelf = indexed.shelf AND LENGTH(e.body) > 400
);
INSERT INTO unembedded SELECT DISTINCT tenant, shelf FROM indexed WHERE through = 0
ON CONFLICT DO NOTHING
