"""Helpers shared by subcommands: locating the home, opening a runtime, and printing."""

import re
from collections.abc import Awaitable, Callable, Iterable, Sequence
from datetime import datetime
from functools import wraps
from typing import TYPE_CHECKING, Any, Concatenate

import click
import msgspec

from talaria.config.home import Home
from talaria.core.errors import NotFoundError
from talaria.core.i18n import Message, TextSource, gettext, lazy_gettext, translate_text
from talaria.core.i18n.dates import describe_datetime
from talaria.core.text import strip_control_characters as strip_control_characters

if TYPE_CHECKING:
    from talaria.runtime.runtime import Runtime

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
_TIMEZONE_KEY = "talaria.zone"
_EMPTY_MESSAGE = lazy_gettext(t"Nothing yet.")
# Latin, Cyrillic, dashes, quotes and similar punctuation.
_SINGLE_WIDTH_TEXT = re.compile(r"[ -~\xa0-\xac\xae-\u02ff\u0400-\u0482\u2010-\u2027]*")


def get_current_home() -> Home:
    return Home.locate(profile=click.get_current_context().find_root().obj)


def get_requested_home() -> Home:
    """Return the home that `-p` selects, or the default one. The active profile is ignored.

    The active profile applies to the terminal, not to the gateway, and an earlier import may have set it.
    """
    return Home.locate(profile=click.get_current_context().find_root().obj or "default")


def with_runtime[**P, T](function: Callable[Concatenate[Runtime, P], Awaitable[T]]) -> Callable[P, T]:
    """Wrap the async `function` as a click callback that opens a runtime and passes it as the first argument."""

    @wraps(function)
    def wrapper(*args: P.args, **kwargs: P.kwargs) -> T:
        import asyncio

        from talaria.app.factory import create_runtime
        from talaria.runtime.logging_setup import configure_file_logging

        async def run_in_runtime() -> T:
            async with create_runtime(get_current_home()) as runtime:
                configure_file_logging(runtime.home, runtime.secrets.mask_text)
                click.get_current_context().meta[_TIMEZONE_KEY] = runtime.settings.zone
                return await function(runtime, *args, **kwargs)

        return asyncio.run(run_in_runtime())

    return wrapper


def echo(text: TextSource, *, err: bool = False) -> None:
    """Print `text`, in the current language if it is a message or an error."""
    click.echo(strip_control_characters(translate_text(text)), err=err)


def print_notice(text: TextSource) -> None:
    """Print `text` on stderr, after the program's name."""
    echo(f"talaria: {translate_text(text)}", err=True)


def format_count(count: float) -> str:
    """Format `count` with the digit separator of the current language."""
    return gettext(t"{count:,}")


def pad_to_width(text: str, width: int) -> str:
    """Append spaces to `text` until it takes `width` terminal columns."""
    return text + " " * (width - _get_display_width(text))


def print_json(value: Any) -> None:
    click.echo(msgspec.json.encode(value))


def _get_display_width(text: str) -> int:
    if _SINGLE_WIDTH_TEXT.fullmatch(text):  # most tables need no Unicode data
        return len(text)
    from rich.cells import cell_len

    return cell_len(text)


def _format_cell(value: object) -> str:
    text = translate_text(value) if isinstance(value, Message) else str(value)
    return re.sub(r"[^\S\xa0]+", " ", strip_control_characters(text)).strip()  # keeps no-break spaces in numbers


def print_table(
    headers: Sequence[TextSource], rows: Iterable[Sequence[object]], empty_message: TextSource = _EMPTY_MESSAGE
) -> None:
    """Print aligned columns. Headers and cells that are messages are translated."""
    cells = [list(map(_format_cell, row)) for row in rows]
    if not cells:
        echo(empty_message)
        return
    cells.insert(0, [translate_text(name).upper() for name in headers])
    widths = [max(map(_get_display_width, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        padded = (pad_to_width(cell, width) for cell, width in zip(row, widths, strict=True))
        echo("  ".join(padded).rstrip())


def print_listing(
    as_json: bool,
    data: Any,
    headers: Sequence[TextSource],
    rows: Iterable[Sequence[object]],
    empty_message: TextSource = _EMPTY_MESSAGE,
) -> None:
    """Print `data` as JSON if `as_json` is set, otherwise `rows` as a table."""
    if as_json:
        print_json(data)
    else:
        print_table(headers, rows, empty_message)


def format_local_time(timestamp: float) -> str:
    """Format `timestamp` in the configured time zone if the command has loaded the settings, else in the system's."""
    context = click.get_current_context(silent=True)
    zone = context.meta.get(_TIMEZONE_KEY) if context else None
    return translate_text(describe_datetime(datetime.fromtimestamp(timestamp, zone)))


def resolve_conversation_id(runtime: Runtime, name: str | None) -> str:
    """Return the id of the conversation `name`, or of the latest conversation if `name` is empty."""
    if name:
        return runtime.conversations.resolve_name(name).id
    if recent := runtime.conversations.list_recent(1):
        return recent[0].id
    raise NotFoundError(t"There is no conversation yet.")
