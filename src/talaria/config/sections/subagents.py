"""Settings that limit subagents."""

from typing import Annotated

from talaria.config.section import Section, field_doc


class SubagentSettings(Section, frozen=True):
    max_depth: Annotated[
        int, field_doc("Maximum nesting depth; with 1, subagents cannot delegate, and 0 disables them.", minimum=0)
    ] = 2
    max_running: Annotated[
        int, field_doc("Maximum concurrent subagents of one conversation.", minimum=1, maximum=64)
    ] = 8
    max_steps: Annotated[int, field_doc("Maximum model calls of one subagent.", minimum=1)] = 50
    max_seconds: Annotated[float, field_doc("Time limit of one subagent, in seconds.", minimum=1)] = 1800
