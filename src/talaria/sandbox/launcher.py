"""The launcher, through which Talaria starts every child process."""

import asyncio
import os
import shutil
import subprocess
import sys
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING

from talaria.config.archive_registry import get_registry_version
from talaria.config.home import Home
from talaria.config.secrets import Secrets
from talaria.config.sections.terminal import TerminalSettings
from talaria.core.errors import ToolError
from talaria.sandbox import detection, reaper, temp_directories
from talaria.sandbox.egress.command_proxy import CommandProxy
from talaria.sandbox.egress.manager import EgressManager, can_intercept_connections
from talaria.sandbox.environment import build_environment, defer_loader_variables
from talaria.sandbox.grants import Grants
from talaria.sandbox.landlock import RulesetCache
from talaria.sandbox.limits import apply_limits
from talaria.sandbox.listening_sockets import ListeningSockets
from talaria.sandbox.network_access import NetworkAccess, allow_connection
from talaria.sandbox.path_permissions import AccessLevel, PathPermissions, resolve_path
from talaria.sandbox.process import MAX_LINE_BYTES, Process
from talaria.sandbox.profile import SandboxProfile
from talaria.sandbox.shared_sockets import KEPT_DIRECTORY
from talaria.sandbox.watchdog import ProcessWatchdog
from talaria.util.network_variables import PROXY_NAMES

if TYPE_CHECKING:
    from talaria.sandbox.pseudo_terminal import PseudoTerminal
    from talaria.sandbox.staged_paths import StagedPath
    from talaria.sandbox.write_observer import WriteObserver

# A child blocks here until its limits and tag are set. If Talaria dies before that, the command never runs.
_START_BARRIER_SCRIPT = 'read -r _ && exec "$@"'
_EXTRA_RULES = {"/proc": AccessLevel.READ} | dict.fromkeys(("/dev/shm", "/dev/ptmx", "/dev/tty"), AccessLevel.WRITE)
# The rest of /proc would expose other homes' command lines. A program that needs it must set `readable_paths`.
_CONFINED_EXTRA_RULES = dict.fromkeys(("/proc/cpuinfo", "/proc/meminfo", "/proc/stat", "/proc/sys"), AccessLevel.READ)
_MAX_CACHED_PERMISSIONS = 32


@dataclass(frozen=True)
class LaunchSpec:
    """A program to start, and the access that it gets."""

    argv: Sequence[str]
    workspace: Path  # writable, unless it is a home or system directory or `grants.read_only` is set
    cwd: Path | None = None
    grants: Grants = field(default_factory=Grants)
    env: Mapping[str, str] | None = None
    readable_paths: Sequence[str | Path] = ()  # files of Talaria that the program must read, such as a script
    stdin: bool = False  # connect a pipe instead of /dev/null
    stderr: bool = False  # use a separate pipe instead of merging into stdout
    pty: bool = False  # connect all three streams to a pseudo-terminal; requires `stdin` and excludes `stderr`
    pass_fds: Sequence[int] = ()
    max_line_bytes: int = MAX_LINE_BYTES
    network_access: NetworkAccess | None = None  # without it or `grants.network`, no outside host is reachable
    trusted: bool = False  # no sandbox or memory limit; for Talaria's own programs, or with an "unsandboxed" need
    releases_daemons: bool = False  # with `trusted`, a descendant that leaves the process group is never stopped
    staged_paths: Sequence[StagedPath] = ()
    write_observer: WriteObserver | None = None


@dataclass(frozen=True)
class CompletedProcess:
    status: int | None  # None after a timeout
    stdout: bytes
    stderr: bytes
    is_truncated: bool  # the process was stopped because its output exceeded the limit


