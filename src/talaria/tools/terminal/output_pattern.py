"""Searches a background command's output for the `pattern` of `process wait`."""

from contextlib import suppress

import regex

from talaria.core.errors import ToolError
from talaria.tools.terminal.output import OutputBuffer, decode_output

_MAX_PATTERN_CHARS = 500
_MATCH_TIMEOUT_SECONDS = 0.5
_LARGE_REPEAT = regex.compile(r"\)\{|\{\d{4}")  # compiling unrolls repeats, and has no timeout


class OutputPattern:
    """Matches `pattern` in any letter case, as a regex or as literal text."""

    def __init__(self, pattern: str, output: OutputBuffer) -> None:
        if len(pattern) > _MAX_PATTERN_CHARS:
            raise ToolError(f"pattern has more than {_MAX_PATTERN_CHARS} characters.", "arguments")
        self.has_matched = False
        self._output = output
        self._searched_data = b""
        self._expressions = [regex.compile(regex.escape(pattern), regex.IGNORECASE)]
        if not _LARGE_REPEAT.search(pattern):
            with suppress(regex.error):
                self._expressions.append(regex.compile(pattern, regex.IGNORECASE | regex.MULTILINE))

    def search(self) -> bool:
        """Return whether the output has matched. A match consumes it, so that the next wait needs a new one."""
        if not self.has_matched and self._output.unsearched != self._searched_data:
            self._searched_data = bytes(self._output.unsearched)
            text, _ = decode_output(self._searched_data)
            try:
                self.has_matched = any(item.search(text, timeout=_MATCH_TIMEOUT_SECONDS) for item in self._expressions)
            except TimeoutError:
                raise ToolError("pattern takes too long to match. Avoid nested repeats.", "arguments") from None
            if self.has_matched:
                self._output.unsearched.clear()
        return self.has_matched
