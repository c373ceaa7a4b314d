"""Computes the effects of a `terminal` call from its command line and its `needs` argument."""

import os
import re
import sys
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

from talaria.core.errors import ToolError
from talaria.core.events import Need
from talaria.core.tools import Effects
from talaria.policy.command_line import CommandLine
from talaria.policy.network_programs import format_authorities, parse_url_endpoint
from talaria.policy.services import SERVICE_NAMES
from talaria.policy.shell_effects import infer_effects, list_input_paths, merge_saved_tokens
from talaria.policy.shell_parser import parse_script
from talaria.runtime.scope import Context
from talaria.sandbox.detection import is_sandboxed
from talaria.sandbox.path_permissions import PathPermissions, resolve_path
from talaria.tools.terminal import persistence
from talaria.tools.terminal.shell_state import ShellState, find_shell_state, is_usable_directory
from talaria.tools.terminal.state_script import may_change_state

NETWORK_NEED = Need("network")
UNSANDBOXED_NEED = Need("unsandboxed")
PROXIED_KINDS = ("host", "packages", "private")
_NEED_SYNTAX = (
    '"read:PATH", "write:PATH", "secret:NAME", "host:NAME[:PORT]", "packages", "service:NAME[:read]", '
    '"network" or "unsandboxed"'
)
_LOCAL_ONLY_KINDS = ("service", "unsandboxed")
# These may name a backup without approval, since they cannot unpack it or pass it on.
_NON_EXTRACTING_PROGRAMS = frozenset(
    {"chmod", "du", "echo", "file", "find", "grep", "ls", "md5sum", "mv", "rg", "rm", "sha256sum", "stat", "test", "wc"}
)
_LIBREOFFICE_PROGRAMS = ("soffice", "libreoffice", "lowriter", "localc", "loimpress")


def get_command_effects(
    ctx: Context, command: str, workdir: str, need_texts: Sequence[str], *, background: bool
) -> Effects:
    """Return the effects that policy evaluates: those inferred from `command`, and those in `need_texts`."""
    if not command.strip() or "\0" in command:
        raise ToolError("The command is empty, or holds a NUL character.", "arguments")
    runtime = ctx.runtime
    backend = runtime.settings.terminal.backend
    path_permissions = runtime.policy.get_path_permissions(ctx.workspace)
    state = find_shell_state(ctx)
    cwd = expand_path(workdir, ctx.workspace, path_permissions)
    if state and not workdir:
        cwd = persistence.resolve_default_directory(ctx, state, command)
        _check_fallback_directory(ctx, state, command)
    is_foreign_port = partial(runtime.launcher.is_foreign_port, ctx.workspace)
    environ = merge_saved_tokens(runtime.home.environ, runtime.secrets)
    inferred = infer_effects(command, cwd, environ, workspace=ctx.workspace, is_foreign_port=is_foreign_port)
    explicit_needs = list(parse_needs(need_texts, cwd, path_permissions))
    is_read_only = inferred.read_only and not background and all(need.kind == "read" for need in explicit_needs)
    if is_read_only and state and persistence.may_replace_programs(state, command, cwd):
        is_read_only = False
    if backend == "docker" and any(need.kind in _LOCAL_ONLY_KINDS for need in explicit_needs):
        raise ToolError("Commands run in a container, which cannot be left or given a service. Tell the user.")
    if NETWORK_NEED in explicit_needs and runtime.launcher.can_check_connections():
        explicit_needs = _narrow_network_need(explicit_needs, command)
    if backend == "ssh":  # local paths and credentials do not apply to the remote host
        needs = [need for need in inferred.needs if need.kind in ("run", "destroy")]
        needs += [need for need in explicit_needs if need.kind in ("secret", "network", *PROXIED_KINDS)]
    else:
        needs = [need for need in inferred.needs if backend == "local" or need.kind not in _LOCAL_ONLY_KINDS]
        needs += explicit_needs
        if not path_permissions.can_read(cwd):
            needs.append(Need("read", str(cwd)))
        input_paths = map(resolve_path, list_input_paths(command, cwd, environ, _NON_EXTRACTING_PROGRAMS))
        needs += [Need("read", path) for path in input_paths if path_permissions.is_exposed_archive(path)]
        if any(need.kind == "destroy" for need in needs):
            from talaria.tools.terminal.own_output import deletes_only_own_output

            if deletes_only_own_output(ctx, command, cwd):
                needs = [need for need in needs if need.kind != "destroy"]
    if UNSANDBOXED_NEED in needs:  # the other needs only open the sandbox
        needs = [need for need in needs if need.kind in ("run", "destroy", "secret", "unsandboxed")]
    elif backend == "local" and "--convert-to" in command and is_sandboxed(runtime.settings.terminal):
        _reject_libreoffice(command)
    return Effects(
        needs=adapt_connection_needs(ctx, needs),
        read_only=is_read_only,
        is_sequential=state is not None and may_change_state(command),
        cwd="" if cwd == ctx.workspace else str(cwd),
    )


