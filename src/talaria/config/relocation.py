"""Rewrites stored paths after a home has moved, including those in the home's text files."""

import json
import os
import re
import shlex
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import yaml
from msgspec.structs import replace

from talaria.config.permission_rules import parse_rule
from talaria.util.files import MAX_BYTES
from talaria.util.source_files import format_path

ORIGIN_FILE = "talaria-origin.json"  # in an exported archive: the result of `get_path_aliases`
_RULE_FIELDS = ("allow", "ask", "deny")
_COMMAND_FIELDS = ("shell", "run", "check")
_PLAIN_PATH = re.compile(r"[\w./+@-]+")  # needs no quoting in a shell, in YAML or in a string literal
_QUOTABLE_PATH = re.compile(r"""[^'"`$\\\n]+""")  # needs no escaping between quotes
_CLOSED_QUOTES = re.compile(r"""(?:[^'"\\]|\\.|'[^']*'|"(?:[^"\\]|\\.)*+")*+""")
_PATH_START = r"(?:(?<![\w./~$}-])|(?<=://)|(?<=:///))"
_PATH_END = r"""(?=[/\s"'`,;:)\]}>|&]|\.(?:\s|$)|$)"""


def get_path_aliases(path: Path) -> list[str]:
    """Return the spellings of the directory `path` that settings and commands may use."""
    real_path = path.resolve()
    aliases = [str(real_path), str(path.absolute())]
    user_home = Path("~").expanduser()
    configured_root = Path(os.environ.get("TALARIA_HOME") or "~/.talaria").expanduser().absolute()
    if real_path.is_relative_to(configured_root.resolve()):  # it may be a symlink
        aliases.append(str(configured_root / real_path.relative_to(configured_root.resolve())))
    for alias in [Path(alias) for alias in aliases]:
        if alias.is_relative_to(user_home) and alias != user_home:
            aliases += [f"{prefix}/{alias.relative_to(user_home)}" for prefix in ("~", "$HOME", "${HOME}")]
    return list(dict.fromkeys(aliases))


class PathRelocation:
    """Maps paths under any of `old_paths` to `new_path`, except those in the `excluded` subdirectories.

    `messages` collects what the user has to know: each edited file, and each reference that was left unchanged.
    """

    def __init__(self, old_paths: Iterable[str], new_path: Path, excluded: Iterable[str] = ()) -> None:
        self.new_path = str(new_path)
        self.old_paths = {path for path in old_paths if "/" in path.rstrip("/")} - set(get_path_aliases(new_path))
        self.messages: list[str] = []
        self._has_ambiguous_reference = False
        alternatives = "|".join(map(re.escape, sorted(self.old_paths, key=len, reverse=True))) or "(?!)"
        exclusions = "".join(f"(?!/{re.escape(name)}{_PATH_END})" for name in excluded)
        self._path_pattern = re.compile(f"(?:{alternatives})(?=/|$){exclusions}")
        self._text_pattern = re.compile(f"{_PATH_START}(?:{alternatives}){_PATH_END}{exclusions}")

    def map_path(self, path: str) -> str:
        match = self._path_pattern.match(path)
        return self.new_path + path[match.end() :] if match else path

    def map_text(self, text: str) -> str:
        return self._text_pattern.sub(lambda _: self.new_path, text)

    def map_command(self, command: str) -> str:
        """Map the paths in a shell command or script, quoting the new path where necessary."""
        return self._text_pattern.sub(self._replace_in_command, command)

    def _replace_in_command(self, match: re.Match[str]) -> str:
        previous_character = match.string[match.start() - 1 : match.start()]
        if previous_character != ":":  # `host:/path` may be on another machine
            if _PLAIN_PATH.fullmatch(self.new_path):
                return self.new_path
            line_prefix = match.string[match.string.rfind("\n", 0, match.start()) + 1 : match.start()]
            if _CLOSED_QUOTES.fullmatch(line_prefix):
                return shlex.quote(self.new_path)
            if previous_character in ("'", '"') and _QUOTABLE_PATH.fullmatch(self.new_path):
                return self.new_path
        self._has_ambiguous_reference = True
        return match[0]

    def map_rule(self, text: str) -> str:
        try:
            rule = parse_rule(text)
        except ValueError:
            return self.map_text(text)
        command_prefix = tuple(map(self.map_text, rule.command_prefix))
        mapped = replace(
            rule,
            target=self.map_path(rule.target),
            command_prefix=command_prefix,
            command_line=self.map_command(rule.command_line),
        )
        return text if mapped == rule else str(mapped)

    def map_value(self, value: Any, field: str = "") -> Any:
        """Map each string in a JSON value. The name of its `field` selects the syntax."""
        if isinstance(value, dict):
            return {key: self.map_value(item, key) for key, item in value.items()}
        if isinstance(value, list):
            return [self.map_value(item, field) for item in value]
        if not isinstance(value, str):
            return value
        if field in _RULE_FIELDS:
            return self.map_rule(value)
        return self.map_command(value) if field in _COMMAND_FIELDS else self.map_text(value)

    def map_yaml(self, text: str) -> str:
        """Change only the scalars that hold an old path, so that comments and layout stay."""
        chunks = []
        position = 0
        field = ""
        is_key = False
        try:
            tokens = list(yaml.scan(text, yaml.SafeLoader))
        except yaml.YAMLError:
            return self.map_command(text)
        for token in tokens:
            if isinstance(token, yaml.ScalarToken) and is_key:
                field = token.value
            elif isinstance(token, yaml.ScalarToken) and (value := self.map_value(token.value, field)) != token.value:
                assert token.start_mark and token.end_mark
                chunks.append(text[position : token.start_mark.index])
                position = token.end_mark.index
                source = text[token.start_mark.index : position]
                if _PLAIN_PATH.fullmatch(self.new_path) and value == self.map_text(token.value):
                    chunks.append(self.map_text(source))
                else:
                    chunks.append(json.dumps(value, ensure_ascii=False) + source[len(source.rstrip()) :])
            is_key = isinstance(token, yaml.KeyToken)
        return "".join(chunks) + text[position:]

    def report_ambiguous_reference(self, location: str) -> None:
        """Name `location` if a command that was mapped since the last call kept an old path."""
        if self._has_ambiguous_reference:
            self.messages.append(f"Check {location}: a command still names the old path, which was unsafe to rewrite.")
        self._has_ambiguous_reference = False


