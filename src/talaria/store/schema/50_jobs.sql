CREATE TABLE jobs (
    id TEXT PRIMARY KEY,
    name TEXT NOT NULL UNIQUE,       -- case-folded; the body has it as typed
    next_at REAL,                    -- NULL while paused, and after the last run
    body TEXT NOT NULL
) STRICT;
CREATE INDEX jobs_by_time ON jobs (next_at) WHERE next_at IS NOT NULL;

-- A row claims one due time of a job, and then records that run. It outlives its job.
CREATE TABLE job_runs (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    job TEXT NOT NULL,
    due REAL NOT NULL,
    started_at REAL NOT NULL,
    status TEXT NOT NULL,
    conversation TEXT NOT NULL,
    check_at REAL,                   -- while it runs: when to see that it is still alive
    body TEXT NOT NULL,
    UNIQUE (job, due)
) STRICT;
CREATE INDEX job_runs_by_job ON job_runs (job);
CREATE INDEX job_runs_by_time ON job_runs (started_at);
CREATE INDEX job_runs_open ON job_runs (check_at) WHERE check_at IS NOT NULL;
