"""Tokenizes examples with the local server itself, so that training sees the tokens that the server will see."""

import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

import httpx2

from talaria.config.home import Home
from talaria.config.sections.local import LocalSettings
from talaria.core.errors import TalariaError
from talaria.core.i18n import lazy_gettext
from talaria.evals.training.dataset import StepPair, TrainingDataset, remove_thought
from talaria.evals.training.progress import StageProgress
from talaria.evals.training.protocol import IGNORED_LABEL, TokenizedDataset, TokenizedPair, TokenizedSequence
from talaria.evals.training.records import DatasetCounts
from talaria.evals.training_export import Json, TrainingExample
from talaria.models.local.hub import StatusCallback
from talaria.models.local.process import ServerProcess
from talaria.models.local.protocol import LocalServerRequest

_PROBE_TEXT = '{"answer": "The 42 files"}'  # untranslated: input for the tokenizer
_REQUEST_TIMEOUT_SECONDS = 300


class ServerTokenizer:
    """Applies the chat template and the tokenizer of a running server. `has_thoughts` mirrors the step's schema."""

    def __init__(self, client: httpx2.AsyncClient, window: int, *, has_thoughts: bool) -> None:
        self._client = client
        self.window = window
        self._has_thoughts = has_thoughts
        self._end_of_turn_id: int | None = None

    async def tokenize_text(self, text: str, *, is_prompt: bool = False) -> list[int]:
        body = {"content": text, "add_special": is_prompt, "parse_special": is_prompt}
        return list((await self._post("/tokenize", body))["tokens"])

    async def tokenize_prompt(self, messages: list[Json]) -> list[int]:
        """Return the tokens after which the server starts to generate the reply to `messages`."""
        return await self.tokenize_text(await self._apply_template(messages), is_prompt=True)

    async def tokenize_step(self, text: str) -> list[int]:
        """Return the tokens that the model generates for the step `text`, including the end of its turn."""
        if self._end_of_turn_id is None:
            self._end_of_turn_id = await self._find_end_of_turn_id()
        return [*await self.tokenize_text(text if self._has_thoughts else remove_thought(text)), self._end_of_turn_id]

    async def tokenize_example(self, example: TrainingExample, max_tokens: int) -> list[TokenizedSequence]:
        """Return sequences with labels on the learned steps only, or [] if one would exceed `max_tokens`.

        Steps share a sequence where the template extends the earlier tokens. Some templates render a past step
        differently from the current one, and then each step needs its own sequence.
        """
        sequences: list[TokenizedSequence] = []
        for index in example.learned_indexes:
            prompt_ids = await self.tokenize_prompt(example.messages[:index])
            step_ids = await self.tokenize_step(example.messages[index]["content"])
            if len(prompt_ids) + len(step_ids) > max_tokens:
                return []
            labels = []
            if sequences and prompt_ids[: len(sequences[-1].input_ids)] == sequences[-1].input_ids:
                labels = sequences.pop().labels
            context_labels = [IGNORED_LABEL] * (len(prompt_ids) - len(labels))
            sequences.append(TokenizedSequence(prompt_ids + step_ids, labels + context_labels + step_ids))
        return sequences

    async def tokenize_pair(self, pair: StepPair) -> TokenizedPair:
        return TokenizedPair(
            await self.tokenize_prompt(pair.prompt),
            await self.tokenize_step(pair.chosen),
            await self.tokenize_step(pair.rejected),
        )

    async def _find_end_of_turn_id(self) -> int:
        marker = "talaria-step"
        turns = (("user", "a"), ("assistant", marker), ("user", "b"))
        prompt = await self._apply_template([{"role": role, "content": content} for role, content in turns])
        response = await self._post("/tokenize", {"content": prompt.partition(marker)[2].lstrip()})
        return int(response["tokens"][0])

    async def _apply_template(self, messages: list[Json]) -> str:
        return str((await self._post("/apply-template", {"messages": messages}))["prompt"])

    async def _post(self, route: str, body: Json) -> Any:
        try:
            response = await self._client.post(route, json=body)
        except httpx2.HTTPError as error:
            raise TalariaError(t"The local model's server did not answer {route}: {error!r}") from None
        if response.is_error:
            raise TalariaError(t"The local model's server did not answer {route}: {response.text}")
        return response.json()


@asynccontextmanager
async def open_tokenizer(
    home: Home, request: LocalServerRequest, on_status: StatusCallback, *, has_thoughts: bool = True
) -> AsyncIterator[ServerTokenizer]:
    server, ready = await ServerProcess.start(request, home, on_status)
    try:
        async with httpx2.AsyncClient(
            base_url=ready.url.removesuffix("/v1"),
            headers={"Authorization": f"Bearer {request.key}"},
            timeout=_REQUEST_TIMEOUT_SECONDS,
            trust_env=False,
        ) as client:
            yield ServerTokenizer(client, ready.window, has_thoughts=has_thoughts)
    finally:
        await server.stop()


def build_server_request(model_name: str, settings: LocalSettings, window: int) -> LocalServerRequest:
    return LocalServerRequest(name=model_name, settings=settings, key=os.urandom(24).hex(), window=window)


async def tokenize_dataset(
    tokenizer: ServerTokenizer, dataset: TrainingDataset, max_tokens: int, on_status: StatusCallback
) -> tuple[TokenizedDataset, DatasetCounts]:
    """Tokenize the training part of `dataset`. What exceeds `max_tokens` or the window is dropped and counted."""
    max_tokens = min(max_tokens, tokenizer.window)
    progress = StageProgress(lazy_gettext(t"Tokenizing the examples"), on_status)
    sequences = []
    example_count = 0
    for index, example in enumerate(dataset.examples):
        progress.update(index, len(dataset.examples))
        if example_sequences := await tokenizer.tokenize_example(example, max_tokens):
            sequences += example_sequences
            example_count += 1
    all_pairs = [await tokenizer.tokenize_pair(pair) for pair in dataset.pairs]
    pairs = [pair for pair in all_pairs if pair.token_count <= max_tokens]
    counts = DatasetCounts(
        examples=example_count,
        pairs=len(pairs),
        tokens=sum(len(sequence.input_ids) for sequence in sequences),
        long_examples=len(dataset.examples) - example_count,
        long_pairs=len(all_pairs) - len(pairs),
        max_tokens=max_tokens,
    )
    return TokenizedDataset(sequences, pairs, _PROBE_TEXT, await tokenizer.tokenize_text(_PROBE_TEXT)), counts
