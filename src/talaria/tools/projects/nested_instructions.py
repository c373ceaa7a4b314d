"""Attaches the instructions of the directories that a tool call touches to its result, once."""

from pathlib import Path

from talaria.core.events import Need
from talaria.core.tools import Effects
from talaria.policy.instruction_files import PACKAGE_DIRECTORY_PATTERN, list_instruction_files
from talaria.runtime.instructions import InstructionLoader, find_instruction_root, list_directory_chain
from talaria.runtime.scope import Context
from talaria.runtime.workdir import SWITCH_TOOL_NAME
from talaria.sandbox.path_permissions import is_within
from talaria.tools.projects.call_paths import find_granted_directories, list_call_paths


def find_touched_directories(ctx: Context, effects: Effects) -> dict[Path, Path]:
    """Map each directory with instructions that the call touches, except those in the system prompt, to its root."""
    workspace = ctx.workspace
    paths = [path for path in list_call_paths(ctx, effects) if not is_within(str(workspace), str(path))]
    if not paths:
        return {}
    workspace_root = find_instruction_root(ctx.scope, workspace)
    granted_directories = find_granted_directories(ctx, effects, paths)
    roots: dict[Path, Path] = {}
    permissions = ctx.runtime.policy.get_path_permissions(workspace)
    for path in paths:
        if permissions.is_received(path):
            continue
        if root := workspace_root if is_within(str(path), str(workspace_root)) else granted_directories.get(path):
            roots |= dict.fromkeys(list_directory_chain(root, path), root)
    return {
        directory: root
        for directory, root in roots.items()
        if not is_within(str(workspace), str(directory))
        and not PACKAGE_DIRECTORY_PATTERN.search(f"/{directory.relative_to(root)}/")
        and ".git" not in directory.relative_to(root).parts
        and list_instruction_files(directory)
    }


def attach_instructions(ctx: Context, effects: Effects, roots: dict[Path, Path]) -> bool:
    """Add the blocks of the directories in `roots` that the model has not received to `ctx.instructions`.

    Return whether the model composed the call without one of them, apart from a file that the call itself writes.
    """
    loader = InstructionLoader(ctx.scope, lambda path: ctx.allows(Need("read", str(path))))
    loader.load_workspace()
    loader.reset_blocks()
    for root in dict.fromkeys(roots.values()):
        loader.load_directories(root, sorted(directory for directory in roots if roots[directory] == root))
    state = ctx.scope.state
    unseen_blocks = {
        path: block
        for path, block in loader.blocks.items()
        if path not in state.window.instructions or _is_outdated(state.window.instructions[path][1], block)
    }
    attached_paths = {path for call in state.round_calls if call.result for path in call.result.instructions}
    ctx.instructions.update((path, block) for path, block in unseen_blocks.items() if path not in attached_paths)
    return bool(unseen_blocks.keys() - {need.target for need in effects.needs if need.kind == "write"})


def has_unseen_workspace_instructions(ctx: Context) -> bool:
    """Return whether an earlier call of the same reply switched to a workspace that has instructions."""
    round_calls = ctx.scope.state.round_calls
    if not any(call.call.name == SWITCH_TOOL_NAME and call.result and not call.result.error for call in round_calls):
        return False
    loader = InstructionLoader(ctx.scope)
    loader.load_workspace()
    return bool(loader.blocks)


def _is_outdated(old_block: str, new_block: str) -> bool:
    """Return whether `new_block` has a different text. A block of one line only reports on its file, and has none."""
    new_text = new_block.partition("\n")[2]
    return bool(new_text) and new_text != old_block.partition("\n")[2]
