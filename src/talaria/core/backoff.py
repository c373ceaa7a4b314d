"""Exponential backoff."""

from msgspec import Struct

_MAX_EXPONENT = 64  # keeps the power within the range of a float


class Backoff(Struct, frozen=True):
    """A delay that starts at `initial` seconds and doubles up to `maximum`."""

    initial: float
    maximum: float

    def get_delay(self, attempt: int) -> float:
        """Return the seconds to wait after the failed attempt with the zero-based index `attempt`."""
        return min(self.initial * 2.0 ** min(attempt, _MAX_EXPONENT), self.maximum)
