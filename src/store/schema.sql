-- Store format 2. schema.rs adds two indexes and the triggers; docs/store-format.md states its invariants.

CREATE TABLE meta (name TEXT PRIMARY KEY, value TEXT NOT NULL) WITHOUT ROWID;

-- What can be listed and filtered. Nothing here is secret: `target` is masked.
CREATE TABLE entries (
    seq INTEGER PRIMARY KEY,
    id BLOB NOT NULL UNIQUE,
    state TEXT NOT NULL,
    upstream TEXT NOT NULL,
    method TEXT NOT NULL,
    target TEXT NOT NULL,
    status INTEGER,
    error TEXT NOT NULL,
    category TEXT NOT NULL,
    reason TEXT NOT NULL,
    outcome TEXT NOT NULL,
    attempts INTEGER NOT NULL,
    occurrences INTEGER NOT NULL,
    first_failed_at INTEGER NOT NULL,
    last_failed_at INTEGER NOT NULL,
    pipeline TEXT,
    pipeline_version TEXT,
    run_id TEXT,
    stage TEXT,
    "partition" TEXT,
    size INTEGER NOT NULL,
    repeatable TEXT NOT NULL,
    first_sent_at INTEGER,
    not_before INTEGER,
    next_attempt_at INTEGER,
    redeliver_until INTEGER,
    closed_at INTEGER,
    shipping INTEGER NOT NULL,
    expires_at INTEGER,
    arrival INTEGER NOT NULL,
    identity BLOB,
    credential BLOB,
    order_key BLOB,
    in_flight INTEGER NOT NULL,
    resent_at INTEGER,
    strikes INTEGER NOT NULL,
    body INTEGER NOT NULL,
    original_body INTEGER
);

-- Partial, so that an entry pays only for the indexes that it needs.
CREATE INDEX by_identity ON entries (identity) WHERE identity IS NOT NULL;
CREATE INDEX by_order ON entries (order_key, state, arrival) WHERE order_key IS NOT NULL;
CREATE INDEX by_next_attempt ON entries (upstream, next_attempt_at) WHERE next_attempt_at IS NOT NULL;
CREATE INDEX by_expiry ON entries (expires_at) WHERE expires_at IS NOT NULL;
CREATE INDEX by_closing ON entries (closed_at) WHERE closed_at IS NOT NULL;
CREATE INDEX flying ON entries (seq) WHERE in_flight;
CREATE INDEX leaving ON entries (seq) WHERE shipping;
CREATE INDEX by_pipeline ON entries (pipeline) WHERE pipeline IS NOT NULL;
CREATE INDEX by_run ON entries (run_id) WHERE run_id IS NOT NULL;
CREATE INDEX by_stage ON entries (stage) WHERE stage IS NOT NULL;
CREATE INDEX by_partition ON entries ("partition") WHERE "partition" IS NOT NULL;

-- Sealed: an entry's real target and headers, its attempts, its last response and its changes.
CREATE TABLE dossiers (seq INTEGER PRIMARY KEY, sealed BLOB NOT NULL);

-- Sealed: request bodies. `place` is the body's number << 20 | the chunk's.
CREATE TABLE chunks (place INTEGER PRIMARY KEY, sealed BLOB NOT NULL);

-- Large bodies that are being written and have no entry yet.
CREATE TABLE staged (body INTEGER PRIMARY KEY);

-- Sealed: what data checks changed in each request that they fixed.
CREATE TABLE audit (seq INTEGER PRIMARY KEY, at INTEGER NOT NULL, sealed BLOB NOT NULL);

-- Every id that was ever imported, so that one which has since been erased is not taken again.
CREATE TABLE imported (id BLOB PRIMARY KEY) WITHOUT ROWID;

-- The highest `arrival` that an entry with an order key has had, which a start continues from.
CREATE TABLE arrivals (highest INTEGER NOT NULL);
INSERT INTO arrivals VALUES (0);

-- A summary of each block of 1,024 entries, kept by triggers. A filter reads it to skip
-- blocks, and `stats` to skip entries. Counts are exact; the four bounds may be wider than need be.
CREATE TABLE tally (
    block INTEGER, upstream TEXT, state TEXT, category TEXT, outcome TEXT, status INTEGER, method TEXT,
    count INTEGER, bytes INTEGER, oldest INTEGER, newest INTEGER, least_target TEXT, greatest_target TEXT,
    PRIMARY KEY (block, upstream, state, category, outcome, status, method)
) WITHOUT ROWID;
