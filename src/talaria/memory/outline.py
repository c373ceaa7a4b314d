"""Splits handwritten Markdown into blocks, each with the headings and introducing lines that it depends on.

A CommonMark parser does not fit: it joins "Boris:" to the preceding bullet of Anna's list, as a lazy continuation.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import zip_longest
from typing import Literal

BlockKind = Literal["heading", "bold", "paragraph", "item", "code", "row", "rule"]
MAX_CONTEXT_CHARS = 300  # of one ancestor; a longer one is also a fact of its own
MAX_DEPTH = 16
_COLONS = (":", "：")
_SENTENCE_ENDINGS = tuple(".!?。！？")
_ATX_HEADING = re.compile(r"(#{1,6})\s+(.*)|(#{2,6})([^#].*)")
_BULLET = re.compile(r"[-*+•–—](?:\s+|$)|•")
_NUMBER = re.compile(r"\d{1,3}(?:[.)]\s|[、）])")
_BOLD_LINE = re.compile(r"(\*\*|__)((?:(?!\1).)+)\1\s*([:：]?)")
_FENCE = re.compile(r"(?:[-*+]\s+)?(`{3,}(?=[^`]*$)|~{3,})")
_RULE = re.compile(r"([-*_])(?: ?\1){2,}")
_UNDERLINE = re.compile(r"={2,}|-{2,}")
_TABLE_DELIMITER = re.compile(r"(?=.*\|)(?=.*-)[-|: ]+")
_BLANK_FIELD = re.compile(r"(\*\*[^*\n]*(?:[:：]\*\*|\*\*[:：]))?\s*([_*]\(.*\)[_*])?")
_FORWARD_REFERENCE = re.compile(r"\b(?:these|following|below|эти\w*|следующ\w+|ниже)\b|以下|如下|下列|这些", re.I)
_ONE_WORD = re.compile(r"[^\s\u3040-\u9fff]+|\S{1,4}")
_TITLE_SEPARATOR = re.compile(r"\s[-–—]\s|[:：]")
_GENERIC_TITLE = re.compile(
    r"(?:my |long.term )*(?:memory|memories|notes)(?:\.md)?|user(?:\.md| profile)?|profile"
    r"|about(?: me| the user| your human)?|(?:долго\w+ |мо[яи] )?(?:память|заметки)|пользователь|о пользователе|обо мне"
    r"|(?:长期|我的)?(?:记忆|笔记)|(?:关于)?用户(?:资料|信息)?|关于我",
    re.IGNORECASE,
)
# Ranks order the scopes from outer to inner. Headings have the ranks 1 to 6.
_BOLD_RANK = 7
_BOLD_COLON_RANK = 8
_INTRODUCTION_RANK = 9
_LIST_RANK = 10


@dataclass(eq=False)
class OutlineBlock:
    kind: BlockKind
    lines: list[str]  # without the heading's or the bullet's marker
    line_index: int  # of its first line in the document
    indent: int = 0
    follows_blank_line: bool = False
    rank: int = 0
    ancestors: tuple[OutlineBlock, ...] = field(default=(), repr=False)
    has_children: bool = False
    has_indented_children: bool = False
    is_generic_title: bool = False

    @property
    def text(self) -> str:
        return "\n".join(self.lines).strip()

    @property
    def ends_with_colon(self) -> bool:
        return self.lines[-1].rstrip("*_ ").endswith(_COLONS)

    def add_context(self, text: str) -> str:
        """Prefix `text` with this block's ancestors, as in `Anna > Health: text`."""
        labels = [_format_label(ancestor.text) for ancestor in self.ancestors if not ancestor.is_generic_title]
        if not labels:
            return text
        separator = "\n" if self.kind == "code" else " "
        return f"{' > '.join(labels)}:{separator}{text}"


def split_facts(markdown: str) -> Iterator[str]:
    """Yield each paragraph, list item, table row and code block as a text that is clear without the others."""
    for block in parse_outline(markdown):
        if _is_fact(block):
            yield block.add_context(block.text)


def parse_outline(markdown: str) -> list[OutlineBlock]:
    blocks = list(_read_blocks(markdown.split("\n")))
    _mark_generic_title(blocks)
    scopes: list[OutlineBlock] = []
    for index, block in enumerate(blocks):
        previous = blocks[index - 1] if index else None
        block.rank = _get_rank(block, blocks[index + 1] if index + 1 < len(blocks) else None, scopes)
        _close_scopes(scopes, block, previous, blocks[index + 1 : index + 4])
        block.ancestors = tuple(scopes)
        if _has_content(block):
            for scope in scopes:
                scope.has_children = True
                scope.has_indented_children |= block.indent > scope.indent
        if block.rank and len(scopes) < MAX_DEPTH:
            scopes.append(block)
    return blocks


