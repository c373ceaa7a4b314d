"""The result type of the doctor's checks."""

from typing import Literal

from msgspec import Struct


class Diagnostic(Struct, frozen=True):
    """One result of a check. `warn` means that the component works with a limit or a risk; `skip`, that it was not
    tested.
    """

    level: Literal["ok", "skip", "warn", "fail"]
    text: str
    fix: str = ""
    check: str = ""
