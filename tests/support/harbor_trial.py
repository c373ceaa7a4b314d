"""Runs the Harbor adapter in a local environment. Usage, under Harbor's interpreter: harbor_trial.py ROOT TIMEOUT."""

import asyncio
import os
import shutil
import sys
from contextlib import suppress
from pathlib import Path

from harbor.agents.factory import AgentFactory
from harbor.environments.base import BaseEnvironment, ExecResult
from harbor.models.agent.context import AgentContext
from harbor.models.task.config import EnvironmentConfig
from harbor.models.trial.paths import TrialPaths

ROOT = Path(sys.argv[1])


def map_paths(text):
    """Move the container's fixed directories in `text` under `ROOT`."""
    return str(text).replace("/installed-agent", f"{ROOT}/installed").replace("/logs/agent", f"{ROOT}/agent")


class LocalEnvironment(BaseEnvironment):
    @staticmethod
    def type():
        return "local"

    def _validate_definition(self):
        pass

    async def start(self, force_build):
        for name in ("app", "agent"):
            (ROOT / name).mkdir(exist_ok=True)

    async def stop(self, delete):
        pass

    async def upload_file(self, source_path, target_path):
        shutil.copy(source_path, map_paths(target_path))

    async def upload_dir(self, source_dir, target_dir):
        shutil.copytree(source_dir, map_paths(target_dir), dirs_exist_ok=True)

    async def download_file(self, source_path, target_path):
        shutil.copy(map_paths(source_path), target_path)

    async def download_dir(self, source_dir, target_dir):
        shutil.copytree(map_paths(source_dir), target_dir, dirs_exist_ok=True)

    async def exec(self, command, cwd=None, env=None, timeout_sec=None, user=None):
        environ = os.environ | {name: map_paths(value) for name, value in (env or {}).items()}
        pipe = asyncio.subprocess.PIPE
        process = await asyncio.create_subprocess_exec(
            "bash", "-c", map_paths(command), cwd=cwd or ROOT / "app", env=environ, stdout=pipe, stderr=pipe
        )
        stdout, stderr = await process.communicate()
        return ExecResult(stdout=stdout.decode(), stderr=stderr.decode(), return_code=process.returncode)


async def run_trial():
    environment = LocalEnvironment(ROOT, "local", "test", TrialPaths(trial_dir=ROOT), EnvironmentConfig())
    await environment.start(force_build=False)
    agent = AgentFactory.create_agent_from_import_path(
        "talaria.evals.harbor.agent:TalariaAgent",
        logs_dir=ROOT / "agent",
        model_name="custom/org/model",
        config={"spending": {"prices": {"org/model": {"input": 1, "output": 2}}}},
        skip_install=(ROOT / "installed").exists(),
    )
    await agent.setup(environment)
    context = AgentContext()
    with suppress(TimeoutError):
        await asyncio.wait_for(agent.run(sys.stdin.read(), environment, context), float(sys.argv[2]))
    agent.populate_context_post_run(context)
    print(context.model_dump_json())


asyncio.run(run_trial())