def _has_content(block: OutlineBlock) -> bool:
    """Return False for a horizontal rule, and for a template's blank field or placeholder."""
    return block.kind != "rule" and bool(re.search(r"\w", block.text)) and not _BLANK_FIELD.fullmatch(block.text)


def _is_fact(block: OutlineBlock) -> bool:
    text = block.text
    if block.is_generic_title or not _has_content(block):
        return False
    if block.has_children:
        return len(text) > MAX_CONTEXT_CHARS
    is_top_level = all(ancestor.is_generic_title for ancestor in block.ancestors)
    is_empty_section = block.kind == "heading" and is_top_level and _ONE_WORD.fullmatch(text)
    return not is_empty_section


def _format_label(text: str) -> str:
    label = " ".join(text.replace("**", "").split()).rstrip(":： ")
    if len(label) > MAX_CONTEXT_CHARS:
        return f"{label[: MAX_CONTEXT_CHARS // 2]}…{label[-MAX_CONTEXT_CHARS // 2 :]}"
    return label


def _mark_generic_title(blocks: list[OutlineBlock]) -> None:
    """Flag or shorten a top-level title that adds no context.

    `# Memory` is generic, but a `## Memory` beside `## CPU` is not. `# MEMORY.md - Anna` becomes `Anna`.
    """
    headings = [block for block in blocks if block.kind == "heading"]
    for heading in headings:
        is_only_top_heading = heading is headings[0] and all(other.rank > heading.rank for other in headings[1:])
        if heading.rank == 1 or is_only_top_heading:
            parts = [part.strip() for part in _TITLE_SEPARATOR.split(heading.text)]
            specific_parts = [part for part in parts if not _GENERIC_TITLE.fullmatch(re.sub(r"^\W+|\W+$", "", part))]
            heading.is_generic_title = not any(specific_parts)
            if any(specific_parts) and len(specific_parts) < len(parts):
                heading.lines = [" - ".join(specific_parts)]


def _get_rank(block: OutlineBlock, following: OutlineBlock | None, scopes: list[OutlineBlock]) -> int:
    """Return the rank of the scope that `block` opens, or 0 if it opens none."""
    if block.kind == "heading":
        return block.rank
    if following is None or block.kind in ("code", "row", "rule"):
        return 0
    is_in_list = any(scope.kind == "item" and scope.indent < block.indent for scope in scopes)
    if block.kind == "item" or is_in_list:
        is_parent = following.indent > block.indent
        return _LIST_RANK if block.kind == "item" or is_parent or block.ends_with_colon else 0
    precedes_list = following.kind in ("item", "row", "code")
    is_sentence = block.text.endswith(_SENTENCE_ENDINGS)
    if block.kind == "bold" and not is_sentence:
        return _BOLD_COLON_RANK if block.ends_with_colon else _BOLD_RANK
    points_forward = not following.follows_blank_line or not is_sentence or _FORWARD_REFERENCE.search(block.text)
    return _INTRODUCTION_RANK if block.ends_with_colon or (precedes_list and points_forward) else 0


def _close_scopes(
    scopes: list[OutlineBlock], block: OutlineBlock, previous: OutlineBlock | None, upcoming: list[OutlineBlock]
) -> None:
    """Pop the `scopes` that do not contain `block`."""
    if block.kind in ("heading", "rule"):
        while scopes and scopes[-1].rank >= (block.rank or _BOLD_RANK):
            scopes.pop()
        return
    while scopes and scopes[-1].rank == _LIST_RANK and not _list_scope_contains(scopes[-1], block):
        scopes.pop()
    if not scopes or scopes[-1].rank == _LIST_RANK or block.kind in ("item", "row", "code"):
        return
    if scopes[-1] is previous and (not block.rank or block.rank >= previous.rank):
        return  # a label directly below another nests in it
    rank = block.rank or _INTRODUCTION_RANK
    while scopes and scopes[-1].rank > rank:
        scopes.pop()
    # Of `Anna:`, `Health:`, a later `Work:` replaces one label, and a later `Boris:`, `Health:` replaces both.
    for label in (block, *upcoming):
        is_same_style = label.kind == block.kind and label.ends_with_colon == block.ends_with_colon
        if not (is_same_style and scopes and scopes[-1].rank == rank):
            break
        scopes.pop()
    while not block.rank and scopes and scopes[-1].rank == rank:
        scopes.pop()


def _list_scope_contains(scope: OutlineBlock, block: OutlineBlock) -> bool:
    if block.indent != scope.indent:
        return block.indent > scope.indent
    if not scope.ends_with_colon or block.kind in ("paragraph", "bold") or _BLANK_FIELD.fullmatch(scope.text):
        return False
    if scope.kind != "item" or block.kind != "item":
        return True
    # `- Never give Anna:` with its list at the same indent. `- Name: Anna` is another field, not an element.
    return not scope.has_indented_children and not any(colon in block.text for colon in _COLONS)


