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

-- Whether the last run failed or reached a limit. An entry's fact starts at its 41st character.
ALTER TABLE haltable.sessions ADD COLUMN failed boolean NOT NULL DEFAULT false;
UPDATE haltable.sessions SET failed = true WHERE status = 'idle' AND (
    SELECT substr(entry, 68, 5) IN ('faile', 'limit') FROM haltable.entries
    WHERE session = id AND substr(entry, 41, 27) = '{"run_finished":{"status":"'
    ORDER BY position DESC LIMIT 1
);
CREATE INDEX by_failure ON haltable.sessions (updated, id) WHERE failed;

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
