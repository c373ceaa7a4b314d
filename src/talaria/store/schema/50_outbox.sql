-- Outbound messages. A row commits in the transaction that caused it; its body is cleared after delivery.
CREATE TABLE outbox (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    key TEXT NOT NULL UNIQUE,
    address TEXT NOT NULL,
    conversation TEXT REFERENCES conversations ON DELETE SET NULL,
    at REAL NOT NULL,
    body TEXT,
    state TEXT NOT NULL DEFAULT 'pending',  -- pending, sent or failed
    pieces INTEGER NOT NULL DEFAULT 0,      -- how many of its pieces have arrived
    doubts INTEGER NOT NULL DEFAULT 0,      -- sends of the next piece whose outcome is unknown
    error TEXT NOT NULL DEFAULT ''
) STRICT;
CREATE INDEX outbox_pending ON outbox (address, id) WHERE state = 'pending';
CREATE INDEX outbox_by_conversation ON outbox (conversation) WHERE conversation IS NOT NULL;

-- The messenger's id of each delivered message part, which maps a reply to its conversation.
CREATE TABLE outbox_pieces (
    address TEXT NOT NULL,
    message TEXT NOT NULL,
    outbox INTEGER NOT NULL REFERENCES outbox ON DELETE CASCADE,
    PRIMARY KEY (address, message)
) STRICT, WITHOUT ROWID;
CREATE INDEX outbox_pieces_by_row ON outbox_pieces (outbox);

-- Inbound messages, saved before they are acknowledged to the messenger. The body is cleared once it is handled;
-- the key stays, to reject duplicates.
CREATE TABLE arrivals (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    key TEXT NOT NULL UNIQUE,
    address TEXT NOT NULL,
    at REAL NOT NULL,
    body BLOB,
    tries INTEGER NOT NULL DEFAULT 0
) STRICT;
CREATE INDEX arrivals_pending ON arrivals (address, id) WHERE body IS NOT NULL;
