"""Reads a skill's files from its origin, and pins them by commit and digest."""

import asyncio
import re
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from msgspec.structs import replace

from talaria.core.errors import NotFoundError, TalariaError, UsageError
from talaria.core.text import format_suggestion
from talaria.skills import directory, unpack
from talaria.skills.directory import ORIGIN_FILE, SkillFiles
from talaria.skills.format import SKILL_FILE, Skill
from talaria.skills.hubs import clawhub, well_known
from talaria.skills.library import CATALOG_DIRECTORY
from talaria.skills.origin import SkillOrigin, describe_url
from talaria.skills.references import require_hub_url
from talaria.skills.registry import GitCommandError, SkillRelease, checkout_commit, is_git_source, open_registry
from talaria.skills.selection import read_linked_files, select_skill_directory
from talaria.skills.transport import SkillTransport

if TYPE_CHECKING:
    from talaria.runtime.runtime import Runtime

type FetchedSkill = tuple[SkillFiles, SkillOrigin]

_POSSIBLE_SITE_URL = re.compile(r"https?://(?!(?:www\.)?github\.com/).+(?<!\.git)")


class SkillFetcher:
    def __init__(self, runtime: Runtime, transport: SkillTransport | None = None) -> None:
        self._runtime = runtime
        self._transport = transport or SkillTransport(runtime)

    def list_registries(self, registry: str) -> list[str]:
        configured = self._runtime.settings.skills.registries
        return (
            [registry] if registry else [resolve_source(location, self._runtime.home.path) for location in configured]
        )

    def fetch_from_catalog(self, name: str) -> FetchedSkill:
        names = sorted(path.name for path in CATALOG_DIRECTORY.iterdir())
        if name not in names:
            raise NotFoundError(t"The catalogue has no skill {name!r}. {format_suggestion(name, names)}")
        return _read_single_skill(CATALOG_DIRECTORY, SkillOrigin("catalogue", path=name), name)

    async def fetch_skill(self, origin: SkillOrigin) -> FetchedSkill:
        if origin.kind == "catalogue":
            return self.fetch_from_catalog(origin.path)
        if origin.kind == "marketplace":
            raise UsageError(t"A skill from the marketplace is updated on the Marketplace page of its server.")
        if origin.kind == "registry":
            return await self._fetch_from_registries(origin)
        # After a cancellation, a thread may still write to the directory.
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as temp_directory:
            root = Path(temp_directory, "skill")
            match origin.kind:
                case "path":
                    root = await asyncio.to_thread(unpack.unpack_source, Path(origin.source), root)
                    return await asyncio.to_thread(_read_single_skill, root, origin, origin.path)
                case "git":
                    return await self._fetch_repository_or_site(origin, root)
                case "url":
                    return await self._fetch_file(origin, root)
                case "clawhub":
                    return await self._fetch_from_clawhub(origin, root)
                case "well-known":
                    return await self._fetch_from_site(origin, root)

    async def _fetch_from_registries(self, origin: SkillOrigin) -> FetchedSkill:
        for registry in self.list_registries(origin.source):
            with tempfile.TemporaryDirectory() as temp_directory:
                releases, root = await open_registry(self._runtime, registry, Path(temp_directory, "registry"))
                if matches := [release for release in releases if release.name == origin.path]:
                    return await self._fetch_release(
                        matches, root, replace(origin, source=registry), Path(temp_directory)
                    )
        if not self.list_registries(origin.source):
            raise NotFoundError(
                t"The catalogue has no {origin.path!r}, and neither --registry nor skills.registries is set. "
                t"`skills search-hubs {origin.path}` searches the public hubs."
            )
        raise NotFoundError(t"Neither the catalogue nor a registry has {origin.path!r}. Try `skills search`.")

    async def _fetch_repository_or_site(self, origin: SkillOrigin, root: Path) -> FetchedSkill:
        """Fetch a repository. A link that git cannot read may be a site with a `.well-known` index."""
        try:
            commit = await self._check_out_repository(origin.source, origin.ref, root)
        except GitCommandError as git_error:
            is_on_github = origin.source.startswith(f"{self._runtime.settings.skills.hubs.github.rstrip('/')}/")
            if origin.ref or origin.commit or is_on_github or not _POSSIBLE_SITE_URL.fullmatch(origin.source):
                raise
            try:
                index = await well_known.read_index(self._transport, origin.source)
            except TalariaError:
                raise git_error from None
            return await self._fetch_index_entry(index, origin, root.with_name("site"))
        return await asyncio.to_thread(_read_single_skill, root, replace(origin, commit=commit), origin.path)

    async def _check_out_repository(self, url: str, ref: str, root: Path) -> str:
        return await checkout_commit(self._runtime, url, ref, root, await self._transport.authorize_repository(url))

    async def _fetch_file(self, origin: SkillOrigin, root: Path) -> FetchedSkill:
        data = (await self._transport.download_url(origin.source)).require_success()
        if re.match(rb"(?i)(\xef\xbb\xbf)?\s*<(!doctype html|html)", data):
            raise UsageError(t"{describe_url(origin.source)} is a web page. Give the link to the raw file.")
        if urlsplit(origin.source).path.lower().endswith(".md"):
            directory.replace_files(root, {SKILL_FILE: data})
        else:
            await asyncio.to_thread(unpack.extract_archive, data, root, describe_url(origin.source))
        return await asyncio.to_thread(_read_single_skill, root, origin, origin.path)

    async def _fetch_from_clawhub(self, origin: SkillOrigin, root: Path) -> FetchedSkill:
        content, origin = await clawhub.download_release(self._transport, origin)
        path = commit = ""
        if isinstance(content, bytes):
            await asyncio.to_thread(unpack.extract_archive, content, root, origin.path)
        elif re.fullmatch(r"\w[\w-]*/\.?\w[\w.-]* [\da-f]{40}", f"{content.repo} {content.commit}"):
            url = f"{require_hub_url(self._runtime.settings.skills.hubs, 'github')}/{content.repo}"
            path, commit = content.path, await self._check_out_repository(url, content.commit, root)
        else:
            raise TalariaError(t"ClawHub gave no valid repository and commit for {origin.path}.")
        files, completed_origin = await asyncio.to_thread(
            _read_single_skill, root, replace(origin, commit=commit), path
        )
        return files, replace(completed_origin, version=origin.version or completed_origin.version)

    async def _fetch_from_site(self, origin: SkillOrigin, root: Path) -> FetchedSkill:
        return await self._fetch_index_entry(await well_known.read_index(self._transport, origin.source), origin, root)

    async def _fetch_index_entry(
        self, index: well_known.WellKnownIndex, origin: SkillOrigin, root: Path
    ) -> FetchedSkill:
        entry = index.select_entry(origin.path, origin.source)
        await well_known.download_entry(self._transport, index.url, entry, root)
        return await asyncio.to_thread(_read_single_skill, root, SkillOrigin("well-known", index.url, entry.name), "")

    async def _fetch_release(
        self, releases: list[SkillRelease], root: Path | None, origin: SkillOrigin, temp_directory: Path
    ) -> FetchedSkill:
        if not (matches := [release for release in releases if origin.ref in ("", release.version)]):
            versions = ", ".join(release.version for release in releases)
            raise NotFoundError(t"{origin.path} has no version {origin.ref}: {versions}.")
        release = max(matches, key=lambda release: release.sort_key)
        if release.git or root is None:
            root = temp_directory / "skill"
            commit = await checkout_commit(self._runtime, release.git, release.ref, root)
            origin = replace(origin, commit=commit)
        files, origin = await asyncio.to_thread(_read_single_skill, root, origin, release.path)
        if release.digest not in ("", origin.digest) or parse_fetched_skill(files, origin).name != release.name:
            raise TalariaError(t"The files of {release.name} {release.version} do not match the registry's index.")
        return files, replace(origin, version=release.version)


