"""Loads a project's instruction files, with their imports, as blocks of text for the model."""

import os
import re
from collections.abc import Callable, Iterable
from pathlib import Path

from talaria.core.errors import UsageError
from talaria.core.events import Actor, Need, Rights
from talaria.core.policy_types import PolicyRequest
from talaria.core.text import replace_surrogates, truncate_middle
from talaria.core.tools import Effects
from talaria.policy import instruction_files
from talaria.runtime.scope import Scope
from talaria.sandbox.git_directories import find_repository_root
from talaria.sandbox.path_permissions import is_within, resolve_path
from talaria.util.files import decode_text

_TOTAL_LIMIT_FACTOR = 3  # the limit of one load, as a multiple of `context.file_chars`
_MIN_EXCERPT_CHARS = 200
_MAX_FILES = 200
_SECRET_PATH_PATTERN = re.compile(
    r"/\.(git|ssh|aws|gnupg)/|/(\.env(?!\.(example|sample|template)$)(\.[^/]*|rc)?|[^/]*\.(env|pem|key|p12|pfx|tfvars)"
    r"|\.(netrc|npmrc|pypirc|pgpass|git-credentials|htpasswd)|id_(rsa|dsa|ecdsa|ed25519)"
    r"|\.?(credentials|secrets?)(\.(json|ya?ml|toml|ini|txt))?)$",
    re.IGNORECASE,
)


def list_directory_chain(root: Path, directory: Path) -> list[Path]:
    """Return the directories from `root` down to `directory`, inclusive."""
    if not is_within(str(directory), str(root)):
        return []
    return [*reversed(directory.parents[: len(directory.parts) - len(root.parts)]), directory]


def find_instruction_root(scope: Scope, directory: Path) -> Path:
    """Return the root of the repository around `directory`. Return `directory` if there is none that is a project."""
    policy = scope.runtime.policy
    root = find_repository_root(directory)
    if root is None or root == directory or policy.get_path_permissions(root).workspace_restriction:
        return directory
    can_read = policy.get_path_permissions(scope.workspace).can_read
    return root if all(map(can_read, list_directory_chain(root, directory))) else directory


