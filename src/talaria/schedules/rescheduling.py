"""Recomputes the next run of jobs after the system clock has moved backward, as it does when a forward jump ends."""

from msgspec.structs import replace

from talaria.store.database import Database
from talaria.store.jobs import Job, JobRunStore, JobStore

GRACE_SECONDS = 300  # a run that starts later than this after its due time is late


def find_corrections(db: Database, now: float) -> list[Job]:
    """Return, corrected and not yet saved, each job whose state was computed from a time later than `now`."""
    runs = JobRunStore(db)
    corrected_jobs = (_correct_job(runs, job, now) for job in JobStore(db).list_all() if job.state != "paused")
    return [job for job in corrected_jobs if job]


def _correct_job(runs: JobRunStore, job: Job, now: float) -> Job | None:
    from talaria.schedules.job_service import get_job_timing

    if job.next_at is not None and job.next_at <= now:
        return None
    # A catch-up run for a due time that has not come yet was started by the jump, and does not count as a repeat.
    premature_run = runs.find_late_run(job.id, due_after=now, min_delay=GRACE_SECONDS)
    if job.next_at is None:
        if premature_run is None:
            return None
        anchor = premature_run.due
    else:
        anchor = job.next_at
    due_times = get_job_timing(job).iterate_due_times(now, anchor)
    next_at = next(due_times, None)
    if next_at is None or (job.next_at is not None and next_at > job.next_at - 1):
        return None
    if premature_run is None and runs.find_by_due_time(job.id, next_at) and next(due_times, None) == job.next_at:
        return None  # a step back over a single due time does not repeat its run
    is_refunded = premature_run is not None and premature_run.status != "skipped"
    fired = max(job.fired - 1, 0) if is_refunded else job.fired
    return replace(job, state="scheduled", next_at=next_at, fired=fired)
