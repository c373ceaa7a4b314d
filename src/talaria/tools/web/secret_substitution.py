"""Replaces `${NAME}` in a header or form field with a secret's value, which the model never sees."""

import re

from talaria.config.secrets import SECRET_NAME_PATTERN
from talaria.core.errors import ToolError
from talaria.core.events import Need
from talaria.policy.grants import get_secret_names
from talaria.runtime.scope import Context

_REFERENCE = re.compile(rf"\$\{{({SECRET_NAME_PATTERN.pattern})\}}")


def get_secret_needs(ctx: Context, text: str) -> tuple[Need, ...]:
    if masks := ctx.runtime.secrets.find_masks(text):
        raise ToolError(f"{masks[0]} only stands for a hidden value. To use a secret, write ${{NAME}}.", "arguments")
    return tuple(Need("secret", name) for name in dict.fromkeys(_REFERENCE.findall(text)))


def substitute_secrets(ctx: Context, text: str) -> str:
    values = ctx.runtime.launcher.resolve_secrets(get_secret_names(ctx.needs))
    return _REFERENCE.sub(lambda match: values[match[1]], text)
