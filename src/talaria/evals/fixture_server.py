"""Serves a task's fixture site on loopback for the duration of one trial."""

import asyncio
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from mimetypes import guess_type
from urllib.parse import unquote, urlsplit

SITE_PLACEHOLDER = "{site}"


@dataclass(frozen=True)
class FixtureSite:
    pages: Mapping[str, str]
    url: str = ""

    def substitute_url(self, text: str) -> str:
        return text.replace(SITE_PLACEHOLDER, self.url) if self.url else text

    def get_page(self, url: str) -> str | None:
        path = unquote(urlsplit(url).path).strip("/")
        pages = {name.strip("/"): text for name, text in self.pages.items()}
        return pages.get(path, pages.get(f"{path}/index.html".lstrip("/")))


@asynccontextmanager
async def serve_fixture_site(pages: Mapping[str, str]) -> AsyncIterator[FixtureSite]:
    if not pages:
        yield FixtureSite(pages)
        return

    async def handle_connection(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with suppress(OSError, ValueError, EOFError, asyncio.LimitOverrunError):
            method, target, *_ = (await asyncio.wait_for(reader.readuntil(b"\r\n\r\n"), 10)).decode().split()
            page = site.get_page(target)
            body = site.substitute_url("Not found" if page is None else page).encode()
            content_type = guess_type(urlsplit(target).path)[0] or "text/html"
            status = "404 Not Found" if page is None else "200 OK"
            head = (
                f"HTTP/1.1 {status}\r\nContent-Type: {content_type}; charset=utf-8\r\n"
                f"Content-Length: {len(body)}\r\nConnection: close\r\n\r\n"
            )
            writer.write(head.encode() + (b"" if method == "HEAD" else body))
            await writer.drain()
        writer.close()

    server = await asyncio.start_server(handle_connection, "127.0.0.1", 0)
    site = FixtureSite(pages, f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}")
    try:
        yield site
    finally:
        server.close()
