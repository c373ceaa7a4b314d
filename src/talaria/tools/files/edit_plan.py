"""Validates the arguments of `patch`, and converts each of their forms to steps on resolved paths."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from talaria.core.errors import ToolError
from talaria.runtime.scope import Context
from talaria.tools.files.patch_text import PatchSection, parse_patch
from talaria.tools.files.path_resolution import expand_path, resolve_path
from talaria.tools.files.replacement import Replacement

_MAX_STEPS = 500


@dataclass(frozen=True)
class EditStep:
    path: Path
    change: Replacement | PatchSection
    destination: Path | None = None


def plan_edits(
    ctx: Context,
    path: str,
    old_string: str | None,
    new_string: str | None,
    replace_all: bool,
    edits: tuple[Replacement, ...],
    expected_count: int,
    patch: str,
    workdir: str,
) -> list[EditStep]:
    replacements = [edit for edit in edits if edit.old_string or edit.new_string]
    if old_string or new_string:
        if replacements:
            raise ToolError("Send either old_string and new_string, or edits with all replacements.", "arguments")
        replacements = [Replacement(path, old_string, new_string, expected_count=expected_count)]
    if patch and replacements:
        raise ToolError("Send either the patch text or replacements, not both.", "arguments")
    changes: Sequence[Replacement | PatchSection] = parse_patch(patch) if patch else replacements
    if not changes:
        raise ToolError("Give path, old_string and new_string, or edits. old_string must not be empty.", "arguments")
    if len(changes) > _MAX_STEPS:
        raise ToolError(f"One call takes at most {_MAX_STEPS} edits.", "arguments")
    steps = []
    for number, change in enumerate(changes, 1):
        if isinstance(change, PatchSection):
            steps.append(_plan_section(ctx, change, workdir))
            continue
        change = replace(change, path=change.path or path, replace_all=change.replace_all or replace_all)
        if problem := _find_problem(change):
            raise ToolError(f"{f'Edit {number} of {len(changes)}: ' if edits else ''}{problem}", "arguments")
        steps.append(EditStep(resolve_path(ctx, _join_workdir(workdir, change.path)), change))
    return steps


def _find_problem(replacement: Replacement) -> str:
    for name in ("old_string", "new_string"):
        if getattr(replacement, name) is None:
            return f"{name} is missing."
    if replacement.old_string == replacement.new_string:
        return "old_string must differ from new_string."
    return "" if replacement.path else "path is missing."


def _join_workdir(workdir: str, path: str) -> str:
    return path if not workdir or path.startswith(("/", "~/", "$")) else f"{workdir}/{path}"


def _plan_section(ctx: Context, section: PatchSection, workdir: str) -> EditStep:
    path = _join_workdir(workdir, section.path)
    permissions = ctx.runtime.policy.get_path_permissions(ctx.workspace)
    if (section.action == "delete" or section.destination) and expand_path(permissions, path).is_symlink():
        raise ToolError(f"{section.path} is a symbolic link. Delete or move it through the terminal.", "arguments")
    destination = resolve_path(ctx, _join_workdir(workdir, section.destination)) if section.destination else None
    return EditStep(resolve_path(ctx, path), section, destination)
