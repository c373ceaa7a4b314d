"""Limits of a turn, and the budgets that keep its context small."""

from typing import Annotated

from talaria.config.section import Section, field_doc


class AgentSettings(Section, frozen=True):
    max_steps: Annotated[int, field_doc("Maximum number of model calls in one turn.", minimum=1)] = 100
    max_seconds: Annotated[
        float, field_doc("Time limit of one turn, excluding time spent waiting for you.", minimum=1)
    ] = 3600
    retry_seconds: Annotated[
        float,
        field_doc("Seconds for which a job, chat message or webhook is retried while the provider is down.", minimum=0),
    ] = 1800
    max_output_tokens: Annotated[int, field_doc("Maximum output tokens in one turn.", minimum=1)] = 200_000
    disabled_tools: Annotated[tuple[str, ...], field_doc("Tools or toolsets that are never offered.")] = ()
    loaded_tools: Annotated[
        tuple[str, ...], field_doc("Tools or toolsets that are loaded without a `load_tools` call.")
    ] = ()


class ContextSettings(Section, frozen=True):
    masking: Annotated[bool, field_doc("Replace older tool results with short stubs.")] = True
    result_tokens: (
        Annotated[
            int,
            field_doc(
                "Tokens of older tool results above which they are replaced by stubs. "
                "By default, files stay and other output is replaced when that saves money.",
                minimum=0,
            ),
        ]
        | None
    ) = None
    history_tokens: (
        Annotated[
            int,
            field_doc(
                "Tokens of older messages above which they are summarized. "
                "By default 10,000, or a third of the window (at most 80,000) during a task.",
                minimum=500,
            ),
        ]
        | None
    ) = None
    file_chars: Annotated[
        int, field_doc("Maximum characters included from SOUL.md and from each project instruction file.", minimum=200)
    ] = 20_000
