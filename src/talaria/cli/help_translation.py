"""Translates --help. Extraction runs the same traversal, so the catalog keys match the lookups."""

import inspect
import re
from collections.abc import Callable, Iterable
from copy import copy
from typing import override

import click

from talaria.core.i18n import get_language, translate_description

type Translator = Callable[[str], str]

_VERBATIM_MARKER = "\b\n"  # click does not rewrap a paragraph that starts with it
_ALIAS_PARAGRAPH = re.compile(r"(Aliases:)( .*)")
_EXAMPLE_LINE = re.compile(r"(\s+.*?)(?:(  # )(.*))?")
_FIRST_SENTENCE = re.compile(r".*?(?:\.(?= |$)|。|$)")
_MAX_TERM_WIDTH = 30


def format_translated_help(ctx: click.Context) -> str:
    formatter = ctx.make_formatter()
    if get_language() == "zh":
        formatter = _WideTextFormatter(width=formatter.width)
    translate_command(ctx, translate_description).format_help(ctx, formatter)
    return formatter.getvalue().rstrip("\n")


def translate_command(ctx: click.Context, translate: Translator) -> click.Command:
    """Return a copy of the command of `ctx` with each of its help texts passed through `translate`."""
    command = _translate_summary(ctx.command, translate)
    command.epilog = _translate_paragraphs(command.epilog, translate)
    command.params = [copy(parameter) for parameter in ctx.command.get_params(ctx)]
    command.add_help_option = False  # `params` now has it
    for parameter in command.params:
        if not getattr(parameter, "hidden", False) and (text := getattr(parameter, "help", None)):
            vars(parameter)["help"] = _translate_paragraphs(text, translate)
    if isinstance(command, click.Group):
        command.commands = {name: _translate_summary(child, translate) for name, child in command.commands.items()}
    return command


def _translate_summary(original: click.Command, translate: Translator) -> click.Command:
    command = copy(original)
    command.help = _translate_paragraphs(original.help, translate)
    if original.short_help and not " ".join((original.help or "").split()).startswith(original.short_help):
        command.short_help = translate(original.short_help)
    elif match := _FIRST_SENTENCE.match(command.help.partition("\n")[0]):
        command.short_help = match[0]
    return command


def _translate_paragraphs(text: str | None, translate: Translator) -> str:
    paragraphs = inspect.cleandoc(text or "").partition("\f")[0].split("\n\n")
    return "\n\n".join(_translate_paragraph(paragraph, translate) for paragraph in paragraphs if paragraph.strip())


def _translate_paragraph(paragraph: str, translate: Translator) -> str:
    if paragraph.startswith(_VERBATIM_MARKER):
        lines = paragraph.removeprefix(_VERBATIM_MARKER).split("\n")
        return _VERBATIM_MARKER + "\n".join(_translate_verbatim_line(line, translate) for line in lines)
    if match := _ALIAS_PARAGRAPH.fullmatch(paragraph):
        return translate(match[1]) + match[2]
    return translate(" ".join(paragraph.split()))


def _translate_verbatim_line(line: str, translate: Translator) -> str:
    """Translate a heading, or only the comment of an indented example."""
    if match := _EXAMPLE_LINE.fullmatch(line):
        return f"{match[1]}{match[2]}{translate(match[3])}" if match[3] else line
    return translate(line)


class _WideTextFormatter(click.HelpFormatter):
    """Wraps by display width. Click counts characters, and a Chinese one takes two columns."""

    @override
    def write_text(self, text: str) -> None:
        for index, paragraph in enumerate(text.split("\n\n")):
            if index:
                self.write("\n")
            if paragraph.startswith(_VERBATIM_MARKER):
                lines = paragraph.split("\n")[1:]
            else:
                lines = _wrap_wide_text(paragraph, self.width - self.current_indent)
            self.write("".join(f"{'':{self.current_indent}}{line}\n" for line in lines))

    @override
    def write_dl(self, rows: Iterable[tuple[str, str]], col_max: int = _MAX_TERM_WIDTH, col_spacing: int = 2) -> None:
        rows = list(rows)
        term_width = min(max(len(term) for term, _ in rows), col_max) + col_spacing
        for term, description in rows:
            lines = _wrap_wide_text(description, self.width - term_width - self.current_indent) or [""]
            if len(term) > term_width - col_spacing and description:
                lines.insert(0, "")
            for index, line in enumerate(lines):
                self.write(f"{'':{self.current_indent}}{'' if index else term:{term_width}}{line}".rstrip() + "\n")


def _wrap_wide_text(text: str, width: int) -> list[str]:
    """Wrap `text` at spaces and between ideographs, keeping closing punctuation on its line."""
    from rich.cells import cell_len

    lines: list[str] = []
    for word in re.findall(r" *(?:[!-~]+|\S)[，。；：、？）”]*", " ".join(text.split())):
        if lines and cell_len(lines[-1] + word) <= width:
            lines[-1] += word
        else:
            lines.append(word.lstrip())
    return lines
