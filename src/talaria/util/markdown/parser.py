"""Parses an answer into markdown-it tokens."""

import re
from collections.abc import Callable, Iterator
from functools import cache
from typing import override

from markdown_it import MarkdownIt, rules_block
from markdown_it.rules_core import StateCore
from markdown_it.token import Token

from talaria.util.markdown import block_rules, emphasis, inline_rules

type FileDescriber = Callable[[str, bool], dict[str, str] | None]  # takes a target, and whether it is an image's
_INLINE_SYNTAX = re.compile(r"[\n\\`*_~$<&\[]")
_CELL_LINE_BREAK = re.compile(r"<br ?/?>")
_INTERRUPTED_RULES = ["paragraph", "blockquote", "list"]


class _AnswerParser(MarkdownIt):
    """Leaves link targets as written. `_resolve_links` decides which of them become links."""

    @override
    def validateLink(self, url: str) -> bool:
        return True

    @override
    def normalizeLink(self, url: str) -> str:
        return url

    @override
    def normalizeLinkText(self, link: str) -> str:
        return link


@cache
def _get_parser() -> MarkdownIt:
    parser = _AnswerParser("commonmark", {"html": False}).enable(["table", "strikethrough"])
    # These would delete a line such as "[ERROR]: failed" or "=====". `scan_link` also parses images.
    parser.disable(["reference", "lheading", "html_block", "html_inline", "image"])
    parser.core.ruler.before("block", "literal_lines", block_rules.find_literal_lines)
    parser.core.ruler.at("inline", _parse_inlines)
    blocks = parser.block.ruler
    blocks.at("table", block_rules.parse_table, {"alt": ["paragraph"]})
    for name, rule, markers, interrupted_rules in (
        ("fence", rules_block.fence, "`~", _INTERRUPTED_RULES),
        ("blockquote", rules_block.blockquote, ">", _INTERRUPTED_RULES),
        ("hr", rules_block.hr, "-*_", _INTERRUPTED_RULES),
        ("list", rules_block.list_block, "-*0123456789", ["paragraph", "blockquote"]),
        ("heading", rules_block.heading, "#", ["paragraph", "blockquote"]),
    ):
        blocks.at(name, block_rules.skip_literal_lines(rule, markers), {"alt": interrupted_rules})
    inlines = parser.inline.ruler
    inlines.disable("strikethrough")  # `scan_delimiter_run` emits its delimiters
    inlines.before("escape", "formula", inline_rules.scan_formula)
    inlines.at("escape", inline_rules.scan_backslash)
    inlines.at("newline", inline_rules.scan_line_break)
    inlines.at("emphasis", emphasis.scan_delimiter_run)
    inlines.at("link", inline_rules.scan_link)
    inlines.at("autolink", inline_rules.scan_autolink)
    inlines.at("entity", inline_rules.scan_entity)
    parser.inline.ruler2.after("balance_pairs", "operators", emphasis.unpair_operators)
    parser.parse("*")  # the library compiles its rules on first use, which is not thread-safe
    return parser


def parse_tokens(markdown: str, describe_file: FileDescriber | None = None) -> list[Token]:
    """Return the block tokens of `markdown`.

    Each link and image has an `http`, `https` or `mailto` target. Each line break is a `hardbreak`. The items of an
    ordered list count up from its `start`. A `formula` token that a front end cannot typeset is shown as its `content`.

    The exception is a link or image for whose target `describe_file` returns a value, which becomes `meta["file"]`.
    """
    tokens = _get_parser().parse(markdown)
    for token in tokens:
        if token.children:
            token.children = list(_resolve_links(token.children, describe_file))
            if token.meta.get("is_cell"):
                token.children = list(_split_cell_lines(token.children))
        elif token.type == "fence" and not token.content.strip():  # "```text" at the end of an answer
            token.content = token.info
    return list(_split_lists(tokens))


def _parse_inlines(state: StateCore) -> None:
    """Replace markdown-it's core rule with one that skips the inline parser for text without inline syntax."""
    for token in state.tokens:
        if token.type == "inline" and _INLINE_SYNTAX.search(token.content):
            token.children = state.md.inline.parse(token.content, state.md, state.env, [])
        elif token.type == "inline" and token.content:
            token.children = [_build_text_token(token.content)]


def _build_text_token(content: str) -> Token:
    return Token("text", "", 0, content=content)


def _resolve_links(tokens: list[Token], describe_file: FileDescriber | None) -> Iterator[Token]:
    """Write link titles, and targets that cannot be opened, such as file paths, after the link's text."""
    endings: list[list[Token]] = []  # for each open link, the tokens that replace its `link_close`
    for token in tokens:
        if token.type == "link_close":
            yield from endings.pop()
            continue
        if token.type not in ("link_open", "image"):
            yield token
            continue
        is_image = token.type == "image"
        attribute = "src" if is_image else "href"
        target = str(token.attrs[attribute])
        ending = [_build_text_token(f" ({title})")] if (title := token.attrs.pop("title", "")) else []
        is_url = inline_rules.LINK_SCHEME.match(target)
        if describe_file and not is_url and (file := describe_file(target, is_image)):
            token.meta["file"] = file
        if is_url or "file" in token.meta:
            token.attrs[attribute] = target.replace(" ", "%20")
            yield token
            if not is_image:
                ending.insert(0, Token("link_close", "a", -1))
        else:
            yield _build_text_token(token.content)
            code = Token("code_inline", "code", 0, content=target)
            ending[:0] = [_build_text_token(" ("), code, _build_text_token(")")]
        if is_image:
            yield from ending
        else:
            endings.append(ending)


def _split_cell_lines(tokens: list[Token]) -> Iterator[Token]:
    """Convert `<br>`, the only way to break a line in a table cell."""
    for token in tokens:
        if token.type != "text":
            yield token
            continue
        for index, line in enumerate(_CELL_LINE_BREAK.split(token.content)):
            if index:
                yield Token("hardbreak", "br", 0)
            yield _build_text_token(line)


def _split_lists(tokens: list[Token]) -> Iterator[Token]:
    """Start a new ordered list at each item whose number is out of sequence, so that no item is renumbered."""
    next_numbers: list[int] = []  # for each open ordered list
    for token in tokens:
        if token.type == "ordered_list_open":
            next_numbers.append(int(token.attrs.get("start", 1)))
        elif token.type == "ordered_list_close":
            next_numbers.pop()
        elif token.type == "list_item_open" and token.info:
            if (number := int(token.info)) != next_numbers[-1]:
                yield Token("ordered_list_close", "ol", -1, block=True)
                yield Token("ordered_list_open", "ol", 1, attrs={"start": number}, block=True, meta={"continues": True})
            next_numbers[-1] = number + 1
        yield token