def _reject_libreoffice(command: str) -> None:
    """Raise if `command` starts LibreOffice. On Linux it retries a socket in /tmp until the command times out."""
    if sys.platform == "linux" and any(item.name in _LIBREOFFICE_PROGRAMS for item in parse_script(command).commands):
        raise ToolError("Not run: LibreOffice's own command hangs in the sandbox. Use the skill office-conversion.")


def _check_fallback_directory(ctx: Context, state: ShellState, command: str) -> None:
    """Raise if the saved directory is gone, and `command` would change the workspace's files in place of its files."""
    if is_usable_directory(ctx.scope, state.directory):
        return
    intended_paths, actual_paths = (
        [
            need.target
            for need in infer_effects(command, cwd, ctx.runtime.home.environ, workspace=ctx.workspace).needs
            if need.kind == "destroy" or (need.kind == "write" and os.path.lexists(ctx.workspace / need.target))
        ]
        for cwd in (Path(state.directory), ctx.workspace)
    )
    if not set(actual_paths) <= set(intended_paths):
        note = persistence.reset_directory(ctx, state)
        raise ToolError(f"Not run, because it would change other files than intended. {note}")


def adapt_connection_needs(ctx: Context, needs: Sequence[Need]) -> tuple[Need, ...]:
    """Return `needs` without duplicates. Where no proxy can enforce a host, "network" replaces it."""
    if any(need.kind in PROXIED_KINDS for need in needs) and not ctx.runtime.launcher.can_check_connections():
        needs = [NETWORK_NEED if need.kind in PROXIED_KINDS else need for need in needs]
    return tuple(dict.fromkeys(needs))


def _narrow_network_need(needs: list[Need], command: str) -> list[Need]:
    """Drop "network" from `needs` if the proxy can check every connection that `command` makes."""
    command_line = CommandLine(command)
    if command_line.is_package_install or command_line.uses_only_proxy:
        return [need for need in needs if need != NETWORK_NEED]
    return needs


def parse_needs(need_texts: Sequence[str], cwd: Path, path_permissions: PathPermissions) -> Iterator[Need]:
    for need_text in need_texts:
        kind, _, target = (part.strip() for part in need_text.partition(":"))
        match kind.lower():
            case "network" if not target:
                yield NETWORK_NEED
            case "packages" if not target:
                yield Need("packages")
            case "unsandboxed" if not target:
                yield UNSANDBOXED_NEED
            case "host" | "network" if authority := parse_authority(target):
                yield Need("host", authority)
            case "private" if authority := parse_authority(target):
                yield Need("private", authority)
            case _ if target.startswith("//") and (authority := parse_authority(need_text.strip())):
                yield Need("host", authority)
            case "service" if target:
                yield _parse_service_need(target.lower())
            case "secret" if re.fullmatch(r"[A-Za-z_]\w*", target, re.ASCII):
                yield Need("secret", target)
            case "read" if target:
                yield Need("read", str(expand_path(target, cwd, path_permissions)))
            case "write" if target:
                yield Need("write", str(expand_path(target, cwd, path_permissions)))
            case _:
                raise ToolError(f"Bad item {need_text!r} in needs. Each is {_NEED_SYNTAX}.", "arguments")


def parse_authority(text: str) -> str:
    """Return the authority of the URL or `HOST[:PORT]` in `text`, or "" if it is invalid."""
    if (endpoint := parse_url_endpoint(re.sub(r"^ssh://", "sftp://", text))) is None:
        return ""
    return "".join(format_authorities([endpoint]))


def _parse_service_need(target: str) -> Need:
    if target not in SERVICE_NAMES:
        raise ToolError(
            f"There is no service {target!r}. Known: {', '.join(sorted(SERVICE_NAMES))}. "
            'For another Unix socket, use "write:PATH".',
            "arguments",
        )
    return Need("service", target)


def expand_path(path: str, cwd: Path, path_permissions: PathPermissions) -> Path:
    for prefix_pattern, directory in (
        ("~|\\$HOME", path_permissions.user_home),
        ("\\$TMPDIR", path_permissions.temp_directory),
    ):
        if match := re.match(f"(?:{prefix_pattern})(?:/+|$)", path):
            path = path[match.end() :]
            cwd = directory
    return Path(os.path.normpath(cwd / path))
