"""The type of the items in the `edits` argument of `patch`."""

from msgspec import Struct

from talaria.core.tool_schemas import Unlisted


class Replacement(Struct, frozen=True, forbid_unknown_fields=True):
    path: str = ""
    old_string: str | None = None
    new_string: str | None = None
    replace_all: Unlisted[bool] = False
    expected_count: Unlisted[int] = 0
