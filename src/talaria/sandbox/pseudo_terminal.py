"""A pseudo-terminal that replaces the standard streams of a child process."""

import asyncio
import errno
import os
import sys
import termios
import time
from contextlib import ExitStack
from typing import IO, override

_WINDOW_SIZE = (50, 200)  # rows and columns
_RETAINED_TAIL_BYTES = 512
_LOCAL_MODES_INDEX = 3  # in the result of `termios.tcgetattr`
# This runs inside the sandbox, so that Ctrl-C reaches the command and not bubblewrap. The terminal is descriptor 1.
_ATTACH_SCRIPT = """\
import _signal, fcntl, os, sys, termios
if os.getsid(0) != os.getpid():
    os.setsid()
fcntl.ioctl(1, termios.TIOCSCTTY, 0)
os.dup2(1, 0)
for name in ("SIGINT", "SIGQUIT", "SIGPIPE", "SIGXFSZ"):
    _signal.signal(getattr(_signal, name), _signal.SIG_DFL)
os.execvp(sys.argv[1], sys.argv[1:])
"""
ATTACH_ARGV = (sys.executable, "-I", "-S", "-c", _ATTACH_SCRIPT)  # prefixes the argv of the command
# The default Python REPL prints a warning if TERM is "dumb". Git may prompt, since there is a terminal to answer on.
TERMINAL_VARIABLES = {"PYTHON_BASIC_REPL": "1", "GIT_TERMINAL_PROMPT": "1"}


class PseudoTerminal:
    """Both ends of a terminal with echo disabled. `cleanup` closes them after the process tree has exited."""

    def __init__(self, cleanup: ExitStack) -> None:
        self._master_fd, self.slave_fd = os.openpty()
        cleanup.callback(self._close)
        self.slave_path = os.ttyname(self.slave_fd)
        self.output_tail = b""  # the end of the output since the last input
        self.last_activity_at = time.monotonic()
        attributes = termios.tcgetattr(self.slave_fd)
        attributes[_LOCAL_MODES_INDEX] &= ~termios.ECHO
        termios.tcsetattr(self.slave_fd, termios.TCSANOW, attributes)
        termios.tcsetwinsize(self.slave_fd, _WINDOW_SIZE)

    @property
    def is_canonical(self) -> bool:
        """Whether the kernel buffers input by line, and so truncates a long line."""
        return bool(termios.tcgetattr(self._master_fd)[_LOCAL_MODES_INDEX] & termios.ICANON)

    def open_master(self) -> IO[bytes]:
        return os.fdopen(os.dup(self._master_fd), "r+b", buffering=0)

    def record_input(self) -> None:
        self.output_tail = b""
        self.last_activity_at = time.monotonic()

    def record_output(self, data: bytes) -> None:
        self.output_tail = (self.output_tail + data)[-_RETAINED_TAIL_BYTES:]
        self.last_activity_at = time.monotonic()

    def _close(self) -> None:
        os.close(self.slave_fd)
        os.close(self._master_fd)


class TerminalReaderProtocol(asyncio.StreamReaderProtocol):
    """Feeds the output of `terminal` to `reader`."""

    def __init__(self, reader: asyncio.StreamReader, terminal: PseudoTerminal) -> None:
        super().__init__(reader)
        self._terminal = terminal

    @override
    def data_received(self, data: bytes) -> None:
        self._terminal.record_output(data)
        super().data_received(data)

    @override
    def connection_lost(self, exc: Exception | None) -> None:
        is_eof = isinstance(exc, OSError) and exc.errno == errno.EIO  # Linux reports a closed slave as EIO
        super().connection_lost(None if is_eof else exc)
