"""How much of a tool result is shown, and how many tokens of documents are retained, for a given context window."""

from typing import Self

from msgspec import Struct

MIN_OUTPUT_CHARS = 8_000
MAX_OUTPUT_CHARS = 30_000
MIN_DOCUMENT_CHARS = 24_000
MIN_RESULT_BYTES = 100_000
MAX_WORKING_SET_TOKENS = 80_000


def get_working_set_tokens(window: int) -> int:
    """Return the token budget for documents in a context window of `window` tokens."""
    return min(window // 3, MAX_WORKING_SET_TOKENS)


class ResultLimits(Struct, frozen=True):
    """The maximum characters of one tool result."""

    output_chars: int = MIN_OUTPUT_CHARS  # transient output, such as a test run or search hits
    document_chars: int = MIN_DOCUMENT_CHARS
    max_bytes: int = MIN_RESULT_BYTES  # bounds the tokens of text with several bytes per character

    @classmethod
    def from_window(cls, window: int) -> Self:
        return cls(
            output_chars=min(max(window // 4, MIN_OUTPUT_CHARS), MAX_OUTPUT_CHARS),
            document_chars=max(get_working_set_tokens(window) * 4, MIN_DOCUMENT_CHARS),
            max_bytes=max(window * 2, MIN_RESULT_BYTES),
        )

    def clamp_limit(self, limit: int, text: str) -> int:
        """Return `limit`, reduced if `text` exceeds `max_bytes` in UTF-8."""
        byte_count = len(text.encode())
        if byte_count <= self.max_bytes:
            return limit
        return min(limit, self.max_bytes * len(text) * 9 // (byte_count * 10))  # the margin leaves room for notes
