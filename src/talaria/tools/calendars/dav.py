"""A WebDAV client for one CalDAV or CardDAV account: discovery, queries and conditional writes."""

import asyncio
from collections.abc import Iterator, Mapping
from contextlib import aclosing, contextmanager
from dataclasses import dataclass
from typing import Literal, Self
from urllib.parse import urljoin
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

import httpx2

from talaria.config.sections.calendars import CalendarAccount
from talaria.core.errors import ToolError
from talaria.core.text import truncate_line
from talaria.util.addresses import is_private_without_dns
from talaria.util.http_client import create_client, read_limited_body

type CollectionKind = Literal["calendar", "addressbook"]
MAX_BODY_BYTES = 20 * 2**20
TIMEOUT_SECONDS = 60
MAX_REDIRECTS = 5
_XML_CHUNK_BYTES = 2**18
_NAMESPACES = 'xmlns:d="DAV:" xmlns:c="urn:ietf:params:xml:ns:caldav" xmlns:a="urn:ietf:params:xml:ns:carddav"'
_WRITE_PRIVILEGES = ("all", "write", "write-content", "bind")
# The CalDAV URL, the CardDAV URL, and the domain whose hosts may receive the password.
_PRESETS = {
    "yandex": ("https://caldav.yandex.ru/", "https://carddav.yandex.ru/", "yandex.ru"),
    "mailru": ("https://calendar.mail.ru/", "", "mail.ru"),
    "icloud": ("https://caldav.icloud.com/", "https://contacts.icloud.com/", "icloud.com"),
    "fastmail": ("https://caldav.fastmail.com/dav/", "https://carddav.fastmail.com/dav/", "fastmail.com"),
}


class DavStatusError(ToolError):
    def __init__(self, message: str, status: int) -> None:
        super().__init__(message)
        self.status = status


@dataclass(frozen=True)
class DavCollection:
    """A calendar or an address book. A feed has an empty `url`."""

    account: str
    name: str
    url: str = ""
    is_writable: bool = False
    own_addresses: tuple[str, ...] = ()

    @property
    def label(self) -> str:
        return f"{self.account}/{self.name}" if self.name else self.account


@dataclass(frozen=True)
class DavResource:
    url: str
    etag: str
    text: str


def get_server_url(account: CalendarAccount, kind: CollectionKind) -> str:
    """Return the URL at which discovery starts, or "" if the account has no such service."""
    if account.preset == "ics":
        return ""
    preset = _PRESETS.get(account.preset)
    if kind == "calendar":
        url = account.url or (preset[0] if preset else "")
    else:
        url = account.contacts_url or (preset[1] if preset else account.url)
    if account.preset == "nextcloud" and "/remote.php/" not in url:
        return url.rstrip("/") + "/remote.php/dav/"
    return url


@contextmanager
def translate_request_errors(account_name: str) -> Iterator[None]:
    try:
        yield
    except TimeoutError, httpx2.TimeoutException:
        raise ToolError(f"{account_name}: no response within {TIMEOUT_SECONDS} s.") from None
    except (httpx2.HTTPError, httpx2.InvalidURL, UnicodeError) as error:
        raise ToolError(f"{account_name}: the request failed: {str(error) or type(error).__name__}") from None


async def read_response_body(response: httpx2.Response, account_name: str) -> bytes:
    if (body := await read_limited_body(response, MAX_BODY_BYTES)) is None:
        raise ToolError(f"{account_name}: the response exceeds {MAX_BODY_BYTES >> 20} MiB.")
    return body


