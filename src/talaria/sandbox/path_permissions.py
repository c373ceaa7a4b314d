"""Defines which paths may be read and written. Both the sandbox and the file tools enforce these permissions."""

import hashlib
import os
import sys
from collections.abc import Iterable, Iterator, Mapping
from copy import copy
from enum import Enum, IntEnum
from pathlib import Path, PurePath

from talaria.config.archive_registry import has_archive_signature, list_archives
from talaria.config.chat_address import is_received_file
from talaria.config.home import Home
from talaria.config.sections.terminal import TerminalSettings
from talaria.core.i18n import Message, lazy_gettext
from talaria.sandbox.git_directories import find_git_directories, find_repository_root

_CREDENTIALS = """
    .ssh .gnupg .aws .azure .kube .docker .oci .netrc .git-credentials .npmrc .pypirc .pgpass .my.cnf .s3cfg .boto
    .vault-token .password-store .pki .env .Xauthority .terraform.d .hermes .nanobot .openclaw .claude .claude.json
    .codex .gemini .bash_history .zsh_history .python_history .psql_history .mysql_history .mozilla .thunderbird
    .cargo/credentials .cargo/credentials.toml .gem/credentials .m2/settings.xml .gradle/gradle.properties
    .cache/huggingface/token .cache/huggingface/stored_tokens .config/gcloud .config/gh .config/glab-cli .config/hub
    .config/git/credentials .config/rclone .config/op .config/sops .config/doctl .config/containers/auth.json
    .config/google-chrome .config/chromium .config/BraveSoftware .config/microsoft-edge .config/mozilla
    .config/github-copilot .config/yandex-cloud .local/share/keyrings .local/share/kwalletd
    .local/share/TelegramDesktop snap/firefox snap/chromium Library/Keychains Library/Cookies .google_workspace_mcp
"""
_SYSTEM_CREDENTIALS = """
    /etc/shadow /etc/shadow- /etc/gshadow /etc/gshadow- /etc/ssl/private /etc/letsencrypt /etc/wireguard
    /etc/ssh/ssh_host_rsa_key /etc/ssh/ssh_host_ecdsa_key /etc/ssh/ssh_host_ed25519_key
    /etc/NetworkManager/system-connections /run/secrets /run/credentials /run/user /var/log/journal /run/log/journal
"""
_SYSTEM_PROGRAM_PATHS = (
    "/usr /bin /sbin /lib /lib32 /lib64 /etc /nix/store /System /Library /opt/homebrew /sys/devices/system/cpu"
)
_SYSTEM_DIRECTORIES = (
    "/home /Users /root /usr /usr/local /usr/bin /bin /sbin /lib /etc /var /opt /boot /run /tmp /mnt /media"
)
_DEVICES = "/dev/null /dev/zero /dev/full /dev/random /dev/urandom"


class AccessLevel(IntEnum):
    FORBIDDEN = 0  # no grant can allow access
    CLOSED = 1  # accessible only with a grant that names the path
    READ = 2
    WRITE = 3


class WorkspaceRestriction(Enum):
    """Why a workspace is not writable. Each value completes the sentence "The workspace is ..."."""

    USER_HOME = "the home directory or a parent of it"
    SYSTEM_DIRECTORY = "a system directory"
    PROTECTED = "a protected directory"

    @property
    def description(self) -> Message:
        """`value` as a noun phrase that front ends translate."""
        match self:
            case WorkspaceRestriction.USER_HOME:
                return lazy_gettext(t"the home directory or a parent of it")
            case WorkspaceRestriction.SYSTEM_DIRECTORY:
                return lazy_gettext(t"a system directory")
            case WorkspaceRestriction.PROTECTED:
                return lazy_gettext(t"a protected directory")


def resolve_path(path: str | Path) -> str:
    return os.path.realpath(path)


def resolve_paths(paths: Iterable[str | Path]) -> Iterator[str]:
    """Yield `resolve_path` of each of `paths`, resolving a parent directory that several of them share only once."""
    real_parents: dict[str, str] = {}
    for path in paths:
        parent, name = os.path.split(path)
        if parent not in real_parents:
            real_parents[parent] = resolve_path(parent)
        candidate = f"{real_parents[parent].rstrip('/')}/{name}"
        needs_resolution = name in ("", ".", "..") or os.path.islink(candidate)  # noqa: PTH114 (`Path` is slower)
        yield resolve_path(candidate) if needs_resolution else candidate


