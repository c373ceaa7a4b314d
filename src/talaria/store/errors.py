"""Translates SQLite errors to store errors whose messages say how to recover."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import apsw

from talaria.core.errors import CorruptDatabaseError, DiskError, StoreError, UsageError
from talaria.core.i18n import lazy_gettext
from talaria.util.disk import probe_directory

BUSY_TIMEOUT_SECONDS = 30
REPAIR_HINT = lazy_gettext(
    t"Run `talaria restore --salvage` to recover the readable data, or `talaria restore FILE` with a backup."
)
_WRITE_FAILURES = (apsw.SQLITE_IOERR_WRITE, apsw.SQLITE_IOERR_FSYNC, apsw.SQLITE_IOERR_SHMSIZE)


def _diagnose_failure(error: apsw.Error, path: Path) -> StoreError:
    """Return the store error for `error`, probing the disk: SQLite has no code for a quota or a read-only mount."""
    if isinstance(error, apsw.FullError):
        return DiskError(path, errno.ENOSPC)
    if not isinstance(error, apsw.BusyError) and (probe_error := probe_directory(path.parent)):
        return DiskError(path, probe_error.error_number)
    if getattr(error, "extendedresult", None) in _WRITE_FAILURES:
        return DiskError(path, errno.EIO)
    return StoreError(t"Cannot use {path}: {error}.")


@contextmanager
def translate_sqlite_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except UnicodeEncodeError:
        raise UsageError(t"The input text is not UTF-8. Set the terminal's encoding to UTF-8.") from None
    except OverflowError:
        raise UsageError(t"An input number is too large.") from None
    except (apsw.CorruptError, apsw.NotADBError) as error:
        raise CorruptDatabaseError(t"{path} is damaged ({error}). {REPAIR_HINT}") from error
    except (apsw.FullError, apsw.BusyError, apsw.CantOpenError, apsw.ReadOnlyError, apsw.IOError) as error:
        raise _diagnose_failure(error, path) from None


def create_newer_format_error(path: Path, file_format: int, max_format: int) -> StoreError:
    return StoreError(
        t"{path} has format {file_format}; this Talaria reads up to {max_format}. Upgrade Talaria and restart it. "
        t"To downgrade instead, run `talaria restore` with the copy in backups/ from before the upgrade."
    )
