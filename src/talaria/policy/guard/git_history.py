"""Tells whether a checked-out file comes from a commit that no sandboxed process made.

Authors, dates and refs can all be forged, so each ref's value is recorded with who could have set it.
"""

import hashlib
import os
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from itertools import batched
from pathlib import Path

from msgspec import Struct

from talaria.core.text import replace_surrogates
from talaria.policy import gitconfig
from talaria.policy.guard.snapshots import FileSnapshot
from talaria.policy.protected_files import resolve_git_directories
from talaria.sandbox.grants import Grants
from talaria.sandbox.launcher import Launcher, LaunchSpec
from talaria.sandbox.nofollow import open_file
from talaria.store.key_value import KeyValueStore

_GIT_ENVIRONMENT = {"GIT_NO_REPLACE_OBJECTS": "1", "GIT_NO_LAZY_FETCH": "1", "GIT_GRAFT_FILE": os.devnull}
_GIT_TIMEOUT_SECONDS = 10
_REF_LINE = re.compile(r"^([0-9a-f]{40,64}) (refs/(?:heads|remotes)/\S+)$", re.MULTILINE)
_OBJECT_ID = re.compile(r"\b[0-9a-f]{40,64}\b")
_MAX_TRUSTED_COMMITS = 1000
_MAX_VERSIONS = 20
_MAX_PACKED_REFS_BYTES = 2**24


class RefRecord(Struct, frozen=True):
    seen: frozenset[str] = frozenset()  # the commits that the refs last named
    histories: tuple[str, ...] = ()  # commits that are trusted with their ancestors
    tips: tuple[str, ...] = ()  # the owner's commits, whose ancestors may be the model's


