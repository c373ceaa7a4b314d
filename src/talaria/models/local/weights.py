"""Resolves a model's hub name or path to a GGUF file on disk. A cached model needs no network."""

import hashlib
import os
import re
import time
from collections.abc import Callable
from pathlib import Path

from talaria.core.errors import UsageError
from talaria.core.i18n import lazy_gettext
from talaria.models.local.cache import ModelCache
from talaria.models.local.catalog import parse_hub_name
from talaria.models.local.hub import (
    PROGRESS_INTERVAL_SECONDS,
    StatusCallback,
    download_files,
    fetch_file_sizes,
    translate_hub_errors,
)
from talaria.util.locks import try_lock

_SHARD = re.compile(r"-\d{5}-of-\d{5}(?=\.gguf$)")
_PREFERRED_QUANTIZATIONS = ("q4_k_m", "q4_0", "q5_k_m", "q8_0")
_METADATA_FILES = ("config.json", "tokenizer.json", "tokenizer_config.json", "chat_template.jinja")
_COMPANION_FILE = re.compile(r"mmproj|(?:^|/)mtp-", re.IGNORECASE)  # a vision projector or a draft head, not a model
_CONVERTED_SIZE_RATIOS = {"q4_0": 0.31, "q5_0": 0.37, "q8_0": 0.54}  # relative to 16-bit weights


def ensure_gguf_file(name: str, quantization: str, on_progress: StatusCallback) -> Path:
    """Return the path of the GGUF file for `name`, downloading or converting the model if necessary.

    A hub name is never resolved against the working directory, which may hold untrusted files.
    """
    cache = ModelCache(os.environ)
    if hub_name := parse_hub_name(name):
        repo, selector = hub_name
        target = cache.get_path(name, quantization)
        _create_if_missing(
            target, on_progress, lambda: _fetch_from_hub(repo, selector, target, quantization, on_progress)
        )
        cache.forget_refusal(name)
        # Follow the link, because the other shards are in the directory of the first.
        return _validate_gguf(target.readlink() if target.is_symlink() else target)
    path = Path(name).expanduser().absolute()
    if path.is_file():
        return _validate_gguf(path)
    if not path.is_dir():
        raise UsageError(
            t"no such file. Give a path, or a hub name such as owner/repository or owner/repository:Q4_K_M."
        )
    if files := [file.name for file in path.glob("*.gguf")]:
        return _validate_gguf(path / select_gguf_files(files, "")[0])
    fingerprints = [(str(file), file.stat().st_size, file.stat().st_mtime_ns) for file in sorted(path.glob("*.*"))]
    digest = hashlib.sha256(repr(fingerprints).encode()).hexdigest()[:12]
    target = cache.directory / f"{path.name}-{digest}.{quantization}.gguf"
    _create_if_missing(target, on_progress, lambda: _convert_checkpoint(path, target, quantization, on_progress))
    return target


def select_gguf_files(files: list[str], selector: str) -> list[str]:
    """Return the file, or the shards, of the model that `selector` names: a file name or a quantization."""
    models: dict[str, list[str]] = {}
    for file in sorted(files):
        if not _COMPANION_FILE.search(file):
            models.setdefault(_SHARD.sub("", file), []).append(file)
    for suffix in (_SHARD.sub("", selector),) if selector else _PREFERRED_QUANTIZATIONS:
        suffix_pattern = re.compile(rf"(?:^|[-./_]){re.escape(suffix.removesuffix('.gguf'))}\.gguf$", re.IGNORECASE)
        if matches := list(filter(suffix_pattern.search, models)):
            return models[min(matches, key=len)]
    if len(models) == 1 and not selector:
        return next(iter(models.values()))
    raise UsageError(t"name one of its GGUF files: {', '.join(list(models)[:30]) or t'it has none'}.")


def _validate_gguf(path: Path) -> Path:
    with path.open("rb") as file:
        if file.read(4) != b"GGUF":
            raise UsageError(t"{path} is not a GGUF file.")
    return path


def _create_if_missing(target: Path, on_progress: StatusCallback, create: Callable[[], None]) -> None:
    """Call `create` unless `target` exists. It runs under a lock, because several homes may request the same model."""
    if target.exists():
        return
    target.parent.mkdir(parents=True, exist_ok=True)
    with (target.parent / ".lock").open("w") as lock_file:
        while not try_lock(lock_file):
            on_progress(lazy_gettext(t"Waiting for another process that is preparing a model."))
            time.sleep(PROGRESS_INTERVAL_SECONDS)
        if not target.exists():
            create()


def _fetch_from_hub(repo: str, selector: str, target: Path, quantization: str, on_progress: StatusCallback) -> None:
    from talaria.models.local.gguf_converter import HubCheckpoint

    with translate_hub_errors():
        sizes = fetch_file_sizes(repo)
        gguf_files = [file for file in sizes if file.endswith(".gguf")]
        if gguf_files or selector:
            shard_sizes = {file: sizes[file] for file in select_gguf_files(gguf_files, selector)}
            shards = download_files(repo, shard_sizes, on_progress)
            target.unlink(missing_ok=True)
            target.symlink_to(shards[0])
            return
        weight_sizes = {file: size for file, size in sizes.items() if re.fullmatch(r"model[\w-]*\.safetensors", file)}
        if not weight_sizes or "config.json" not in sizes:
            raise UsageError(t"the repository contains neither GGUF nor safetensors weights.")
        metadata_sizes = {file: sizes[file] for file in _METADATA_FILES if file in sizes}
        directory = download_files(repo, metadata_sizes, on_progress)[0].parent
        HubCheckpoint(directory)  # reject an unsupported model before downloading gigabytes
        converted_size = int(sum(weight_sizes.values()) * _CONVERTED_SIZE_RATIOS[quantization])
        download_files(repo, weight_sizes, on_progress, (target.parent, converted_size))
    _convert_checkpoint(directory, target, quantization, on_progress)


def _convert_checkpoint(directory: Path, target: Path, quantization: str, on_progress: StatusCallback) -> None:
    from talaria.models.local.gguf_converter import HubCheckpoint

    temp_path = target.with_suffix(".partial")
    reported_percent = -1
    try:
        for fraction in HubCheckpoint(directory).write_gguf(temp_path, quantization):
            percent = int(fraction * 10) * 10
            if percent > reported_percent:
                reported_percent = percent
                on_progress(lazy_gettext(t"Converting to {quantization}, once: {percent}%"))
        temp_path.replace(target)
    finally:
        temp_path.unlink(missing_ok=True)
