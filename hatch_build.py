"""Records the commit in a wheel that is built in a git clone. Installers record it only for a git URL."""

import subprocess
import tempfile
from pathlib import Path

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


def describe_commit(directory: Path) -> str:
    """Return the commit of the clone `directory`, with `-dirty` after uncommitted changes, or "" if it is unknown."""
    if not (directory / ".git").exists():
        return ""

    def run_git(*arguments: str) -> str:
        argv = ["git", "--no-optional-locks", "-C", directory, *arguments]
        return subprocess.run(argv, capture_output=True, text=True, errors="replace", check=True).stdout.strip()

    try:
        is_dirty = bool(run_git("status", "--porcelain", "--untracked-files=no"))
        return run_git("rev-parse", "HEAD") + ("-dirty" if is_dirty else "")
    except (OSError, subprocess.CalledProcessError):  # fmt: skip
        return ""


class CommitBuildHook(BuildHookInterface):
    def initialize(self, version: str, build_data: dict) -> None:
        self._directory = tempfile.TemporaryDirectory()
        if version != "editable" and (commit := describe_commit(Path(self.root))):
            path = Path(self._directory.name, "commit")
            path.write_text(commit)
            build_data["extra_metadata"][str(path)] = path.name

    def finalize(self, version: str, build_data: dict, artifact_path: str) -> None:
        self._directory.cleanup()
