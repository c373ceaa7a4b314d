"""The worker process that runs an embedding model. It returns a vector for each text, and for each word in it."""

import ctypes
import json
from base64 import b64encode
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import lru_cache
from importlib import import_module
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from talaria.memory.embeddings.encoders import ENCODERS
from talaria.store.search.tokenizer import iter_word_spans
from talaria.store.search.word_vectors import Floats, normalize_vectors, pack_word_vectors
from talaria.tools.worker_main import serve_requests
from talaria.util.extras import require_extra

IDLE_TIMEOUT_SECONDS = 300
_BATCH_TOKENS = 512
_MAX_MODERNBERT_TOKENS = 1_024
_MAX_TOKENS = 512
_METADATA_FILES = ["config.json", "tokenizer.json", "1_Pooling/config.json"]
_SAFETENSORS_FILE = "model.safetensors"
_ONNX_FILES = ("onnx/model.onnx", "model.onnx")


def _read_json(path: Path) -> dict[str, Any]:
    return dict(json.loads(path.read_bytes())) if path.exists() else {}


def _list_weight_candidates(directory: Path) -> list[str]:
    """Return the names of the weight files that this worker could run, in order of preference."""
    if _read_json(directory / "config.json").get("model_type") in ENCODERS:
        return [_SAFETENSORS_FILE, *_ONNX_FILES]
    return list(_ONNX_FILES)


def _find_weights_file(directory: Path) -> Path | None:
    return next(filter(Path.is_file, map(directory.joinpath, _list_weight_candidates(directory))), None)


def _require_onnxruntime() -> None:
    require_extra("An ONNX embedding model", "embeddings", "onnxruntime")


def _resolve_model_directory(model: str) -> Path:
    """Return the directory of `model`: a local path, the Hugging Face cache, or else a new download.

    The weights are downloaded last, so their presence means that the model is complete.
    """
    if (directory := Path(model).expanduser()).is_dir():
        return directory
    if model.startswith(("/", "~", ".")):
        raise FileNotFoundError(f"there is no directory {directory.absolute()}")
    hub = import_module("huggingface_hub")
    cached = hub.try_to_load_from_cache(model, "tokenizer.json")
    if isinstance(cached, str) and _find_weights_file(Path(cached).parent):
        return Path(cached).parent
    directory = Path(hub.snapshot_download(model, allow_patterns=_METADATA_FILES))
    for name in _list_weight_candidates(directory):
        if not _find_weights_file(directory):
            if name in _ONNX_FILES:
                _require_onnxruntime()  # fail before the download
            directory = Path(hub.snapshot_download(model, allow_patterns=[name, f"{name}_data"]))
    return directory


def _load_onnx_encoder(file: Path) -> Callable[[Sequence[Sequence[int]]], list[tuple[Any, Any]]]:
    _require_onnxruntime()
    onnx = import_module("onnxruntime")
    onnx.disable_telemetry_events()
    options = onnx.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnx.InferenceSession(file, options, providers=["CPUExecutionProvider"])

    def compute_states(text: Sequence[int]) -> Any:
        ids = np.array([text], "int64")
        feed = {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0}
        return session.run(None, {model_input.name: feed[model_input.name] for model_input in session.get_inputs()})[0][
            0
        ]

    return lambda texts: [(None, compute_states(text)) for text in texts]


