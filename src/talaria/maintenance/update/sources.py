"""Resolves the source of an update, and fetches the version that it offers."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal
from urllib.parse import urlsplit

from talaria.core.errors import TalariaError, UsageError
from talaria.maintenance.update.environment import EnvironmentBuilder
from talaria.maintenance.update.installation import DISTRIBUTION_NAME, Installation, convert_file_url
from talaria.maintenance.update.programs import ProgramRunner
from talaria.util.files import read_text
from talaria.version import format_version, read_build_commit

_SCP_URL = re.compile(r"([\w.-]+@[\w.-]+):(.+)")
_ARCHIVE_SUFFIXES = (".whl", ".tar.gz", ".zip")


@dataclass(frozen=True)
class UpdateSource:
    kind: Literal["git", "directory", "archive", "index"]
    location: str = ""  # a URL or a path; empty for an index
    ref: str = ""  # a branch, tag or commit; for an index, a version number
    is_explicit: bool = False  # the user named it, so it may be older than the installed version


@dataclass(frozen=True)
class FetchedVersion:
    number: str
    commit: str
    requirement: str  # what the installer installs
    origin: dict[str, Any] | None  # replaces direct_url.json, which would name the temporary clone
    is_installed: bool
    changelog: str
    installed_changelog: str  # empty if unknown
    build_commit: str = ""  # only for the label: the files of a directory or a wheel may differ from it

    @property
    def label(self) -> str:
        return format_version(self.number, self.commit or self.build_commit)


def resolve_source(installation: Installation, argument: str, runner: ProgramRunner) -> UpdateSource:
    """Return the source that `argument` names: a URL, a path, or a ref of the installed source. It may be empty."""
    if argument.startswith("-"):
        raise UsageError(t"{argument!r} is not a git URL, a path, a branch, a tag or a commit.")
    if "://" in argument or _SCP_URL.fullmatch(argument):
        return _parse_url(argument)
    if argument.startswith(("/", ".", "~")) or argument.endswith(_ARCHIVE_SUFFIXES):
        if not (path := Path(argument).expanduser().resolve()).exists():
            raise UsageError(t"There is no file or directory {path}.")
        is_bare_repository = (path / "HEAD").is_file()
        kind: Any = "archive" if path.is_file() else "git" if is_bare_repository else "directory"
        return UpdateSource(kind, path.as_uri() if is_bare_repository else str(path), is_explicit=True)
    origin = installation.origin
    if not origin:
        return UpdateSource("index", ref=argument.removeprefix("v"), is_explicit=bool(argument))
    if vcs := origin.get("vcs_info"):
        return UpdateSource("git", origin["url"], argument or vcs.get("requested_revision", ""), bool(argument))
    if "dir_info" in origin and (directory := convert_file_url(origin["url"])).is_dir():
        return _resolve_clone(directory, argument, runner, is_checkout=bool(installation.checkout))
    raise UsageError(t"Talaria was installed from {origin['url']}, which offers no updates. Give a git URL or a path.")


def _parse_url(argument: str) -> UpdateSource:
    if argument.endswith(_ARCHIVE_SUFFIXES):
        return UpdateSource("archive", argument, is_explicit=True)
    url = argument.removeprefix("git+")
    path = scp_match[2] if (scp_match := _SCP_URL.fullmatch(url)) else urlsplit(url).path
    ref = path.partition("@")[2]
    return UpdateSource("git", url.removesuffix(f"@{ref}"), ref, is_explicit=True)


def _resolve_clone(directory: Path, ref: str, runner: ProgramRunner, *, is_checkout: bool) -> UpdateSource:
    """Return the upstream of the clone `directory`, or the directory itself if it has changes of its own."""
    if (directory / ".git").exists():
        branch = runner.run_git(directory, "branch", "--show-current")
        remote = runner.run_git(directory, "config", f"branch.{branch}.remote", check=False) or "origin"
        url = runner.run_git(directory, "remote", "get-url", remote, check=False)
        upstream = runner.run_git(directory, "config", f"branch.{branch}.merge", check=False)
        has_own_changes = runner.run_git(directory, "status", "--porcelain", "--untracked-files=no") or runner.run_git(
            directory, "rev-list", "-1", "HEAD", "--not", "--remotes", "--tags"
        )
        if url and (ref or is_checkout or not has_own_changes):
            location = url if ":" in url else (directory / url).resolve().as_uri()
            return UpdateSource("git", location, ref or upstream.removeprefix("refs/heads/"), bool(ref))
        if ref:
            return UpdateSource("git", directory.as_uri(), ref, is_explicit=True)
    if ref or is_checkout:
        raise UsageError(t"{directory} has no git remote to update from. Add a git URL to the command.")
    return UpdateSource("directory", str(directory))


def get_installed_commit(installation: Installation, runner: ProgramRunner) -> str:
    if installation.checkout:
        return runner.run_git(installation.checkout, "rev-parse", "HEAD", check=False)
    return str(installation.origin.get("vcs_info", {}).get("commit_id", ""))


def fetch_version(source: UpdateSource, builder: EnvironmentBuilder, directory: Path) -> FetchedVersion:
    """Fetch what `source` offers into the new directory `directory`, without its dependencies."""
    installation = builder.installation
    if source.kind == "git":
        return _fetch_commit(source, installation, builder.runner, directory)
    if installation.checkout:
        raise UsageError(t"Talaria runs from the checkout {installation.checkout}, so give a git URL or a ref.")
    requirement = source.location or DISTRIBUTION_NAME + (f"=={source.ref}" if source.ref else "")
    builder.unpack_package(requirement, directory)
    number = _read_version_number(directory / "talaria")
    is_older = _parse_number(number) < _parse_number(installation.distribution.version)
    changelog_directory = Path(source.location) if source.kind == "directory" else directory / "talaria"
    return FetchedVersion(
        number,
        commit="",
        requirement=source.location or f"{DISTRIBUTION_NAME}=={number}",
        origin=None,
        is_installed=(is_older and not source.is_explicit) or _has_same_files(directory / "talaria", installation),
        changelog=read_text(changelog_directory / "CHANGELOG.md", ""),
        installed_changelog=installation.read_changelog(),
        build_commit=read_build_commit(str(directory)),
    )


def _fetch_commit(
    source: UpdateSource, installation: Installation, runner: ProgramRunner, directory: Path
) -> FetchedVersion:
    def find_commit(name: str) -> str:
        return runner.run_git(directory, "rev-parse", "--verify", "--quiet", f"{name}^{{commit}}", check=False)

    public_url = re.sub(r"^(https?://)[^/]*@", r"\1", source.location)
    runner.run_program("git", "clone", "--quiet", "--no-checkout", "--", source.location, directory)
    ref = source.ref
    commit = find_commit(f"origin/{ref}") if ref else ""
    if not commit:
        ref = ref if source.is_explicit else ""  # a tag or a commit never advances, so follow the default branch
        commit = find_commit(ref or "HEAD")
    if not commit:
        ref = ref or "HEAD"
        raise UsageError(t"{public_url} has no branch, tag or commit {ref!r}.")
    runner.run_git(directory, "checkout", "--quiet", "--detach", commit)
    runner.run_git(directory, "remote", "set-url", "origin", public_url)
    package_directory = directory / "src" / "talaria"
    installed_commit = get_installed_commit(installation, runner)
    if checkout := installation.checkout:
        runner.run_git(directory, "fetch", "--quiet", str(checkout), "HEAD")
    merge_base = runner.run_git(directory, "merge-base", commit, installed_commit, check=False)
    if installed_commit:
        is_installed = commit == installed_commit or (merge_base == commit and not source.is_explicit)
    else:
        is_installed = _has_same_files(package_directory, installation)
    if checkout and not is_installed and merge_base != installed_commit:
        raise TalariaError(t"{checkout} has commits that the new version lacks. Merge them with git instead.")
    vcs_info = {"vcs": "git", "commit_id": commit} | ({"requested_revision": ref} if ref else {})
    return FetchedVersion(
        _read_version_number(package_directory),
        commit,
        requirement=str(directory),
        origin={"url": public_url, "vcs_info": vcs_info},
        is_installed=is_installed,
        changelog=read_text(directory / "CHANGELOG.md", ""),
        installed_changelog=installation.read_changelog()
        or (installed_commit and runner.run_git(directory, "show", f"{installed_commit}:CHANGELOG.md", check=False)),
    )


def _read_version_number(package_directory: Path) -> str:
    if match := re.search(r'^__version__ = "(.+)"', read_text(package_directory / "version.py", ""), re.MULTILINE):
        return match[1]
    raise UsageError(t"That source holds no version of Talaria that can be installed as an update.")


def _parse_number(number: str) -> list[int]:
    return [int(part) for part in re.findall(r"\d+", number)[:3]]


def _has_same_files(package_directory: Path, installation: Installation) -> bool:
    """Return whether the installed package equals `package_directory`. Many commits share one version number."""

    def read_files(directory: Path) -> dict[Path, bytes]:
        paths = (path for path in directory.rglob("*") if path.is_file() and path.suffix not in (".pyc", ".md"))
        return {path.relative_to(directory): path.read_bytes() for path in paths}

    return read_files(package_directory) == read_files(installation.site_packages / "talaria")
