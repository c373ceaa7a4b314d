-- Conversations that run on behalf of another: subagents, workflows and goals.
CREATE TABLE runs (
    id TEXT PRIMARY KEY REFERENCES conversations ON DELETE CASCADE,
    kind TEXT NOT NULL,              -- subagent, workflow or goal
    name TEXT NOT NULL,
    origin TEXT NOT NULL,            -- the conversation that started it, if any
    body TEXT NOT NULL,              -- what it was started with; the kind decides the format
    owed INTEGER NOT NULL            -- 1 until its origin has had its result
) STRICT;
CREATE INDEX runs_by_origin ON runs (origin, kind);
CREATE INDEX runs_owed ON runs (kind) WHERE owed;

-- The recorded state of each step of a run, by the step's path.
CREATE TABLE run_steps (
    run TEXT NOT NULL REFERENCES runs ON DELETE CASCADE,
    path TEXT NOT NULL,
    body TEXT NOT NULL,
    UNIQUE (run, path)
) STRICT;
