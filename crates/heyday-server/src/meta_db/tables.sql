BEGIN;
CREATE TABLE lessons (stream TEXT PRIMARY KEY, json TEXT NOT NULL) STRICT;

CREATE TABLE exposures (
    experiment INTEGER,
    user INTEGER,
    variant INTEGER NOT NULL,
    impressions INTEGER NOT NULL,
    clicks INTEGER NOT NULL,
    PRIMARY KEY (experiment, user)
) STRICT, WITHOUT ROWID;
CREATE TABLE receipts (key INTEGER PRIMARY KEY, body INTEGER NOT NULL, at INTEGER NOT NULL) STRICT;
CREATE INDEX receipts_by_time ON receipts (at);

CREATE TABLE episodes (rule TEXT, item INTEGER, seen INTEGER NOT NULL, PRIMARY KEY (rule, item)) STRICT, WITHOUT ROWID;
CREATE TABLE outbox (
    number INTEGER PRIMARY KEY AUTOINCREMENT,
    rule TEXT NOT NULL,
    id TEXT NOT NULL DEFAULT ('msg_' || lower(hex(randomblob(16)))),
    body TEXT NOT NULL,
    tries INTEGER NOT NULL DEFAULT 0
) STRICT;
CREATE INDEX outbox_by_turn ON outbox (rule, tries, number);
CREATE TABLE folder (name TEXT NOT NULL) STRICT;
INSERT INTO folder VALUES (lower(hex(randomblob(8))));

PRAGMA user_version = 1;
COMMIT;
