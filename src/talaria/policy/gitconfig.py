"""Parses a repository's git config, and detects settings that can run a program or redirect a push."""

import re
from collections.abc import Iterator
from pathlib import Path

_SECTION_HEADER = re.compile(r'\s*\[\s*([\w.-]+)(?:\s+"((?:[^"\\]|\\.)*)")?\s*\](.*)')
_VALUE = re.compile(r'(?:[^"#;\\]|\\.|"(?:[^"\\]|\\.)*+"?)*+')
_MAX_BYTES = 2**20
_HARMLESS_KEY = re.compile(
    r"core\.(repositoryformatversion|filemode|bare|logallrefupdates|ignorecase|precomposeunicode|symlinks|autocrlf"
    r"|safecrlf|eol|quotepath|sparsecheckout\w*|whitespace|longpaths)|user\.(name|email)|(color|advice|status|index)\..*"
    r"|branch\..+\.(remote|merge|rebase|description)|remote\..+\.(fetch|tagopt|promisor|partialclonefilter|gh-resolved)"
    r"|pull\.(rebase|ff)|push\.(default|autosetupremote)|fetch\.prune|init\.defaultbranch|(commit|tag)\.gpgsign|gc\.auto"
    r"|merge\.(ff|conflictstyle)|rebase\.auto\w+|rerere\.enabled|submodule\.(.+\.)?active|lfs\.repositoryformatversion"
    r"|branch\..+\.(vscode-merge-base|github-pr-[\w-]+)"
    r"|extensions\.(objectformat|refstorage|worktreeconfig|relativeworktrees)",
    re.IGNORECASE,
)
REMOTE_URL_KEY = re.compile(r"(remote|submodule)\..+\.url")


def read_config(path: Path) -> str:
    try:
        return path.read_text("utf-8-sig", "replace") if path.is_file() and path.stat().st_size < _MAX_BYTES else ""
    except OSError:
        return ""


def parse_config(config: str) -> Iterator[tuple[str, str]]:
    """Yield each `section.name.key` in `config` with its value. An unparsable line is yielded with the key "?"."""
    section = ""
    for line in config.split("\n"):
        if match := _SECTION_HEADER.match(line):
            section = ".".join(filter(None, (match[1].lower(), match[2])))
            line = match[3]
        key, _, value = line.strip().partition("=")
        if not key or key[0] in "#;":
            continue
        is_parsable = re.fullmatch(r"[\w-]+\s*", key) and not value.endswith("\\")
        yield (f"{section}.{key.strip().lower()}", _parse_value(value)) if is_parsable else ("?", line)


def _parse_value(text: str) -> str:
    """Return the value in `text` without its quotes and its trailing comment."""
    match = _VALUE.match(text)
    assert match
    return re.sub(r'\\(["\\])|"', r"\1", match[0].strip())


def is_harmless_key(key: str) -> bool:
    return bool(_HARMLESS_KEY.fullmatch(key))


def is_risky_change(old: str, new: str, *, allow_new_remotes: bool, is_submodule: bool = False) -> bool:
    """Return whether config text `new` has a setting that is not in `old` and is not known to be harmless."""
    old_settings = set(parse_config(old))
    old_keys = {key for key, _ in old_settings}
    for key, value in set(parse_config(new)) - old_settings:
        # `git remote add` writes the URL first. If that was reverted, its second write would leave half a remote.
        url_key = key.removesuffix(".fetch") + ".url"
        if key.startswith("remote.") and key.endswith(".fetch") and not allow_new_remotes and url_key not in old_keys:
            return True
        is_new_url = REMOTE_URL_KEY.fullmatch(key) and key not in old_keys and "::" not in value
        is_new_remote = is_new_url and (allow_new_remotes or key.startswith("submodule."))
        is_submodule_work_tree = is_submodule and key == "core.worktree" and key not in old_keys
        is_remote_helper = key.endswith(".remote") and "::" in value
        if is_remote_helper or not (is_new_remote or is_submodule_work_tree or is_harmless_key(key)):
            return True
    return False
