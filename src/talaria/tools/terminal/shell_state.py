"""The working directory and exported variables that persist between the commands of a conversation."""

import os
from pathlib import Path

from msgspec import Struct

from talaria.core.sources import ConversationSource
from talaria.runtime.scope import Context, Scope

_KEY_PREFIX = "shell:"

# The parts of a value around the variable's inherited value, which differs between commands: ("bin:", "") stands for
# "bin:$PATH", and ("text",) for a constant. None unsets the variable.
type VariableTemplate = tuple[str, ...] | None


class ShellState(Struct, frozen=True):
    workspace: str
    directory: str  # without symbolic links
    variables: dict[str, VariableTemplate] = {}


def load_shell_state(scope: Scope) -> ShellState:
    """Return the state of the conversation of `scope`. A subagent starts with its parent's variables."""
    workspace = scope.conversation.workspace
    conversation = scope.conversation
    while True:
        state = scope.runtime.values.get(_KEY_PREFIX + conversation.id, ShellState)
        if state and state.workspace == workspace:
            return state if conversation is scope.conversation else ShellState(workspace, workspace, state.variables)
        if not (conversation.parent and conversation.source == ConversationSource.SUBAGENT):
            return ShellState(workspace, workspace)
        conversation = scope.runtime.conversations.get(conversation.parent)


def save_shell_state(scope: Scope, state: ShellState) -> None:
    scope.runtime.values.set(_KEY_PREFIX + scope.conversation.id, state)


def is_model_call(ctx: Context) -> bool:
    """Return whether the model made the call `ctx`, rather than another tool, a workflow step or a goal check."""
    return ctx.find_open_call() is not None and ctx.turn_input.call is None


def find_shell_state(ctx: Context) -> ShellState | None:
    """Return the state in which the command of `ctx` runs, or None if that command neither uses nor changes it."""
    is_stateful = ctx.runtime.settings.terminal.backend == "local" and is_model_call(ctx)
    return load_shell_state(ctx.scope) if is_stateful else None


def is_usable_directory(scope: Scope, directory: str) -> bool:
    """Return whether `directory` exists, has not been replaced by a symbolic link, and needs no permission."""
    return directory == scope.conversation.workspace or (
        os.path.isdir(directory)  # noqa: PTH112 (it also returns False on a permission error)
        and os.path.realpath(directory) == directory
        and scope.runtime.policy.get_path_permissions(scope.workspace).can_read(Path(directory))
    )


def describe_directory(state: ShellState) -> str:
    if state.directory == state.workspace:
        return f"Shell directory: {state.directory} (the workspace)"
    return f"Shell directory: {state.directory}. Paths for file tools and workdir stay relative to {state.workspace}"
