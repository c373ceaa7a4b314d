"""The process that terminates a launcher's children if Talaria dies."""

import subprocess
import sys
from collections.abc import Iterable
from contextlib import suppress

from talaria.sandbox import reaper

_WATCHDOG_SCRIPT = 'while read -r line; do groups=$line; done; exec "$@" $groups'


class ProcessWatchdog:
    """A shell that reads a pipe from this process. At EOF, this process has died, so it runs the reaper."""

    def __init__(self, first_process_tag: int) -> None:
        reaper_argv = [sys.executable, "-I", "-S", reaper.__file__, str(first_process_tag)]
        self._argv = ["/bin/sh", "-c", _WATCHDOG_SCRIPT, "sh", *reaper_argv]
        self._child: subprocess.Popen[bytes] | None = None
        self._sent_line = ""

    @property
    def is_started(self) -> bool:
        return self._child is not None

    def set_process_groups(self, group_ids: Iterable[int]) -> None:
        """Start the watchdog if necessary, and send it the process groups of untagged processes."""
        if self._child is None or self._child.poll() is not None:
            devnull = subprocess.DEVNULL
            self._child = subprocess.Popen(
                self._argv,
                0,
                stdin=subprocess.PIPE,
                stdout=devnull,
                stderr=devnull,
                cwd="/",
                env={},
                start_new_session=True,
            )
            self._sent_line = ""
        assert self._child.stdin
        if (line := " ".join(map(str, group_ids))) != self._sent_line:
            self._sent_line = line
            with suppress(BrokenPipeError):
                self._child.stdin.write(f"{line}\n".encode())

    def close(self) -> None:
        if child := self._child:
            self._child = None
            child.kill()
            child.communicate()
