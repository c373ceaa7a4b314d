"""Computes text embeddings with an OpenAI-compatible endpoint, or with a model in a child process."""

import asyncio
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

from msgspec import Struct

from talaria.config.sections.memory import EmbeddingSettings
from talaria.core.errors import TalariaError
from talaria.core.events import Budget, Usage
from talaria.core.text import estimate_tokens
from talaria.memory.embeddings.models import (
    ENGLISH_MODEL,
    MULTILINGUAL_MODEL,
    EmbeddingModel,
    are_english,
    compute_non_english_ratio,
    get_configured_model,
)
from talaria.memory.service_client import CircuitBreaker, JsonApiClient
from talaria.models.spending.price_resolver import PriceKey
from talaria.store.search.vectors import SqliteVectorSearch, TextEmbedding, VectorStore
from talaria.tools.worker_process import ModelWorkerClient
from talaria.util.extras import require_extra

if TYPE_CHECKING:
    from talaria.runtime.runtime import Runtime

DEFAULT_WAIT_SECONDS = 1.0
_WORKER_STARTUP_SECONDS = 3
_LANGUAGE_SAMPLE_SIZE = 200  # messages and unembedded passages sampled to detect the language
_WORKER_TIMEOUT_SECONDS = 900  # the first request may include a model download
_NO_BUDGET = Budget()


class _EmbeddingUsage(Struct):
    prompt_tokens: int = 0


class _EmbeddingResponse(Struct):
    data: list[TextEmbedding] = []
    usage: _EmbeddingUsage | None = None
    error: str = ""


class _HttpEmbeddingBackend:
    batch_size = 32
    startup_seconds = 0

    def __init__(self, runtime: Runtime, settings: EmbeddingSettings) -> None:
        from urllib.parse import urlsplit

        from talaria.util.addresses import is_loopback

        runtime.secrets.add_mask("memory.embeddings.api_key", settings.api_key)
        authorization = settings.api_key and f"Bearer {settings.api_key}"
        url = settings.base_url
        self._client = JsonApiClient("The embeddings endpoint", url, authorization, runtime.secrets.network_environ)
        self._price_key = PriceKey("custom", settings.model, url, is_loopback(urlsplit(url).hostname or ""))
        self._meter = runtime.models.meter
        self.close = self._client.close

    async def embed_texts(
        self, model: EmbeddingModel, texts: list[str], is_query: bool, budget: Budget
    ) -> _EmbeddingResponse:
        texts = [model.get_prefix(is_query) + text for text in texts]
        estimated_usage = Usage(input=sum(map(estimate_tokens, texts)), estimated=True)
        self._meter.enforce_caps(budget, estimated_usage)
        body = {"model": self._price_key.model, "input": texts, "encoding_format": "float"}
        response: _EmbeddingResponse = await self._client.request_json("POST", "/embeddings", body, _EmbeddingResponse)
        reported_tokens = response.usage and response.usage.prompt_tokens
        await self._meter.record_usage(
            self._price_key,
            Usage(input=reported_tokens) if reported_tokens else estimated_usage,
            "embedding",
            "",
            budget,
        )
        return response


class _LocalEmbeddingBackend:
    batch_size = 8  # small, since a query may have to wait for a running batch

    def __init__(self, runtime: Runtime) -> None:
        require_extra("A local embedding model", "embeddings", "numpy", "tokenizers", "huggingface_hub")
        self._worker = ModelWorkerClient(runtime.launcher, "talaria.memory.embeddings.worker")
        self.close = self._worker.stop

    @property
    def startup_seconds(self) -> float:
        return 0 if self._worker.is_running else _WORKER_STARTUP_SECONDS

    async def embed_texts(
        self, model: EmbeddingModel, texts: list[str], is_query: bool, budget: Budget
    ) -> _EmbeddingResponse:
        prefix = model.get_prefix(is_query)
        request = {
            "model": model.name,
            "prefix": prefix,
            "texts": texts,
            "query": is_query,
            "neutral": model.neutral_texts,
        }
        response = await self._worker.try_request(request, _EmbeddingResponse, _WORKER_TIMEOUT_SECONDS)
        if response is None:
            response = _EmbeddingResponse(error="its process did not respond")
        if response.error:
            raise TalariaError(t"The embedding model {model.name} failed: {response.error}")
        return response


