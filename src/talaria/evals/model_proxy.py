"""Routes trials' model calls through the real home, so that its caps and ledger apply and a local model loads once."""

import os
from dataclasses import dataclass, field
from typing import override

from msgspec.structs import replace

from talaria.config.secrets import Secrets
from talaria.config.sections.models import ModelSettings
from talaria.core.errors import LimitError
from talaria.core.events import Reply
from talaria.core.model import Emit, Model, ModelInfo, Request, ToolSpec
from talaria.evals.variants import Variant
from talaria.models.factory import ModelFactory
from talaria.runtime.runtime import Runtime
from talaria.store.conversations import ConversationOptions
from talaria.store.database import Database


class SharedModels:
    """The models of one variant. Fallbacks are disabled, because their results would belong to another model."""

    def __init__(self, variant: Variant, model: Model | None = None) -> None:
        variant.home.create_directories()
        self.secrets = Secrets(variant.home)
        self._db = Database(variant.home.database)
        self.models = ModelFactory(variant.home, replace(variant.settings, fallback=()), self.secrets, self._db, model)

    async def close(self) -> None:
        await self.models.close()
        self._db.close()


@dataclass
class EvalBudget:
    """The spending cap of an evaluation. Costs are recorded under `account`, so they carry over on resume."""

    account: str
    cap: float | None = None
    shared_models: list[SharedModels] = field(default_factory=list)  # one per home
    stop_reason: str = ""

    def create_subaccount(self) -> str:
        """Return a new account whose charges count toward the cap, and can also be summed separately."""
        return f"{self.account}:{int.from_bytes(os.urandom(6))}"

    def raise_if_exhausted(self) -> None:
        if self.cap is not None and not self.stop_reason:
            spent = [
                shared.models.meter.ledger.get_totals("conversation", self.account) for shared in self.shared_models
            ]
            if (total := sum(totals.cost or 0 for totals in spent)) >= self.cap:
                self.stop_reason = f"Stopped at the cap of {self.cap:g}: {total:.4g} {spent[0].currency} is spent."
        if self.stop_reason:
            raise LimitError(self.stop_reason, "spending")


class ProxyModelFactory(ModelFactory):
    """Replaces a trial runtime's model factory.

    `hit_shared_cap` is set if a cap other than the trial's per-turn cap ended the trial.
    """

    def __init__(self, runtime: Runtime, shared_models: SharedModels, budget: EvalBudget) -> None:
        super().__init__(runtime.home, runtime.settings, runtime.secrets, runtime.db)
        self._source = shared_models.models
        self.budget = budget
        self.meter = shared_models.models.meter
        self.tool_specs: dict[str, ToolSpec] = {}
        self.initial_tool_names: list[str] = []
        self.hit_shared_cap = False

    @override
    async def get_model(self, options: ConversationOptions) -> Model:
        return _ModelProxy(await self._source.get_model(options), self)

    @override
    async def create_from_settings(self, section: ModelSettings) -> Model:
        return _ModelProxy(await self._source.create_from_settings(section), self)


class _ModelProxy:
    """Wraps a model to enforce the evaluation's budget and record the tools offered to it."""

    def __init__(self, inner: Model, factory: ProxyModelFactory) -> None:
        self._inner = inner
        self._factory = factory

    @property
    def info(self) -> ModelInfo:
        return self._inner.info

    async def complete(self, request: Request, emit: Emit) -> Reply:
        factory = self._factory
        budget = self._factory.budget
        factory.tool_specs = {spec.name: spec for spec in request.tools} | factory.tool_specs
        factory.initial_tool_names = factory.initial_tool_names or [spec.name for spec in request.tools]
        try:
            budget.raise_if_exhausted()
            reply = await self._inner.complete(replace(request, purpose="eval"), emit)
        except LimitError as error:
            if error.kind != "turn_spending":
                factory.hit_shared_cap = True
                budget.stop_reason = str(error)
            raise
        if budget.cap is not None and reply.usage.cost is None:
            budget.stop_reason = (
                f"The price of {self.info.name} is unknown, so the cap cannot be enforced. Set spending.prices."
            )
        return reply
