"""Locates and downloads the base model's safetensors. Weights that are already cached need no network."""

import json
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from talaria.core.errors import UsageError
from talaria.core.i18n import lazy_gettext
from talaria.evals.results import decode_json
from talaria.models.local.hub import (
    StatusCallback,
    download_file,
    download_files,
    fetch_file_sizes,
    translate_hub_errors,
)

_INDEX_FILE = "model.safetensors.index.json"
_REQUIRED_FILES = ("config.json", "tokenizer.json", "tokenizer_config.json")
_WEIGHT_FILE = re.compile(r"model[\w.-]*\.safetensors")


@dataclass(frozen=True)
class BaseWeights:
    source: str
    directory: Path  # has config.json
    weight_bytes: int
    missing_files: dict[str, int] = field(default_factory=dict)  # sizes by name

    def read_config(self) -> dict[str, Any]:
        path = self.directory / "config.json"
        return decode_json(path.read_bytes(), dict[str, Any], str(path))

    def download_missing_files(self, on_status: StatusCallback) -> None:
        if not self.missing_files:
            return
        gigabytes = sum(self.missing_files.values()) / 1e9
        on_status(lazy_gettext(t"Downloading the weights of {self.source} for training, once: {gigabytes:.1f} GB."))
        with translate_hub_errors():
            download_files(self.source, self.missing_files, on_status)


def locate_weights(source: str, on_status: StatusCallback) -> BaseWeights:
    """Find the weights `source`, an absolute directory or a hub repository. At most config.json is downloaded."""
    if Path(source).is_absolute():
        if weight_bytes := _measure_complete_weights(Path(source)):
            return BaseWeights(source, Path(source), weight_bytes)
    else:
        with translate_hub_errors():
            if weights := _locate_hub_weights(source, on_status):
                return weights
    raise UsageError(t"{source} must contain safetensors weights and {', '.join(_REQUIRED_FILES)}.")


def _locate_hub_weights(repository: str, on_status: StatusCallback) -> BaseWeights | None:
    from huggingface_hub import try_to_load_from_cache

    cached_path = try_to_load_from_cache(repository, "config.json")
    if isinstance(cached_path, str) and (weight_bytes := _measure_complete_weights(Path(cached_path).parent)):
        return BaseWeights(repository, Path(cached_path).parent, weight_bytes)
    sizes = fetch_file_sizes(repository)
    weight_names = list(filter(_WEIGHT_FILE.fullmatch, sizes))
    if not weight_names or not sizes.keys() >= set(_REQUIRED_FILES):
        return None
    directory = download_file(repository, "config.json", on_status).parent
    names = [name for name in (*_REQUIRED_FILES, _INDEX_FILE, *weight_names) if name in sizes]
    missing_files = {name: sizes[name] for name in names if not (directory / name).exists()}
    return BaseWeights(repository, directory, sum(sizes[name] for name in weight_names), missing_files)


def _measure_complete_weights(directory: Path) -> int:
    """Return the size in bytes of the safetensors in `directory`, or 0 if a file of the model is missing."""
    names = {"model.safetensors"}
    if (directory / _INDEX_FILE).exists():
        names = set(json.loads((directory / _INDEX_FILE).read_bytes())["weight_map"].values())
    if not all((directory / name).is_file() for name in (*names, *_REQUIRED_FILES)):
        return 0
    return sum((directory / name).stat().st_size for name in names)
