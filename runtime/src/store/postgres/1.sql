CREATE TABLE haltable.format (version integer NOT NULL);
INSERT INTO haltable.format VALUES (0);

-- JSON is kept as text, since jsonb refuses \u0000 and reorders keys.
CREATE TABLE haltable.sessions (
    id uuid PRIMARY KEY,
    name text CONSTRAINT sessions_name_key UNIQUE,
    "user" text,
    metadata text NOT NULL DEFAULT 'null',
    updated timestamptz NOT NULL DEFAULT now(),
    status text NOT NULL DEFAULT 'idle',
    length bigint NOT NULL DEFAULT 0,
    epoch bigint NOT NULL DEFAULT 0,
    owner bigint,
    ticket timestamptz
);
CREATE INDEX by_user ON haltable.sessions ("user", updated, id);
CREATE INDEX by_age ON haltable.sessions (updated, id);
CREATE INDEX unfinished ON haltable.sessions ("user", status) WHERE status <> 'idle';

CREATE TABLE haltable.entries (
    session uuid REFERENCES haltable.sessions ON DELETE CASCADE,
    position bigint,
    entry text NOT NULL,
    PRIMARY KEY (session, position)
);

-- The rest is for a cluster.
CREATE TABLE haltable.orders (
    id uuid PRIMARY KEY,
    session uuid NOT NULL,
    place bigint GENERATED ALWAYS AS IDENTITY,
    expires timestamptz NOT NULL,
    body text NOT NULL,
    answer text
);
CREATE INDEX unanswered ON haltable.orders (session, place) WHERE answer IS NULL;

CREATE TABLE haltable.allowances (
    name text PRIMARY KEY,
    ends bigint NOT NULL,
    tokens bigint NOT NULL
);