def is_within(path: str, directory: str) -> bool:
    return path == directory or path.startswith(directory.rstrip("/") + "/")


def get_private_temp_root(home: Home) -> Path:
    """Return the parent of all workspaces' temporary directories.

    A command can access only its own subdirectory here, but can read the rest of the system's temporary directory.
    """
    return Path(resolve_path(home.environ.get("TMPDIR") or "/tmp"), f"talaria-{os.geteuid()}")


class PathPermissions:
    """The access levels for one workspace.

    `rules` maps resolved paths to levels, and the rule for the nearest ancestor applies. Symlinks are always resolved.
    """

    def __init__(self, home: Home, settings: TerminalSettings, workspace: Path) -> None:
        self.workspace = Path(resolve_path(workspace))
        self.home_workspace = Path(resolve_path(home.workspace))
        self.confined = settings.confined
        self.user_home = Path(resolve_path(home.environ.get("HOME") or Path.home()))
        name = hashlib.sha256(os.fsencode(f"{home.path}\0{self.workspace}")).hexdigest()[:12]
        self.temp_directory = get_private_temp_root(home) / name
        self.trusted_temp_directory = self.temp_directory.with_name(f"{name}-trusted")  # inaccessible to commands
        self.skills_directory = resolve_path(home.skills)
        self.built_in_skills_directory = resolve_path(Path(__file__).parents[1] / "skills" / "catalogue")
        self.rules: dict[str, AccessLevel] = {"/": AccessLevel.FORBIDDEN if self.confined else AccessLevel.READ}
        if self.confined:
            self._set_level(AccessLevel.FORBIDDEN, [home.root.parent])
            self._set_level(
                AccessLevel.READ, [*_SYSTEM_PROGRAM_PATHS.split(), "/etc/resolv.conf", *_list_installation_paths()]
            )
        else:
            user_homes = {self.user_home, *(Path("/home").glob("*") if os.geteuid() == 0 else ())}
            self._set_level(
                AccessLevel.CLOSED, [f"{user_home}/{name}" for user_home in user_homes for name in _CREDENTIALS.split()]
            )
        restricted_level = AccessLevel.FORBIDDEN if self.confined else AccessLevel.CLOSED
        self._set_level(restricted_level, ["/dev", "/proc", *_SYSTEM_CREDENTIALS.split()])
        talaria_paths = [home.root, home.path, home.env, home.config, home.database, self.user_home / ".talaria"]
        self._set_level(
            AccessLevel.FORBIDDEN,
            [*talaria_paths, self.temp_directory.parent, *map(self._expand_user, settings.hidden)],
        )
        self._set_level(AccessLevel.READ, [home.skills] if self.confined else [home.skills, home.workspace])
        is_installed_in_home = is_within(resolve_path(sys.prefix), resolve_path(home.root))
        if is_installed_in_home and not self.confined:
            self._set_level(AccessLevel.READ, _list_installation_paths())
        self._set_level(AccessLevel.WRITE, _DEVICES.split())
        self.rules[str(self.temp_directory)] = AccessLevel.WRITE
        self.configured_paths = [
            resolve_path(self._expand_user(path)) for path in (*settings.readable, *settings.writable)
        ]
        for level, paths in ((AccessLevel.READ, settings.readable), (AccessLevel.WRITE, settings.writable)):
            for path in map(self._expand_user, paths):
                self.raise_level(resolve_path(path), level)
        workspace_path = str(self.workspace)
        restriction = self._check_breadth(workspace_path)
        self.git_directories: list[Path] = []  # outside the workspace, and writable so that a commit works
        if is_within(workspace_path, resolve_path(home.workspace)):
            self.rules[workspace_path] = AccessLevel.WRITE
        elif not restriction and self.get_level(workspace_path) == AccessLevel.READ and not self.confined:
            self.raise_level(workspace_path, AccessLevel.WRITE)
            self._allow_git_directories()
        self._close_archives(list_archives(home.root))
        self.workspace_restriction: WorkspaceRestriction | None = None
        if self.get_level(workspace_path) < AccessLevel.WRITE:
            self.workspace_restriction = restriction or WorkspaceRestriction.PROTECTED

    def can_read(self, path: str | Path) -> bool:
        return self.get_level(resolve_path(path)) >= AccessLevel.READ

    def can_write(self, path: str | Path) -> bool:
        return self.get_level(resolve_path(path)) == AccessLevel.WRITE

    def is_received(self, real_path: Path) -> bool:
        """Return whether `real_path` is a file from a chat or an upload, in this workspace or in the home's."""
        path = str(real_path)
        return any(
            is_within(path, directory) and is_received_file(PurePath(path.removeprefix(directory).lstrip("/")))
            for directory in {str(self.workspace), str(self.home_workspace)}
        )

    def is_exposed_archive(self, real_path: str) -> bool:
        """Return whether `real_path` is a backup or an export that neither the sandbox hides nor the settings open."""
        is_readable = self.get_level(real_path) >= AccessLevel.READ
        return is_readable and not self._is_configured(real_path) and has_archive_signature(real_path)

    def is_forbidden(self, path: str | Path, *, write: bool = False) -> bool:
        """Return whether no approval can grant access to `path`. Skills can be changed only by the skill tools."""
        path = resolve_path(path)
        level = self.get_level(path)
        if level == AccessLevel.FORBIDDEN:
            return True
        if level < AccessLevel.READ and is_within(path, "/proc"):  # /proc exposes Talaria's memory and environment
            return write or path.split("/")[2:3] == [] or path.split("/")[2].isdigit() or path == "/proc/kcore"
        return write and level < AccessLevel.WRITE and (self.confined or is_within(path, self.skills_directory))

    def get_level(self, real_path: str) -> AccessLevel:
        return look_up_level(self.rules, real_path)

    def override_levels(
        self,
        path_levels: Mapping[str, AccessLevel],
        readable_paths: Iterable[str | Path] = (),
        *,
        read_only: bool = False,
    ) -> PathPermissions:
        """Return a copy with `read_only`, `path_levels` and `readable_paths` applied, in that order."""
        permissions = copy(self)
        permissions.rules = dict(self.rules)
        if read_only:
            always_writable = (str(self.temp_directory), *_DEVICES.split())
            for path, level in self.rules.items():
                if path not in always_writable:
                    permissions.rules[path] = min(level, AccessLevel.READ)
        permissions.rules.update(path_levels)
        for path in map(resolve_path, readable_paths):
            permissions.rules[path] = max(permissions.get_level(path), AccessLevel.READ)
        return permissions

    def raise_level(self, path: str, level: AccessLevel) -> None:
        """Give the real path `path` at least `level`, unless that is forbidden."""
        if self.get_level(path) < level and not self.is_forbidden(path, write=level == AccessLevel.WRITE):
            self.rules[path] = level

    def _check_breadth(self, path: str) -> WorkspaceRestriction | None:
        """Return why the real path `path` is too broad to be a project directory, or None."""
        if is_within(str(self.user_home), path):
            return WorkspaceRestriction.USER_HOME
        if path in resolve_paths(_SYSTEM_DIRECTORIES.split()):
            return WorkspaceRestriction.SYSTEM_DIRECTORY
        return None

    def _allow_git_directories(self) -> None:
        """Make the git directories writable, unless the repository is the user's home or a directory such as /etc."""
        directories = find_git_directories(self.workspace)
        if not directories or self._check_breadth(str(find_repository_root(self.workspace))):
            return
        for directory in directories:
            if self.can_read(directory) and self.can_write(self.workspace):
                self.raise_level(str(directory), AccessLevel.WRITE)
                if self.can_write(directory):
                    self.git_directories.append(directory)

    def _close_archives(self, real_paths: Iterable[str]) -> None:
        """Close the backups and exports at `real_paths`, except in a writable directory or a configured path.

        Closing a file in a writable directory would prevent commands from creating files beside it under Landlock.
        """
        for path in real_paths:
            if self.get_level(path) == AccessLevel.READ and not self._is_configured(path):
                self.rules[path] = AccessLevel.CLOSED

    def _is_configured(self, real_path: str) -> bool:
        return any(is_within(real_path, directory) for directory in self.configured_paths)

    def _set_level(self, level: AccessLevel, paths: Iterable[str | Path]) -> None:
        self.rules.update(dict.fromkeys(resolve_paths(paths), level))

    def _expand_user(self, path: str) -> Path:
        return self.user_home / path[2:] if path.startswith("~/") else Path(path)


def look_up_level(rules: Mapping[str, AccessLevel], path: str) -> AccessLevel:
    while path not in rules:
        path = path.rpartition("/")[0] or "/"
    return rules[path]


def _list_installation_paths() -> list[str | Path]:
    return [sys.prefix, sys.base_prefix, Path(__file__).parents[1]]
