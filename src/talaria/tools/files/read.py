"""The `read_file` tool. It returns an image, or one page of a text file or document, in bounded memory."""

import asyncio
import io
from collections.abc import Callable
from functools import partial
from typing import BinaryIO

from msgspec.structs import replace

from talaria.core.errors import ToolError
from talaria.core.events import DocumentRange
from talaria.core.images import MAX_IMAGE_BYTES, detect_image_type, parse_image
from talaria.core.tool_schemas import Unlisted
from talaria.core.tools import Result, tool
from talaria.runtime.scope import Context
from talaria.sandbox.nofollow import open_file
from talaria.tools.documents.detection import TEXT_BASED_KINDS, ContentKind, detect_document_kind, is_image
from talaria.tools.documents.document import ReadOptions
from talaria.tools.files.encoding import HEAD_BYTES, UNDECODED, is_binary, mask_block, open_as_text
from talaria.tools.files.paths import (
    format_path,
    get_approved_path,
    get_granted_permissions,
    get_taint_source,
    make_path_effects,
    translate_os_errors,
)
from talaria.tools.images.advice import get_vision_advice

_ENCODING_NOTE = "[\ufffd marks bytes that do not decode. Give the file's encoding, such as cp1251, gbk or cp1252.]"


@tool(effects=make_path_effects("read"))
async def read_file(
    ctx: Context,
    path: str,
    offset: int = 0,
    limit: int = 0,
    column: int = 0,
    encoding: str = "",
    pages: str = "",
    *,
    password: Unlisted[str] = "",
) -> Result:
    """Read a file, image, PDF or Office file. offset, limit: in lines; a negative offset counts from the end.
    pages: "3-7" or "Sheet!10-90".
    """
    target = get_approved_path(ctx)
    if target.is_dir() and "search_files" in ctx.tool_executor.registry.get_available_tools():
        from talaria.tools.files.search_options import SearchOptions
        from talaria.tools.files.searcher import FileSearch

        listing = await FileSearch(ctx, SearchOptions("*", match_names=True, depth=1)).run()
        return replace(listing, text=f"{path} is a directory with:\n{listing.text}")

    from talaria.tools.files.paging import format_page

    def render_page(text: io.TextIOBase, pages: str = "", is_complete: bool = True) -> Result:
        mask = partial(mask_block, secrets=ctx.runtime.secrets)
        page = format_page(text, offset, limit, ctx.document_limit, column, mask, pages, is_complete)
        # A part of a line must not supersede another part of it, nor one selection of pages another.
        source = f"{target}#column={column}" if column > 0 or page.has_partial_line else str(target)
        document = DocumentRange(f"{source}#pages={pages}" if pages else source, page.first_line, page.last_line)
        return Result(page.text, limit=2 * ctx.document_limit, document=document)

    name = format_path(ctx.workspace, target)
    with translate_os_errors(ctx, "read", target), open_file(target) as file:
        head = file.read(HEAD_BYTES)
        kind = "image" if is_image(head) else detect_document_kind(head, target.name)
        if kind is None or (encoding and kind in TEXT_BASED_KINDS):
            result = await asyncio.to_thread(_read_text_file, file, head, name, encoding, render_page)
            result = result.append_note("[A text file has no pages; use offset and limit.]" if pages else "")
        elif (vision := await _has_vision(ctx)) and detect_image_type(head):
            result = Result(f"The picture {name}.", images=(parse_image(head + file.read(MAX_IMAGE_BYTES), name),))
        else:
            options = ReadOptions(pages, password=password, vision=vision, min_line_count=offset)
            reader = _read_image_without_vision if kind == "image" and not vision else _read_document
            result = await reader(ctx, file, kind, options, render_page)
    return replace(result, untrusted=get_taint_source(get_granted_permissions(ctx), target))


async def _has_vision(ctx: Context) -> bool:
    return await ctx.runtime.models.accepts_images(ctx.scope.conversation.options)


async def _read_document(
    ctx: Context,
    file: BinaryIO,
    kind: ContentKind,
    options: ReadOptions,
    render_page: Callable[[io.TextIOBase, str, bool], Result],
) -> Result:
    from talaria.tools.documents.convert import convert_batch

    batch = await convert_batch(ctx.runtime, file.fileno(), kind, options)
    result = await asyncio.to_thread(lambda: render_page(io.StringIO(batch.text), options.pages, not batch.next_pages))
    shown = result.document
    assert shown
    images = (data for line, data in batch.images if shown.first_line <= line <= (shown.last_line or line))
    return replace(result, images=tuple(parse_image(data, "The page") for data in images))


async def _read_image_without_vision(
    ctx: Context,
    file: BinaryIO,
    kind: ContentKind,
    options: ReadOptions,
    render_page: Callable[[io.TextIOBase, str, bool], Result],
) -> Result:
    """Return the OCR text of an image, and how to configure a vision model."""
    note = f"[If you need more than its text, {get_vision_advice(ctx.runtime.settings)}]"
    try:
        return (await _read_document(ctx, file, kind, options, render_page)).append_note(note)
    except ToolError as error:
        raise ToolError(f"{error}\n{note}", error.layer) from None


def _read_text_file(
    file: BinaryIO, head: bytes, name: str, encoding: str, render_page: Callable[[io.TextIOBase], Result]
) -> Result:
    if is_binary(head, encoding):
        raise ToolError(
            f"{name} is binary ({file.seek(0, io.SEEK_END):,} bytes). "
            "Use a program that reads it, or pass encoding if it is UTF-16 text."
        )
    result = render_page(open_as_text(file, head, encoding))
    if UNDECODED not in result.text:
        return result
    return replace(result, text=result.text.replace(UNDECODED, "\ufffd")).append_note(_ENCODING_NOTE)
