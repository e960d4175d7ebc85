-- A process of an earlier release may still be connected, and would misread the entries of this
-- format. It keeps the sessions that it has, and can claim no other. A claim gives the version that
-- its process writes in the setting `haltable.format`.
CREATE FUNCTION haltable.refuse_earlier_release() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    RAISE 'a newer haltable has migrated this store; upgrade, and start again';
END
$$;

CREATE TRIGGER refuse_earlier_release BEFORE UPDATE OF epoch ON haltable.sessions FOR EACH ROW
WHEN (coalesce(nullif(current_setting('haltable.format', true), '')::integer, 1) < 2)
EXECUTE FUNCTION haltable.refuse_earlier_release();

-- A session's agent and its summary. These and the table `activity` are filled from the journals
-- once this file has run.
ALTER TABLE haltable.sessions ADD COLUMN agent text, ADD COLUMN title text, ADD COLUMN failure text,
    ADD COLUMN background uuid[] NOT NULL DEFAULT '{}';
CREATE INDEX by_failure ON haltable.sessions (updated, id) WHERE failure IS NOT NULL;
CREATE INDEX in_background ON haltable.sessions (updated, id) WHERE background <> '{}';

CREATE TABLE haltable.activity (
    hour bigint,
    "user" text,
    agent text,
    shard integer,
    runs bigint NOT NULL,
    failures bigint NOT NULL,
    waits bigint NOT NULL,
    input_tokens bigint NOT NULL,
    output_tokens bigint NOT NULL,
    cost double precision NOT NULL,
    PRIMARY KEY (hour, "user", agent, shard)
);
CREATE INDEX activity_by_user ON haltable.activity ("user", hour);

-- In format 1, a service outside a cluster kept its counts in the metadata of sessions.
INSERT INTO haltable.allowances
SELECT * FROM (
    SELECT name, substring(metadata FROM '"ends":([0-9]{1,18})')::bigint AS ends,
        substring(metadata FROM '"tokens":([0-9]{1,18})')::bigint AS tokens
    FROM haltable.sessions WHERE name LIKE 'tokens-%' AND "user" IS NULL AND metadata LIKE '{"day":%'
) AS counts WHERE ends IS NOT NULL AND tokens IS NOT NULL
ON CONFLICT (name) DO UPDATE SET ends = excluded.ends, tokens = excluded.tokens
WHERE excluded.ends > allowances.ends;
CREATE INDEX by_end ON haltable.allowances (ends);

-- When the session next has something to do.
ALTER TABLE haltable.sessions ADD COLUMN wakes timestamptz;
CREATE INDEX by_wakeup ON haltable.sessions (wakes, id) WHERE wakes IS NOT NULL;

CREATE TABLE haltable.notes (
    "user" text NOT NULL,
    name text NOT NULL,
    text text NOT NULL,
    words tsvector NOT NULL,
    updated timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY ("user", name)
);
CREATE INDEX by_word ON haltable.notes USING gin (words);

-- A role that could use the sessions before the migration needs the same rights on the new tables.
DO $$
DECLARE granted record;
BEGIN
    FOR granted IN
        SELECT rights.privilege_type,
            CASE rights.grantee WHEN 0 THEN 'PUBLIC' ELSE rights.grantee::regrole::text END AS grantee
        FROM pg_class, aclexplode(relacl) AS rights WHERE oid = 'haltable.sessions'::regclass
    LOOP
        EXECUTE format('GRANT %s ON haltable.activity, haltable.notes TO %s',
            granted.privilege_type, granted.grantee);
    END LOOP;
END
$$;
