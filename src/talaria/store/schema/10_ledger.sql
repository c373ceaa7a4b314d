-- One row per billed call. It has no text and no foreign key, so deleting a conversation does not reduce spending.
CREATE TABLE ledger (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    at REAL NOT NULL,
    day TEXT NOT NULL,           -- in the home's time zone
    account TEXT NOT NULL,       -- the turn that pays
    conversation TEXT NOT NULL,  -- of that turn, so a subagent's calls stand under its parent
    purpose TEXT NOT NULL,
    provider TEXT NOT NULL,
    model TEXT NOT NULL,
    source TEXT NOT NULL,        -- of the price
    input INTEGER NOT NULL,
    cache_read INTEGER NOT NULL,
    cache_write INTEGER NOT NULL,
    output INTEGER NOT NULL,
    reasoning INTEGER NOT NULL,
    cost REAL,
    currency TEXT NOT NULL,
    estimated INTEGER NOT NULL
) STRICT;
CREATE INDEX ledger_by_day ON ledger (day);
CREATE INDEX ledger_by_conversation ON ledger (conversation);

-- Running sums of the ledger, so that checking a cap does not scan it.
CREATE TABLE ledger_sums (
    span TEXT NOT NULL,          -- turn, conversation, day or month
    name TEXT NOT NULL,
    currency TEXT NOT NULL,
    calls INTEGER NOT NULL,
    input INTEGER NOT NULL,
    cache_read INTEGER NOT NULL,
    cache_write INTEGER NOT NULL,
    output INTEGER NOT NULL,
    reasoning INTEGER NOT NULL,
    cost REAL NOT NULL,
    unpriced INTEGER NOT NULL,
    estimated INTEGER NOT NULL,
    PRIMARY KEY (span, name, currency)
) STRICT, WITHOUT ROWID;
