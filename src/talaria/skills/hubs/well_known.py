"""Reads the skills that a site publishes under /.well-known/agent-skills/, or under the older /.well-known/skills/."""

import asyncio
from contextlib import suppress
from hashlib import sha256
from itertools import batched
from pathlib import Path
from urllib.parse import quote, urljoin, urlsplit

import msgspec
from msgspec import Struct

from talaria.core.errors import NotFoundError, TalariaError, UsageError
from talaria.core.text import format_suggestion
from talaria.skills import directory, unpack
from talaria.skills.format import SKILL_FILE, SKILL_NAME
from talaria.skills.origin import describe_url
from talaria.skills.selection import SkillChoiceError
from talaria.skills.transport import SkillTransport
from talaria.util.addresses import is_private_without_dns

_INDEX_DIRECTORIES = ("/.well-known/agent-skills", "/.well-known/skills")
_CONCURRENT_DOWNLOADS = 4


class WellKnownEntry(Struct, frozen=True):
    name: str
    description: str = ""
    type: str = ""  # "skill-md" or "archive"; empty in the older format, which has `files` instead of `url`
    url: str = ""
    digest: str = ""
    files: tuple[str, ...] = ()


class WellKnownIndex(Struct, frozen=True):
    url: str  # of the directory that contains index.json
    entries: list[WellKnownEntry]

    def select_entry(self, name: str, site_url: str) -> WellKnownEntry:
        """Return the entry `name`. Without a name, return the only entry, unless the index is above `site_url`."""
        names = [entry.name for entry in self.entries]
        if not name and (len(names) > 1 or not self.url.startswith(site_url)):
            raise SkillChoiceError(names)
        if name and name not in names:
            source, selector, suggestion = describe_url(self.url), name, format_suggestion(name, names)
            raise NotFoundError(t"{source} has no skill {selector!r}. {suggestion}")
        return self.entries[names.index(name) if name else 0]


class _WellKnownDocument(Struct):
    skills: list[msgspec.Raw]


async def read_index(transport: SkillTransport, site_url: str) -> WellKnownIndex:
    """Return the first index under `site_url`, or else under its site's root. `site_url` may be the index directory."""
    if site_url.endswith(_INDEX_DIRECTORIES):
        urls = [site_url]
    else:
        bases = dict.fromkeys((site_url, "/".join(site_url.split("/")[:3])))
        urls = [base + index_directory for base in bases for index_directory in _INDEX_DIRECTORIES]
    for url in urls:
        download = await transport.download_url(f"{url}/index.json")
        # Many sites respond to an unknown path with status 403, or with their home page.
        if download.status in (401, 403, 404, 410) or download.body.lstrip().startswith(b"<"):
            continue
        entries = []
        for raw_entry in download.decode_json(_WellKnownDocument).skills:
            with suppress(msgspec.DecodeError):  # an entry in a newer format does not hide the others
                entry = msgspec.json.decode(raw_entry, type=WellKnownEntry)
                is_supported = entry.type in ("skill-md", "archive") if entry.url else entry.files
                if is_supported and SKILL_NAME.fullmatch(entry.name):
                    entries.append(entry)
        if entries:
            return WellKnownIndex(url, entries)
    raise NotFoundError(t"{describe_url(site_url)} has no index of skills under /.well-known/.")


async def download_entry(transport: SkillTransport, index_url: str, entry: WellKnownEntry, target: Path) -> None:
    """Write the files of `entry` into the new directory `target`."""
    if not entry.url:
        await asyncio.to_thread(
            directory.replace_files, target, await _download_listed_files(transport, index_url, entry)
        )
        return
    data = (await transport.download_url(_resolve_artifact_url(index_url, entry))).require_success()
    if entry.digest.lower() != f"sha256:{sha256(data).hexdigest()}":
        raise TalariaError(t"The download of {entry.name} does not match the digest in the site's index.")
    if entry.type == "skill-md":
        directory.replace_files(target, {SKILL_FILE: data})
    else:
        await asyncio.to_thread(unpack.extract_archive, data, target, entry.name)


def _resolve_artifact_url(index_url: str, entry: WellKnownEntry) -> str:
    """Return the absolute `entry.url`. It cannot drop TLS, or lead from a public site to a private address."""
    with suppress(ValueError):
        url = urljoin(f"{index_url}/", entry.url)
        index, artifact = urlsplit(index_url), urlsplit(url)
        if (
            artifact.scheme in ("https", index.scheme)
            and artifact.hostname
            and (is_private_without_dns(index.hostname or "") or not is_private_without_dns(artifact.hostname))
        ):
            return url
    raise UsageError(t"The site's index gives {entry.name} an address or a file name that is not allowed.")


async def _download_listed_files(
    transport: SkillTransport, index_url: str, entry: WellKnownEntry
) -> directory.SkillFiles:
    if any({"", ".."} & set(name.split("/")) or not name.isprintable() for name in entry.files):
        raise UsageError(t"The site's index gives {entry.name} an address or a file name that is not allowed.")
    unpack.check_size(entry.name, len(entry.files), 0)
    files: directory.SkillFiles = {}
    for names in batched(entry.files, _CONCURRENT_DOWNLOADS, strict=False):
        requests = (transport.download_url(f"{index_url}/{quote(entry.name)}/{quote(name)}") for name in names)
        for name, download in zip(names, await asyncio.gather(*requests, return_exceptions=True), strict=True):
            if isinstance(download, BaseException):
                raise download
            files[name] = download.require_success()
        unpack.check_size(entry.name, len(files), sum(map(len, files.values())))
    return files
