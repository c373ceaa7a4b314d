CREATE TABLE conversations (
    id TEXT PRIMARY KEY,
    source TEXT NOT NULL,            -- cli, python, api, schedule, subagent, or a channel
    title TEXT NOT NULL,
    workspace TEXT NOT NULL,
    started_at REAL NOT NULL,
    updated_at REAL NOT NULL,
    audience TEXT NOT NULL,          -- who may read it: "owner", an actor's id or a group chat
    address TEXT NOT NULL,           -- the chat that its answers go to
    parent TEXT REFERENCES conversations ON DELETE CASCADE,
    options TEXT NOT NULL,
    phase TEXT NOT NULL DEFAULT 'idle',  -- idle, running or waiting; derived from the log
    holder TEXT,                     -- the runtime that may write to it
    epoch INTEGER NOT NULL DEFAULT 0
) STRICT;
CREATE INDEX conversations_by_time ON conversations (updated_at);
CREATE INDEX conversations_by_parent ON conversations (parent) WHERE parent IS NOT NULL;
CREATE INDEX conversations_unfinished ON conversations (phase) WHERE phase != 'idle';

CREATE TABLE events (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    conversation TEXT NOT NULL REFERENCES conversations ON DELETE CASCADE,
    seq INTEGER NOT NULL,
    at REAL NOT NULL,
    kind TEXT NOT NULL,
    body TEXT NOT NULL,
    UNIQUE (conversation, seq)
) STRICT;

-- The full text of tool results that were too long for the request.
CREATE TABLE outputs (
    conversation TEXT NOT NULL REFERENCES conversations ON DELETE CASCADE,
    handle TEXT NOT NULL,
    text TEXT NOT NULL,
    UNIQUE (conversation, handle)
) STRICT;

-- Accepted submissions. The body is cleared once it is in the event log; the key stays, to reject duplicates.
CREATE TABLE inbox (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    conversation TEXT NOT NULL REFERENCES conversations ON DELETE CASCADE,
    key TEXT UNIQUE,
    at REAL NOT NULL,
    body TEXT,
    seq INTEGER
) STRICT;
CREATE INDEX inbox_by_conversation ON inbox (conversation);
CREATE INDEX inbox_pending ON inbox (conversation, id) WHERE body IS NOT NULL;

CREATE TABLE named_values (key TEXT PRIMARY KEY, value TEXT NOT NULL) STRICT, WITHOUT ROWID;
