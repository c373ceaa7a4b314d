"""Finds the directories in which a project keeps skills. It runs on every turn, so it only makes `stat` calls."""

import os
from pathlib import Path

from msgspec import Struct

from talaria.sandbox.git_directories import find_repository_root

SHARED_SKILLS_DIRECTORY = ".agents/skills"
PROJECT_SKILL_DIRECTORIES = (SHARED_SKILLS_DIRECTORY, ".claude/skills", "skills")  # in order of precedence


class ProjectSkillRoot(Struct, frozen=True):
    path: Path  # with symlinks resolved
    base_directory: Path  # the workspace or the ancestor that contains it
    boundary: Path  # the repository's root, or else the workspace; symlinks are followed only within it


def find_project_roots(workspace: Path) -> list[ProjectSkillRoot]:
    """Return the skill directories of `workspace` and of its ancestors up to the repository's root, nearest first."""
    workspace = workspace.resolve()
    boundary = find_repository_root(workspace) or workspace
    roots: dict[Path, ProjectSkillRoot] = {}
    for base_directory in (workspace, *workspace.parents[: len(workspace.parts) - len(boundary.parts)]):
        for name in PROJECT_SKILL_DIRECTORIES:
            if not os.access(f"{base_directory}/{name}/", os.F_OK):  # the slash requires a directory
                continue
            if (path := (base_directory / name).resolve()).is_relative_to(boundary):
                roots.setdefault(path, ProjectSkillRoot(path, base_directory, boundary))
    return list(roots.values())
