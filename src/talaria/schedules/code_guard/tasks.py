"""The unattended tasks whose code is guarded: scheduled jobs and webhooks."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from talaria.core.errors import UsageError
from talaria.runtime.delivery_targets import get_home_chat
from talaria.runtime.runtime import Runtime
from talaria.sandbox.path_permissions import PathPermissions
from talaria.schedules import job_grants, validation
from talaria.schedules.code_guard.discovery import CodeSet, find_code
from talaria.schedules.code_guard.references import extract_prompt_commands
from talaria.schedules.webhook_ids import get_webhook_job_id
from talaria.store.jobs import Job, JobStore


@dataclass(frozen=True)
class GuardedTask:
    id: str  # its `Rights.job`
    name: str
    workspace: Path
    command: str  # its shell command, and the commands that its prompt names
    script: Path | None = None
    uses_model: bool = True
    has_grants: bool = False  # without grants, its code can do nothing that the agent could not do itself
    chat: str = ""  # where its owner is notified

    @classmethod
    def from_job(cls, runtime: Runtime, job: Job, has_saved_rules: bool | None = None) -> Self:
        spec = job.spec
        script = None
        with suppress(UsageError):  # a run reports the missing script
            script = validation.resolve_script_path(runtime, spec.script) if spec.script else None
        if has_saved_rules is None:
            has_saved_rules = bool(job_grants.list_saved_rules(runtime, job.id))
        origin_chat = job.origin.address if job.origin.audience == "owner" else ""
        return cls(
            job.id,
            job.name,
            validation.get_workspace(runtime, spec),
            f"{spec.shell}\n{'' if spec.no_agent else extract_prompt_commands(spec.prompt)}".strip(),
            script,
            uses_model=not spec.no_agent,
            has_grants=bool(has_saved_rules or spec.allow or job_grants.get_script_rules(runtime, job)),
            chat=origin_chat or get_home_chat(runtime) or "",
        )

    def find_code(self, path_permissions: PathPermissions) -> CodeSet:
        if not (self.command or self.script):
            return CodeSet()
        return find_code(self.command, path_permissions.workspace, path_permissions, self.script)


def list_webhook_tasks(runtime: Runtime) -> list[GuardedTask]:
    tasks = []
    for name, hook in runtime.settings.server.webhooks.items():
        job_id = get_webhook_job_id(name, hook)
        task = GuardedTask(
            job_id,
            f"webhook:{name}",
            runtime.home.workspace,
            extract_prompt_commands(hook.prompt),
            has_grants=bool(hook.allow or job_grants.list_saved_rules(runtime, job_id)),
            chat=get_home_chat(runtime) or "",
        )
        tasks.append(task)
    return tasks


def list_granted_tasks(runtime: Runtime) -> list[GuardedTask]:
    ids_with_rules = {record.job for record in runtime.policy.saved_rules.list_records()}
    job_tasks = [
        GuardedTask.from_job(runtime, job, job.id in ids_with_rules)
        for job in JobStore(runtime.db).list_all()
        if job.spec.allow or job.id in ids_with_rules or job.script_rules != ()
    ]
    return [task for task in (*job_tasks, *list_webhook_tasks(runtime)) if task.has_grants]


def find_task(runtime: Runtime, task_id: str) -> GuardedTask | None:
    if job := JobStore(runtime.db).find(task_id):
        return GuardedTask.from_job(runtime, job)
    return next((task for task in list_webhook_tasks(runtime) if task.id == task_id), None)
