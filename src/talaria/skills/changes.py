"""Changes to a home's skills. Each change is scanned, shown as a diff, recorded and reversible."""

import asyncio
import re
import shutil
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec.structs import replace

from talaria.core.errors import NotFoundError, TalariaError, UsageError
from talaria.core.i18n import join_messages
from talaria.core.text import format_suggestion
from talaria.skills import directory
from talaria.skills.dependents import list_removal_warnings
from talaria.skills.directory import SkillFiles
from talaria.skills.format import CHECK_FILE, Skill, normalize_name, validate_new_name
from talaria.skills.library import SkillLibrary
from talaria.skills.ranking import compute_similarity
from talaria.skills.rendering import describe_stored_text
from talaria.skills.security_scan import scan_files
from talaria.store.skills import SkillChange

if TYPE_CHECKING:
    from talaria.runtime.runtime import Runtime

MAX_PENDING_CHANGES = 50
_PURPOSE_SIMILARITY_THRESHOLD = 0.6
_STEPS_SIMILARITY_THRESHOLD = 0.75
_CHECK_SECTION = re.compile(  # a heading, optionally numbered, with a non-empty section
    r"^(#+)[ *\d.)]*(check|verif|how to (check|verify)|(как )?провер|检查|验证).*\n(\s*\1#.*\n)?\s*[^#\s]", re.I | re.M
)


@contextmanager
def _translate_write_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise TalariaError(t"Cannot change {error.filename or path}: {error.strerror}.") from None


@asynccontextmanager
async def _stage_files(path: Path, files: SkillFiles) -> AsyncIterator[Path]:
    """Stage `files` for the skill at `path` in a thread. Yield their directory, and remove it if it is unused."""
    with _translate_write_errors(path):
        staging_path = await asyncio.to_thread(directory.stage_files, path, files)
    try:
        yield staging_path
    finally:
        shutil.rmtree(staging_path, ignore_errors=True)


