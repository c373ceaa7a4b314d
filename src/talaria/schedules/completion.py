"""Job names for Tab completion, read without starting a runtime."""

from contextlib import closing

from talaria.config.home import Home
from talaria.store.database import Database
from talaria.store.jobs import JobStore


def list_job_names(home: Home) -> list[str]:
    """Return the names of all jobs, followed by their ids. A missing database is not created."""
    if not home.database.exists():
        return []
    with closing(Database(home.database)) as database:
        jobs = JobStore(database).list_all()
    return [job.name for job in jobs] + [job.id for job in jobs]
