"""Infers the effects of a shell command line before it runs."""

import glob
import os
import re
from collections.abc import Callable, Container, Iterator, Mapping
from itertools import islice
from pathlib import Path

from talaria.config.secrets import Secrets
from talaria.core.events import Need
from talaria.core.text import truncate_line
from talaria.core.tools import Effects
from talaria.policy import git, known_programs, network_programs, package_managers, service_clients
from talaria.policy.services import READ_SUFFIX, covers_service
from talaria.policy.shell_parser import SimpleCommand, UnexpandedWord, parse_script
from talaria.sandbox.path_permissions import is_within, resolve_path
from talaria.sandbox.services.endpoints import ServiceEndpoints
from talaria.util.addresses import WEB_PORTS, is_loopback, split_authority

_CACHE_DIRECTORIES = frozenset({"__pycache__", ".pytest_cache", ".mypy_cache", ".ruff_cache"})
_GIT_CREDENTIAL_FILES = (".git-credentials", ".config/git/credentials", ".netrc", ".config/gh")
_CREDENTIAL_FILES = {
    "gh": (".config/gh",),
    "glab": (".config/glab-cli",),
    "npm publish": (".npmrc",),
    "twine upload": (".pypirc",),
    "cargo publish": (".cargo/credentials.toml",),
}
_TOKEN_VARIABLES = {"gh": ("GH_TOKEN", "GITHUB_TOKEN"), "glab": ("GITLAB_TOKEN",)}
_MAX_PATHS = 50
_MAX_DIRECTORY_CHARS = 4_096
_UNSANDBOXED_KINDS = ("run", "destroy", "secret")  # the other needs only open the sandbox


def infer_effects(
    command_line: str,
    cwd: Path,
    environ: Mapping[str, str] | None = None,
    *,
    workspace: Path | None = None,
    is_foreign_port: Callable[[int], bool] = lambda _: False,
) -> Effects:
    """Return the effects of running `command_line` in `cwd`. `environ` determines `~` and the user's credentials.

    The first need is always "run". `read_only` is proven; the other needs are inferred and may be incomplete.
    A build or a repository change needs "write" only outside `workspace`, which defaults to `cwd`.
    A loopback port needs "host" only if `is_foreign_port` says that a server outside the workspace listens on it.
    """
    script = parse_script(command_line)
    shell_state = _ShellState(cwd, environ or {}, command_line, workspace or cwd)
    needs = [Need("run", command_line)]
    if script.has_unparsed_part:
        needs.append(Need("destroy", shell_state.unknown_target))
    outputs: dict[int, list[str]] = {}
    for command_number, word in script.outputs:
        outputs.setdefault(command_number, []).append(word)
    needs += shell_state.infer_write_needs(outputs.get(0, []))
    for command_number, command in enumerate(script.commands, 1):
        needs += shell_state.infer_needs(command)
        needs += shell_state.infer_write_needs(outputs.get(command_number, []))
    needs = [need for need in needs if need.kind != "host" or _is_foreign_server(need.target, is_foreign_port)]
    changes_system = any(map(package_managers.get_system_subcommand, script.commands))
    if script.is_elevated or changes_system or Need("unsandboxed") in needs:
        needs = [*(need for need in needs if need.kind in _UNSANDBOXED_KINDS), Need("unsandboxed")]
    is_read_only = not (script.is_opaque or script.outputs or script.is_elevated) and all(
        known_programs.is_read_only(command) or shell_state.only_reads_service(command) for command in script.commands
    )
    return Effects(needs=_drop_covered_services(list(dict.fromkeys(needs))), read_only=is_read_only)


def merge_saved_tokens(environ: Mapping[str, str], secrets: Secrets) -> dict[str, str]:
    """Return `environ` with the tokens from `.env` that programs such as `gh` read, for use in `infer_effects`."""
    saved_values = {**secrets.shared, **secrets.stored}
    names = (name for names in _TOKEN_VARIABLES.values() for name in names)
    return {**environ, **{name: saved_values[name] for name in names if saved_values.get(name)}}


