"""The rotating log file. A program that embeds Talaria configures `logging` itself."""

import logging
import sys
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import override

from talaria.config.home import Home

MAX_BYTES = 2 * 2**20
BACKUP_COUNT = 3


class _MaskingFormatter(logging.Formatter):
    def __init__(self, mask: Callable[[str], str]) -> None:
        super().__init__("%(asctime)s %(levelname)s %(name)s: %(message)s")
        self._mask = mask

    @override
    def format(self, record: logging.LogRecord) -> str:
        return self._mask(super().format(record))


class _LogFileHandler(logging.FileHandler):
    """Rotates the file once it exceeds `MAX_BYTES`. `logging.handlers` takes 0.4 MiB, so it is imported only then."""

    @override
    def emit(self, record: logging.LogRecord) -> None:
        try:
            super().emit(record)
            if self.stream and self.stream.tell() > MAX_BYTES:
                self._rotate_file()
        except OSError:
            self.handleError(record)

    def _rotate_file(self) -> None:
        from logging.handlers import RotatingFileHandler

        stream = self.setStream(None)  # type: ignore[arg-type]  # the next record reopens the file
        if stream:
            stream.close()
        with closing(RotatingFileHandler(self.baseFilename, backupCount=BACKUP_COUNT, delay=True)) as handler:
            handler.doRollover()

    @override
    def handleError(self, record: logging.LogRecord) -> None:
        """Drop `record` if the disk refuses it. The default prints a traceback to stderr for each record."""
        if not isinstance(sys.exception(), OSError):
            super().handleError(record)


def get_log_path(home: Home) -> Path:
    return home.logs / "talaria.log"


def configure_file_logging(home: Home, mask: Callable[[str], str]) -> None:
    """Log to the rotating file of `home`, with `mask` applied to each record.

    Talaria logs from INFO up and libraries from WARNING up, because their INFO records contain URLs with tokens.
    """
    home.logs.mkdir(parents=True, exist_ok=True)
    handler = _LogFileHandler(get_log_path(home), encoding="utf-8", errors="replace", delay=True)
    handler.setFormatter(_MaskingFormatter(mask))
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logging.getLogger("talaria").setLevel(logging.INFO)
