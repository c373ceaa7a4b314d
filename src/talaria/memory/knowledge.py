"""Verified knowledge: Markdown pages in GBrain's format, with the current text (`truth`) followed by a timeline."""

import json
import posixpath
import re
from collections import Counter
from collections.abc import Mapping
from datetime import date
from hashlib import sha256
from pathlib import Path
from typing import override
from urllib.parse import unquote

from msgspec import Struct

from talaria.core.errors import NotFoundError, TalariaError, UsageError
from talaria.core.i18n import join_messages
from talaria.core.text import format_suggestion, truncate_line
from talaria.memory.directory_indexer import find_text_files
from talaria.util.files import read_text, write_text

TIMELINE_DIVIDER = "<!-- timeline -->"
_FRONT_MATTER = re.compile(r"\s*+---[ \t]*\n(.*?\n)??---[ \t]*(?:\n|\Z)", re.DOTALL)
_TIMELINE_DIVIDER_PATTERN = re.compile(
    r"^<!-- *timeline *-->[ \t]*$|^---[ \t]*\n\s*(?=## (?:timeline|history)\b)", re.MULTILINE | re.I
)
_TIMELINE_HEADING = re.compile(
    r"^(?:---[ \t]*\n\s*)?(?=#+ *(?:timeline|хронология|时间线)[ \t]*$)", re.MULTILINE | re.I
)
_MARKDOWN_LINK = re.compile(r"\]\(<?([^():<>\n]{1,300})\.md[)>#]")
_WIKI_LINK = re.compile(r"\[\[([^\[\]|#\n]{1,200})[^\[\]\n]{0,200}\]\]")
_SLUG = re.compile(r"\w[\w .-]{0,99}(/\w[\w .-]{0,99}){0,8}")
_MAX_FILE_NAME_BYTES = 230  # of the file system's 255, since a temporary file has a longer name


def has_reserved_section(text: str) -> bool:
    """Return whether `text` has front matter or a timeline, which a page's `truth` cannot hold."""
    return bool(_TIMELINE_DIVIDER_PATTERN.search(text) or _TIMELINE_HEADING.search(text) or _FRONT_MATTER.match(text))


def _is_valid_slug(slug: str) -> bool:
    """Return whether a new page can have `slug`. `find_text_files` would skip a directory named node_modules."""
    parts = f"{slug.lower()}.md".split("/")
    return bool(_SLUG.fullmatch(slug)) and all(
        len(part.encode()) <= _MAX_FILE_NAME_BYTES and part != "node_modules" for part in parts
    )


class KnowledgePage(Struct, frozen=True):
    slug: str
    head: str = ""  # the raw front matter, including its delimiters
    truth: str = ""
    timeline: str = ""

    @classmethod
    def from_text(cls, slug: str, text: str) -> KnowledgePage:
        head = match[0] if (match := _FRONT_MATTER.match(text)) else ""
        body = text[len(head) :]
        divider = _TIMELINE_DIVIDER_PATTERN if _TIMELINE_DIVIDER_PATTERN.search(body) else _TIMELINE_HEADING
        truth, *timeline = divider.split(body, 1)
        return cls(slug, head.strip(), truth.strip(), "".join(timeline).strip())

    @property
    def version(self) -> str:
        """A digest of `truth`. The timeline is excluded, because concurrent entries do not conflict."""
        return sha256(self.truth.encode()).hexdigest()[:16]

    def extract_links(self, slug_lookup: Mapping[str, str]) -> list[str]:
        """Return the slugs that this page links to, resolved with `slug_lookup` from `build_slug_lookup`.

        A link is a [[slug]], a Markdown link, or a bare slug that contains a slash.
        """
        text = f"{self.truth}\n{self.timeline}".casefold()
        directory = posixpath.dirname(self.slug.casefold())
        bare_links = [word for word in re.findall(r"[\w/-]+", text) if "/" in word and word in slug_lookup]
        wiki_links = [link.strip().removesuffix(".md") for link in _WIKI_LINK.findall(text)]
        markdown_links = (
            posixpath.normpath(posixpath.join(directory, unquote(target))) for target in _MARKDOWN_LINK.findall(text)
        )
        links = (*wiki_links, *bare_links, *filter(slug_lookup.__contains__, markdown_links))
        return list(dict.fromkeys(slug_lookup.get(link, link) for link in links))

    def is_unchanged_by(self, truth: str, event: str) -> bool:
        """Return whether writing `truth` and `event` would leave the page as it is."""
        return not event.strip() and truth.strip() in ("", self.truth)

    @override
    def __str__(self) -> str:
        sections = (self.head, self.truth, self.timeline and TIMELINE_DIVIDER, self.timeline)
        return "\n\n".join(filter(None, sections)) + "\n"