def _is_foreign_server(authority: str, is_foreign_port: Callable[[int], bool]) -> bool:
    host, port = split_authority(authority)
    return not is_loopback(host) or any(map(is_foreign_port, [int(port)] if port else WEB_PORTS))


def _drop_covered_services(needs: list[Need]) -> tuple[Need, ...]:
    targets = {need.target for need in needs if need.kind == "service"}
    return tuple(
        need
        for need in needs
        if need.kind != "service" or not any(covers_service(target, need.target) for target in targets - {need.target})
    )


def list_input_paths(
    command_line: str, cwd: Path, environ: Mapping[str, str], ignored_programs: Container[str] = ()
) -> Iterator[Path]:
    """Yield the paths that the operands in `command_line` may name as inputs. A glob yields its first matches."""
    script = parse_script(command_line)
    shell_state = _ShellState(cwd, environ, command_line, cwd)
    for command in (SimpleCommand(("cat", *script.inputs)), *script.commands):
        if command.name == "cd":
            shell_state.change_directory(command)
        if command.name in ignored_programs:
            continue
        written_paths = known_programs.list_written_paths(command)
        for word in [word for word in command.operands if word not in written_paths][:_MAX_PATHS]:
            is_glob = isinstance(word, UnexpandedWord) and "*" in word
            if path := shell_state.resolve_path("".join(word) if is_glob else word):
                yield from map(Path, islice(glob.iglob(str(path)), _MAX_PATHS)) if is_glob else [path]  # noqa: PTH207


def may_run_git_under(directory: Path, command_line: str, cwd: Path, user_home: Path) -> bool:
    """Return whether git may use the hooks or the settings of a repository under `directory`, also as a remote.

    A `cd` may fail or be in a subshell, so every earlier working directory stays a candidate. An unknown one counts.
    """
    shell_state = _ShellState(cwd, {"HOME": str(user_home)}, command_line, cwd)

    def resolve_word(word: str, bases: set[Path]) -> set[Path]:
        if word == "-" or len(bases) > _MAX_PATHS or re.search(r"[^./]/+\.\.(/|$)", word):  # a symlink may precede ".."
            return {directory}
        paths = {shell_state.resolve_path(word, base) or directory for base in bases}
        return paths | {Path(resolve_path(path)) for path in paths}

    working_directories = resolve_word(".", {cwd})
    repositories: set[Path] = set()
    for command in parse_script(command_line).commands:
        if command.name in ("cd", "pushd"):
            working_directories |= resolve_word("".join(command.operands[:1]) or "-", working_directories)
        elif command.name == "git":
            paths = working_directories
            for word in git.list_working_directories(command):
                paths = resolve_word(word, paths)
            if git.get_signature(command) != ("git", "clone"):
                repositories |= paths
            for path in paths:
                for url in filter(_is_local_remote, git.list_remote_urls(command, path)):
                    repositories |= resolve_word(url.removeprefix("file://"), {path})
    return any(path.is_relative_to(directory) for path in repositories)


def _is_local_remote(url: str) -> bool:
    return url.startswith(("/", ".", "~", "file://")) or (bool(url) and ":" not in url)


