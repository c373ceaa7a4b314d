"""Builds the parts of a model request from the conversation state, and estimates their size."""

import msgspec

from talaria.core.model import AssistantMessage, Message, ResultMessage, ToolSpec, UserMessage
from talaria.core.state import ConversationState
from talaria.core.text import estimate_tokens


def build_system_prompt(state: ConversationState) -> str:
    return "\n\n".join(text for text in state.prompt_sections.values() if text)


def build_messages(state: ConversationState) -> tuple[Message, ...]:
    """Return the window's messages in a form that every protocol accepts.

    The first message is a user message, and consecutive user messages are merged.
    """
    messages: list[Message] = []
    for entry in state.window.entries:
        message = entry.message
        if isinstance(message, AssistantMessage):
            if not messages:
                messages.append(UserMessage("(The conversation begins.)"))
            messages.append(message)
        elif isinstance(message, UserMessage) and messages and isinstance(previous := messages[-1], UserMessage):
            messages[-1] = UserMessage(f"{previous.text}\n\n{message.text}", previous.images + message.images)
        else:
            messages.append(message)
    return tuple(messages)


def estimate_fixed_tokens(state: ConversationState, tools: tuple[ToolSpec, ...]) -> dict[str, int]:
    """Return the estimated tokens of the parts that cannot be compacted: each prompt section, and `tools`."""
    parts = {name: estimate_tokens(text) for name, text in state.prompt_sections.items() if text}
    return parts | {"tools": sum(len(msgspec.json.encode(spec)) // 4 + 8 for spec in tools)}


def estimate_request_parts(state: ConversationState, tools: tuple[ToolSpec, ...]) -> dict[str, int]:
    """Return the estimated tokens of the next request by part: each prompt section, tools, history and results."""
    result_tokens = sum(entry.token_count for entry in state.window.entries if isinstance(entry.message, ResultMessage))
    return estimate_fixed_tokens(state, tools) | {
        "history": state.window.token_count - result_tokens,
        "results": result_tokens,
    }
