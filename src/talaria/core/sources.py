"""The front ends and features that create conversations."""

from enum import StrEnum


class ConversationSource(StrEnum):
    """The built-in values of `Conversation.source`. The field may also hold a channel's kind or an imported name."""

    CLI = "cli"
    PYTHON = "python"
    API = "api"
    WEB = "web"
    ACP = "acp"
    MCP = "mcp"
    WEBHOOK = "webhook"
    SCHEDULE = "schedule"
    WORKFLOW = "workflow"
    GOAL = "goal"
    SUBAGENT = "subagent"


# The process that started such a conversation runs it. The gateway does not resume it unless it has a chat address.
FOREGROUND_SOURCES = frozenset({ConversationSource.CLI, ConversationSource.PYTHON})
# The conversations of workflow and goal runs, and of their steps.
RUN_SOURCES = frozenset({ConversationSource.WORKFLOW, ConversationSource.GOAL})
# Their input messages are generated, not written by a person.
AUTOMATED_SOURCES = RUN_SOURCES | {ConversationSource.SCHEDULE}
