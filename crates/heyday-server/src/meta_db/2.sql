BEGIN;
CREATE TABLE deletions (
    number INTEGER PRIMARY KEY,
    stream TEXT NOT NULL,
    post TEXT NOT NULL,
    at INTEGER NOT NULL,
    UNIQUE (stream, post)
) STRICT;

PRAGMA user_version = 2;
COMMIT;
