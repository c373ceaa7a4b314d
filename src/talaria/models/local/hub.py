"""Lists and downloads the files of a Hugging Face repository."""

import shutil
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from talaria.core.errors import TalariaError, UsageError
from talaria.core.i18n import Text, lazy_gettext

StatusCallback = Callable[[Text], None]
PROGRESS_INTERVAL_SECONDS = 5
_REFUSAL_STATUSES = (401, 403, 404, 410, 451)  # without a token, the hub answers 401 for an unknown repository
_ABANDONED_DOWNLOAD_SECONDS = 60
_DISK_RESERVE_BYTES = 200_000_000  # left free for the database and the prompt state


class HubRefusalError(UsageError):
    """The hub answered, but does not serve this model. Unlike an outage, it says nothing about other models."""

    def __init__(self, status: int) -> None:
        super().__init__(t"the hub returned HTTP {status}. Check the name; a gated model needs HF_TOKEN.")
        self.status = status


@contextmanager
def translate_hub_errors() -> Iterator[None]:
    """Raise the hub client's errors as `HubRefusalError`, `UsageError` or `TalariaError`."""
    import httpx2
    from huggingface_hub.errors import HfHubHTTPError, HFValidationError, LocalEntryNotFoundError, OfflineModeIsEnabled

    try:
        yield
    except HFValidationError as error:
        raise UsageError(str(error)) from None
    except (HfHubHTTPError, httpx2.HTTPError, LocalEntryNotFoundError, OfflineModeIsEnabled) as error:
        # The client reports most statuses of a file request as a cache miss, with the response in its cause.
        cause = error if isinstance(error, HfHubHTTPError) else error.__cause__ or error
        if not isinstance(cause, HfHubHTTPError):
            raise TalariaError(
                t"the hub cannot be reached ({cause}). Set HTTPS_PROXY, or a mirror as HF_ENDPOINT, "
                t"in .env. A path to a GGUF file needs no network."
            ) from None
        if (status := cause.response.status_code) in _REFUSAL_STATUSES:
            raise HubRefusalError(status) from None
        raise TalariaError(t"the hub returned HTTP {status}. Try again later.") from None


def fetch_file_sizes(repo: str) -> dict[str, int]:
    """Return the size in bytes of each file in `repo`, by its path."""
    from huggingface_hub import RepoFile, list_repo_tree

    return {item.path: item.size for item in list_repo_tree(repo, recursive=True) if isinstance(item, RepoFile)}


def _remove_abandoned_downloads(repo: str) -> None:
    """Delete the partial files of `repo` that no process has written to lately. The hub client never resumes them."""
    from huggingface_hub import constants

    for path in Path(constants.HF_HUB_CACHE, f"models--{repo.replace('/', '--')}", "blobs").glob("*.incomplete"):
        with suppress(FileNotFoundError):
            if time.time() - path.stat().st_mtime > _ABANDONED_DOWNLOAD_SECONDS:
                path.unlink()


def _get_download_space(repo: str, file_sizes: Mapping[str, int]) -> tuple[Path, int]:
    """Return the hub client's cache directory, and the bytes that those of `file_sizes` not yet in it will take."""
    from huggingface_hub import constants, try_to_load_from_cache

    sizes = (size for file, size in file_sizes.items() if not isinstance(try_to_load_from_cache(repo, file), str))
    return Path(constants.HF_HUB_CACHE), sum(sizes)


def _check_disk_space(*requirements: tuple[Path, int]) -> None:
    """Raise `TalariaError` unless each (directory, byte count) fits. Counts on one file system add up."""
    totals: Counter[int] = Counter()
    directories = {}
    for directory, byte_count in requirements:
        if byte_count:
            directory.mkdir(parents=True, exist_ok=True)
            device = directory.stat().st_dev
            directories[device] = directory
            totals[device] += byte_count
    for device, directory in directories.items():
        required_gb = (totals[device] + _DISK_RESERVE_BYTES) / 1e9
        if required_gb > (free_gb := shutil.disk_usage(directory).free / 1e9):
            raise TalariaError(
                t"it needs {required_gb:.1f} GB on the disk of {directory}, which has {free_gb:.1f} GB free. "
                t"Free some space, or set XDG_CACHE_HOME to a directory on another disk."
            )


def download_files(
    repo: str, file_sizes: Mapping[str, int], on_progress: StatusCallback, *extra_space: tuple[Path, int]
) -> list[Path]:
    """Download the files of `file_sizes` if the disk has room for them, and return their paths.

    Each of `extra_space` is a directory and a byte count that the caller will need afterwards.
    """
    _remove_abandoned_downloads(repo)
    _check_disk_space(_get_download_space(repo, file_sizes), *extra_space)
    return [download_file(repo, file, on_progress) for file in file_sizes]


def download_file(repo: str, file: str, on_progress: StatusCallback) -> Path:
    from huggingface_hub import hf_hub_download
    from tqdm import tqdm  # type: ignore[import-untyped]

    class ProgressBar(tqdm):  # type: ignore[misc]
        def __init__(self, *args: Any, **options: Any) -> None:
            options.pop("name", None)
            super().__init__(*args, **options | {"disable": False, "mininterval": PROGRESS_INTERVAL_SECONDS})

        def display(self, *_: Any, **__: Any) -> None:
            if (self.total or 0) > 20e6:
                done = self.n / 1e6
                total = self.total / 1e6
                on_progress(lazy_gettext(t"Downloading {file}: {done:,.0f} of {total:,.0f} MB"))

    path = Path(hf_hub_download(repo, file, tqdm_class=ProgressBar))
    _remove_abandoned_downloads(repo)
    return path
