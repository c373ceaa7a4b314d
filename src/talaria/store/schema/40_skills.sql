-- Every change to a skill, applied or proposed. The files are stored in full, so that any change can be undone.
CREATE TABLE skill_changes (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    name TEXT NOT NULL,
    state TEXT NOT NULL,             -- pending, applied or rejected
    body TEXT NOT NULL,
    files BLOB NOT NULL              -- before and after
) STRICT;
CREATE INDEX skill_changes_by_name ON skill_changes (name);

CREATE TABLE skill_uses (
    name TEXT PRIMARY KEY,
    uses INTEGER NOT NULL,
    tokens INTEGER NOT NULL,
    last_at REAL NOT NULL
) STRICT, WITHOUT ROWID;
