"""Decides which of Talaria's own environment variables hold no secret, and so may be passed to a command."""

import re
from functools import lru_cache
from pathlib import Path

# These describe Talaria's process, terminal or login session, or would change how a shell or git reads a command.
_SESSION_NAME = re.compile(
    r"(TALARIA|HERMES|SSH|SUDO|BASH|DBUS|LISTEN|WATCHDOG|XDG_SESSION|GPG|VSCODE|GIT)_.*|(.*_)?PROXY|PS\d|TERM.*|TMUX.*"
    r"|.*(PAGER|EDITOR|ASKPASS|DISPLAY|_SOCK|_SOCKET)|(FORCE_|CLI)COLOR.*|COLORTERM|LS_COLORS|COLUMNS|LINES|STY|_"
    r"|OLDPWD|PWD|SHLVL|SHELL|SHELLOPTS|BASHOPTS|ENV|IFS|CDPATH|GLOBIGNORE|POSIXLY_CORRECT|PROMPT_COMMAND|HOME|TMPDIR"
    r"|TMP|TEMP|XAUTHORITY|XDG_RUNTIME_DIR|INVOCATION_ID|JOURNAL_STREAM|PYTEST_CURRENT_TEST|PYTHONINSPECT"
    r"|DOCKER_CONTEXT|CONTAINER_CONNECTION",
    re.IGNORECASE,
)
_SECRET_WORDS = (
    r"KEYS?(?![a-z])|TOKEN(?!IZER)|SECRET|PASS(?:W|PHRASE|CODE|(?![a-z]))|CREDENTIAL|AUTH(?!OR(?!IZ))|WEBHOOK|COOKIE"
    r"|BEARER|MNEMONIC|PRIVATE_|(?<![a-z])(?:PWD?|PAT|PIN|PSK|OTP|DSN|JWT|SALT|CREDS?|SESSION|SEED|LICEN[CS]E)(?![a-z])"
)
_SECRET_NAME = re.compile(_SECRET_WORDS, re.IGNORECASE)
_OPTION_NAME = re.compile(r"(?<![\w./-])([\w.-]+)\s*[=:]|(?<!\S)(--?[\w.-]+)\s")  # as in -Dproxy.password=VALUE
# The settings of compilers, interpreters and package managers. Their values have no fixed form.
_TOOLCHAIN_NAME = re.compile(
    r".*(PATH|FLAGS|_HOME|_ROOT|_DIRS?|_PREFIX|_OPTS|_OPTIONS|_VERSION|_MIRROR)|CC|CXX|CPP|FC|AR|AS|LD|RANLIB"
    r"|(PYTHON|RUST|COREPACK|CONDA|MAMBA|DOTNET|CMAKE).*|(LD|DYLD|LC|PIP|UV|NPM_CONFIG|YARN|CARGO|CGO|PKG_CONFIG)_.*"
    r"|GO(PROXY|NOPROXY|PRIVATE|SUMDB|NOSUMDB|TOOLCHAIN|ARCH|AMD64|111MODULE|DEBUG|EXPERIMENT)",
    re.IGNORECASE,
)
_QUANTITY_NAME = re.compile(r"TIMEOUT|SIZE|LIMIT|MAX|BYTES|EPOCH|SECONDS|_MS$", re.IGNORECASE)
_USER_INFO = re.compile(r"(?<=://)[^/\s]*@")
_URL = re.compile(r"((?<=://)[^/\s,|?]+)(/[^\s,|?]*)?(?:\?[^\s,|]*)?")  # groups: the authority and the path
_PASSWORD_PREFIX = re.compile(r"[^\s:/@]*[:/][^\s/@]+@")  # a connection string such as user:password@host
_PATH_LIST = re.compile(r"(/[\w.-]+)(/[\w.@+ /~:-]*)?")  # group 1 is the first top-level directory
_PLAIN_WORD = re.compile(r"[^\W\d_]{1,20}|v?\d{1,5}|\d{1,5}[a-zA-Z]{1,3}|[a-zA-Z]{1,3}\d{1,3}")
_RANDOM_WORD = re.compile(r"(?=[A-Za-z]*\d)(?=\d*[A-Za-z])[A-Za-z0-9]{20,}")
_MAX_VALUE_CHARS = 2**15
_MAX_PLAIN_VALUE_CHARS = 80


def remove_url_credentials(value: str) -> str:
    """Remove the user, the password, the query and any token in the path from each URL in `value`."""
    return _URL.sub(lambda url: url[1] + _RANDOM_WORD.sub("token-removed", url[2] or ""), _USER_INFO.sub("", value))


@lru_cache(maxsize=1024)
def filter_variable(name: str, value: str) -> str | None:
    """Return the value that a command gets for the variable `name`, or None if it may hold a secret.

    An unknown name says nothing about its value, so that must be a path or consist of words and short numbers. A
    package index keeps its URL without the credentials: dropping it would silently select the default index.
    """
    if _SESSION_NAME.fullmatch(name) or _SECRET_NAME.search(name) or len(value) > _MAX_VALUE_CHARS:
        return None
    is_toolchain_setting = bool(_TOOLCHAIN_NAME.fullmatch(name))
    if is_toolchain_setting:
        value = remove_url_credentials(value)
    elif remove_url_credentials(value) != value or _PASSWORD_PREFIX.match(value):
        return None
    if any(_SECRET_NAME.search(key or option) for key, option in _OPTION_NAME.findall(value)):
        return None
    if is_toolchain_setting:
        return value
    if (path_match := _PATH_LIST.fullmatch(value)) and Path(path_match[1]).is_dir():  # base64 can also start with /
        return value
    if _QUANTITY_NAME.search(name) and value.isdecimal():
        return value
    words = re.findall(r"[^\W_]+", value)
    is_plain = len(value) <= _MAX_PLAIN_VALUE_CHARS and all(map(_is_plain_word, words))
    return value if is_plain else None


def _is_plain_word(word: str) -> bool:
    has_mixed_case = word not in (word.lower(), word.upper(), word.capitalize())
    return bool(_PLAIN_WORD.fullmatch(word)) and not has_mixed_case
