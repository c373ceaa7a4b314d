"""`harbor run --agent talaria.evals.harbor.agent:TalariaAgent --model PROVIDER/NAME`."""

import json
import shlex
import tempfile
from pathlib import Path, PurePosixPath
from typing import Any

import yaml
from harbor.agents.capabilities import AgentCapabilities
from harbor.agents.installed.base import BaseInstalledAgent
from harbor.environments.base import BaseEnvironment
from harbor.models.agent.context import AgentContext

from talaria.evals.harbor.installation import build_install_script, write_source_tree
from talaria.models.vendors import VENDORS, Vendor
from talaria.runtime.outcome import EXIT_STATUS
from talaria.util.files import read_text

_INSTALL_DIRECTORY = PurePosixPath("/installed-agent/talaria")
_TRAJECTORY_NAME = "trajectory.json"
_MAX_STEPS = 1000  # Harbor's timeout is what limits a task
_EXPORT_TIMEOUT_SECONDS = 60
_RUN_SCRIPT = """\
{talaria} --yolo --allow unsandboxed --oneshot={instruction} </dev/null >{logs}/answer.txt 2>{logs}/stderr.txt &
echo $! >"$TALARIA_HOME/oneshot.pid"
wait $!
status=$?
rm -f "$TALARIA_HOME/oneshot.pid"
tail -n 20 {logs}/stderr.txt >&2
[ $status = {limit_status} ] || exit $status
"""
# After Harbor's timeout the turn is still running, and must not change files while the verifier reads them.
_EXPORT_SCRIPT = """\
if pid=$(cat "$TALARIA_HOME/oneshot.pid" 2>/dev/null) && kill "$pid" 2>/dev/null; then
    for _ in 1 2 3 4 5 6 7 8 9 10; do kill -0 "$pid" 2>/dev/null && sleep 1; done
fi
{talaria} sessions export --format atif {logs}/trajectories.jsonl &&
    tail -n 1 {logs}/trajectories.jsonl >{logs}/{trajectory} && rm {logs}/trajectories.jsonl && chmod -R a+rX {logs}
"""


class TalariaAgent(BaseInstalledAgent):  # type: ignore[misc]
    """The container is the isolation, and nobody can answer, so the sandbox is off and every action is allowed."""

    capabilities = AgentCapabilities(atif=True, native_config=True)

    @staticmethod
    def name() -> str:
        return "talaria"

    @property
    def _executable(self) -> str:
        return shlex.quote(str(_INSTALL_DIRECTORY / "venv/bin/talaria"))

    def get_version_command(self) -> str:
        return f"{self._executable} --version"

    def parse_version(self, stdout: str) -> str:
        return stdout.split()[-1]

    async def install(self, environment: BaseEnvironment) -> None:
        if (await environment.exec(command="command -v uv || python3 -m pip --version", user="root")).return_code:
            await self.ensure_system_dependencies(environment, ("curl", "ca_certificates"))
        await self.ensure_system_dependencies(environment, ("bash",))
        target = str(_INSTALL_DIRECTORY / "source")
        await self.exec_as_root(environment, f"mkdir -p {shlex.quote(target)}")
        with tempfile.TemporaryDirectory(prefix="talaria-source-") as directory:
            write_source_tree(Path(directory))
            await environment.upload_dir(directory, target)
        await self.exec_as_root(environment, build_install_script(_INSTALL_DIRECTORY))

    async def configure(self, environment: BaseEnvironment) -> None:
        home = _INSTALL_DIRECTORY / "home"
        owner = shlex.quote(str(environment.default_user)) if environment.default_user is not None else '"$(id -u)"'
        await self.exec_as_root(environment, f"install -d -m 700 -o {owner} {shlex.quote(str(home))}")
        await self._upload_config_text(
            environment,
            content=yaml.safe_dump(self._build_settings(), allow_unicode=True),
            remote_path=str(home / "config.yaml"),
            filename="config.yaml",
        )

    def _resolve_model(self) -> tuple[Vendor, str]:
        provider, _, name = (self.model_name or "").partition("/")
        vendor = next((vendor for vendor in VENDORS if provider in (vendor.id, *vendor.aliases)), None)
        if not vendor or not name:
            provider_ids = ", ".join(vendor.id for vendor in VENDORS)
            raise ValueError(f"--model is {self.model_name!r}, but must be PROVIDER/NAME. Providers: {provider_ids}.")
        return vendor, name

    def _build_settings(self) -> dict[str, Any]:
        vendor, name = self._resolve_model()
        base_url = self._get_env(f"{vendor.id.upper().replace('-', '_')}_BASE_URL")
        settings: dict[str, Any] = {
            "model": {"provider": vendor.id, "name": name, **({"base_url": base_url} if base_url else {})},
            "agent": {"max_steps": _MAX_STEPS},
            "terminal": {"sandbox": "none"},
            "skills": {"learn": False, "external_dirs": [self.skills_dir] if self.skills_dir else []},
            "mcp_servers": {
                server.name: {"url": server.url} if server.url else {"command": server.command, "args": [*server.args]}
                for server in self.mcp_servers
            },
        }
        source = self.config_source
        overrides = yaml.safe_load(read_text(source)) if isinstance(source, Path) else source
        for section, value in (overrides or {}).items():
            settings[section] = settings.get(section, {}) | value if isinstance(value, dict) else value
        return settings

    async def run(self, instruction: str, environment: BaseEnvironment, context: AgentContext) -> None:
        vendor, _ = self._resolve_model()
        env = {name: value for name in vendor.key_variables if (value := self._get_env(name))}
        env["TALARIA_HOME"] = str(_INSTALL_DIRECTORY / "home")
        paths = {"talaria": self._executable, "logs": shlex.quote(str(self.environment_logs_dir))}
        quoted_instruction = shlex.quote(self.render_instruction(instruction))
        try:
            script = _RUN_SCRIPT.format(instruction=quoted_instruction, limit_status=EXIT_STATUS["limit"], **paths)
            await self.exec_as_agent(environment, script, env=env)
        finally:
            script = _EXPORT_SCRIPT.format(trajectory=_TRAJECTORY_NAME, **paths)
            result = await environment.exec(command=script, env=env, timeout_sec=_EXPORT_TIMEOUT_SECONDS)
            if result.return_code:
                self.logger.warning("The trajectory could not be exported: %s", result.stderr or result.stdout)

    def populate_context_post_run(self, context: AgentContext) -> None:
        if not (text := read_text(self.logs_dir / _TRAJECTORY_NAME, "")):
            return
        metrics = json.loads(text)["final_metrics"]
        context.n_input_tokens = metrics["total_prompt_tokens"]
        context.n_cache_tokens = metrics["total_cached_tokens"]
        context.n_output_tokens = metrics["total_completion_tokens"]
        context.cost_usd = metrics.get("total_cost_usd")
