"""A PinchBench or PawBench task, and the workspace that it starts with."""

import hashlib
import shutil
import stat
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Literal

import msgspec

from talaria.evals.records import GradingType

BenchmarkName = Literal["PinchBench", "PawBench"]
ONLINE_TAG = "online"


@dataclass(frozen=True, kw_only=True)
class BenchmarkTask:
    name: str
    benchmark: BenchmarkName
    tags: tuple[str, ...]
    prompt: str
    conversations: tuple[tuple[str, ...], ...]  # the user's messages, by conversation
    timeout_seconds: float
    files: dict[str, str | Path]  # by path in the workspace: the content, or the asset to copy
    missing_assets: tuple[str, ...]
    prerequisites: tuple[str, ...]  # programs and mock servers that the benchmark's own runner provides
    grading_type: GradingType
    grader_code: str
    answer_key: Path | None  # a file for the grader only
    expected_behavior: str
    rubric: str
    automated_weight: float  # the automated part's share of a hybrid score

    @property
    def needs_network(self) -> bool:
        return ONLINE_TAG in self.tags

    @property
    def runs_code(self) -> bool:
        return True

    @cached_property
    def digest(self) -> str:
        graded_fields = (self.conversations, self.timeout_seconds, self.grader_code, self.rubric, self.automated_weight)
        digest = hashlib.sha256(msgspec.json.encode([*graded_fields, self.expected_behavior, list(self.files)]))
        for source in self.files.values():
            if isinstance(source, Path):
                with source.open("rb") as file:
                    digest.update(hashlib.file_digest(file, "sha256").digest())
            else:
                digest.update(hashlib.sha256(source.encode()).digest())
        return digest.hexdigest()[:12]

    def build_workspace(self, workspace: Path) -> None:
        workspace.mkdir(parents=True, exist_ok=True)
        if self.benchmark == "PawBench":
            (workspace / "output").mkdir()
            (workspace / "sessions").mkdir()
        for name, source in self.files.items():
            path = workspace / name
            path.parent.mkdir(parents=True, exist_ok=True)
            if isinstance(source, str):
                path.write_bytes(source.encode())
                continue
            shutil.copyfile(source, path)
            if source.stat().st_mode & stat.S_IXUSR:
                path.chmod(0o755)