class DavClient:
    def __init__(self, name: str, account: CalendarAccount, kind: CollectionKind, environ: Mapping[str, str]) -> None:
        self._name = name
        self._account = account
        self._kind = kind
        self._server_url = get_server_url(account, kind)
        password = (kind == "addressbook" and account.contacts_password) or account.password
        self._credentials = account.username or account.address, password
        auth = self._credentials if any(self._credentials) else None
        self._client = create_client(environ, auth=auth, timeout=TIMEOUT_SECONDS)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._client.aclose()

    async def discover_collections(self) -> list[DavCollection]:
        """Follow the principal to its home sets, as RFC 6764 describes, and list their collections."""
        home_property = "c:calendar-home-set" if self._kind == "calendar" else "a:addressbook-home-set"
        properties = f"<{home_property}/><c:calendar-user-address-set/>"
        principal = await self._find_properties(await self._find_principal(), properties, depth=0)
        addresses = [self._account.address]
        home_urls = []
        for url, element in principal:
            home_urls += [urljoin(url, href) for href in _list_hrefs(element, home_property[2:])]
            hrefs = _list_hrefs(element, "calendar-user-address-set")
            addresses += [href[7:] for href in hrefs if href.lower().startswith("mailto:")]
        addresses.append(self._account.username)
        own_addresses = tuple(dict.fromkeys(address.lower() for address in addresses if "@" in address))
        properties = "<d:resourcetype/><d:displayname/><d:current-user-privilege-set/>"
        properties += "<c:supported-calendar-component-set/>"
        collections: dict[str, DavCollection] = {}
        for home_url in home_urls or [self._server_url]:
            for url, element in await self._find_properties(home_url, properties, depth=1):
                components = [item.get("name") for item in element.iterfind(".//{*}comp")]
                is_collection = element.find(f".//{{*}}resourcetype/{{*}}{self._kind}") is not None
                if not is_collection or (self._kind == "calendar" and components and "VEVENT" not in components):
                    continue
                privileges = {item.tag.rpartition("}")[2] for item in element.iterfind(".//{*}privilege/*")}
                is_writable = not privileges or not privileges.isdisjoint(_WRITE_PRIVILEGES)
                basename = url.rstrip("/").rpartition("/")[2]
                name = truncate_line(element.findtext(".//{*}displayname") or basename, 80)
                name = f"{name} ({basename})" if name in collections else name
                collections[name] = DavCollection(self._name, name, url.rstrip("/") + "/", is_writable, own_addresses)
        return list(collections.values())

    async def _find_principal(self) -> str:
        well_known_path = "/.well-known/caldav" if self._kind == "calendar" else "/.well-known/carddav"
        for candidate in (self._server_url, urljoin(self._server_url, well_known_path)):
            try:
                for url, element in await self._find_properties(candidate, "<d:current-user-principal/>", depth=0):
                    if hrefs := _list_hrefs(element, "current-user-principal"):
                        return urljoin(url, hrefs[0])
            except DavStatusError as error:
                if error.status == 401:
                    raise
        return self._server_url

    async def list_resource_urls(self, collection: DavCollection) -> list[str]:
        return [url for url, _ in await self._find_properties(collection.url, "<d:getetag/>", depth=1)]

    async def query_resources(self, collection: DavCollection, event_filter: str = "") -> list[DavResource]:
        """Return every contact, or the events that match `event_filter`, an XML fragment."""
        if self._kind == "calendar":
            root, data_property = "c:calendar-query", "c:calendar-data"
            query = f'<c:comp-filter name="VEVENT">{event_filter}</c:comp-filter>'
            query = f'<c:filter><c:comp-filter name="VCALENDAR">{query}</c:comp-filter></c:filter>'
        else:
            root, data_property = "a:addressbook-query", "a:address-data"
            query = '<a:filter><a:prop-filter name="FN"/></a:filter>'
        content = f"<d:prop><d:getetag/><{data_property}/></d:prop>{query}"
        responses = await self._request_multistatus("REPORT", collection.url, root, content, depth=1)
        resources = []
        for resource in await asyncio.to_thread(_list_resources, collection, responses, data_property[2:]):
            # Some servers return only the ETags.
            if complete_resource := resource if resource.text else await self.get_resource(resource.url):
                resources.append(complete_resource)
        return resources

    async def get_resource(self, url: str) -> DavResource | None:
        # With compression, some proxies change or weaken the ETag, and `If-Match` would then always fail.
        response, body = await self._send_request("GET", url, {"Accept-Encoding": "identity"}, accepted=(404, 410))
        return DavResource(url, response.headers.get("etag", ""), body.decode()) if response.is_success else None

    async def create_resource(self, url: str, text: str) -> bool:
        """Return False if `url` already exists."""
        headers = {"If-None-Match": "*", **self._get_content_type()}
        response, _ = await self._send_request("PUT", url, headers, text, accepted=(412,))
        if not response.is_success and not await self.get_resource(url):
            raise DavStatusError(f"{self._name}: the server rejected the new entry with 412.", response.status_code)
        return response.is_success

    async def replace_resource(self, url: str, etag: str, text: str) -> None:
        """Replace the resource, or delete it if `text` is empty. Raise `DavStatusError` if `etag` is outdated."""
        if not etag:
            raise ToolError(f"{self._name}: the server sent no ETag, so a write could overwrite another change.")
        headers = {"If-Match": etag, **self._get_content_type()}
        await self._send_request("PUT" if text else "DELETE", url, headers, text)

    def _get_content_type(self) -> dict[str, str]:
        return {"Content-Type": f"text/{'calendar' if self._kind == 'calendar' else 'vcard'}; charset=utf-8"}

    async def _find_properties(self, url: str, properties: str, *, depth: int) -> list[tuple[str, Element]]:
        return await self._request_multistatus("PROPFIND", url, "d:propfind", f"<d:prop>{properties}</d:prop>", depth)

    async def _request_multistatus(
        self, method: str, url: str, root: str, content: str, depth: int
    ) -> list[tuple[str, Element]]:
        headers = {"Depth": str(depth), "Content-Type": "application/xml; charset=utf-8"}
        document = f'<?xml version="1.0" encoding="utf-8"?><{root} {_NAMESPACES}>{content}</{root}>'
        response, body = await self._send_request(method, url, headers, document)
        if (responses := await asyncio.to_thread(_parse_multistatus, body, str(response.url))) is None:
            message = f"{self._name}: {response.url} is not a CalDAV or CardDAV server. Check the account's `url`."
            raise DavStatusError(message, response.status_code)
        return responses

    async def _send_request(
        self, method: str, url: str, headers: dict[str, str], text: str = "", accepted: tuple[int, ...] = ()
    ) -> tuple[httpx2.Response, bytes]:
        """Follow redirects, and raise `DavStatusError` for an error status that is not `accepted`."""
        with translate_request_errors(self._name):
            for _ in range(MAX_REDIRECTS + 1):
                self._check_destination(httpx2.URL(url))
                request = self._client.build_request(method, url, headers=headers, content=text.encode())
                async with (
                    asyncio.timeout(TIMEOUT_SECONDS),
                    aclosing(await self._client.send(request, stream=True)) as response,
                ):
                    body = await read_response_body(response, self._name)
                requires_digest = response.headers.get("www-authenticate", "").lower().startswith("digest")
                if response.has_redirect_location:
                    url = urljoin(url, response.headers["location"])
                elif requires_digest and not isinstance(self._client.auth, httpx2.DigestAuth):
                    self._client.auth = httpx2.DigestAuth(*self._credentials)
                elif response.is_success or response.status_code in accepted:
                    return response, body
                else:
                    raise DavStatusError(f"{self._name}: {_describe_status(response)}", response.status_code)
        raise ToolError(f"{self._name}: more than {MAX_REDIRECTS} redirects.")

    def _check_destination(self, url: httpx2.URL) -> None:
        """Raise `ToolError` unless `url` may receive the account's password."""
        server = httpx2.URL(self._server_url)
        preset = _PRESETS.get(self._account.preset)
        if url.scheme == "https":
            is_allowed = url.host == server.host or bool(preset and url.host.endswith(f".{preset[2]}"))
        else:
            is_allowed = (url.scheme, url.netloc) == (server.scheme, server.netloc)
            if is_allowed and "." in url.host and not is_private_without_dns(url.host):
                raise ToolError(f"{self._name}: http:// would expose the password. Use https:// in `url`.")
        if not is_allowed:
            origin = f"{url.scheme}://{url.netloc.decode()}"
            raise ToolError(f"{self._name}: the server refers to {origin}. If the owner trusts it, set `url` to it.")


