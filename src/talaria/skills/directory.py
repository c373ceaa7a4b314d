"""Reads, parses, compares and atomically replaces the files of a skill's directory."""

import os
import re
import shutil
from hashlib import sha256
from pathlib import Path

from msgspec.structs import replace

from talaria.config import typed_yaml
from talaria.core.errors import UsageError
from talaria.core.text import estimate_tokens
from talaria.sandbox.path_permissions import is_within
from talaria.skills.format import (
    CHECK_FILE,
    MANIFEST_FILE,
    METADATA_FILES,
    SKILL_FILE,
    Skill,
    format_skill_file,
    parse_skill_file,
    split_front_matter,
)
from talaria.skills.manifest import SkillManifest
from talaria.skills.task_format import EvalTask, parse_tasks
from talaria.util.files import decode_text as decode_text

SkillFiles = dict[str, bytes]  # contents by relative path; empty if there is no skill
ORIGIN_FILE = ".origin.json"
MAX_FILES = 2_000
MAX_BYTES = 32 * 2**20
MAX_TEXT_BYTES = 2**20
IGNORED_NAMES = frozenset({".git", "node_modules", "__pycache__", "venv", ".venv", "site-packages", ".DS_Store"})
_CODE_MANIFEST_KEY = re.compile(rb"^(inputs|outputs|module):", re.MULTILINE)


def resolve_inside(directory: Path, name: str) -> Path:
    """Return the real path of `name`. Raise `UsageError` if `..` or a symlink leads outside `directory`."""
    return _resolve_below(os.path.realpath(directory), name, directory)


def _resolve_below(real_directory: str, name: str, directory: Path) -> Path:
    path = os.path.realpath(os.path.join(real_directory, name))  # noqa: PTH118 (it runs for each file of each skill)
    if not is_within(path, real_directory):
        raise UsageError(t"{name} leads out of the skill's directory {directory}.")
    return Path(path)


def list_file_names(directory: Path) -> list[str]:
    file_names: list[str] = []
    for parent, subdirectories, names in os.walk(directory):
        subdirectories[:] = sorted(set(subdirectories) - IGNORED_NAMES)
        relative_parent = Path(parent).relative_to(directory)
        file_names += (str(relative_parent / name) for name in sorted(set(names) - IGNORED_NAMES))
        if len(file_names) > MAX_FILES:
            raise UsageError(t"{directory} holds more than {MAX_FILES:,} files.")
    return file_names


def read_files(directory: Path, names: list[str] | None = None, max_bytes: int = MAX_BYTES) -> SkillFiles:
    files = {}
    available_bytes = max_bytes
    real_directory = os.path.realpath(directory)
    for name in list_file_names(directory) if names is None else names:
        path = _resolve_below(real_directory, name, directory)
        try:
            if path.is_file():
                available_bytes -= path.stat().st_size
                if available_bytes < 0:
                    raise UsageError(t"{directory}: with {name} it is over {max_bytes // 2**20} MiB.")
                files[name] = path.read_bytes()
        except OSError as error:
            raise UsageError(t"Cannot read {path}: {error.strerror}.") from None
    return files


def read_metadata_files(directory: Path) -> SkillFiles:
    """Read only SKILL.md and the manifest."""
    names = [name for name in os.listdir(directory) if name.lower() in METADATA_FILES]  # noqa: PTH208
    return read_files(directory, names, MAX_TEXT_BYTES)


def get_main_file_name(files: SkillFiles) -> str:
    return next((name for name in sorted(files) if name.lower() == SKILL_FILE.lower()), SKILL_FILE)


def parse_manifest(files: SkillFiles) -> SkillManifest | None:
    if MANIFEST_FILE not in files:
        for name, data in files.items():  # another program's manifest may have this name, but not these keys
            if name.lower() in METADATA_FILES[1:] and _CODE_MANIFEST_KEY.search(data):
                raise UsageError(t"{name} would not be read. Rename it to {MANIFEST_FILE}.")
        return None
    if get_main_file_name(files) in files and is_foreign_manifest(files[MANIFEST_FILE]):
        return None
    return typed_yaml.parse_yaml(decode_text(files[MANIFEST_FILE], MANIFEST_FILE), SkillManifest, MANIFEST_FILE)


def is_foreign_manifest(data: bytes) -> bool:
    """Return whether `data` is another program's manifest. A single unknown key is more likely a typing error."""
    keys = {key.decode() for key in re.findall(rb"^(\w+):", data, re.MULTILINE)}
    return len(keys - set(SkillManifest.__struct_fields__)) > 1 and not _CODE_MANIFEST_KEY.search(data)


def parse_check_tasks(files: SkillFiles, name: str = "check") -> list[EvalTask]:
    return parse_tasks(decode_text(files[CHECK_FILE], CHECK_FILE), CHECK_FILE, name) if CHECK_FILE in files else []


def get_instructions(files: SkillFiles) -> str:
    name = get_main_file_name(files)
    return split_front_matter(decode_text(files.get(name, b""), name), name)[1]


