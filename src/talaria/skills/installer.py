"""Installs, updates, searches and publishes skills. An installed skill records its source, version and digest."""

import asyncio
import os
import re
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec
from msgspec.structs import replace

from talaria.core.errors import NotFoundError, TalariaError, UsageError
from talaria.core.i18n import join_messages
from talaria.core.text import format_suggestion
from talaria.skills import directory
from talaria.skills.directory import ORIGIN_FILE, SkillFiles
from talaria.skills.fetcher import SkillFetcher, parse_fetched_skill, resolve_source
from talaria.skills.format import SKILL_NAME, Skill, normalize_name, validate_new_name
from talaria.skills.library import CATALOG_DIRECTORY
from talaria.skills.origin import SkillOrigin, describe_origin, strip_credentials
from talaria.skills.ranking import build_index_terms, rank_documents
from talaria.skills.references import parse_reference
from talaria.skills.registry import (
    INDEX_FILE,
    RegistryIndex,
    SkillRelease,
    is_git_source,
    open_registry,
    parse_index,
    run_git,
)
from talaria.skills.rendering import describe_stored_text
from talaria.skills.security_scan import scan_files
from talaria.store.skills import SkillChange
from talaria.util.files import read_text

if TYPE_CHECKING:
    from talaria.runtime.runtime import Runtime
    from talaria.skills.changes import SkillChangeManager
    from talaria.skills.library import SkillLibrary

_VERDICT_WARNINGS = {  # untranslated: stored, and translated by `describe_stored_text`
    "suspicious": "ClawHub marks it as suspicious",
    "unverified": "ClawHub has not verified this version",
}


