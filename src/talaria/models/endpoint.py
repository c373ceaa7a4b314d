"""A model at a base URL: its connection details and cached capabilities."""

import json
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

import httpx2
from msgspec import Struct
from msgspec.structs import replace

from talaria.config.secrets import Secrets
from talaria.config.sections.models import ModelSettings
from talaria.core.display import mask_error
from talaria.core.errors import ModelError
from talaria.core.model import ModelInfo
from talaria.models.error_classifier import classify_error
from talaria.models.transport_errors import describe_transport_error
from talaria.models.vendors import Vendor
from talaria.store.key_value import KeyValueStore
from talaria.util.addresses import is_loopback

_CAPABILITIES_TTL_SECONDS = 7 * 86_400  # cached capabilities expire, because servers get reconfigured
_MAX_ERROR_BYTES = 64 * 1024


class ModelCapabilities(Struct, frozen=True, omit_defaults=True):
    """The limits and features that a server has reported for a model. None means unknown."""

    window: int | None = None
    max_output: int | None = None
    vision: bool | None = None
    at: float = 0  # when they were last updated


@dataclass
class Endpoint:
    """A model and the means to call it. `settings` are resolved: they hold the final provider, base URL and key."""

    vendor: Vendor
    settings: ModelSettings
    http: httpx2.AsyncClient
    secrets: Secrets
    values: KeyValueStore
    token_provider: Callable[[bool], Awaitable[str]] | None = None  # returns a short-lived key; True forces a refresh
    capabilities: ModelCapabilities = field(default_factory=ModelCapabilities)
    quirks: set[str] = field(default_factory=set)

    def __post_init__(self) -> None:
        self.quirks.update(self.vendor.quirks)

    @property
    def protocol(self) -> str:
        return self.settings.protocol or self.vendor.protocol

    @property
    def display_url(self) -> str:
        """The base URL without credentials or query, for use in messages."""
        return str(httpx2.URL(self.settings.base_url).copy_with(userinfo=b"", query=None))

    @property
    def is_local(self) -> bool:
        return _is_loopback_url(self.settings.base_url)

    @property
    def info(self) -> ModelInfo:
        settings = self.settings
        capabilities = self.capabilities
        has_vision = capabilities.vision is not False and "no_images" not in self.quirks
        return ModelInfo(
            name=settings.name,
            provider=self.vendor.id,
            window=min_limit(settings.context_length, capabilities.window) or self.vendor.window,
            max_output=settings.max_output and min_limit(settings.max_output, capabilities.max_output),
            vision=has_vision if settings.vision is None else settings.vision,
        )

    @property
    def _cache_key(self) -> str:
        return f"model:{self.display_url} {self.settings.name} {self.settings.context_length or ''}"

    def load_capabilities(self) -> bool:
        """Load the cached capabilities. Return False if there are none or they have expired."""
        cached = self.values.get(self._cache_key, ModelCapabilities)
        if cached and time.time() - cached.at < _CAPABILITIES_TTL_SECONDS:
            self.capabilities = cached
        return self.capabilities is cached

    def update_capabilities(self, **changes: Any) -> None:
        """Set the given fields of `capabilities`, and save the result in the cache."""
        self.capabilities = replace(self.capabilities, **changes, at=time.time())
        self.values.set(self._cache_key, self.capabilities)

    def build_url(self, path: str) -> str:
        """Append `path` to the base URL. A `path` that starts with a slash replaces the trailing `/v1`."""
        base, separator, query = self.settings.base_url.partition("?")
        base = base.rstrip("/")
        url = base.removesuffix("/v1") + path if path.startswith("/") else f"{base}/{path}"
        return url + ("&" if separator and "?" in path else separator) + query

    async def build_headers(self) -> dict[str, str]:
        key = await self.token_provider(False) if self.token_provider else self.settings.api_key
        headers = {"authorization": f"Bearer {key}"} if key else {}
        if self.protocol == "anthropic":
            # Compatible servers support only the first API version, and most accept the key only in `x-api-key`.
            version = "2026-10-21" if self.vendor.id == "anthropic" else "2023-06-01"
            auth_headers = headers if self.vendor.id == "anthropic" or not key else headers | {"x-api-key": key}
            headers = auth_headers | {"anthropic-version": version}
        return headers | {name.lower(): value for name, value in self.settings.headers.items()}

    async def fetch_json(self, path: str, body: Any = None, timeout: float = 10) -> Any:
        """Send a small non-streaming request, such as for the model list. It is a POST if `body` is given."""
        with self.translate_transport_errors():
            method = "GET" if body is None else "POST"
            headers = await self.build_headers()
            response = await self.http.request(
                method, self.build_url(path), json=body, headers=headers, timeout=timeout
            )
            await raise_for_status(response)
        try:
            return response.json()
        except ValueError:
            raise ModelError("request", t"{self.display_url} did not return JSON; check base_url.") from None

    @contextmanager
    def translate_transport_errors(self) -> Iterator[None]:
        """Convert transport errors to `ModelError`, and mask secrets in every error message."""
        try:
            yield
        except httpx2.RequestError as error:
            error_text = self.secrets.mask_text(str(error)) or type(error).__name__
            reason = describe_transport_error(error) or error_text
            if "CERTIFICATE_VERIFY_FAILED" in error_text:
                hint = t"If you trust its issuer, name the root certificate in `model.ca_file`"
                raise ModelError("request", t"Cannot verify {self.display_url}. {hint}. ({reason})") from None
            if isinstance(error, httpx2.ConnectError | httpx2.ConnectTimeout | httpx2.ProxyError):
                raise ModelError("network", t"Cannot reach the model at {self.display_url}: {reason}") from None
            raise ModelError("network", t"Lost the model at {self.display_url}: {reason}") from None
        except ModelError as error:
            mask_error(error, self.secrets.mask_text)
            raise


async def raise_for_status(response: httpx2.Response) -> None:
    """Raise a classified `ModelError` unless `response` has a 2xx status."""
    if response.is_success:
        return
    if response.is_redirect:
        raise ModelError("request", t"The server redirects to {response.headers.get('location')}; check base_url.")
    data = b""
    async for chunk in response.aiter_bytes():
        data += chunk
        if len(data) > _MAX_ERROR_BYTES:
            break
    try:
        body = json.loads(data)
    except ValueError:
        body = data.decode(errors="replace")
    raise classify_error(body, response.status_code, response.headers)


def min_limit(*limits: int | None) -> int | None:
    """Return the smallest of `limits`, ignoring None and 0, or None if none is set."""
    return min(filter(None, limits), default=None)


@lru_cache(maxsize=64)
def _is_loopback_url(url: str) -> bool:
    return is_loopback(httpx2.URL(url).host)
