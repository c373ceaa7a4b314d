"""Checks the spending caps before each model call, and records the call in the ledger."""

import asyncio
import time
from contextlib import AbstractAsyncContextManager, nullcontext
from datetime import datetime

import msgspec
from msgspec.structs import replace

from talaria.config.settings import Settings
from talaria.core.context_window import estimate_message_tokens
from talaria.core.errors import ModelError
from talaria.core.events import Budget, Delta, Reply, Usage
from talaria.core.i18n import Message, lazy_gettext
from talaria.core.model import AssistantMessage, CachePolicy, Emit, Model, ModelInfo, Request, discard_delta
from talaria.core.text import estimate_tokens
from talaria.models.spending import limits
from talaria.models.spending.price_resolver import PriceKey, PriceResolver
from talaria.models.spending.pricing import NO_IMAGE_TOKENS, ImageTokens, Pricing
from talaria.models.spending.repricing import price_unpriced_calls
from talaria.store.database import Database
from talaria.store.key_value import KeyValueStore
from talaria.store.ledger import Charge as Charge
from talaria.store.ledger import Grouping as Grouping
from talaria.store.ledger import Ledger
from talaria.store.ledger import UsageTotals as UsageTotals

_NO_BUDGET = Budget()
_CLAUDE_CACHE_POLICY = CachePolicy(0.1, 1.25)  # applies until a price is known; gateways may never need a lookup


class UsageMeter:
    """The ledger, prices and spending caps of one home."""

    def __init__(self, settings: Settings, db: Database) -> None:
        self.settings = settings
        self.spending = settings.spending
        self.db = db
        self._values = KeyValueStore(db)
        self.ledger = Ledger(db, self.spending)
        self.prices = PriceResolver(self.spending, self._values, db.path.parent)
        price_unpriced_calls(db, self.spending)

    def wrap_model(self, model: Model, base_url: str = "", is_free: bool = False) -> MeteredModel:
        return MeteredModel(model, self, base_url, is_free)

    def get_day(self, at: float | None = None) -> str:
        """Return the ISO date of the timestamp `at`, or of now, in the home's time zone."""
        return f"{datetime.fromtimestamp(at or time.time(), self.settings.zone):%Y-%m-%d}"

    def get_caps(self, budget: Budget = _NO_BUDGET) -> list[limits.Cap]:
        return limits.get_active_caps(self.ledger, self.spending, budget, self.get_day())

    def enforce_caps(self, budget: Budget = _NO_BUDGET, expected_usage: Usage | None = None) -> None:
        """Raise `LimitError` if a call with `expected_usage` would reach a cap."""
        limits.enforce_caps(self.get_caps(budget), self.spending, expected_usage or Usage())

    def reserve_charge(self, charge: Charge, budget: Budget) -> int:
        """Record the estimated `charge` and return its id, or raise `LimitError` if it would reach a cap."""
        with self.db.transaction():
            self.enforce_caps(budget, charge.usage)
            return self.ledger.add_charge(charge)

    def replace_charge(self, charge_id: int, charge: Charge) -> None:
        with self.db.transaction():
            self.ledger.remove_charge(charge_id)
            self.ledger.add_charge(charge)

    def guard_call(self) -> AbstractAsyncContextManager[None]:
        """Return the context that encloses each call to a provider. A tenant's meter applies its plan in it."""
        return nullcontext()

    def collect_new_warnings(self, recipient: str, caps: list[limits.Cap]) -> list[Message]:
        """Return a warning for each of `caps` that is 80% used, once per period and `recipient`, such as a chat."""
        warnings = []
        for cap in caps:
            text = limits.describe_warning(cap)
            if text and self.mark_notified(recipient, cap.span + cap.unit, f"{cap.period} {cap.limit}"):
                warnings.append(text)
        return warnings

    def mark_notified(self, recipient: str, subject: str, state: str) -> bool:
        """Record that `recipient` was notified of `state` for `subject`. Return False if that was already recorded."""
        key = f"told:{recipient}:{subject}"
        is_new = self._values.get(key, str) != state
        if is_new:
            self._values.set(key, state)
        return is_new

    async def record_usage(
        self, price_key: PriceKey, usage: Usage, purpose: str, conversation: str = "", budget: Budget = _NO_BUDGET
    ) -> Usage:
        """Record a call that bypassed `MeteredModel`, such as speech. Without a cost, `usage` is priced by tokens."""
        pricing = await self.prices.resolve_pricing(price_key) if usage.cost is None and usage.total else None
        charge = apply_pricing(self.create_charge(price_key, usage, purpose, conversation, budget), pricing)
        self.ledger.add_charge(charge)
        return charge.usage

    def create_charge(
        self, price_key: PriceKey, usage: Usage, purpose: str, conversation: str, budget: Budget
    ) -> Charge:
        """Return an unpriced charge for `usage`, billed to the conversation of the turn that `budget` names, if any."""
        now = time.time()
        account_conversation, _, turn = budget.account.rpartition(":")
        billed_conversation = account_conversation if turn.isdigit() else conversation
        return Charge(
            now,
            self.get_day(now),
            budget.account,
            billed_conversation,
            purpose,
            price_key.provider,
            price_key.model,
            "none",
            usage,
        )


