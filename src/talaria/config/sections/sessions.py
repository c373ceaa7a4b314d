"""Settings for the retention of conversations."""

from typing import Annotated

from talaria.config.section import Section, field_doc


class SessionSettings(Section, frozen=True):
    keep_days: Annotated[
        int, field_doc("Days after its last message until a conversation is deleted; 0 keeps it forever.", minimum=0)
    ] = 0
