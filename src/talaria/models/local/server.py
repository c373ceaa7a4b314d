"""The child process: prepares the model, serves it on loopback, and exits when the parent does."""

import hashlib
import json
import os
import sys
import threading
from collections.abc import Callable
from contextlib import closing, suppress
from functools import partial
from http.client import HTTPConnection
from importlib.metadata import version
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from talaria.core.errors import TalariaError, UsageError
from talaria.core.i18n import Text, lazy_gettext
from talaria.models.local.adapter import select_adapter
from talaria.models.local.cache import ModelCache
from talaria.models.local.hub import HubRefusalError, StatusCallback
from talaria.models.local.protocol import (
    LocalServerRequest,
    ServerReady,
    StartupFailure,
    StartupProgress,
)
from talaria.models.local.weights import ensure_gguf_file
from talaria.sandbox.parent_connection import ParentConnection

_LOOPBACK = "127.0.0.1"
_MAX_THREADS = 8  # beyond this, memory bandwidth is the limit


def main() -> None:
    parent = ParentConnection()

    def report_progress(text: Text) -> None:
        parent.send_message(StartupProgress(text))

    request = next(parent.read_requests(LocalServerRequest))
    parent_watcher = threading.Thread(target=_exit_with_parent, daemon=True)
    parent_watcher.start()
    try:
        path = None
        while not path:
            try:
                path = ensure_gguf_file(request.name, request.settings.quantization, report_progress)
            except HubRefusalError as error:
                if not request.fallback_names:
                    raise
                request = _skip_refused_model(request, error.status, report_progress)
        if request.key:
            _server, ready = _start_server(path, request, report_progress)  # the reference keeps the server running
        else:
            ready = ServerReady(request.name, str(path))
        parent.send_message(ready)
    except (TalariaError, OSError) as error:
        is_usage_error = isinstance(error, UsageError)
        parent.send_message(
            StartupFailure(lazy_gettext(t"Cannot use the local model {request.name}: {error}"), is_usage_error)
        )
    parent_watcher.join()


def _exit_with_parent() -> None:
    os.read(0, 1)
    os._exit(0)


def _skip_refused_model(request: LocalServerRequest, status: int, on_progress: StatusCallback) -> LocalServerRequest:
    """Record that the hub refused `request.name`, and return the request for the next fallback."""
    ModelCache(os.environ).record_refusal(request.name)
    next_name = request.fallback_names[0]
    on_progress(lazy_gettext(t"The hub refused {request.name} (HTTP {status}). Trying {next_name} instead."))
    return replace(request, name=next_name, fallback_names=request.fallback_names[1:])


def _start_server(path: Path, request: LocalServerRequest, on_progress: StatusCallback) -> tuple[object, ServerReady]:
    import xllamacpp  # type: ignore[import-untyped]

    params = _configure_params(xllamacpp.CommonParams(), path, request)
    adapter = select_adapter(request.settings.adapter, request.name, on_progress)
    if adapter:
        params.lora_adapters = [xllamacpp.CommonAdapterLoraInfo(str(adapter), 1.0)]
        on_progress(lazy_gettext(t"Loading {request.name} with the adapter {adapter}."))
    else:
        on_progress(lazy_gettext(t"Loading {request.name}."))
    try:
        server = xllamacpp.Server(params)
    except RuntimeError:
        sys.exit(1)  # llama.cpp has written the reason to stderr, which the parent shows
    address = server.listening_address
    request_json = partial(_request_json, address, request.key)
    window = min(request_json("/props", None)["default_generation_settings"]["n_ctx"], request.window)
    if window < request.window:
        on_progress(lazy_gettext(t"{request.name} was trained for {window} tokens, so that is its window."))
    if request.preamble:
        _prime_prompt_cache(request_json, [path, adapter] if adapter else [path], request, on_progress)
    return server, ServerReady(request.name, str(path), f"{address}/v1", window, str(adapter or ""))


def _request_json(address: str, key: str, route: str, body: dict[str, Any] | None) -> Any:
    """Return the server's JSON response for `route`, or None if the status is not 200."""
    with closing(HTTPConnection(address.removeprefix("http://"))) as connection:
        method, data = ("POST", json.dumps(body)) if body else ("GET", None)
        connection.request(method, route, data, {"Authorization": f"Bearer {key}"})
        response = connection.getresponse()
        return json.load(response) if response.status == 200 else None


def _prime_prompt_cache(
    request_json: Callable[..., Any],
    weight_paths: list[Path],
    request: LocalServerRequest,
    on_progress: StatusCallback,
) -> None:
    """Load the KV cache of the preamble from disk, or compute and save it.

    Processing the system prompt takes most of a short run on a CPU. Only one state file is kept, and it holds nothing
    of the conversation. A changed prompt still reuses its unchanged prefix, unless the model is recurrent.
    """
    cache_directory = Path(request.cache_directory)
    fingerprints = " ".join(f"{path} {path.stat().st_mtime_ns}" for path in weight_paths)
    model_digest = _compute_digest(f"{fingerprints} {version('xllamacpp')}")
    state_path = cache_directory / f"{model_digest}-{_compute_digest(repr(request.preamble))}.state"
    saved_path = state_path if state_path.exists() else next(cache_directory.glob(f"{model_digest}-*.state"), None)
    restored = saved_path and request_json("/slots/0?action=restore", {"filename": saved_path.name})
    if restored and saved_path == state_path:
        return
    on_progress(lazy_gettext(t"Reading the instructions. On a CPU this can take a minute or more."))
    messages = [{"role": role, "content": text} for role, text in request.preamble]
    if request_json("/v1/chat/completions", {"messages": messages, "max_tokens": 1}):
        for old_path in cache_directory.iterdir():
            old_path.unlink(missing_ok=True)
        temp_path = cache_directory / f"{os.getpid()}.partial"
        if request_json("/slots/0?action=save", {"filename": temp_path.name}):
            with suppress(FileNotFoundError):  # another process has just saved its state and deleted this file
                temp_path.replace(state_path)


def _compute_digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def _configure_params(params: Any, path: Path, request: LocalServerRequest) -> Any:
    core_count = os.process_cpu_count() or 1
    params.model.path = str(path)
    params.model_alias = {request.name}
    params.hostnames = [_LOOPBACK]
    params.port = request.port
    params.api_keys = [request.key]
    params.ui = params.endpoint_slots = params.warmup = False
    params.verbosity = 1  # errors only
    params.n_ctx = request.window
    params.n_parallel = 1
    params.n_predict = request.window // 4  # a small model can repeat itself indefinitely
    params.n_batch = 256  # cancellation is detected between batches
    params.cache_ram_mib = 512  # retains a conversation's prefix while an auxiliary call uses the slot
    # A recurrent model such as Qwen3.5 resumes only from a checkpoint, 50 MB each for 4B. These values keep the one
    # after the system prompt and the latest ones; the default of 32 would take 1.6 GB and overflow `cache_ram_mib`.
    params.n_ctx_checkpoints = 6
    params.checkpoint_min_step = request.window
    thread_count = request.settings.threads or min(core_count, _MAX_THREADS)
    params.cpuparams.n_threads = params.cpuparams_batch.n_threads = thread_count
    params.sampling.temp = 0
    params.use_jinja = True
    params.enable_reasoning = 0  # it takes minutes per step on a CPU; the planner's `thought` field replaces it
    params.default_template_kwargs = {"enable_thinking": "false"}
    if request.preamble:
        Path(request.cache_directory).mkdir(mode=0o700, parents=True, exist_ok=True)
        params.slot_save_path = f"{request.cache_directory}/"
    return params


if __name__ == "__main__":
    main()
