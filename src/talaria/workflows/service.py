"""The per-runtime entry point for workflows and goals: `.library`, `.runner` and `.goals`."""

from functools import cached_property
from typing import TYPE_CHECKING

from talaria.core.sources import RUN_SOURCES
from talaria.runtime.service import RuntimeService

if TYPE_CHECKING:
    from talaria.workflows.goal_service import GoalRunService
    from talaria.workflows.library import WorkflowLibrary
    from talaria.workflows.workflow_service import WorkflowRunService


class WorkflowsService(RuntimeService):
    @cached_property
    def library(self) -> WorkflowLibrary:
        from talaria.workflows.library import WorkflowLibrary

        return WorkflowLibrary(self.runtime)

    @cached_property
    def runner(self) -> WorkflowRunService:
        from talaria.workflows.workflow_service import WorkflowRunService

        return WorkflowRunService(self.runtime, self.library)

    @cached_property
    def goals(self) -> GoalRunService:
        from talaria.workflows.goal_service import GoalRunService

        return GoalRunService(self.runtime)

    def resume_unfinished_runs(self, origin: str | None = None) -> None:
        """Resume the runs that no process owns, such as those of a closed terminal.

        With `origin`, resume only the runs that this conversation started.
        """
        from talaria.store.child_runs import ChildRunStore

        for conversation in self.runtime.conversations.list_unfinished():
            if conversation.source not in RUN_SOURCES or conversation.parent:
                continue
            record = ChildRunStore(self.runtime.db).find(conversation.id)
            if record and origin in (None, record.origin):
                self.runtime.schedule_conversation(conversation.id)
