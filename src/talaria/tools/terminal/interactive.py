"""Sends input to a command that runs on a pseudo-terminal, and detects the end of its response."""

import re
import time
from contextlib import suppress
from pathlib import Path

from talaria.core.errors import ToolError
from talaria.tools.terminal.output import decode_output
from talaria.tools.terminal.running_command import RunningCommand

RESPONSE_TIMEOUT_SECONDS = 30
INPUT_NOTE = 'Answer it with process submit; data "^C" or "^D" sends that key.'
_POLL_SECONDS = 0.03
_PROMPT_QUIET_SECONDS = 0.1
_QUIET_SECONDS = 1.0  # for output that does not end in a prompt
_MAX_CANONICAL_LINE_BYTES = 4095
_END_OF_FILE = "\x04"
_CONTROL_KEY_NAME = re.compile(r"(?:\^|ctrl[-+]|C-)([a-z\\\[])|\\(?:x|u00)([01][0-9a-f])", re.IGNORECASE)
_CONTROL_CHARACTER = re.compile(r"[\x00-\x08\x0b-\x1f\x7f]")
_PROMPT = re.compile(r"(?:[>:?$#»›❯：？]|[\])%] |^\.\.\. |^\| ) *\Z")
_NO_TERMINAL_ERROR = re.compile(
    r"\bEOFError\b|EOF when reading|\bnot (?:connected to |attached to |running in |from )?an? (?:tty|terminal)\b"
    r"|inappropriate ioctl for device|/dev/tty\W.{0,20}no such device|\bno tty\b|raw mode is not supported"
    r"|(?:requires?|needs?|must be(?: run (?:in|from))?) an? (?:interactive )?(?:tty|terminal)\b"
    r"|terminal prompts disabled|setRawMode is not a function|ERR_TTY_INIT_FAILED",
    re.IGNORECASE,
)
_UNANSWERED_PROMPT = re.compile(r"[:?)\]] \Z")
# These exit at EOF without an error message: `read -p` outside a pipeline, and a REPL without a script.
_SILENT_INTERACTIVE_COMMAND = re.compile(
    r"\A[^|<]*\bread +(?:-\w+ +)*-\w*p[^<]*\Z"
    r"|\A\s*(?:\S*/)?(?:i?python[\d.]*|node|irb|psql|mysql|sqlite3|redis-cli|bash|sh)(?: +-[iq]+)*\s*\Z"
)
_SCANNED_CHARS = 4_000


def list_terminal_hints(job: RunningCommand, output: str) -> list[str]:
    """Return a hint if `job` has ended, with `output`, for lack of a terminal or of input."""
    if job.process.terminal or job.is_running or job.stop_reason:
        return []
    output_tail = output[-_SCANNED_CHARS:]
    has_error = job.has_failed and (_NO_TERMINAL_ERROR.search(output_tail) or _UNANSWERED_PROMPT.search(output_tail))
    if not (has_error or (len(job.command) < _SCANNED_CHARS and _SILENT_INTERACTIVE_COMMAND.search(job.command))):
        return []
    return ["It had no terminal and no input. Pipe the input in, or run it with pty=true and answer its prompts."]


def split_at_control_keys(data: str) -> str:
    """Return `data` for policy to parse. On a terminal, a control character can end or erase a command line."""
    return _CONTROL_CHARACTER.sub("\n", data)


def encode_keys(data: str, *, appends_enter: bool) -> bytes:
    """Return the bytes that a keyboard sends for `data`. If all of it names a control key, Enter is not appended."""
    if match := _CONTROL_KEY_NAME.fullmatch(data):
        return bytes([ord(match[1].upper()) - ord("@") if match[1] else int(match[2], 16)])
    if data in ("\x03", _END_OF_FILE):
        return data.encode()
    return re.sub(r"\r?\n", "\r", data + "\n" * appends_enter).encode(errors="replace")


async def send_keys(job: RunningCommand, action: str, data: str, timeout: float) -> None:
    """Perform the `process` action "write", "submit" or "close", and wait up to `timeout` seconds for the response."""
    terminal, stdin = job.process.terminal, job.process.stdin
    assert terminal and stdin
    if not job.is_running:
        raise ToolError(f"{job.name} takes no input, because it has ended: {job.describe_state()}.")
    keys = encode_keys(_END_OF_FILE if action == "close" else data, appends_enter=action == "submit")
    if stdin.transport.get_write_buffer_size():
        raise ToolError(f"{job.name} has not read its earlier input yet.")
    if terminal.is_canonical and max(map(len, keys.split(b"\r"))) > _MAX_CANONICAL_LINE_BYTES:
        raise ToolError(
            f"Nothing was sent: the terminal would truncate a line of over {_MAX_CANONICAL_LINE_BYTES} bytes. "
            "Pass the text in a file.",
            "arguments",
        )
    terminal.record_input()
    job.output.unsearched.clear()
    stdin.write(keys)
    await wait_for_response(job, timeout or RESPONSE_TIMEOUT_SECONDS)


async def wait_for_response(job: RunningCommand, timeout: float, *, requires_prompt: bool = False) -> None:
    """Wait up to `timeout` seconds until `job` exits, prompts, blocks on an approval, or is idle without a prompt.

    With `requires_prompt`, being idle does not end the wait.
    """
    terminal = job.process.terminal
    assert terminal
    deadline = time.monotonic() + timeout
    last_busy_at = 0.0
    while not await job.wait_for_exit(_POLL_SECONDS):
        now = time.monotonic()
        if now >= deadline or job.connections.is_blocked.is_set():
            return
        has_prompt = is_prompt(terminal.output_tail)
        if requires_prompt and not has_prompt:
            continue
        if any(_is_busy(pid, counts_sleep=not has_prompt) for pid in job.process.list_live_pids()):
            last_busy_at = now
        quiet_seconds = now - max(terminal.last_activity_at, last_busy_at)
        if quiet_seconds >= (_PROMPT_QUIET_SECONDS if has_prompt else _QUIET_SECONDS):
            return


def is_prompt(output_tail: bytes) -> bool:
    """Return whether `output_tail` ends in an unterminated line that looks like a prompt."""
    last_line, _ = decode_output(re.split(rb"[\r\n]", output_tail)[-1])
    return bool(_PROMPT.search(last_line))


def is_at_prompt(job: RunningCommand) -> bool:
    return job.process.terminal is not None and is_prompt(job.process.terminal.output_tail)


def _is_busy(pid: int, *, counts_sleep: bool) -> bool:
    """Return whether `pid` is runnable or in disk I/O, or, with `counts_sleep`, in a timed sleep."""
    with suppress(OSError):  # it has exited, or there is no /proc
        if Path(f"/proc/{pid}/stat").read_bytes().rpartition(b") ")[2][:1] in (b"R", b"D"):
            return True
        return counts_sleep and b"nanosleep" in Path(f"/proc/{pid}/wchan").read_bytes()
    return False
