"""Applies the edits of one call. They preserve each file's encoding, line endings, metadata and secrets."""

from dataclasses import replace
from pathlib import Path

import msgspec

from talaria.core.errors import ToolError
from talaria.core.tools import Result
from talaria.policy.grants import apply_needs
from talaria.runtime.scope import Context
from talaria.tools.files.edit_matcher import reject_line_numbers, replace_text
from talaria.tools.files.edit_plan import EditStep
from talaria.tools.files.edit_report import build_edit_result
from talaria.tools.files.encoding import (
    detect_line_ending,
    has_undecoded_bytes,
    normalize_newlines,
    restore_line_endings,
)
from talaria.tools.files.patch_text import PatchSection, apply_hunks
from talaria.tools.files.paths import format_path, get_approved_path, get_taint_source
from talaria.tools.files.replacement import Replacement
from talaria.tools.files.transaction import EditedFile, EditTransaction

_LEGACY_ENCODING_MESSAGE = "The file is not UTF-8. Give its encoding, such as cp1251, gbk or cp1252"
_MAX_REPORTED_FAILURES = 5


class FileEditor:
    def __init__(self, ctx: Context, encoding: str) -> None:
        self._ctx = ctx
        self._secrets = ctx.runtime.secrets
        self._encoding = encoding
        self._transaction = EditTransaction(ctx, encoding)

    def stage_content(self, content: str) -> None:
        """Set the content of the call's approved path, in memory only."""
        self._set_content(self._transaction.load_file(get_approved_path(self._ctx), must_exist=False), content)

    def stage_step(self, step: EditStep) -> None:
        """Apply `step`, in memory only."""
        if isinstance(step.change, Replacement):
            self._apply_replacement(step.path, step.change)
        else:
            self._apply_section(step.path, step.change, step.destination)

    def list_staged_files(self) -> list[EditedFile]:
        return list(self._transaction.files.values())

    def write_content(self, content: str) -> Result:
        """Replace the content of the call's approved path."""
        try:
            self.stage_content(content)
        except (ToolError, UnicodeError) as error:
            raise ToolError(f"Nothing was written. {error}", "arguments") from None
        return self._commit_files(shows_context=False)

    def apply_steps(self, steps: list[EditStep]) -> Result:
        """Apply all `steps` in order, or none. The result of a failure names each step that failed."""
        failures = []
        for number, step in enumerate(steps, 1):
            try:
                self.stage_step(step)
            except (ToolError, UnicodeError) as error:
                label = f"Edit {number} of {len(steps)}, in {format_path(self._ctx.workspace, step.path)}: "
                failures.append(f"{label if len(steps) > 1 else ''}{error}")
                if len(failures) == _MAX_REPORTED_FAILURES:
                    break
        # Both an error and the changed lines quote the files.
        permissions = apply_needs(self._ctx.runtime.policy.get_path_permissions(self._ctx.workspace), self._ctx.needs)
        taint_source = next(filter(None, (get_taint_source(permissions, step.path) for step in steps)), "")
        if not failures:
            return msgspec.structs.replace(self._commit_files(shows_context=True), untrusted=taint_source)
        if len(steps) > 1:
            message = "\n".join(["Nothing was changed. Correct these edits, then send all edits again.", *failures])
        else:
            message = f"Nothing was changed. {failures[0]}"
        if taint_source:
            return Result(message, failed=True, untrusted=taint_source)
        raise ToolError(message, "arguments")

    def _commit_files(self, *, shows_context: bool) -> Result:
        try:
            self._transaction.commit()
        except UnicodeError as error:
            raise ToolError(f"Nothing was written: {error}.", "arguments") from None
        return build_edit_result(self._transaction.files.values(), self._secrets, shows_context=shows_context)

    def _set_content(self, file: EditedFile, content: str) -> None:
        old = file.text or ""
        reject_line_numbers(content, old, min_lines=2)
        if has_undecoded_bytes(old) and not self._encoding and not content.isascii():
            raise ToolError(f"{_LEGACY_ENCODING_MESSAGE}; or utf-8 to convert it.")
        restored = self._secrets.restore_secrets(content, normalize_newlines(old))
        file.text = restore_line_endings(restored, old, detect_line_ending(old))

    def _load_for_update(self, path: Path) -> EditedFile:
        file = self._transaction.load_file(path, must_exist=True)
        if file.text is file.old_text and not file.is_lossless:
            raise ToolError(f"As {file.codec}, other bytes of {file.name} would change too.")
        return file

    def _restore_fragment(self, fragment: str, text: str) -> str:
        """Return `fragment`, a part of an edit of `text`, with its masks replaced by the secrets in `text`."""
        if not fragment.isascii() and has_undecoded_bytes(text):
            raise ToolError(f"{_LEGACY_ENCODING_MESSAGE}.")
        has_masks = self._secrets.find_masks(fragment)
        return self._secrets.restore_secrets(fragment, normalize_newlines(text)) if has_masks else fragment

    def _apply_replacement(self, path: Path, replacement: Replacement) -> None:
        new_string = replacement.new_string or ""
        if not replacement.old_string:
            file = self._transaction.load_file(path, must_exist=False)
            if file.text:
                raise ToolError("old_string may be empty only to create a file, and this one has content.")
            self._set_content(file, new_string)
            return
        file = self._load_for_update(path)
        text = file.text or ""
        new_text, match_count = replace_text(
            text,
            self._restore_fragment(replacement.old_string, text),
            self._restore_fragment(new_string, text),
            replace_all=replacement.replace_all or replacement.expected_count > 1,
            mask=self._secrets.mask_text,
        )
        if replacement.expected_count not in (0, match_count):
            raise ToolError(f"old_string has {match_count} matches, but {replacement.expected_count} were expected.")
        reject_line_numbers(new_string, text, min_lines=1)
        file.text = new_text
        file.replacement_count += match_count

    def _apply_section(self, path: Path, section: PatchSection, destination: Path | None) -> None:
        if section.action == "add":
            file = self._transaction.load_file(path, must_exist=False)
            if file.text:
                raise ToolError(f"{file.name} already exists. Update it, or overwrite it with write_file.")
            self._set_content(file, "".join(hunk.new for hunk in section.hunks))
            return
        if section.action == "delete":
            self._transaction.load_file(path, must_exist=True).text = None
            return
        file = self._load_for_update(path)
        text = file.text or ""
        hunks = [
            replace(hunk, old=self._restore_fragment(hunk.old, text), new=self._restore_fragment(hunk.new, text))
            for hunk in section.hunks
        ]
        file.text = apply_hunks(text, hunks, self._secrets.mask_text) if hunks else text
        file.replacement_count += len(hunks)
        if destination and destination != path:
            self._move_file(file, self._transaction.load_file(destination, must_exist=False))

    def _move_file(self, source: EditedFile, target: EditedFile) -> None:
        if target.text is not None:
            raise ToolError(f"{target.name} already exists.")
        # A hidden file must not reappear under a path with other permissions.
        permissions = self._ctx.runtime.policy.get_path_permissions(self._ctx.workspace)
        if not permissions.can_read(source.path):
            raise ToolError(f"{source.name} is not readable by default. Move it through the terminal.")
        target.text, target.bom, target.codec, target.mode = source.text, source.bom, source.codec, source.mode
        source.text = None