def _parse_multistatus(body: bytes, base_url: str) -> list[tuple[str, Element]] | None:
    """Return the URL and the element of each response in `body`, or None if it is not a multistatus document."""
    parser = ElementTree.XMLParser()
    try:
        for start in range(0, len(body), _XML_CHUNK_BYTES):  # each call holds the interpreter lock
            parser.feed(body[start : start + _XML_CHUNK_BYTES])
        tree = parser.close()
    except ElementTree.ParseError:
        return None
    if tree.tag != "{DAV:}multistatus":
        return None
    return [
        (urljoin(base_url, element.findtext("{DAV:}href", "").strip()), element)
        for element in tree.iterfind("{DAV:}response")
    ]


def _list_resources(
    collection: DavCollection, responses: list[tuple[str, Element]], data_tag: str
) -> list[DavResource]:
    """Return the members of `collection` in `responses`. One whose response has no `data_tag` has an empty text."""
    resources = []
    for url, element in responses:
        if url.rstrip("/") != collection.url.rstrip("/"):
            text = element.findtext(f".//{{*}}{data_tag}", "")
            resources.append(DavResource(url, element.findtext(".//{*}getetag", ""), text))
        elif " 507" in element.findtext("{*}status", ""):
            raise ToolError(f"{collection.label}: the server truncated the result.")
    return resources


def _list_hrefs(element: Element, property_name: str) -> list[str]:
    return [href.text.strip() for href in element.iterfind(f".//{{*}}{property_name}/{{*}}href") if href.text]


def _describe_status(response: httpx2.Response) -> str:
    match response.status_code:
        case 401:
            return (
                "the server rejected the login. Check `username` and `password`; most providers need an app password."
            )
        case 412:
            return "somebody changed the entry at the same time, and that change was kept. Read the entry again."
    return f"{response.request.method} {response.url.path} returned {response.status_code} {response.reason_phrase}."