class KnowledgeBase:
    """The knowledge pages in `directory`. A page's slug is its relative path without the suffix."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory

    def get_slug(self, path: str) -> str:
        return path[len(str(self.directory)) + 1 : -len(".md")]

    def _find_page_paths(self) -> dict[str, str]:
        paths = sorted(
            (entry.path for entry in find_text_files(self.directory, (".md",))), key=lambda path: path.split("/")
        )
        return {self.get_slug(path): path for path in paths}

    def list_slugs(self) -> list[str]:
        return list(self._find_page_paths())

    def build_slug_lookup(self) -> dict[str, str]:
        """Return a map to slugs from each casefolded slug, and from each basename that is unique."""
        slugs = {slug.casefold(): slug for slug in self._find_page_paths()}
        counts = Counter(map(posixpath.basename, slugs))
        return {
            basename: slug for key, slug in slugs.items() if counts[basename := posixpath.basename(key)] == 1
        } | slugs

    def _resolve_slug(self, slug: str, *, allow_basename: bool) -> tuple[str, Path]:
        """Return the slug and path of the existing page, matched in any letter case, or else of a new page."""
        slug = slug.strip().strip("[]").partition("|")[0].removesuffix(".md")
        slug_lookup = self.build_slug_lookup()
        if slug.casefold() not in slug_lookup:
            slug = slug.removeprefix(f"{self.directory}/").removeprefix("knowledge/")
        if existing_slug := slug_lookup.get(slug.casefold()):
            if not allow_basename and existing_slug.casefold() != slug.casefold():
                raise UsageError(t"There is a page {existing_slug}. Give that slug, or one with another directory.")
            return existing_slug, Path(self._find_page_paths()[existing_slug])
        path = self.directory / f"{slug.lower()}.md"
        if not _is_valid_slug(slug) or path.resolve() != self.directory.resolve() / f"{slug.lower()}.md":
            raise UsageError(t"{truncate_line(slug)!r} is not a page's slug. Write it like people/anna-orlova.")
        return slug.lower(), path

    def read_page(self, slug: str) -> KnowledgePage:
        slug, path = self._resolve_slug(slug, allow_basename=True)
        if not path.is_file():
            raise self._create_not_found_error(slug)
        return KnowledgePage.from_text(slug, read_text(path))

    def _create_not_found_error(self, slug: str) -> NotFoundError:
        return NotFoundError(
            join_messages(" ", [t"There is no page {slug!r}.", format_suggestion(slug, self.list_slugs())])
        )

    def require_version(self, slug: str, version: str) -> None:
        """Raise `TalariaError` unless the page `slug` has `version`. An empty `version` requires that it is new."""
        slug, path = self._resolve_slug(slug, allow_basename=False)
        if not path.is_file():
            if version:
                raise TalariaError(t"The page {slug} was deleted meanwhile.")
        elif not version:
            raise UsageError(t"The page {slug} exists already. Choose another name, or edit that page.")
        elif version != KnowledgePage.from_text(slug, read_text(path)).version:
            raise TalariaError(t"The page {slug} was changed elsewhere after you opened it, so it was left as it is.")

    def delete_page(self, slug: str) -> None:
        slug, path = self._resolve_slug(slug, allow_basename=False)
        if not path.is_file():
            raise self._create_not_found_error(slug)
        try:
            path.unlink()
        except OSError as error:
            raise TalariaError(t"Cannot change {error.filename or path}: {error.strerror}.") from None

    def find_backlinks(self, slug: str) -> list[str]:
        slug_lookup = self.build_slug_lookup()
        basename = posixpath.basename(slug.casefold())
        backlinks = []
        for other_slug, path in self._find_page_paths().items():
            text = Path(path).read_text("utf-8-sig", "replace") if other_slug != slug else ""
            if basename in unquote(text).casefold() and slug in KnowledgePage.from_text(other_slug, text).extract_links(
                slug_lookup
            ):
                backlinks.append(other_slug)
        return backlinks

    def validate_write(self, slug: str, truth: str, event: str) -> tuple[str, Path]:
        """Return the slug and path to write to. Raise `UsageError` if the arguments are invalid."""
        destination = self._resolve_slug(slug, allow_basename=False)
        if not (truth.strip() or event.strip()):
            raise UsageError(t"Give the page's new `truth`, an `event` for its timeline, or both.")
        if has_reserved_section(truth):
            raise UsageError(t"`truth` holds neither front matter nor the timeline, which only grows: use `event`.")
        return destination

    def write_page(
        self,
        slug: str,
        *,
        truth: str = "",
        event: str = "",
        source: str,
        day: date,
        title: str = "",
        type: str = "note",
    ) -> tuple[str, KnowledgePage]:
        """Replace the page's `truth`, append `event` to its timeline, or both. Return the old text and the new page."""
        slug, path = self.validate_write(slug, truth, event)
        previous_text = read_text(path, "")
        previous_page = KnowledgePage.from_text(slug, previous_text)
        if previous_page.is_unchanged_by(truth, event):
            return previous_text, previous_page
        event = event.strip()
        fields = {"type": type.strip() or "note", "title": title.strip() or slug.rpartition("/")[2]}
        front_matter = "".join(f"{key}: {json.dumps(value, ensure_ascii=False)}\n" for key, value in fields.items())
        entry = " ".join(
            f"- **{day}** | {event or ('Rewritten.' if previous_text else 'Created.')} [Source: {source}]".split()
        )
        page = KnowledgePage(
            slug,
            previous_page.head if previous_text else f"---\n{front_matter}---",
            truth.strip() or previous_page.truth,
            f"{previous_page.timeline}\n{entry}".strip(),
        )
        write_text(path, str(page))
        return previous_text, page