class SkillChangeManager:
    """Proposes, approves, applies and rolls back changes to the skills in the home."""

    def __init__(self, runtime: Runtime, library: SkillLibrary) -> None:
        self._runtime = runtime
        self._library = library
        self._records = library.records
        self._root = runtime.home.skills
        self.install_lock = asyncio.Lock()  # held from reading a skill's files until they are replaced in a thread

    def list_pending(self) -> list[SkillChange]:
        return self._records.find_changes(state="pending")

    def list_applied(self, name: str | None = None) -> list[SkillChange]:
        """Return the applied changes, oldest first, optionally only for the skill `name`."""
        applied = self._records.find_changes(name=name and normalize_name(name), state="applied")
        return sorted(applied, key=lambda change: change.at)

    def get(self, reference: int | str) -> SkillChange:
        """Return the change whose ID is `reference`, or the pending change of the skill with that name."""
        reference = str(reference).lstrip("#")
        if re.fullmatch(r"[0-9]{1,12}", reference):
            matches = self._records.find_changes(id=int(reference))
        else:
            matches = self._records.find_changes(name=normalize_name(reference), state="pending")
        if not matches and reference.isdecimal():
            raise NotFoundError(
                t"There is no change {reference}. A newer proposal may have replaced it: see `/skills pending`."
            )
        if len(matches) != 1:
            pending_list = ", ".join(f"{change.id} ({change.name})" for change in self.list_pending()) or t"none"
            raise NotFoundError(t"{reference!r} does not identify exactly one change. Pending: {pending_list}.")
        return matches[0]

    def get_snapshots(self, reference: int | str) -> tuple[SkillFiles, SkillFiles]:
        """Return the skill's files before and after the change."""
        return self._records.get_change_files(self.get(reference).id)

    def format_diff(self, reference: int | str) -> str:
        return directory.format_diff(*self._get_compared_files(reference)) or self._format_fact(reference)

    async def format_diff_in_thread(self, reference: int | str) -> str:
        diff = await asyncio.to_thread(directory.format_diff, *self._get_compared_files(reference))
        return diff or self._format_fact(reference)

    def _format_fact(self, reference: int | str) -> str:
        change = self.get(reference)
        return f"+{change.reason}" if change.action == "fact" else ""

    def _get_compared_files(self, reference: int | str) -> tuple[SkillFiles, SkillFiles]:
        change = self.get(reference)
        if change.action == "fact":
            return {}, {}
        before, after = self._records.get_change_files(change.id)
        if change.state == "pending" and not before and (original := self._find_external_skill(change.name)):
            before = directory.read_files(Path(original.path))
        return before, after

    def attach_evaluation(self, reference: int | str, evaluation: str) -> SkillChange:
        """Store the result of an evaluation, to be displayed with the change."""
        return self._records.save_change(replace(self.get(reference), evaluation=evaluation))

    def get_relative_path(self, name: str) -> str:
        """Return the current or future directory of the skill `name`, relative to the home's skills/."""
        if home_skills := self._find_home_skills(name):
            return str(Path(home_skills[0].path).relative_to(self._root))
        if (self._root / name).is_dir() and any((self._root / name).iterdir()):
            raise UsageError(t"{self._root / name} holds something else. Choose another name, or move it.")
        return name

    def read_current_files(self, name: str) -> SkillFiles:
        return directory.read_files(self._root / self.get_relative_path(name))

    def read_files_for_edit(self, name: str) -> SkillFiles:
        """Return the files that an edit starts from: the pending proposal, or else the skill from any source."""
        if proposals := self._list_pending_proposals(name):
            return self._records.get_change_files(proposals[-1].id)[1]
        return self.read_current_files(name) or directory.read_files(Path(self._library.get(name).path))

    def propose_change(self, change: SkillChange, after: SkillFiles) -> SkillChange:
        """Store a model's `change` as pending, replacing its earlier proposals for the same skill.

        `after` is the skill's content after the change. Raises `UsageError` with what the model must fix.
        """
        name = change.name
        is_fact = change.action == "fact"
        relative_path = "" if is_fact else self.get_relative_path(name)
        before = {} if is_fact else self.read_current_files(name)
        earlier_proposals = [] if is_fact else self._list_pending_proposals(name)
        if not before:  # a new skill may specify a category
            relative_path = change.folder or next((proposal.folder for proposal in earlier_proposals), relative_path)
            parents = (self._root / relative_path).parents[: relative_path.count("/")]
            if any(directory.read_metadata_files(parent) for parent in parents if parent.is_dir()):
                raise UsageError(t"{relative_path} would be inside another skill. Choose another category.")
        if len(self.list_pending()) - len(earlier_proposals) >= MAX_PENDING_CHANGES:
            raise UsageError(t"{MAX_PENDING_CHANGES} changes already wait in /skills pending.")
        if not is_fact and directory.compute_digest(before) == directory.compute_digest(after):
            raise UsageError(t"That leaves {name} as it is.")
        scanned_files = {"the fact": change.reason.encode()} if is_fact else after
        findings = scan_files(scanned_files, before, self._runtime.secrets.mask_text)
        errors = [
            finding.text
            for finding in findings
            if finding.kind != "danger" and not (is_fact and finding.kind == "one-off")
        ]
        if is_fact and any(
            compute_similarity(change.reason, previous.reason) > _STEPS_SIMILARITY_THRESHOLD
            for previous in self._records.find_changes(name=name)
        ):
            errors.append("the same fact was proposed before")
        if after:
            errors += self._validate_proposal(name, after, is_new=not before)
        if errors:
            reasons = join_messages("; ", map(describe_stored_text, errors))
            raise UsageError(t"Not proposed: {reasons}.")
        warnings = [*change.warnings, *(finding.text for finding in findings if finding.kind == "danger")]
        if not is_fact and not before and (original := self._find_external_skill(name)):
            warnings.append(f"this copy in the home will be used in place of {original.path}")
        warnings += (warning for proposal in earlier_proposals for warning in proposal.warnings)
        if is_fact:
            action = "fact"
        elif not after:
            action = "remove"
            warnings += list_removal_warnings(self._runtime, name)
        else:
            action = "edit" if before else "create"
        change = replace(change, action=action, folder=relative_path, warnings=tuple(dict.fromkeys(warnings)))
        # The change gets a new ID, so that approving an earlier diff cannot apply text that was never shown.
        with self._runtime.db.transaction():
            for proposal in earlier_proposals:
                self._records.delete_change(proposal.id)
            return self._records.add_change(change, (before, after))

    def queue_change(self, change: SkillChange, after: SkillFiles) -> SkillChange:
        """Store an owner's `change` as pending, such as an update that would overwrite their edits."""
        for pending_change in self._records.find_changes(name=change.name, state="pending"):
            if pending_change.action == change.action:
                self._records.delete_change(pending_change.id)
        return self._records.add_change(
            replace(change, folder=self.get_relative_path(change.name)), (self.read_current_files(change.name), after)
        )

    def apply_change(self, change: SkillChange, after: SkillFiles, staging_path: Path | None = None) -> SkillChange:
        """Record and apply a change that the owner requested. `staging_path` already holds `after`, if it is given."""
        relative_path = change.folder or self.get_relative_path(change.name)
        path = self._root / relative_path
        with self._runtime.db.transaction(durable=True):
            before = directory.read_files(path)
            change = self._records.add_change(replace(change, state="applied", folder=relative_path), (before, after))
            self._write_files(path, after, staging_path)
        return change

    async def stage_and_apply_change(self, change: SkillChange, after: SkillFiles) -> SkillChange:
        """Like `apply_change`, but only the final renaming blocks the event loop."""
        change = replace(change, folder=change.folder or self.get_relative_path(change.name))
        async with _stage_files(self._root / change.folder, after) as staging_path:
            return self.apply_change(change, after, staging_path)

    async def apply_change_in_thread(self, change: SkillChange, before: SkillFiles, after: SkillFiles) -> None:
        """Like `apply_change`, but write the files in a thread. Read `before` and call this under `install_lock`.

        The change is recorded first, so that a crash cannot lose `before`.
        """
        relative_path = self.get_relative_path(change.name)
        with self._runtime.db.transaction(durable=True):
            change = self._records.add_change(replace(change, state="applied", folder=relative_path), (before, after))
        try:
            await asyncio.to_thread(self._write_files, self._root / relative_path, after)
        except TalariaError:
            self._records.delete_change(change.id)
            raise

    async def approve_change(self, reference: int | str) -> SkillChange:
        change = self._require_pending(reference)
        if change.action == "fact":
            from talaria.memory.service import MemoryService
            from talaria.store.facts import FactSource

            MemoryService.of(self._runtime).require_enabled()
            conversation = self._runtime.conversations.find(change.conversation)
            origin = FactSource("review", conversation=conversation.id if conversation else None)
            MemoryService.of(self._runtime).get_fact_manager().add(change.reason, "user", origin)
            return self._records.save_change(replace(change, state="applied", at=time.time()))
        path = self._root / change.folder
        before, after = self._records.get_change_files(change.id)
        async with _stage_files(path, after) as staging_path:
            with self._runtime.db.transaction(durable=True):
                change = self._require_pending(change.id)
                if directory.compute_digest(directory.read_files(path)) != directory.compute_digest(before):
                    raise UsageError(t"{change.name} has changed since this diff was made. Reject it and ask again.")
                change = self._records.save_change(replace(change, state="applied", at=time.time()))
                self._write_files(path, after, staging_path)
        return change

    def reject_change(self, reference: int | str) -> SkillChange:
        return self._records.save_change(replace(self._require_pending(reference), state="rejected"))

    def find_rollback_target(self, name: str, change_id: int | None = None) -> SkillChange:
        """Return the change `change_id` of the skill `name`, or else its latest change that is still in effect.

        Rollbacks and the changes that they reverted are skipped, so repeated rollbacks go further back.
        """
        history = [
            change for change in self.list_applied(name) if change_id in (None, change.id) and change.action != "fact"
        ]
        if not history:
            raise NotFoundError(t"No such change to {name} is recorded. `skills history {name}` lists them.")
        if change_id or history[-1].action != "rollback":
            return history[-1]
        restored_files = None  # while set, changes are skipped up to the one that replaced these files
        for change in reversed(history):
            before, after = self._records.get_change_files(change.id)
            if restored_files is not None:
                restored_files = None if before == restored_files else restored_files
            elif change.action == "rollback":
                restored_files = after
            elif before:
                return change
            else:
                break
        raise UsageError(t"{name} has no earlier version. Its history lists the versions that can be restored.")

    async def roll_back(self, name: str, change_id: int | None = None) -> SkillChange:
        """Restore the skill `name` to its state before the change that `find_rollback_target` returns."""
        target = self.find_rollback_target(name, change_id)
        rollback = SkillChange(
            name=target.name, action="rollback", reason=f"to before change {target.id}", folder=target.folder
        )
        return await self.stage_and_apply_change(rollback, self._records.get_change_files(target.id)[0])

    def remove_skill(self, name: str, workspace: Path | None = None, *, purge: bool = False) -> None:
        """Remove every copy of `name` in the home. Raise an error if a copy remains in another source."""
        name = normalize_name(name)
        skills = self._library.list_skills(workspace)
        home_skills = self._find_home_skills(name)
        external_skills = [candidate for candidate in skills if candidate.name == name and candidate.source != "home"]
        if not home_skills and not external_skills and not (purge and self.list_applied(name)):
            if original := self._find_external_skill(name):
                raise NotFoundError(
                    t"{original.name} is built in, and not enabled. skills.disabled hides it from search."
                )
            if misplaced := next((candidate for candidate in skills if candidate.name == name), None):
                raise NotFoundError(t"{misplaced.path} is a file, not an installed skill. Delete it there.")
            raise NotFoundError(
                t"No skill {name!r} is installed. {format_suggestion(name, (candidate.name for candidate in skills))}"
            )
        for skill in home_skills:
            path = Path(skill.path)
            if path == self._root:
                raise UsageError(t"{name} is the directory {path} itself. Move its files into a subdirectory.")
            if purge:
                self._write_files(path, {})
                continue
            try:
                self.apply_change(SkillChange(name=name, action="remove", folder=str(path.relative_to(self._root))), {})
            except UsageError as error:
                raise UsageError(t"{error} No copy can be kept; --purge removes it permanently.") from None
        for change in self._records.find_changes(name=name, state="pending"):
            self.reject_change(change.id)
        if purge:
            self._records.delete_history(name)
        if not external_skills:
            self._library.set_disabled(name, False)
        if external_skills:
            path_text = external_skills[0].path
            error_message = (
                t"{name} is in {path_text}, which Talaria does not change. "
                t"Delete it there, or name it in skills.disabled."
            )
            raise TalariaError(t"The home copy was removed, but {error_message}" if home_skills else error_message)

    def _write_files(self, path: Path, files: SkillFiles, staging_path: Path | None = None) -> None:
        with _translate_write_errors(path):
            directory.replace_files(path, files, staging_path)

    def _find_home_skills(self, name: str) -> list[Skill]:
        home_skills = (skill for skill in self._library.list_skills() if skill.name == name and skill.source == "home")
        return sorted(
            (skill for skill in home_skills if Path(skill.path).is_dir()), key=lambda skill: bool(skill.error)
        )

    def _find_external_skill(self, name: str) -> Skill | None:
        """Return the shared or built-in skill that a home skill named `name` would shadow."""
        skills = (entry.skill for entry in self._library.list_usable(include_catalog=True))
        return next((skill for skill in skills if skill.name == name and skill.source != "home"), None)

    def _require_pending(self, reference: int | str) -> SkillChange:
        change = self.get(reference)
        if change.state == "applied":
            raise UsageError(t"Change {change.id} was already applied.")
        if change.state == "rejected":
            raise UsageError(t"Change {change.id} was already rejected.")
        return change

    def _list_pending_proposals(self, name: str) -> list[SkillChange]:
        pending_changes = self._records.find_changes(name=name, state="pending")
        return [change for change in pending_changes if change.author != "owner" and change.action != "fact"]

    def _validate_proposal(self, name: str, files: SkillFiles, *, is_new: bool) -> list[str]:
        """Return the errors in `files`. A new skill needs a check, and must not duplicate another skill."""
        skill = directory.parse_skill(files, name)
        body = directory.get_instructions(files)
        check_tasks = directory.parse_check_tasks(files)
        errors = [] if skill.name == name else [f"its front matter names it {skill.name}, not {name}"]
        usable_skills = {entry.skill.name: entry.skill for entry in self._library.list_usable(include_catalog=True)}
        if not is_new or name in usable_skills:
            return errors
        validate_new_name(name)
        if not check_tasks and not _CHECK_SECTION.search(body):
            errors.append(f"it needs a '## Check' section, or {CHECK_FILE}: the outside sign that shows it worked")
        other_skills = [
            (usable_skill.name, usable_skill.description, "")
            for usable_skill in usable_skills.values()
            if usable_skill.source != "catalogue"
        ]
        for change in self.list_pending():
            if change.name != name and (other_files := self._records.get_change_files(change.id)[1]):
                other_skills.append(
                    (
                        change.name,
                        directory.parse_skill(other_files, change.name).description,
                        directory.get_instructions(other_files),
                    )
                )
        for other_name, description, steps in other_skills:
            similarity = compute_similarity(f"{name} {skill.description}", f"{other_name} {description}")
            if similarity > _PURPOSE_SIMILARITY_THRESHOLD / 3 and other_name in usable_skills:
                steps = directory.get_instructions(directory.read_metadata_files(Path(usable_skills[other_name].path)))
            if similarity >= _PURPOSE_SIMILARITY_THRESHOLD or (
                steps and compute_similarity(body, steps) >= _STEPS_SIMILARITY_THRESHOLD
            ):
                return [*errors, f"it overlaps {other_name}; patch that skill instead"]
        return errors
