-- The partitions that may have entries without a vector. Background work reads only these.
CREATE TABLE unembedded (
    tenant TEXT NOT NULL,
    shelf TEXT NOT NULL,
    PRIMARY KEY (tenant, shelf)
) WITHOUT ROWID;

-- The vector indexes for which every partition has been listed there once.
CREATE TABLE listed_indexes (vector_index TEXT PRIMARY KEY)