def relocate_files(directory: Path, relocation: PathRelocation, label: Path = Path()) -> None:
    """Rewrite the settings, scripts, workflows and skills of the home in `directory`. Messages call it `label`."""
    for path in _list_relocatable_files(directory):
        data = path.read_bytes()
        text = data.decode(errors="surrogateescape")
        if "\0" in text or not any(old_path in text for old_path in relocation.old_paths):
            continue
        name = format_path(label / path.relative_to(directory))
        mapped = _map_file_content(path, text, relocation)
        relocation.report_ambiguous_reference(name)
        if mapped != text:
            mode = path.stat().st_mode
            path.chmod(0o600)
            path.write_bytes(mapped.encode(errors="surrogateescape"))
            path.chmod(mode)
            relocation.messages.append(f"Updated the paths in {name}.")


def relocate_symlink(path: Path, target: str, relocation: PathRelocation) -> None:
    """Repoint the symlink `path`, which leads to `target`, if that is inside the old home."""
    new_target = relocation.map_path(target)
    if target.startswith("/") and new_target != target:
        path.unlink()
        path.symlink_to(new_target)


def _map_file_content(path: Path, text: str, relocation: PathRelocation) -> str:
    if path.suffix.lower() in (".yaml", ".yml"):
        return relocation.map_yaml(text)
    if path.name == ".env" or path.suffix.lower() in (".md", ".txt", ".json"):
        return relocation.map_text(text)
    return relocation.map_command(text)


def _list_relocatable_files(directory: Path) -> Iterator[Path]:
    """Yield the files that may contain paths. Symlinks are skipped, so nothing outside `directory` is edited."""
    paths = [directory / name for name in ("config.yaml", ".env", "SOUL.md")]
    for name in ("scripts", "workflows", "skills"):
        if not (directory / name).is_symlink():
            for parent, subdirectories, file_names in (directory / name).walk():
                subdirectories[:] = [subdirectory for subdirectory in subdirectories if subdirectory != ".git"]
                paths += [parent / file_name for file_name in file_names]
    for path in paths:
        if path.is_file(follow_symlinks=False) and path.stat().st_size <= MAX_BYTES:
            yield path
