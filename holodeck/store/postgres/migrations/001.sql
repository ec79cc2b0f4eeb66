-- The first format. Names are compared by their bytes, whatever the database's locale.

CREATE TABLE holodeck.format (version integer NOT NULL);
INSERT INTO holodeck.format VALUES (0);

-- Journals, blobs and rows

CREATE TABLE holodeck.journals (
    number bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    agent text COLLATE "C" NOT NULL,
    owner text COLLATE "C" NOT NULL,
    kind text COLLATE "C" NOT NULL,
    id text COLLATE "C" NOT NULL,
    seq bigint NOT NULL,
    -- These three are null in a tombstone. A title may hold a NUL, which text cannot.
    title bytea,
    created_at float8,
    updated_at float8,
    -- The nonce of the latest deletion.
    deleted_by bigint,
    UNIQUE (agent, owner, kind, id)
);
CREATE INDEX journals_by_time ON holodeck.journals (agent, owner, kind, updated_at, id)
WHERE updated_at IS NOT NULL;

CREATE TABLE holodeck.batches (
    journal bigint NOT NULL,
    seq bigint NOT NULL,
    -- By this a writer whose answer was lost knows its own batch from a rival's.
    nonce bigint NOT NULL,
    body bytea NOT NULL,
    PRIMARY KEY (journal, seq)
);

CREATE TABLE holodeck.rows (
    agent text COLLATE "C" NOT NULL,
    "table" text COLLATE "C" NOT NULL,
    "order" text COLLATE "C" NOT NULL,
    journal bigint NOT NULL,
    value bytea NOT NULL,
    PRIMARY KEY (agent, "table", "order", journal)
);
CREATE INDEX rows_by_journal ON holodeck.rows (journal);

CREATE TABLE holodeck.blobs (
    number bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    agent text COLLATE "C" NOT NULL,
    owner text COLLATE "C" NOT NULL,
    digest text COLLATE "C" NOT NULL,
    content bytea NOT NULL,
    UNIQUE (agent, owner, digest)
);

CREATE TABLE holodeck.blob_users (
    journal bigint NOT NULL,
    blob bigint NOT NULL REFERENCES holodeck.blobs,
    PRIMARY KEY (journal, blob)
);
CREATE INDEX blob_users_by_blob ON holodeck.blob_users (blob);

-- The index of words: see words.py.

CREATE TABLE holodeck.words (
    journal bigint NOT NULL,
    part integer NOT NULL,
    lexemes tsvector NOT NULL,
    PRIMARY KEY (journal, part)
);
-- Every search reads the pending list whole, so it is kept to 256 kB.
CREATE INDEX words_by_lexeme ON holodeck.words USING gin (lexemes)
WITH (gin_pending_list_limit = 256);

CREATE TABLE holodeck.unindexed (
    journal bigint PRIMARY KEY,
    agent text COLLATE "C" NOT NULL,
    owner text COLLATE "C" NOT NULL,
    after bigint NOT NULL
);
CREATE INDEX unindexed_by_owner ON holodeck.unindexed (agent, owner);

-- The cluster

CREATE TABLE holodeck.nodes (
    name text COLLATE "C" PRIMARY KEY,
    agent text COLLATE "C" NOT NULL,
    expires_at timestamptz NOT NULL
);

CREATE TABLE holodeck.leases (
    agent text COLLATE "C" NOT NULL,
    owner text COLLATE "C" NOT NULL,
    kind text COLLATE "C" NOT NULL,
    id text COLLATE "C" NOT NULL,
    node text COLLATE "C" NOT NULL,
    revision bigint NOT NULL,
    PRIMARY KEY (agent, owner, kind, id)
);

CREATE UNLOGGED TABLE holodeck.mail (
    number bigint GENERATED ALWAYS AS IDENTITY,
    recipient text COLLATE "C" NOT NULL,
    sender text NOT NULL,
    sent_at timestamptz NOT NULL DEFAULT clock_timestamp(),
    sealed bytea NOT NULL
);
ALTER TABLE holodeck.mail ALTER sealed SET STORAGE EXTERNAL;
CREATE INDEX mail_by_recipient ON holodeck.mail (recipient);