class GitHistory:
    def __init__(self, values: KeyValueStore, get_launcher: Callable[[], Launcher]) -> None:
        self._values = values
        self._get_launcher = get_launcher

    async def record_refs(
        self, git_directory: str, *, is_by_owner: bool, is_remote_trusted: Callable[[str], bool] | None = None
    ) -> None:
        """Record the refs' new values. Unless `is_by_owner`, only remotes that pass `is_remote_trusted` count."""
        directory = Path(git_directory)
        refs = await self._read_refs(directory)
        key = _get_key("git_refs", git_directory)
        stored_record = self._values.get(key, RefRecord)
        record = stored_record or RefRecord()
        if stored_record and record.seen == set(refs.values()):
            return
        settings = gitconfig.parse_config(gitconfig.read_config(directory / "config"))
        trusted_prefixes = tuple(
            f"refs/remotes/{setting[len('remote.') : -len('.url')]}/"
            for setting, url in settings
            if re.fullmatch(r"remote\..+\.url", setting)
            and (is_by_owner or (is_remote_trusted and is_remote_trusted(url)))
        )
        histories, tips = list(record.histories), list(record.tips)
        for name, commit in refs.items():
            if commit in record.seen:
                continue
            if name.startswith(trusted_prefixes) or (is_by_owner and not stored_record):
                histories.append(commit)
            elif is_by_owner:
                tips.append(commit)
        self._values.set(key, RefRecord(frozenset(refs.values()), _keep_latest(histories), _keep_latest(tips)))

    def record_version(self, path: str, snapshot: FileSnapshot) -> None:
        """Remember that `snapshot` was an accepted version of `path`, so that a checkout may bring it back."""
        digests = dict.fromkeys([*self._list_versions(path), snapshot.digest.hex()])
        self._values.set(_get_key("file_versions", path), list(digests)[-_MAX_VERSIONS:])

    async def select_trusted_files(self, snapshots: Mapping[str, FileSnapshot]) -> set[str]:
        """Return the paths whose content is an accepted version, or is at that path in a trusted commit."""
        trusted_paths = {path for path, new in snapshots.items() if new.digest.hex() in self._list_versions(path)}
        paths_by_work_tree: dict[Path, list[str]] = {}
        for path in snapshots.keys() - trusted_paths:
            if "\n" not in path and (work_tree := next(filter(resolve_git_directories, Path(path).parents), None)):
                paths_by_work_tree.setdefault(work_tree, []).append(path)
        for work_tree, paths in paths_by_work_tree.items():
            for batch in batched(paths, 50, strict=False):
                blob_ids = {os.path.relpath(path, work_tree): _compute_blob_ids(snapshots[path]) for path in batch}
                for git_directory in resolve_git_directories(work_tree)[-1:]:
                    trusted_paths |= {str(work_tree / name) for name in await self._find_blobs(git_directory, blob_ids)}
        return trusted_paths

    async def _find_blobs(self, git_directory: Path, blob_ids: Mapping[str, set[str]]) -> set[str]:
        """Return the names in `blob_ids` at which a trusted commit has one of the given blobs."""
        record = self._values.get(_get_key("git_refs", str(git_directory)), RefRecord) or RefRecord()
        found_names = await self._find_in_commits(git_directory, (*record.histories, *record.tips), blob_ids)
        if record.histories and (missing_names := blob_ids.keys() - found_names):
            arguments = ["rev-list", "--ignore-missing", f"--max-count={_MAX_TRUSTED_COMMITS}", "--stdin", "--"]
            output = await self._run_git(
                git_directory, [*arguments, *missing_names], "\n".join([*record.histories, ""]).encode()
            )
            found_names |= await self._find_in_commits(git_directory, _OBJECT_ID.findall(output.decode()), blob_ids)
        return found_names

    async def _find_in_commits(
        self, git_directory: Path, commits: Sequence[str], blob_ids: Mapping[str, set[str]]
    ) -> set[str]:
        if not (queries := [(commit, name) for commit in commits for name in blob_ids]):
            return set()
        stdin = os.fsencode("".join(f"{commit}:{name}\n" for commit, name in queries))
        output = await self._run_git(git_directory, ["cat-file", "--batch-check=%(objectname)"], stdin)
        lines = os.fsdecode(output).split("\n")
        return {name for (_, name), line in zip(queries, lines, strict=False) if line in blob_ids[name]}

    async def _run_git(self, git_directory: Path, arguments: Sequence[str], stdin: bytes) -> bytes:
        """Return the output of git, which runs in the sandbox because the repository's settings can run programs."""
        launch = LaunchSpec(
            ["git", "--literal-pathspecs", f"--git-dir={git_directory}", *arguments],
            git_directory,
            grants=Grants(read_only=True),
            env=_GIT_ENVIRONMENT,
            readable_paths=[git_directory],
        )
        return (await self._get_launcher().run(launch, stdin, timeout=_GIT_TIMEOUT_SECONDS, limit=2**24)).stdout

    def _list_versions(self, path: str) -> list[str]:
        return self._values.get(_get_key("file_versions", path), list[str]) or []

    async def _read_refs(self, directory: Path) -> dict[str, str]:
        if os.access(directory / "reftable", os.F_OK):
            output = await self._run_git(directory, ["for-each-ref", "--format=%(objectname) %(refname)"], b"")
            return {name: commit for commit, name in _REF_LINE.findall(os.fsdecode(output))}
        lines = [_read_file(directory / "packed-refs", _MAX_PACKED_REFS_BYTES)]
        for namespace in ("refs/heads", "refs/remotes"):
            for parent, _, names in (directory / namespace).walk():
                for path in (parent / name for name in names if not name.endswith(".lock")):
                    lines.append(f"{_read_file(path, 100).strip()} {path.relative_to(directory)}")
        return {name: commit for commit, name in _REF_LINE.findall("\n".join(lines))}


def _read_file(path: Path, max_bytes: int) -> str:
    with suppress(OSError), open_file(path) as file:
        return os.fsdecode(file.read(min(max_bytes, os.fstat(file.fileno()).st_size)))
    return ""


def _compute_blob_ids(snapshot: FileSnapshot) -> set[str]:
    """Return the ids that git may give to the content, in either object format and with either line ending."""
    contents = set() if snapshot.data is None else {snapshot.data, snapshot.data.replace(b"\r\n", b"\n")}
    return {
        hashlib.new(algorithm, b"blob %d\0%b" % (len(content), content)).hexdigest()
        for content in contents
        for algorithm in ("sha1", "sha256")
    }


def _keep_latest(commits: list[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(commits))[-_MAX_TRUSTED_COMMITS:]


def _get_key(prefix: str, path: str) -> str:
    return f"{prefix}:{replace_surrogates(path)}"
