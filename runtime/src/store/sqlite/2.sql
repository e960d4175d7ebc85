-- A process of an earlier release may still have the store open, and would misread the entries of
-- this format. It keeps the sessions that it has, and can claim no other. An owner's name ends with
-- the version that its process writes, after 32 digits and a dot.
CREATE TRIGGER refuse_earlier_release BEFORE UPDATE OF epoch ON sessions
WHEN CAST(substr(NEW.owner, 34) AS INTEGER) < 2
BEGIN
    SELECT RAISE(ABORT, 'a newer haltable has migrated this store; upgrade, and start again');
END;

-- A session's agent and its summary. These and the table `activity` are filled from the journals
-- once this file has run.
ALTER TABLE sessions ADD COLUMN agent TEXT;
ALTER TABLE sessions ADD COLUMN title TEXT;
ALTER TABLE sessions ADD COLUMN failure TEXT;
ALTER TABLE sessions ADD COLUMN background TEXT;
CREATE INDEX by_age ON sessions (updated, id);
CREATE INDEX by_failure ON sessions (updated, id) WHERE failure IS NOT NULL;
CREATE INDEX by_user_failure ON sessions (user, updated, id) WHERE failure IS NOT NULL;
CREATE INDEX in_background ON sessions (updated, id) WHERE background IS NOT NULL;
CREATE INDEX by_user_background ON sessions (user, updated, id) WHERE background IS NOT NULL;

CREATE TABLE activity (
    hour INTEGER NOT NULL,
    user TEXT NOT NULL,
    agent TEXT NOT NULL,
    runs INTEGER NOT NULL,
    failures INTEGER NOT NULL,
    waits INTEGER NOT NULL,
    input_tokens INTEGER NOT NULL,
    output_tokens INTEGER NOT NULL,
    cost REAL NOT NULL,
    PRIMARY KEY (hour, user, agent)
) WITHOUT ROWID;
CREATE INDEX activity_by_user ON activity (user, hour);

-- The counts of quotas. Format 1 kept the service's in the metadata of sessions.
CREATE TABLE allowances (
    name TEXT PRIMARY KEY,
    ends INTEGER NOT NULL,
    tokens INTEGER NOT NULL
);
INSERT OR IGNORE INTO allowances
SELECT name, json_extract(metadata, '$.day.ends'), json_extract(metadata, '$.day.tokens')
FROM sessions WHERE name GLOB 'tokens-*' AND user IS NULL AND json_valid(metadata);
CREATE INDEX by_end ON allowances (ends);

-- When the session next has something to do, in microseconds since 1970.
ALTER TABLE sessions ADD COLUMN wakes INTEGER;
CREATE INDEX by_wakeup ON sessions (wakes, id) WHERE wakes IS NOT NULL;

-- A note is never updated. It is deleted and inserted, so that a later note has a higher key.
CREATE TABLE notes (
    key INTEGER PRIMARY KEY,
    user TEXT NOT NULL,
    name TEXT NOT NULL,
    text TEXT NOT NULL,
    UNIQUE (user, name)
);

-- `owner` is the user as one word, so that a search skips the notes of other users.
CREATE VIRTUAL TABLE note_words USING fts5 (
    owner, name, text, content = '', tokenize = 'porter unicode61 remove_diacritics 2'
);
CREATE TRIGGER index_note AFTER INSERT ON notes
BEGIN
    INSERT INTO note_words (rowid, owner, name, text)
    VALUES (NEW.key, 'u' || hex(NEW.user), NEW.name, NEW.text);
END;
CREATE TRIGGER unindex_note AFTER DELETE ON notes
BEGIN
    INSERT INTO note_words (note_words, rowid, owner, name, text)
    VALUES ('delete', OLD.key, 'u' || hex(OLD.user), OLD.name, OLD.text);
END;