class _LoadedEmbeddingModel:
    def __init__(self, model: str) -> None:
        directory = _resolve_model_directory(model)
        if not (directory / "tokenizer.json").is_file():
            raise FileNotFoundError(f"{model} has no tokenizer.json")
        if not (file := _find_weights_file(directory)):
            raise FileNotFoundError(
                f"{model} has no {_ONNX_FILES[0]}, and no {_SAFETENSORS_FILE} of the type {' or '.join(ENCODERS)}"
            )
        config = _read_json(directory / "config.json")
        self._uses_cls_pooling = _read_json(directory / "1_Pooling/config.json").get("pooling_mode_cls_token")
        self._tokenizer = import_module("tokenizers").Tokenizer.from_file(str(directory / "tokenizer.json"))
        self._tokenizer.no_padding()
        self._tokenizer.enable_truncation(
            _MAX_MODERNBERT_TOKENS if config.get("model_type") == "modernbert" else _MAX_TOKENS
        )
        # Loading a large vocabulary leaves 150 MiB of freed memory that the allocator does not release.
        getattr(ctypes.CDLL(None), "malloc_trim", id)(0)
        self._encode = (
            ENCODERS[config["model_type"]](config, file) if file.name == _SAFETENSORS_FILE else _load_onnx_encoder(file)
        )

    def __call__(self, prefix: str, texts: list[str]) -> Iterator[tuple[Any, dict[str, Any]]]:
        """Yield each text's vector, and its word vectors if the model provides token states."""
        encoded = [self._tokenizer.encode(prefix + text) for text in texts]
        states = chain.from_iterable(map(self._encode, _split_batches(tokens.ids for tokens in encoded)))
        for text, tokens, (penultimate, last) in zip(texts, encoded, states, strict=True):
            if last.ndim == 1:
                yield last, {}
            elif self._uses_cls_pooling:  # the last layer is trained for the CLS token, and degrades the others
                yield (
                    last[0],
                    {}
                    if penultimate is None
                    else _compute_word_vectors(text, len(prefix), tokens.offsets, penultimate),
                )
            else:
                yield last.mean(0), _compute_word_vectors(text, len(prefix), tokens.offsets, last)


def _split_batches(texts: Iterable[list[int]]) -> Iterator[list[list[int]]]:
    batch = []
    for text in texts:
        batch.append(text)
        if sum(map(len, batch)) >= _BATCH_TOKENS:
            yield batch
            batch = []
    if batch:
        yield batch


def _compute_word_vectors(text: str, prefix_length: int, offsets: list[tuple[int, int]], states: Any) -> dict[str, Any]:
    """Return the mean token state of each distinct word in `text`."""
    token_by_offset = {offset: token for token, span in enumerate(offsets) for offset in range(*span)}
    tokens_by_word: dict[str, set[int]] = {}
    for start, stop in iter_word_spans(text):
        if word_tokens := {
            token_by_offset[offset]
            for offset in range(start + prefix_length, stop + prefix_length)
            if offset in token_by_offset
        }:
            tokens_by_word.setdefault(text[start:stop].lower(), set()).update(word_tokens)
    return {word: states[sorted(word_tokens)].mean(0) for word, word_tokens in tokens_by_word.items()}


def _compute_common_directions(model: _LoadedEmbeddingModel, neutral: list[list[str]]) -> Floats:
    """Return the directions that all texts share. Unless they are removed, any two texts may have a cosine of 0.7."""
    means = [normalize_vectors(np.stack([vector for vector, _ in model("", texts)])).mean(0) for texts in neutral]
    return np.linalg.qr(np.stack(means, 1))[0]


def main() -> None:
    @lru_cache(1)
    def load_model(name: str, neutral: str) -> tuple[_LoadedEmbeddingModel, Floats]:
        model = _LoadedEmbeddingModel(name)
        return model, _compute_common_directions(model, json.loads(neutral))

    def handle_request(request: dict[str, Any]) -> dict[str, Any]:
        model, common_directions = load_model(request["model"], json.dumps(request["neutral"]))
        rows = []
        for vector, word_vectors in model(request["prefix"], request["texts"]):
            rows.append({"embedding": (vector - common_directions @ (vector @ common_directions)).tolist()})
            if request["query"]:
                rows[-1]["words"] = {word: word_vector.tolist() for word, word_vector in word_vectors.items()}
            elif word_vectors:
                rows[-1]["packed"] = b64encode(pack_word_vectors(np.stack(list(word_vectors.values())))).decode()
        return {"data": rows}

    serve_requests(handle_request, IDLE_TIMEOUT_SECONDS)


if __name__ == "__main__":
    main()