class Launcher:
    """Starts the processes of one runtime. They are all terminated when it is closed or when this process dies."""

    def __init__(
        self, home: Home, settings: TerminalSettings, secrets: Secrets, fake_ip_ranges: Sequence[str] = ()
    ) -> None:
        self.home = home
        self._settings = settings
        self.secrets = secrets
        self._path_permissions: dict[Path, PathPermissions] = {}
        self._rulesets = RulesetCache()
        self.listening_sockets = ListeningSockets(home.path / KEPT_DIRECTORY)
        self._egress = EgressManager(secrets, fake_ip_ranges, self.listening_sockets)
        self._process_tag = (int.from_bytes(os.urandom(4)) + 1) * reaper.TAGS_PER_LAUNCHER
        self.running_processes: set[Process] = set()
        self.process_tags = range(self._process_tag, self._process_tag + reaper.TAGS_PER_LAUNCHER)
        self._watchdog = ProcessWatchdog(self._process_tag)
        self._registry_version = get_registry_version(home.root)

    @property
    def settings(self) -> TerminalSettings:
        return self._settings

    @settings.setter
    def settings(self, settings: TerminalSettings) -> None:
        self._settings = settings
        self._rebuild_path_permissions()

    def _rebuild_path_permissions(self) -> None:
        self._path_permissions = {
            path: PathPermissions(self.home, self.settings, path) for path in self._path_permissions
        }

    def get_path_permissions(self, workspace: Path) -> PathPermissions:
        if (version := get_registry_version(self.home.root)) != self._registry_version:
            self._registry_version = version
            self._rebuild_path_permissions()
        if workspace not in self._path_permissions:
            if len(self._path_permissions) >= _MAX_CACHED_PERMISSIONS:
                del self._path_permissions[next(iter(self._path_permissions))]
            self._path_permissions[workspace] = PathPermissions(self.home, self.settings, workspace)
        return self._path_permissions[workspace]

    def list_workspaces(self) -> list[Path]:
        return list(self._path_permissions)

    def get_launch_permissions(self, launch: LaunchSpec) -> PathPermissions:
        return self.get_path_permissions(launch.workspace).override_levels(
            launch.grants.path_levels, launch.readable_paths, read_only=launch.grants.read_only
        )

    def build_sandbox_profile(self, launch: LaunchSpec) -> SandboxProfile:
        grants = launch.grants
        permissions = self.get_launch_permissions(launch)
        temp_directories.prepare_directory(permissions.temp_directory)
        secret_sockets = [resolve_path(path) for name in grants.socket_secret_names if (path := self.secrets.get(name))]
        return SandboxProfile(
            permissions.rules | (_CONFINED_EXTRA_RULES if permissions.confined else _EXTRA_RULES),
            str(permissions.temp_directory),
            grants.network,
            grants.writable_parents,
            (*grants.socket_paths, *secret_sockets),
        )

    def can_check_connections(self) -> bool:
        """Return whether `LaunchSpec.network_access` works here. If not, only `grants.network` reaches any host."""
        return self.settings.backend == "local" and can_intercept_connections(detection.select_mechanism(self.settings))

    def is_foreign_port(self, workspace: Path, port: int) -> bool:
        """Return whether a server that no command in `workspace` started listens on the local TCP `port`."""
        if sys.platform != "linux":  # only the broker tells the workspace's servers from others
            return True
        profile = self.build_sandbox_profile(LaunchSpec((), workspace))
        return self.listening_sockets.get_port_owner(port, profile) == "other"

    def resolve_secrets(self, names: Iterable[str]) -> dict[str, str]:
        """Return the values of the secrets in `names`, and mask them from now on regardless of their names."""
        values: dict[str, str] = {}
        for name in names:
            if (value := self.secrets.get(name)) is None:
                raise ToolError(f"There is no secret {name}. The user can add it to {self.home.env}.", "arguments")
            values.setdefault(name, value)
            self.secrets.add_mask(name, values[name])
        return values

    async def start(self, launch: LaunchSpec) -> Process:
        """Start `launch`. The caller must read `stdout` to EOF, and finally await `stop()` and call `close()`."""
        if launch.grants.services:
            from talaria.sandbox.services.access import start_with_services

            return await start_with_services(self, launch)
        mechanism = "" if launch.trusted else self._select_mechanism(launch.workspace)
        profile = self.build_sandbox_profile(launch)
        if launch.trusted:
            temp_directories.prepare_directory(self.get_path_permissions(launch.workspace).trusted_temp_directory)
        env = self._build_environment(launch, profile)
        cwd = launch.cwd or launch.workspace
        if not cwd.is_dir():
            raise ToolError(f"There is no directory {cwd} to run in.", "arguments")
        program = launch.argv[0]
        if not shutil.which(cwd / program if "/" in program else program, path=env["PATH"]):
            raise ToolError(f"The program {program!r} is not installed, or is not executable.")
        self._process_tag += 1
        self._update_watchdog()
        with ExitStack() as cleanup:
            terminal = None
            try:
                if launch.pty:
                    from talaria.sandbox.pseudo_terminal import ATTACH_ARGV, TERMINAL_VARIABLES, PseudoTerminal

                    terminal = PseudoTerminal(cleanup)
                    launch = replace(launch, argv=[*ATTACH_ARGV, *launch.argv])
                    env |= TERMINAL_VARIABLES
                child = self._spawn_child(launch, profile, mechanism, env, cleanup, terminal)
            except (OSError, ValueError) as error:
                raise ToolError(f"{program} could not be started: {error}") from None
            is_tagged = not (launch.trusted and launch.releases_daemons) and apply_limits(
                child.pid, self._process_tag, None if launch.trusted else self.settings
            )
            process = Process(
                child,
                self._process_tag if is_tagged else None,
                self.settings.max_processes,
                cleanup.pop_all(),
                memory_mb=None if launch.trusted else self.settings.memory_mb,
                terminal=terminal,
            )
        self.running_processes.add(process)
        process.supervisor_task.add_done_callback(lambda _: self._unregister_process(process))
        self._update_watchdog()
        assert child.stdin
        with suppress(BrokenPipeError):
            child.stdin.write(b"\n")
        try:
            await process.connect_pipes(stdin=launch.stdin, limit=launch.max_line_bytes)
        except BaseException:
            await process.stop()
            raise
        return process

    async def run(
        self, launch: LaunchSpec, input: bytes = b"", *, timeout: float = 60, limit: int = 2**22
    ) -> CompletedProcess:
        """Run `launch` with `input` on stdin, collect up to `limit` bytes of each stream, and stop its process tree."""
        process = await self.start(replace(launch, stdin=bool(input), stderr=True))
        assert process.stderr
        outputs = (bytearray(), bytearray())
        status = None

        async def collect_output(stream: asyncio.StreamReader, output: bytearray) -> None:
            while len(output) <= limit and (chunk := await stream.read(2**16)):
                output += chunk
            if len(output) > limit:
                await process.stop()

        reader_tasks = [
            asyncio.create_task(collect_output(stream, output))
            for stream, output in zip((process.stdout, process.stderr), outputs, strict=True)
        ]
        writer_task = asyncio.create_task(process.write_input(input))
        try:
            with suppress(TimeoutError):
                status = await asyncio.wait_for(process.wait(), timeout)
        finally:
            writer_task.cancel()
            await process.stop()
            await asyncio.wait(reader_tasks, timeout=reaper.GRACE_SECONDS)
            process.close()
        stdout, stderr = (bytes(memoryview(output)[:limit]) for output in outputs)
        return CompletedProcess(status, stdout, stderr, max(map(len, outputs)) > limit)

    async def close(self) -> None:
        running = list(self.running_processes)
        await asyncio.gather(*(process.stop() for process in running))
        for process in running:
            process.close()
        self._watchdog.close()
        await self._egress.close()
        self._rulesets.close()
        temp_directories.remove_stale_directories(
            [permissions.temp_directory for permissions in self._path_permissions.values()]
        )

    def _select_mechanism(self, workspace: Path) -> str:
        mechanism = detection.select_workspace_mechanism(self.settings, workspace)
        requested = self.settings.sandbox
        if not mechanism and (self.settings.confined or requested not in ("auto", "none")):
            reason = "terminal.confined is set" if requested == "auto" else f"terminal.sandbox is {requested}"
            raise ToolError(f"Nothing was run: {reason}, and that sandbox does not work here. See `talaria doctor`.")
        return mechanism

    def _build_environment(self, launch: LaunchSpec, profile: SandboxProfile) -> dict[str, str]:
        permissions = self.get_path_permissions(launch.workspace).override_levels(launch.grants.path_levels)
        passthrough = self.settings.env_passthrough
        parent_environ = {
            **self.home.environ,
            **self.secrets.network_environ,
            **{name: value for name in passthrough if (value := self.secrets.get(name))},
        }
        return {
            **build_environment(
                parent_environ, permissions, passthrough, profile.network, trusted=launch.trusted, secrets=self.secrets
            ),
            **(launch.env or {}),
            **self.resolve_secrets(launch.grants.secret_names),
        }

    def _spawn_child(
        self,
        launch: LaunchSpec,
        profile: SandboxProfile,
        mechanism: str,
        env: dict[str, str],
        cleanup: ExitStack,
        terminal: PseudoTerminal | None,
    ) -> subprocess.Popen[bytes]:
        cwd = launch.cwd or launch.workspace
        argv = list(launch.argv)
        fds = list(launch.pass_fds)
        if (
            mechanism == "landlock"
            and self.settings.sandbox == "auto"
            and profile.protected_subpaths
            and detection.is_mechanism_available("bubblewrap")
        ):
            mechanism = "bubblewrap"
        can_preallocate = self.settings.max_file_mb is None
        rulesets = self._rulesets
        if terminal and mechanism != "bubblewrap":  # /dev/stdout resolves to the slave; bubblewrap has its own /dev
            profile = replace(profile, rules=profile.rules | {terminal.slave_path: AccessLevel.WRITE})
            rulesets = RulesetCache()  # a cached rule would refer to an earlier terminal with the same inode number
            cleanup.callback(rulesets.close)
        proxy: CommandProxy | None = None
        if launch.network_access:
            proxy = self._egress.attach_proxy(launch.network_access, profile, mechanism, env, cleanup)
        elif profile.network and not launch.trusted and any(map(self.secrets.network_environ.get, PROXY_NAMES)):
            # The process must not see the upstream proxy's credentials, and may not support SOCKS.
            proxy = self._egress.attach_proxy(NetworkAccess(allow_connection), profile, mechanism, env, cleanup)
        is_brokered = mechanism == "landlock" or (mechanism == "bubblewrap" and can_intercept_connections(mechanism))
        if mechanism in ("bubblewrap", "seatbelt"):
            env, argv = defer_loader_variables(env, argv)
        if mechanism == "bubblewrap":
            from talaria.sandbox import seccomp, syscalls, wrappers

            filter_fd = None
            if not is_brokered:
                filter_fd = syscalls.create_memory_file("seccomp")
                cleanup.callback(os.close, filter_fd)
                os.pwrite(filter_fd, seccomp.compile_filter(0, profile.network, can_preallocate=can_preallocate), 0)
                fds.append(filter_fd)
            argv[:0] = wrappers.build_bubblewrap_argv(profile, cwd, filter_fd)
        elif mechanism == "seatbelt":
            from talaria.sandbox import wrappers

            argv[:0] = wrappers.build_seatbelt_argv(profile, proxy.port if proxy else None)
        barrier_script = _START_BARRIER_SCRIPT if launch.stdin else f"{_START_BARRIER_SCRIPT} </dev/null"

        def spawn_process() -> subprocess.Popen[bytes]:
            return subprocess.Popen(
                ["/bin/sh", "-c", barrier_script, "sh", *argv],
                bufsize=0,
                stdin=subprocess.PIPE,
                stdout=terminal.slave_fd if terminal else subprocess.PIPE,
                stderr=subprocess.PIPE if launch.stderr else subprocess.STDOUT,
                cwd=cwd,
                env=env,
                pass_fds=fds,
                start_new_session=True,
            )

        if not is_brokered:
            return spawn_process()
        from talaria.sandbox.broker import SyscallBroker
        from talaria.sandbox.restricted_spawn import spawn_restricted
        from talaria.sandbox.socket_broker import SocketBroker

        child, notify_fd, can_borrow = spawn_restricted(
            spawn_process,
            rulesets.get_ruleset(profile) if mechanism == "landlock" else None,
            profile.network,
            brokers_creation=bool(launch.staged_paths),
            reports_writes=launch.write_observer is not None,
            can_switch_user=not self.settings.confined,
            can_preallocate=can_preallocate,
        )
        if notify_fd is not None:
            broker = SyscallBroker(
                notify_fd,
                profile,
                SocketBroker(profile, self.listening_sockets, proxy, can_borrow_sockets=can_borrow),
                self._process_tag,
                launch.staged_paths,
                launch.write_observer,
                shares_signals=not launch.grants.read_only,
            )
            cleanup.callback(broker.close)
        return child

    def _unregister_process(self, process: Process) -> None:
        self.running_processes.discard(process)
        if self._watchdog.is_started:
            self._update_watchdog()

    def _update_watchdog(self) -> None:
        self._watchdog.set_process_groups(process.pid for process in self.running_processes if process.tag is None)