def apply_pricing(charge: Charge, pricing: Pricing | None, image_tokens: ImageTokens = NO_IMAGE_TOKENS) -> Charge:
    """Return `charge` with its cost. Precedence: the configured price, the provider's reported cost, the catalog."""
    if charge.usage.cost is not None and not (pricing and pricing.source == "settings"):
        return replace(charge, source="provider")
    if pricing is None or (cost := pricing.compute_cost(charge.usage, charge.at, image_tokens=image_tokens)) is None:
        return charge
    return replace(charge, source=pricing.source, usage=replace(charge.usage, cost=cost, currency=pricing.currency))


def _estimate_request_tokens(request: Request) -> int:
    schema_tokens = len(msgspec.json.encode((request.tools, request.schema))) // 4
    return estimate_tokens(request.system) + schema_tokens + sum(map(estimate_message_tokens, request.messages))


def _fill_missing_usage(reply: Reply, prompt_estimate: int) -> Usage:
    """Return the usage of `reply`, with estimates for any token count that the server omitted."""
    usage = reply.usage
    if usage.cost is not None and not usage.cost >= 0:  # a negative or NaN cost must not reduce the total
        usage = replace(usage, cost=None)
    if not usage.prompt:
        usage = replace(usage, input=prompt_estimate, estimated=True)
    if not usage.output and (reply.text or reply.calls or reply.reasoning):
        usage = replace(usage, output=estimate_message_tokens(AssistantMessage(reply)), estimated=True)
    return usage


class MeteredModel:
    """Wraps a model with cap checks and accounting.

    An estimated charge is recorded before the request is sent, so that concurrent calls count it and it survives a
    killed process.
    """

    def __init__(self, model: Model, meter: UsageMeter, base_url: str, is_free: bool) -> None:
        self.inner = model
        self._meter = meter
        self._base_url = base_url
        self._is_free = is_free
        self._cache_policy: CachePolicy | None = None  # set from the pricing that each call looks up anyway

    @property
    def info(self) -> ModelInfo:
        info = self.inner.info
        default_policy = _CLAUDE_CACHE_POLICY if "claude" in info.name.lower() else info.cache
        return replace(info, cache=self._cache_policy or default_policy)

    @property
    def price_key(self) -> PriceKey:
        info = self.inner.info
        return PriceKey(info.provider, info.name, self._base_url, self._is_free)

    async def complete(self, request: Request, emit: Emit) -> Reply:
        async with self._meter.guard_call():
            return await self._send_metered_request(request, emit)

    async def _send_metered_request(self, request: Request, emit: Emit) -> Reply:
        meter = self._meter
        price_key = self.price_key
        estimate = Usage(input=_estimate_request_tokens(request), estimated=True)
        charge = meter.create_charge(price_key, estimate, request.purpose, request.conversation, request.budget)
        reserved = apply_pricing(charge, meter.prices.get_cached(price_key))
        charge_id = meter.reserve_charge(reserved, request.budget)
        streamed_chunks: list[str] = []

        def record_delta(delta: Delta) -> None:
            if delta.kind in ("text", "reasoning"):
                streamed_chunks.append(delta.text)
            emit(delta)

        try:
            reply = await self.inner.complete(request, record_delta)
        except BaseException as error:
            if streamed_chunks or _was_billed(error):
                output_tokens = estimate_tokens("".join(streamed_chunks))
                await self._finalize_charge(charge_id, reserved, replace(estimate, output=output_tokens))
            else:
                meter.ledger.remove_charge(charge_id)
            raise
        usage = await self._finalize_charge(charge_id, reserved, _fill_missing_usage(reply, estimate.input))
        if emit is not discard_delta:
            for text in self._collect_warnings(request, usage):
                emit(Delta.from_status(text))
        return replace(reply, usage=usage)

    async def _finalize_charge(self, charge_id: int, reserved: Charge, usage: Usage) -> Usage:
        """Replace the `reserved` charge in the ledger with one for the actual `usage`, and return the priced usage."""
        meter = self._meter
        pricing = meter.prices.get_cached(self.price_key)
        try:
            if pricing is None and usage.cost is None:
                pricing = await meter.prices.resolve_pricing(self.price_key)
        finally:
            # The name can change during a call, when a local model that the hub refuses is replaced.
            charge = apply_pricing(replace(reserved, model=self.inner.info.name, usage=usage, source="none"), pricing)
            meter.replace_charge(charge_id, charge)
        if pricing:
            self._cache_policy = pricing.get_cache_policy(usage.prompt, charge.at)
        return charge.usage

    def _collect_warnings(self, request: Request, usage: Usage) -> list[Message]:
        meter = self._meter
        name = self.inner.info.name
        caps = meter.get_caps(request.budget)
        warnings = meter.collect_new_warnings(request.conversation, caps)
        evades_cost_cap = usage.cost is None and any(cap.chosen and cap.unit == "cost" for cap in caps)
        if evades_cost_cap and meter.mark_notified(request.conversation, "unpriced", name):
            warnings.append(
                lazy_gettext(t"The price of {name} is unknown, so only token caps apply to it. Set spending.prices.")
            )
        return warnings


def _was_billed(error: BaseException) -> bool:
    """Return whether the provider accepted the request, which it bills even if it is canceled or yields nothing."""
    if isinstance(error, ModelError):
        return error.status == 200 or (error.fault in ("empty", "filtered") and error.status is None)
    return isinstance(error, asyncio.CancelledError)
