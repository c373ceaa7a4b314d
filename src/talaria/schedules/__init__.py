"""Scheduled jobs. The entry point is `SchedulesService.of(runtime)`, in the `service` module."""