def get_front_matter_text(files: SkillFiles, key: str) -> str:
    """Return the value of `key` in the front matter if it is a string, and otherwise an empty string."""
    name = get_main_file_name(files)
    value = split_front_matter(decode_text(files.get(name, b""), name), name)[0].get(key)
    return value if isinstance(value, str) else ""


def parse_skill(files: SkillFiles, directory_name: str) -> Skill:
    """Return the skill that `files` define. Raise `UsageError` with the reason if they are invalid."""
    name = get_main_file_name(files)
    manifest = parse_manifest(files)
    if name not in files and not manifest:
        raise UsageError(t"There is neither {SKILL_FILE} nor {MANIFEST_FILE}.")
    text = decode_text(files.get(name, b""), name)
    front_matter, body = split_front_matter(text, name)
    if manifest and not front_matter:
        text = format_skill_file(manifest.name, manifest.description, body)
    skill = parse_skill_file(text, directory_name, name)
    skill = replace(skill, tokens=estimate_tokens(f"Skill {skill.name}\n\n{body or skill.description}"))
    return replace(skill, code=True, version=manifest.version) if manifest else skill


def check_module(directory: Path, files: SkillFiles) -> None:
    if (manifest := parse_manifest(files)) and not (directory / manifest.module).is_file():
        raise UsageError(t"Its code, {manifest.module}, is missing. `module` in {MANIFEST_FILE} names that file.")


def compute_digest(files: SkillFiles) -> str:
    """Return a SHA-256 digest of the skill's content. `ORIGIN_FILE` is excluded."""
    digest = sha256()
    for name in sorted(files.keys() - {ORIGIN_FILE}):
        digest.update(os.fsencode(name) + b"\0" + sha256(files[name]).digest())
    return digest.hexdigest()


def format_diff(before: SkillFiles, after: SkillFiles) -> str:
    from talaria.core.diffs import TextDiff

    sections: list[str] = []
    for name in sorted((before.keys() | after.keys()) - {ORIGIN_FILE}):
        old = before.get(name, b"")
        new = after.get(name, b"")
        if old == new:
            continue
        labels = f"a/{name}" if name in before else "/dev/null", f"b/{name}" if name in after else "/dev/null"
        if b"\0" in old + new or len(old + new) > MAX_TEXT_BYTES:
            sections.append(f"Binary or large file {name}: {len(old):,} -> {len(new):,} bytes")
        else:
            old_text, new_text = (data.decode("utf-8-sig", "replace") for data in (old, new))
            hunks = TextDiff(old_text, new_text).format_hunks()
            hunk_lines = (line.rstrip("\r\n") for line in hunks)
            sections.append("\n".join([f"--- {labels[0]}", f"+++ {labels[1]}", *hunk_lines]))
    return "\n".join(sections)


def stage_files(directory: Path, files: SkillFiles) -> Path:
    """Write `files` to a hidden sibling of `directory`, and return it. It is not created if `files` is empty."""
    staging_path = _create_sibling_path(directory.resolve())
    try:
        for name, data in files.items():
            path = resolve_inside(staging_path, name)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(data)
            default_mode = 0o755 if data.startswith(b"#!") or name.endswith(".sh") else 0o644
            existing = directory / name
            path.chmod(existing.stat().st_mode & 0o777 if existing.is_file() else default_mode)
    except BaseException:
        shutil.rmtree(staging_path, ignore_errors=True)
        raise
    return staging_path


def _create_sibling_path(directory: Path) -> Path:
    return directory.with_name(f".{directory.name}.{os.urandom(4).hex()}")


def replace_files(directory: Path, files: SkillFiles, staging_path: Path | None = None) -> None:
    """Replace the contents of `directory` with `files`. On failure, the previous contents are restored.

    `staging_path` is the result of `stage_files` for the same arguments, if that was already called.
    """
    staging_path = staging_path or stage_files(directory, files)
    if files:
        directory = directory.resolve()
    backup_path = _create_sibling_path(directory)
    try:
        if os.path.lexists(directory):
            directory.rename(backup_path)
        if files:
            staging_path.rename(directory)
    except BaseException:
        if os.path.lexists(backup_path):
            backup_path.rename(directory)
        shutil.rmtree(staging_path, ignore_errors=True)
        raise
    if backup_path.is_symlink():
        backup_path.unlink()
    elif backup_path.exists():
        # `files` never includes repositories, virtual environments or symlinked directories, so move them back.
        for parent, subdirectories, names in os.walk(backup_path):
            symlinks = {name for name in subdirectories if Path(parent, name).is_symlink()}
            for name in IGNORED_NAMES.intersection(subdirectories + names) | symlinks if files else ():
                if (target := directory / Path(parent).relative_to(backup_path)).is_dir() and not (
                    target / name
                ).exists():
                    Path(parent, name).rename(target / name)
        shutil.rmtree(backup_path)