class SkillInstaller:
    def __init__(
        self, runtime: Runtime, library: SkillLibrary, changes: SkillChangeManager, fetcher: SkillFetcher
    ) -> None:
        self._runtime = runtime
        self._library = library
        self._changes = changes
        self._fetcher = fetcher

    def enable_skill(self, name: str) -> SkillChange:
        """Reverse `skills disable`, or copy a skill from the built-in catalog into the home."""
        name = normalize_name(name)
        if name in map(normalize_name, self._runtime.settings.skills.disabled):
            raise UsageError(t"{name} is in skills.disabled. Take it out of that setting.")
        if name in self._library.get_disabled_names():
            self._library.set_disabled(name, False)
            if not any(
                skill.name == name and skill.source == "catalogue"
                for skill in self._library.list_skills(include_catalog=True)
            ):
                return SkillChange(name=name, state="applied", action="enable")  # not recorded: no file changed
        if self._changes.read_current_files(name):
            raise TalariaError(t"{name} is in the home already, so it is enabled.")
        return self._install_files(*self._fetcher.fetch_from_catalog(name), force=False)

    async def install_skill(
        self, source: str, *, ref: str = "", path: str = "", registry: str = "", force: bool = False
    ) -> SkillChange:
        """Install from `source`: a path, a git URL, a reference that `parse_reference` accepts, or `name[@version]`.

        `force` accepts the scan's findings, and replaces an installed skill of the same name.
        """
        is_local = os.path.lexists(source)  # a relative path wins over OWNER/REPOSITORY
        if not is_local and (reference := parse_reference(self._runtime.settings.skills.hubs, source, ref, path)):
            origin = reference.origin
        elif is_git_source(source) or (ref and Path(source, ".git").exists()):
            origin = SkillOrigin("git", resolve_source(source), path, ref)
        elif not registry and Path(source).expanduser().exists():
            origin = SkillOrigin("path", resolve_source(source), path)
        else:
            origin = self.resolve_name(source, ref, registry)
        if (ref and not origin.ref) or (path and origin.path != path) or (registry and origin.kind != "registry"):
            raise UsageError(t"--ref, --path or --registry does nothing for a source of the kind {origin.kind!r}.")
        return self._install_files(*await self._fetcher.fetch_skill(origin), force=force)

    def resolve_name(self, source: str, ref: str = "", registry: str = "") -> SkillOrigin:
        """Return the origin of `name[@version]` in the catalog or a registry."""
        name, _, version = source.partition("@")
        if not SKILL_NAME.fullmatch(name):
            raise NotFoundError(t"{source} is not a directory, a git URL or a skill name.")
        if (CATALOG_DIRECTORY / name).is_dir() and not (registry or version):
            return SkillOrigin("catalogue", path=name)
        return SkillOrigin("registry", registry and resolve_source(registry), name, version or ref)

    async def prepare_installation(self, files: SkillFiles, origin: SkillOrigin) -> tuple[SkillChange, SkillFiles]:
        """Return the scanned change that installs the fetched `files`, and the files to write. Nothing is stored."""
        name = parse_fetched_skill(files, origin).name
        warnings = await asyncio.to_thread(self._scan_for_warnings, files, {}, origin)
        if current_files := self._changes.read_current_files(name):
            if directory.compute_digest(current_files) == origin.digest:
                raise UsageError(t"{name} is already installed, with the same files.")
            warnings.append("it replaces the installed skill of the same name")
        change = SkillChange(name=name, action="install", reason=str(describe_origin(origin)), warnings=tuple(warnings))
        return change, _add_origin_file(files, origin)

    def read_origin(self, name: str) -> SkillOrigin | None:
        path = self._runtime.home.skills / self._changes.get_relative_path(name) / ORIGIN_FILE
        try:
            return msgspec.json.decode(text, type=SkillOrigin) if (text := read_text(path, "")) else None
        except msgspec.DecodeError as error:
            raise UsageError(t"{path} is damaged: {error}") from None

    def list_updatable(self) -> list[str]:
        """Return the names of the home's skills that have an origin file. A removed skill is never updated."""
        return [
            skill.name
            for skill in self._library.list_skills()
            if skill.source == "home" and not skill.from_marketplace and Path(skill.path, ORIGIN_FILE).exists()
        ]

    async def update_skill(self, name: str) -> SkillChange | None:
        """Update `name` from its origin, and return the change, or None if the skill is up to date.

        The change stays pending if it would overwrite local edits, changes permissions or has scan findings.
        """
        if not (update := await self.prepare_update(name)):
            return None
        return self._changes.queue_change(*update) if update[0].warnings else self._changes.apply_change(*update)

    async def prepare_update(self, name: str) -> tuple[SkillChange, SkillFiles] | None:
        """Fetch `name` from its origin, and return the change and the files to write, or None if it is up to date."""
        name = normalize_name(name)
        if not (SKILL_NAME.fullmatch(name) and (installed_origin := self.read_origin(name))):
            raise NotFoundError(
                t"{name} was not installed from a source. {format_suggestion(name, self.list_updatable())}"
            )
        files, origin = await self._fetcher.fetch_skill(installed_origin)
        if origin.digest == installed_origin.digest or not (current_files := self._changes.read_current_files(name)):
            return None
        if (new_name := parse_fetched_skill(files, origin).name) != name:
            raise UsageError(t"The source of {name} now contains {new_name}. Install that separately.")
        warnings = await asyncio.to_thread(self._scan_for_warnings, files, current_files, origin)
        if directory.compute_digest(current_files) != installed_origin.digest:
            warnings.append("it overwrites your own edits")
        old_manifest = directory.parse_manifest(current_files)
        new_manifest = directory.parse_manifest(files)
        if new_manifest and (
            not old_manifest
            or (old_manifest.permissions, old_manifest.secrets) != (new_manifest.permissions, new_manifest.secrets)
        ):
            warnings.append("it asks for other permissions or secrets")
        change = SkillChange(name=name, action="update", reason=str(describe_origin(origin)), warnings=tuple(warnings))
        return change, _add_origin_file(files, origin)

    async def search_registries(self, query: str, registry: str = "") -> list[SkillRelease]:
        """Return the newest release of each skill that matches `query`."""
        newest: dict[str, SkillRelease] = {}
        for location in self._fetcher.list_registries(registry and resolve_source(registry))[::-1]:
            with tempfile.TemporaryDirectory() as temp_directory:
                releases, _ = await open_registry(self._runtime, location, Path(temp_directory, "registry"))
            newest |= {release.name: release for release in sorted(releases, key=lambda release: release.sort_key)}
        candidates = list(newest.values())
        documents = [build_index_terms(Skill(release.name, release.description)) for release in candidates]
        return [candidates[index] for index in rank_documents(query, documents)[:20]]

    async def publish_skill(self, name: str, registry: str = "") -> SkillRelease:
        """Commit the skill `name` to a git registry, and push. A published version is immutable."""
        skill = self._library.get(name)
        registries = self._fetcher.list_registries(registry and resolve_source(registry))
        if len(registries) != 1:
            raise UsageError(t"Name the git registry with --registry.")
        files = {
            file_name: data
            for file_name, data in directory.read_files(Path(skill.path)).items()
            if not Path(file_name).name.startswith(".")
        }
        validate_new_name(skill.name)
        if not re.fullmatch(r"\d[\w.+-]{0,40}", skill.version):
            raise UsageError(t"Give {skill.name} a version, such as `version: 1.0.0`, in its front matter.")
        if secrets := [
            finding.text
            for finding in scan_files(files, {}, self._runtime.secrets.mask_text)
            if finding.kind == "secret"
        ]:
            raise TalariaError(t"Not published: {'; '.join(secrets)}.")
        release_path = f"skills/{skill.name}/{skill.version}"
        release = SkillRelease(
            skill.name, skill.version, skill.description, release_path, digest=directory.compute_digest(files)
        )
        with tempfile.TemporaryDirectory() as temp_directory:
            clone = Path(temp_directory)
            await run_git(self._runtime, clone, "clone", "-q", "--template=", "--", registries[0], ".")
            index_path = directory.resolve_inside(clone, INDEX_FILE)
            releases = parse_index(read_text(index_path, '{"skills": []}'), registries[0])
            if any((published.name, published.version) == (skill.name, skill.version) for published in releases):
                raise TalariaError(t"{skill.name} {skill.version} is already published. Raise its version.")
            directory.replace_files(directory.resolve_inside(clone, release_path), files)
            index_path.write_bytes(
                msgspec.json.format(msgspec.json.encode(RegistryIndex([*releases, release]))) + b"\n"
            )
            await run_git(self._runtime, clone, "add", "-Af")
            await run_git(self._runtime, clone, "commit", "-qm", f"Publish {skill.name} {skill.version}")
            await run_git(self._runtime, clone, "push", "-q", "origin", "HEAD")
        return release

    def _install_files(self, files: SkillFiles, origin: SkillOrigin, *, force: bool) -> SkillChange:
        skill = parse_fetched_skill(files, origin)
        if self._changes.read_current_files(skill.name) and not force:
            raise TalariaError(t"{skill.name} is installed. Use `skills update`, or --force to replace it.")
        if (warnings := self._scan_for_warnings(files, {}, origin)) and not force:
            warning_list = join_messages(
                "", (join_messages("", ["\n- ", describe_stored_text(text)]) for text in warnings)
            )
            raise TalariaError(
                t"{skill.name} was not installed. The scan found:{warning_list}\nPass --force to accept that."
            )
        change = SkillChange(
            name=skill.name, action="install", reason=str(describe_origin(origin)), warnings=tuple(warnings)
        )
        return self._changes.apply_change(change, _add_origin_file(files, origin))

    def _scan_for_warnings(self, files: SkillFiles, before: SkillFiles, origin: SkillOrigin) -> list[str]:
        findings = scan_files(files, before, self._runtime.secrets.mask_text)
        warnings = [finding.text for finding in findings if finding.kind != "one-off"]
        return [_VERDICT_WARNINGS[origin.verdict], *warnings] if origin.verdict else warnings


def _add_origin_file(files: SkillFiles, origin: SkillOrigin) -> SkillFiles:
    return files | {ORIGIN_FILE: msgspec.json.encode(replace(origin, source=strip_credentials(origin.source)))}