class EmbeddingClient:
    """Embeds queries and indexed passages, and selects the model."""

    def __init__(self, runtime: Runtime, settings: EmbeddingSettings) -> None:
        self._settings = settings
        self._lock = asyncio.Lock()
        self._backend = (
            _LocalEmbeddingBackend(runtime)
            if settings.provider == "local"
            else _HttpEmbeddingBackend(runtime, settings)
        )
        self.vectors = VectorStore(runtime.db)
        wait_seconds = runtime.settings.memory.wait_seconds
        self.circuit_breaker = CircuitBreaker(DEFAULT_WAIT_SECONDS if wait_seconds is None else wait_seconds)
        self.close = self._backend.close

    @property
    def startup_seconds(self) -> float:
        """The extra time that a turn waits, since the worker has usually exited before a conversation starts."""
        return self._backend.startup_seconds

    def select_model(self, texts: Sequence[str] = ()) -> EmbeddingModel:
        """Return the configured model, or else the English one unless the recent texts are in other languages."""
        stored_key = self.vectors.model
        model = ENGLISH_MODEL
        if self._settings.model:
            model = get_configured_model(self._settings)
        elif stored_key == MULTILINGUAL_MODEL.key:
            model = MULTILINGUAL_MODEL
        elif stored_key != ENGLISH_MODEL.key or any(map(compute_non_english_ratio, texts)):
            sample = {
                *texts,
                *(text for *_, text in self.vectors.list_unembedded(_LANGUAGE_SAMPLE_SIZE)),
                *self.vectors.list_recent_user_texts(_LANGUAGE_SAMPLE_SIZE),
            }
            model = ENGLISH_MODEL if are_english(sample) else MULTILINGUAL_MODEL
        return model.apply_settings(self._settings)

    async def _activate_model(self, texts: Sequence[str] = ()) -> EmbeddingModel:
        """Return the model for `texts`, after deleting the vectors of any other model."""
        model = self.select_model(texts)
        await self.vectors.switch_model(model.key)
        return model

    async def _embed_texts(
        self, model: EmbeddingModel, texts: list[str], is_query: bool, budget: Budget
    ) -> list[TextEmbedding]:
        """Return the embeddings of `texts`, or an empty list if the selected model changed during the request."""
        with self.circuit_breaker.track_call():
            response = await self._backend.embed_texts(model, texts, is_query, budget)
            rows = sorted(response.data, key=lambda row: row.index)
            if len(rows) != len(texts) or len({len(row.embedding) for row in rows}) != 1 or not rows[0].embedding:
                raise TalariaError(t"The embedding model did not give one vector for each of {len(texts)} texts.")
        return rows if self.vectors.model == model.key else []

    async def create_vector_search(self, query: str, budget: Budget) -> SqliteVectorSearch | None:
        """Return a similarity search for `query`, or None if the model does not support its language."""
        model = await self._activate_model([query])
        if model.english_only and compute_non_english_ratio(query) > 1 / 3:
            return None
        rows = await self._embed_texts(model, [query], True, budget)
        return self.vectors.create_search(model.key, rows[0], model.min_similarity) if rows else None

    async def embed_pending(self, max_chars: float = math.inf) -> None:
        """Embed the passages that have no vector yet, up to about `max_chars` characters."""
        async with self._lock:
            await self._activate_model()  # a model change marks every passage as unembedded
            while max_chars > 0 and (passages := self.vectors.list_unembedded(self._backend.batch_size)):
                texts = [text for *_, text in passages]
                model = await self._activate_model(texts)
                if rows := await self._embed_texts(model, texts, False, _NO_BUDGET):
                    self.vectors.save_embeddings(model.key, passages, rows)
                max_chars -= sum(map(len, texts))