class InstructionLoader:
    """Builds `blocks`. A file whose path or text was loaded before is skipped, and no file raises an error."""

    def __init__(self, scope: Scope, can_read: Callable[[Path], bool] | None = None) -> None:
        """`can_read` is the permission check for a real path. By default it is the owner's, without any grant."""
        self.blocks: dict[str, str] = {}  # by the file's path
        self.loaded_paths: list[str] = []  # the files whose text is in a block
        self._scope = scope
        self._can_read = can_read or self._can_owner_read
        self._file_limit = scope.runtime.settings.context.file_chars
        self._remaining_chars = self._file_limit * _TOTAL_LIMIT_FACTOR
        self._directories_by_text: dict[str, tuple[Path, Path]] = {}  # the directory that it applies to, and the file
        self._visited: set[tuple[Path, Path]] = set()  # each real path with the directory that it applies to
        # Members and guests share the home's workspace with the owner's private files.
        self._follows_imports = (
            scope.conversation.audience == "owner" or scope.workspace != scope.runtime.home.workspace.resolve()
        )

    def load_workspace(self) -> None:
        """Load the files from the repository's root down to the workspace."""
        workspace = self._scope.workspace
        root = find_instruction_root(self._scope, workspace)
        self.load_directories(root, list_directory_chain(root, workspace))

    def reset_blocks(self) -> None:
        """Discard `blocks` and renew the size limit. The files that were loaded still count as duplicates."""
        self.blocks = {}
        self._remaining_chars = self._file_limit * _TOTAL_LIMIT_FACTOR

    def load_directories(self, root: Path, directories: Iterable[Path]) -> None:
        """Load the files of `directories`, parents first. No link or import may leave `root`."""
        files = [(path, parent) for parent in directories for path in instruction_files.list_instruction_files(parent)]
        for index, (path, directory) in enumerate(files):
            is_global = self._scope.workspace.is_relative_to(directory)
            subject = "this workspace" if is_global else f"{self._format_path(directory)}/"
            # The files of deeper directories come last, and the imports of earlier ones must not displace them.
            reserved_chars = sum(map(self._estimate_chars, (later for later, _ in files[index + 1 : _MAX_FILES])))
            reserved_chars = min(reserved_chars, max(self._remaining_chars - self._file_limit, 0))
            self._remaining_chars -= reserved_chars
            self._load_file(path, root, directory, f"Instructions for {subject} ({self._format_path(path)})", 0)
            self._remaining_chars += reserved_chars

    def _load_file(self, path: Path, root: Path, directory: Path, heading: str, depth: int) -> None:
        real_path = Path(resolve_path(path))
        if any((real_path, parent) in self._visited for parent in (directory, *directory.parents)):
            return
        self._visited.add((real_path, directory))
        if len(self.blocks) >= _MAX_FILES:
            self.blocks[f"{root}/"] = f"Instruction files after the first {_MAX_FILES} were not loaded."
            return
        try:
            text = self._read_file(path, real_path, root, depth)
        except (UsageError, OSError) as error:
            reason = f"{error.strerror}." if isinstance(error, OSError) else str(error)
            self.blocks.setdefault(str(path), f"{heading} were not loaded: {reason}")
            return
        if not text:
            return
        first_directory, first_path = self._directories_by_text.setdefault(text, (directory, path))
        if first_path == path:
            self.loaded_paths.append(replace_surrogates(str(path)))
            self.blocks[str(path)] = f"{heading}:\n{self._truncate_text(text, path)}"
        elif not directory.is_relative_to(first_directory):
            self.blocks[str(path)] = f"{heading} are the same as {self._format_path(first_path)}."
        if self._follows_imports:
            self._load_imports(text, real_path, root, directory, depth + 1)

    def _load_imports(self, text: str, real_path: Path, root: Path, directory: Path, depth: int) -> None:
        permissions = self._scope.runtime.policy.get_path_permissions(self._scope.workspace)
        references = instruction_files.parse_imports(text)
        importer_name = self._format_path(real_path)
        for reference in references[: instruction_files.MAX_IMPORTS]:
            path = instruction_files.resolve_import(real_path, reference, permissions.user_home)
            # Other mentions, such as @alice or @types/node, are not imports.
            is_file = Path(resolve_path(path)).is_relative_to(root) and os.path.isfile(path)  # noqa: PTH113
            if is_file or path.suffix.lower() == ".md":
                heading = f"Instructions in {self._format_path(path)} (imported by {importer_name})"
                self._load_file(path, root, directory, heading, depth)
        if len(references) > instruction_files.MAX_IMPORTS:
            notice = f"The imports of {importer_name} after the first {instruction_files.MAX_IMPORTS} were not loaded."
            self.blocks[f"{real_path}/"] = notice

    def _read_file(self, path: Path, real_path: Path, root: Path, depth: int) -> str:  # untranslated: prompt text
        """Return the text of `path`. Raise `UsageError` with the reason if it must not be loaded."""
        if not real_path.is_relative_to(root):
            raise UsageError("the file is outside the project.")
        if depth > instruction_files.MAX_IMPORT_DEPTH:
            raise UsageError(f"imports nest at most {instruction_files.MAX_IMPORT_DEPTH} deep.")
        if self._scope.runtime.policy.get_path_permissions(self._scope.workspace).is_received(real_path):
            raise UsageError("the file was received from outside.")
        if _SECRET_PATH_PATTERN.search(f"/{real_path.relative_to(root)}") or not self._can_read(real_path):
            raise UsageError("the file may hold secrets.")
        data, is_truncated = instruction_files.read_file_head(real_path)
        text = decode_text(data, path.name).strip()
        return f"{text}\n[the file continues past its first MiB]" if is_truncated else text

    def _truncate_text(self, text: str, path: Path) -> str:
        limit = min(self._file_limit, max(self._remaining_chars, _MIN_EXCERPT_CHARS))
        self._remaining_chars -= min(len(text), limit)
        masked_text = self._scope.runtime.secrets.mask_text(text)  # a truncated secret would not match
        return truncate_middle(masked_text, limit, f"the rest is in {self._format_path(path)}")

    def _estimate_chars(self, path: Path) -> int:
        try:
            return min(path.stat().st_size, self._file_limit)
        except OSError:
            return 0

    def _format_path(self, path: Path) -> str:
        workspace = self._scope.workspace
        name = replace_surrogates(str(path.relative_to(workspace) if path.is_relative_to(workspace) else path))
        return " ".join(name.splitlines())

    def _can_owner_read(self, path: Path) -> bool:
        effects = Effects(needs=(Need("read", str(path)),), read_only=True)
        request = PolicyRequest.create_standalone("read_file", effects, self._scope.workspace, Actor(), Rights())
        return self._scope.runtime.policy.evaluate_request(request).action == "allow"
