"""NumPy implementations of the BERT, XLM-RoBERTa and ModernBERT encoders, loaded from safetensors files.

The token embedding table, which is most of a multilingual model, stays on disk.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any, override

import numpy as np
from numpy.typing import NDArray

from talaria.models.local.safetensors_reader import STORAGE_DTYPES, read_tensors

FloatArray = NDArray[np.float32]


def _gelu(x: FloatArray) -> FloatArray:
    return np.asarray(0.5 * x * (1 + np.tanh(x * (0.7978846 + 0.0356774 * x * x))))


def _silu(x: FloatArray) -> FloatArray:
    return np.asarray(0.5 * x * (1 + np.tanh(0.5 * x)))


_ACTIVATIONS: Mapping[str, Callable[[FloatArray], FloatArray]] = {"gelu": _gelu, "gelu_new": _gelu, "silu": _silu}


class TextEncoder:
    """Base class of the encoders. The texts of a batch are concatenated, and each attends only to itself."""

    def __init__(self, config: Mapping[str, Any], weights: Path) -> None:
        self._config = config
        self._head_count = config["num_attention_heads"]
        self._epsilon = config.get("norm_eps") or config["layer_norm_eps"]
        self._activation = _ACTIVATIONS[config.get("hidden_activation") or config["hidden_act"]]
        tensors = {tensor.name: tensor for tensor in read_tensors(weights) if tensor.dtype in STORAGE_DTYPES}
        table_name = next(
            name for name in tensors if name.endswith(("word_embeddings.weight", "tok_embeddings.weight"))
        )
        self._token_embeddings = tensors.pop(table_name)
        prefix = table_name.partition("embeddings.")[0]
        self._weights = {name.removeprefix(prefix): tensor.read() for name, tensor in tensors.items()}

    def __call__(self, texts: Sequence[Sequence[int]]) -> list[tuple[FloatArray, FloatArray]]:
        """Return, for each text, the token states of the penultimate layer and of the last layer."""
        spans = [slice(*pair) for pair in pairwise(accumulate(map(len, texts), initial=0))]
        positions = np.concatenate([np.arange(len(text)) for text in texts])
        penultimate = last = self._token_embeddings.read(np.concatenate(texts))
        for states in self._run_layers(last, positions, spans):
            penultimate = last
            last = states
        return [(penultimate[span], last[span]) for span in spans]

    def _run_layers(self, x: FloatArray, positions: NDArray[np.int64], spans: list[slice]) -> Iterator[FloatArray]:
        raise NotImplementedError

    def _add_bias(self, x: FloatArray, name: str) -> FloatArray:
        return x if (bias := self._weights.get(f"{name}.bias")) is None else x + bias

    def _apply_linear(self, x: FloatArray, name: str) -> FloatArray:
        return self._add_bias(x @ self._weights[f"{name}.weight"].T, name)

    def _apply_layer_norm(self, x: FloatArray, name: str) -> FloatArray:
        x = x - x.mean(-1, keepdims=True)
        deviation = np.sqrt((x * x).mean(-1, keepdims=True) + self._epsilon)
        return self._add_bias(x / deviation * self._weights[f"{name}.weight"], name)

    def _split_heads(self, x: FloatArray) -> FloatArray:
        return x.reshape(len(x), self._head_count, -1).swapaxes(0, 1)

    def _apply_attention(
        self, query: FloatArray, key: FloatArray, value: FloatArray, spans: list[slice], window_radius: int = 0
    ) -> FloatArray:
        parts = []
        for span in spans:
            scores = query[:, span] @ key[:, span].swapaxes(1, 2) * query.shape[-1] ** -0.5
            if window_radius and len(positions := np.arange(scores.shape[1])) > window_radius:
                scores[:, abs(positions[:, None] - positions) > window_radius] = -np.inf
            scores = np.exp(scores - scores.max(-1, keepdims=True))
            parts.append(scores @ value[:, span] / scores.sum(-1, keepdims=True))
        return np.concatenate(parts, 1).swapaxes(0, 1).reshape(query.shape[1], -1)


class BertEncoder(TextEncoder):
    @override
    def _run_layers(self, x: FloatArray, positions: NDArray[np.int64], spans: list[slice]) -> Iterator[FloatArray]:
        position_offset = 0 if self._config["model_type"] == "bert" else self._config["pad_token_id"] + 1
        x = x + self._weights["embeddings.position_embeddings.weight"][positions + position_offset]
        x = x + self._weights["embeddings.token_type_embeddings.weight"][0]
        x = self._apply_layer_norm(x, "embeddings.LayerNorm")
        yield x
        for layer_index in range(self._config["num_hidden_layers"]):
            layer_name = f"encoder.layer.{layer_index}"
            query, key, value = (
                self._split_heads(self._apply_linear(x, f"{layer_name}.attention.self.{part}"))
                for part in ("query", "key", "value")
            )
            x = x + self._apply_linear(
                self._apply_attention(query, key, value, spans), f"{layer_name}.attention.output.dense"
            )
            x = self._apply_layer_norm(x, f"{layer_name}.attention.output.LayerNorm")
            x = x + self._apply_linear(
                self._activation(self._apply_linear(x, f"{layer_name}.intermediate.dense")),
                f"{layer_name}.output.dense",
            )
            x = self._apply_layer_norm(x, f"{layer_name}.output.LayerNorm")
            yield x


class ModernBertEncoder(TextEncoder):
    @override
    def _run_layers(self, x: FloatArray, positions: NDArray[np.int64], spans: list[slice]) -> Iterator[FloatArray]:
        config = self._config
        x = self._apply_layer_norm(x, "embeddings.norm")
        rotate_local = self._build_rotary_embedding(positions, "local", "sliding")
        rotate_global = self._build_rotary_embedding(positions, "global", "full")
        for layer_index in range(config["num_hidden_layers"]):
            layer_name = f"layers.{layer_index}"
            is_local = bool(layer_index % config["global_attn_every_n_layers"])
            qkv = self._apply_linear(
                self._apply_layer_norm(x, f"{layer_name}.attn_norm") if layer_index else x, f"{layer_name}.attn.Wqkv"
            )
            query, key, value = map(self._split_heads, np.split(qkv, 3, -1))
            rotate = rotate_local if is_local else rotate_global
            window_radius = config["local_attention"] // 2 if is_local else 0
            x = x + self._apply_linear(
                self._apply_attention(rotate(query), rotate(key), value, spans, window_radius), f"{layer_name}.attn.Wo"
            )
            hidden, gate = np.split(
                self._apply_linear(self._apply_layer_norm(x, f"{layer_name}.mlp_norm"), f"{layer_name}.mlp.Wi"), 2, -1
            )
            x = x + self._apply_linear(self._activation(hidden) * gate, f"{layer_name}.mlp.Wo")
            if layer_index >= config["num_hidden_layers"] - 2:
                yield self._apply_layer_norm(x, "final_norm")

    def _build_rotary_embedding(
        self, positions: NDArray[np.int64], scope: str, kind: str
    ) -> Callable[[FloatArray], FloatArray]:
        config = self._config
        base = config.get(f"{scope}_rope_theta") or config["rope_parameters"][f"{kind}_attention"]["rope_theta"]
        half = config["hidden_size"] // self._head_count // 2
        angles = np.tile(positions[:, None] * float(base) ** (-np.arange(half) / half), 2).astype(np.float32)
        cos = np.cos(angles)
        sin = np.sin(angles)
        return lambda x: x * cos + np.concatenate([-x[..., half:], x[..., :half]], -1) * sin


ENCODERS: Mapping[str, type[TextEncoder]] = {
    "bert": BertEncoder,
    "xlm-roberta": BertEncoder,
    "modernbert": ModernBertEncoder,
}
