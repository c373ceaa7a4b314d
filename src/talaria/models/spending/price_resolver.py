"""Resolves a model's pricing from the settings or from genai-prices, whose results are cached."""

import asyncio
import ipaddress
import logging
import os
import sys
from functools import cached_property, lru_cache
from importlib.util import find_spec
from pathlib import Path
from urllib.parse import urlsplit

import msgspec
from msgspec import Struct

from talaria.config.home import Home
from talaria.config.secrets import Secrets
from talaria.config.sections.spending import SpendingSettings
from talaria.config.sections.terminal import TerminalSettings
from talaria.core.errors import TalariaError
from talaria.models.spending.pricing import Pricing, Rate
from talaria.store.key_value import KeyValueStore

logger = logging.getLogger(__name__)
LOOKUP_TIMEOUT_SECONDS = 30
_SUBSCRIPTION_PROVIDERS = ("chatgpt",)  # they share the API's base URL, but calls are not billed
_GENERIC_PROVIDERS = ("custom", "test")  # only the base URL can identify the actual provider


class PriceKey(Struct, frozen=True):
    """Identifies a price: a model and the provider that bills for it."""

    provider: str
    model: str
    base_url: str = ""
    is_free: bool = False  # the model runs on the user's machine


class PriceResolver:
    def __init__(self, spending: SpendingSettings, values: KeyValueStore, home: Path) -> None:
        self._spending = spending
        self._values = values
        self._home = home
        self._configured_prices = {name.lower(): price for name, price in spending.prices.items()}
        self._failed_lookups: set[PriceKey] = set()
        self._lookup_lock = asyncio.Lock()

    def get_cached(self, price_key: PriceKey) -> Pricing | None:
        """Return the pricing for `price_key`, or None if it requires a lookup with `resolve_pricing`."""
        prices = self._configured_prices
        model = price_key.model.lower()
        if configured := prices.get(f"{price_key.provider.lower()}:{model}") or prices.get(model):
            cache_read = configured.input if configured.cache_read is None else configured.cache_read
            cache_write = configured.input if configured.cache_write is None else configured.cache_write
            currency = (configured.currency or self._spending.currency).upper()
            return Pricing((Rate(configured.input, configured.output, cache_read, cache_write),), currency, "settings")
        if price_key.is_free or price_key.provider in _SUBSCRIPTION_PROVIDERS:
            return Pricing((Rate(0, 0, 0, 0),), "USD", "local" if price_key.is_free else "subscription")
        if (
            not price_key.model
            or price_key in self._failed_lookups
            or (price_key.provider in _GENERIC_PROVIDERS and not _has_public_hostname(price_key.base_url))
        ):
            return Pricing()
        cached = self._values.get(_build_cache_key(price_key), tuple[int, Pricing])
        return cached[1] if cached and cached[0] == self._catalog_version else None

    async def resolve_pricing(self, price_key: PriceKey) -> Pricing:
        """Return the pricing for `price_key`, running the lookup worker if necessary. It has no rates if unknown."""
        if pricing := self.get_cached(price_key):
            return pricing
        async with self._lookup_lock:
            if pricing := self.get_cached(price_key):
                return pricing
            try:
                pricing = msgspec.json.decode(await _run_lookup_worker(price_key, self._home), type=Pricing)
            except (OSError, TalariaError, msgspec.DecodeError) as error:
                logger.warning("no price for %s: the catalog lookup failed (%r)", price_key.model, error)
                self._failed_lookups.add(price_key)
                return Pricing()
            self._values.set(_build_cache_key(price_key), (self._catalog_version, pricing))
            return pricing

    @cached_property
    def _catalog_version(self) -> int:
        """The mtime of genai-prices, which changes on upgrade. Reading the package version would take 20 ms."""
        spec = find_spec("genai_prices")
        return Path(spec.origin).stat().st_mtime_ns if spec and spec.origin else 0


def _strip_credentials(url: str) -> str:
    """Return `url` without user info, port and query. The user info and query may hold a key."""
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.hostname}{parts.path}" if url else ""


def _build_cache_key(price_key: PriceKey) -> str:
    return f"price:{price_key.provider}:{urlsplit(price_key.base_url).hostname or ''}:{price_key.model}"


@lru_cache(maxsize=64)
def _has_public_hostname(url: str) -> bool:
    """Return False for an IP address or a single-label host name, which no catalog lists."""
    host = urlsplit(url).hostname or ""
    try:
        ipaddress.ip_address(host)
    except ValueError:
        return "." in host
    return False


async def _run_lookup_worker(price_key: PriceKey, home_directory: Path) -> bytes:
    """Return the worker's JSON output. It inherits nothing from the environment except the module search path."""
    from talaria.sandbox.environment import build_module_command
    from talaria.sandbox.launcher import Launcher, LaunchSpec

    argv, _ = build_module_command(
        f"{__package__}.price_lookup_worker",
        price_key.provider,
        price_key.model,
        _strip_credentials(price_key.base_url),
    )
    home = Home(home_directory, {"PATH": os.defpath})
    launcher = Launcher(home, TerminalSettings(), Secrets(home))
    try:
        launch = LaunchSpec(
            argv, home.cache, home_directory, env={"PYTHONPATH": os.pathsep.join(sys.path)}, trusted=True
        )
        return (await launcher.run(launch, timeout=LOOKUP_TIMEOUT_SECONDS)).stdout
    finally:
        await launcher.close()
