"""Finds secrets embedded in URLs and command lines, which is common in the setup instructions of MCP servers."""

import re
from collections.abc import Callable, Iterable

from talaria.config.redaction import mask_key_formats
from talaria.config.sections.mcp import McpServer, is_secret

SecretReplacer = Callable[[str], str]  # takes a secret and returns its replacement
_URL_PASSWORD = re.compile(r"(://[^\s/:@]*:)([^\s/]+)(?=@)")
_AUTH_SCHEME = re.compile(r"(?i)\b((?:bearer|basic) +)([^\s\"']+)")
# NAME=VALUE in a query, an option or a variable; NAME: VALUE in a header or in JSON.
_NAMED_VALUE = re.compile(r"""(?<![\w-])([\w-]{1,100})(=|"?: *"?)(?=([^\s&#"',;}]+))""")
_PATH_SEGMENT = re.compile(r"(?<=[^/]/)(?=[\w=-]*\d)(?=[\w=-]*[A-Za-z])[\w=-]{24,}(?=[/?#]|$)", re.ASCII)


def replace_secrets_in_text(text: str, replace_secret: SecretReplacer) -> str:
    """Return `text` with each secret replaced by the result of `replace_secret`. `${NAME}` references are kept."""
    candidates = [match[2] for match in _URL_PASSWORD.finditer(text)]
    candidates += [match[2] for match in _AUTH_SCHEME.finditer(text) if _looks_random(match[2])]
    candidates += [match[3] for match in _NAMED_VALUE.finditer(text) if _is_secret_value(match[1], match[3])]
    if re.match(r"(?i)https?://", text):  # some services put the key in the path
        candidates += [
            segment for segment in _PATH_SEGMENT.findall(text.partition("?")[0]) if re.search(r"[^\W_]{12}", segment)
        ]
    secrets_by_mask: dict[str, str] = {}
    mask_key_formats(text, secrets_by_mask)
    candidates += secrets_by_mask.values()
    secrets = sorted({secret for secret in candidates if "${" not in secret}, key=len, reverse=True)
    if not secrets:
        return text
    # A short password may equal the user name or the scheme, so it is replaced only in a password's position.
    patterns = (
        re.escape(secret) if _looks_random(secret) else rf"(?<=[:=\" ]){re.escape(secret)}(?![\w/:])"
        for secret in secrets
    )
    return re.sub("|".join(patterns), lambda match: replace_secret(match[0]), text)


def replace_secrets_in_arguments(arguments: Iterable[str], replace_secret: SecretReplacer) -> list[str]:
    replaced = []
    previous = ""
    for argument in arguments:
        is_secret_option_value = (
            re.fullmatch(r"--?[\w-]+", previous)
            and not argument.startswith("-")
            and _is_secret_value(previous, argument)
        )
        replaced.append(
            replace_secret(argument) if is_secret_option_value else replace_secrets_in_text(argument, replace_secret)
        )
        previous = argument
    return replaced


def list_server_secrets(server: McpServer) -> list[str]:
    """Return every secret in the settings of `server`."""
    named_values = (*server.env.items(), *server.headers.items(), ("secret", server.oauth.client_secret))
    secrets = [value.rpartition(" ")[2] for name, value in named_values if is_secret(name, value)]

    def collect_secret(secret: str) -> str:
        secrets.append(secret)
        return secret

    replace_secrets_in_arguments((server.url, *server.env.values(), *server.args), collect_secret)
    return secrets


def _is_secret_value(name: str, value: str) -> bool:
    """Return whether `value` is a secret. `name` alone is not enough: see `--sort-key name` and `--auth oauth`."""
    is_literal = "${" not in value and "://" not in value and not value.startswith(("./", "../"))
    return is_literal and is_secret(name, value) and (_looks_random(value) or bool(re.search("(?i)password$", name)))


def _looks_random(value: str) -> bool:
    return len(value) >= 20 or (len(value) >= 8 and any(map(str.isdigit, value)))