class _ShellState:
    """Tracks the working directory through the `cd` commands of a line, and resolves words to paths."""

    def __init__(self, cwd: Path, environ: Mapping[str, str], command_line: str, workspace: Path) -> None:
        self._workspace = workspace
        self._command_line = command_line
        self._service_endpoints = ServiceEndpoints(environ)
        self._initial_cwd = cwd
        self._environ = environ
        self._overrides_tmpdir = bool(re.search(r"(?<![${])TMPDIR", command_line))
        self.unknown_target = f"what `{truncate_line(command_line, 2_000)}` finds in {cwd}"
        self._cwd: Path | None = cwd
        self._home = Path(environ.get("HOME") or Path.home())
        # For a tenant no config is read: a question would reveal the remotes of another tenant's repository.
        self._reads_config = "TALARIA_TENANT" not in environ
        self._ssh_home = self._home if self._reads_config else None

    def resolve_path(self, word: str, cwd: Path | None = None) -> Path | None:
        relative_path = re.sub(r"^(~|\$HOME|\$\{HOME\})(/+|$)", "", word)
        if (
            "\0" in word
            or len(word) > 1_000
            or (isinstance(word, UnexpandedWord) and re.search(r"[$`*?\[{…(]", relative_path))
        ):
            return None
        base = (
            self._home if relative_path != word else cwd or self._cwd or (Path("/") if word.startswith("/") else None)
        )
        return Path(os.path.normpath(base / relative_path)) if base else None

    def change_directory(self, cd: SimpleCommand) -> None:
        new_cwd = self.resolve_path(cd.operands[0]) if cd.operands else None
        self._cwd = new_cwd if len(str(new_cwd)) < _MAX_DIRECTORY_CHARS else None

    def infer_write_needs(self, words: list[str], *, modifies_links: bool = False) -> Iterator[Need]:
        """Yield a "write" need for each path in `words`. With `modifies_links`, a symlink itself changes, not its
        target.
        """
        for word in words:
            if (path := self.resolve_path(word)) and path.parts[1:2] not in (("dev",), ("proc",)):
                changes_symlink = modifies_links and not word.endswith("/") and os.path.islink(path)  # noqa: PTH114
                yield Need("write", str(path.parent if changes_symlink else path))

    def infer_needs(self, command: SimpleCommand) -> Iterator[Need]:
        if command.name in ("cd", "pushd"):
            self.change_directory(command)
        elif command.name == "git":
            yield from self._infer_git_needs(command)
        elif command.name in ("pre-commit", "lefthook") and command.arguments[:1] == ("install",):
            yield Need("write", str(git.find_git_directory(self._cwd or self._initial_cwd) / "hooks"))
        else:
            yield from self._infer_network_needs(command)
            yield from self._infer_service_needs(command)
            if (build_directory := known_programs.get_build_directory(command)) is not None:
                yield from self._infer_directory_needs(self.resolve_path(build_directory))
        for word in known_programs.list_bulk_deleted_paths(command):
            if _is_disposable(word) and not self._overrides_tmpdir:
                continue
            path = self.resolve_path(word)
            yield Need("destroy", str(path or self.unknown_target))
        yield from self.infer_write_needs(
            known_programs.list_written_paths(command), modifies_links=command.name in ("rm", "mv", "ln")
        )

    def only_reads_service(self, command: SimpleCommand) -> bool:
        need = service_clients.infer_service_need(command, self._service_endpoints, self._command_line)
        is_plain = command.is_standard_program and command.is_literal and not command.has_option("--cursor-file")
        return need is not None and need.target.endswith(READ_SUFFIX) and is_plain

    def _infer_service_needs(self, command: SimpleCommand) -> Iterator[Need]:
        if (need := service_clients.infer_service_need(command, self._service_endpoints, self._command_line)) is None:
            return
        yield need
        engine_url = service_clients.get_engine_url(command, self._service_endpoints).replace("tcp://", "http://")
        yield from self._infer_url_needs(engine_url)
        if engine_url.startswith("ssh://"):
            yield from self._infer_ssh_needs()

    def _infer_url_needs(self, url: str) -> Iterator[Need]:
        endpoint = network_programs.parse_remote_endpoint(url, self._ssh_home)
        return (Need("host", authority) for authority in network_programs.format_authorities([endpoint]))

    def _infer_network_needs(self, command: SimpleCommand) -> Iterator[Need]:
        if package_managers.will_contact_index(command, self._cwd or self._initial_cwd):
            yield Need("packages")
            for url in package_managers.list_package_urls(command):
                yield from self._infer_url_needs(url)
        elif network_programs.is_network_client(command):
            if network_programs.needs_direct_network(command):
                yield Need("network")
            authorities = network_programs.list_authorities(command, self._environ, self._ssh_home)
            yield from (Need("host", authority) for authority in authorities)
        else:
            return
        yield from self._infer_credential_needs(command)

    def _infer_directory_needs(self, directory: Path | None) -> Iterator[Need]:
        """Yield a "write" need for `directory`, unless it is in the workspace or is too wide to be a project."""
        if directory is None or len(directory.parts) < 3 or is_within(str(self._home), str(directory)):
            return
        if not is_within(resolve_path(directory), resolve_path(self._workspace)):
            yield Need("write", str(directory))

    def _infer_git_needs(self, command: SimpleCommand) -> Iterator[Need]:
        known_directory = self._cwd
        for word in git.list_working_directories(command):
            if (known_directory := self.resolve_path(word, known_directory)) is None:
                break
        directory = known_directory or self._initial_cwd
        repository = git.find_git_directory(directory).parent
        if (created_directory := git.get_created_directory(command)) is not None:
            yield from self._infer_directory_needs(self.resolve_path(created_directory, known_directory))
        elif git.changes_repository(command) and any(self._infer_directory_needs(known_directory)):
            yield from self._infer_directory_needs(repository)
        if lost_data := git.describe_data_loss(command):
            yield Need("destroy", f"{lost_data} of {directory}")
        if file_name := git.get_changed_protected_file(command):
            yield Need("write", str(git.find_git_directory(directory) / file_name))
        for url in git.list_remote_urls(command, directory, read_config=self._reads_config):
            if _is_local_remote(url):
                target = os.path.normpath(
                    directory / re.sub(r"^~", lambda _: str(self._home), url.removeprefix("file://"))
                )
                yield Need("write" if git.is_push(command) else "read", str(target))
                continue
            yield from self._infer_url_needs(url)
            if git.is_push(command):
                # A host serves the repositories of many owners, so an approval is bound to the URL and the source.
                address = re.sub(r"(?<=://)[^/]*@", "", url) or "a git remote"
                yield Need("send", f"{address} from {repository}")
            if not url.startswith(("http", "git://")):
                yield from self._infer_ssh_needs()
            if not url or url.startswith("http"):
                yield from self._build_read_needs(_GIT_CREDENTIAL_FILES)

    def _infer_credential_needs(self, command: SimpleCommand) -> Iterator[Need]:
        if network_programs.uses_ssh(command):
            yield from self._infer_ssh_needs()
        yield from self._build_read_needs(
            _CREDENTIAL_FILES.get(command.name) or _CREDENTIAL_FILES.get(" ".join(command.words[:2]), ())
        )
        yield from (Need("secret", name) for name in _TOKEN_VARIABLES.get(command.name, ()) if self._environ.get(name))

    def _infer_ssh_needs(self) -> Iterator[Need]:
        yield from self._build_read_needs((".ssh",))
        if self._environ.get("SSH_AUTH_SOCK"):
            yield Need("secret", "SSH_AUTH_SOCK")

    def _build_read_needs(self, names: tuple[str, ...]) -> Iterator[Need]:
        return (Need("read", str(self._home / name)) for name in names if os.path.exists(self._home / name))  # noqa: PTH110


def _is_disposable(word: str) -> bool:
    """Return whether `word` names a cache directory or a path under `$TMPDIR`, whose deletion loses nothing."""
    is_temporary = (
        isinstance(word, UnexpandedWord) and re.match(r"\$(TMPDIR|\{TMPDIR\})/[^$`]*$", word) and ".." not in word
    )
    return bool(is_temporary) or word.rstrip("/").rpartition("/")[2] in _CACHE_DIRECTORIES
