"""A model wrapper that normalizes tool calls before they are logged, so that every reader sees the real call."""

from collections.abc import Callable
from dataclasses import dataclass

from msgspec.structs import replace

from talaria.core.events import Call, Reply
from talaria.core.model import Emit, Model, ModelInfo, Request


@dataclass(frozen=True)
class CallNormalizingModel:
    model: Model
    normalize_call: Callable[[Call], Call]

    @property
    def info(self) -> ModelInfo:
        return self.model.info

    async def complete(self, request: Request, emit: Emit) -> Reply:
        reply = await self.model.complete(request, emit)
        return replace(reply, calls=tuple(map(self.normalize_call, reply.calls)))
