"""Access to the databases of a read-only home, for exports."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from talaria.config.home import Home
from talaria.store.snapshot import create_snapshot, is_writable


@contextmanager
def provide_writable_database(path: Path, home: Home) -> Iterator[Path]:
    """Yield `path`, or a temporary snapshot of it if it is read-only. Sandboxed commands cannot read the snapshot."""
    if is_writable(path):
        yield path
        return
    from talaria.config.staging import create_staging_directory
    from talaria.sandbox.path_permissions import get_private_temp_root
    from talaria.sandbox.temp_directories import prepare_directory

    parent = get_private_temp_root(home) / "exports"
    prepare_directory(parent)
    with create_staging_directory(parent, ".export-") as staging_directory:
        copy = staging_directory / path.name
        if path.exists():
            create_snapshot(path, copy)
        yield copy
