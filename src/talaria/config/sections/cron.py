"""Scheduled jobs."""

from typing import Annotated

from talaria.config.section import Section, field_doc


class CronSettings(Section, frozen=True):
    timeout: Annotated[
        float, field_doc("Time limit in seconds for a job's script, and separately for its turn.", minimum=1)
    ] = 1800
    keep_days: Annotated[
        int, field_doc("Days for which a run's output, status and conversation are kept.", minimum=1)
    ] = 90
    max_jobs: Annotated[int, field_doc("Maximum number of jobs in this profile.", minimum=0)] = 1000