def resolve_source(source: str, base: Path | None = None) -> str:
    """Return `source` unchanged if it is a URL, or else as an absolute path."""
    is_remote = "://" in source or (is_git_source(source) and not Path(source).exists())
    return source if is_remote else str(((base or Path()) / Path(source).expanduser()).resolve())


def _read_single_skill(root: Path, origin: SkillOrigin, path: str) -> FetchedSkill:
    """Return the files and the completed origin of the skill that `path` selects under `root`."""
    root = root.resolve()
    skill_directory = select_skill_directory(root, path, describe_url(origin.source))
    if origin.kind in ("git", "path") and skill_directory != root:
        origin = replace(origin, path=str(skill_directory.relative_to(root)))
    files = read_linked_files(skill_directory, root)
    files.pop(ORIGIN_FILE, None)
    directory.parse_check_tasks(files)  # only to validate them
    directory.check_module(skill_directory, files)
    return files, replace(
        origin, digest=directory.compute_digest(files), version=parse_fetched_skill(files, origin).version
    )


def parse_fetched_skill(files: SkillFiles, origin: SkillOrigin) -> Skill:
    source_path = re.sub(
        r"(?i)/skill\.md$|\.(git|md|zip|skill|tar\.gz|tgz)$", "", origin.path or origin.source.partition("?")[0]
    )
    return directory.parse_skill(files, Path(source_path).name)