def _read_blocks(raw_lines: list[str]) -> Iterator[OutlineBlock]:
    lines = [line.strip() for line in raw_lines] + [""]
    previous: OutlineBlock | None = None
    follows_label = False  # whether `previous` is directly below a line that ends with a colon
    front_matter_end = lines.index("---", 1) if lines[0] == "---" and "---" in lines[1:] and lines[1] else -1
    index = 0
    while index < len(raw_lines):
        if not lines[index]:
            index += 1
            continue
        expanded = raw_lines[index].expandtabs(4)
        block = OutlineBlock("paragraph", [lines[index]], index, len(expanded) - len(expanded.lstrip()))
        block.follows_blank_line = not lines[index - 1]
        if "|" in lines[index] and _TABLE_DELIMITER.fullmatch(lines[index + 1]):
            rows = _read_table(lines, block)
            yield from rows
            previous = None
            index = max(rows[-1].line_index + 1, index + 2)
            continue
        index = _classify_block(block, raw_lines, lines, can_be_setext=index + 1 != front_matter_end)
        if previous and _continues_block(previous, block, lines[index], follows_label=follows_label):
            previous.lines.append(raw_lines[block.line_index].rstrip())
        else:
            follows_label = bool(previous and previous.ends_with_colon and not block.follows_blank_line)
            previous = block
            yield block


def _classify_block(block: OutlineBlock, raw_lines: list[str], lines: list[str], *, can_be_setext: bool) -> int:
    """Set the kind and the text of `block` from its first line. Return the index of the line after it."""
    line = lines[block.line_index]
    end = block.line_index + 1
    if fence := _FENCE.match(line):
        while end < len(raw_lines) and not (lines[end].startswith(fence[1]) and not lines[end].strip(fence[1][0])):
            end += 1
        end = min(end + 1, len(raw_lines))
        block.kind = "code"
        block.lines = [line[fence.start(1) :], *raw_lines[block.line_index + 1 : end]]
    elif _RULE.fullmatch(line):
        block.kind = "rule"
    elif block.indent < 4 and (heading := _ATX_HEADING.fullmatch(line)):
        block.kind = "heading"
        block.rank = len(heading[1] or heading[3])
        title = heading[2] or heading[4] or ""
        block.lines = [title.rstrip("#") if title.rstrip("#").endswith(" ") else title]
    elif bullet := _BULLET.match(line):
        block.kind = "item"
        block.lines = [line[bullet.end() :]]
    elif _NUMBER.match(line):
        block.kind = "item"  # the number stays in the text, since the order of steps matters
    elif can_be_setext and block.indent < 4 and _UNDERLINE.fullmatch(lines[end]) and not _is_statement(line):
        block.kind = "heading"
        block.rank = 1 if lines[end].startswith("=") else 2
        end += 1
    elif bold := _BOLD_LINE.fullmatch(line):
        block.kind = "bold"
        block.lines = [bold[2] + bold[3]]
    return end


def _is_statement(line: str) -> bool:
    """Return whether `line` ends a sentence. A `---` below it is then a separator, not a heading's underline."""
    return line.endswith((".", "。"))


def _continues_block(previous: OutlineBlock, block: OutlineBlock, next_line: str, *, follows_label: bool) -> bool:
    if block.kind != "paragraph" or block.follows_blank_line or previous.kind not in ("paragraph", "item"):
        return False
    if previous.kind == "paragraph":
        return not (previous.ends_with_colon or (block.ends_with_colon and follows_label))
    if block.ends_with_colon:
        return block.indent > previous.indent and block.text[0].islower()
    introduces_list = _BULLET.match(next_line) or _NUMBER.match(next_line)
    return block.indent > previous.indent or block.text[0].islower() or not introduces_list


def _read_table(lines: list[str], header: OutlineBlock) -> list[OutlineBlock]:
    """Return one block per row, as `column: cell; column: cell`, or only `header` if there are no rows."""
    columns = _split_cells(header.text)
    rows = []
    index = header.line_index + 2
    while "|" in lines[index]:
        cells = zip_longest(columns, _split_cells(lines[index]), fillvalue="")
        text = "; ".join(f"{column}: {cell}" if column else cell for column, cell in cells if cell)
        rows.append(OutlineBlock("row", [text], index, header.indent, header.follows_blank_line))
        index += 1
    return rows or [header]


def _split_cells(line: str) -> list[str]:
    return [cell.strip().replace("\\|", "|") for cell in re.split(r"(?<!\\)\|", line.removeprefix("|"))]
