"""The per-runtime entry point for scheduled jobs: `.jobs` manages them and `.runner` runs them."""

from functools import cached_property
from typing import TYPE_CHECKING

from talaria.runtime.service import RuntimeService

if TYPE_CHECKING:
    from talaria.schedules.job_service import JobService
    from talaria.schedules.runner import JobRunner


class SchedulesService(RuntimeService):
    has_local_scheduler = False  # True if a scheduler in this process serves the runtime

    @property
    def is_scheduler_running(self) -> bool:
        """Whether a scheduler, in any process, runs this home's jobs."""
        from talaria.schedules.heartbeat import get_last_tick

        return self.has_local_scheduler or get_last_tick(self.runtime.home) is not None

    @cached_property
    def jobs(self) -> JobService:
        from talaria.schedules.job_service import JobService

        return JobService(self.runtime)

    @cached_property
    def runner(self) -> JobRunner:
        from talaria.schedules.runner import JobRunner

        return JobRunner(self.runtime, self.jobs)
