"""A tool plugin. Enable it with `plugins: [dice]`."""

import random

from talaria import ToolError, tool


@tool(read_only=True)
def roll_die(sides: int = 6) -> int:
    """Roll a die.

    Args:
        sides: The number of sides.
    """
    if sides < 1:
        raise ToolError(f"sides must be at least 1, not {sides}.")
    return random.randint(1, sides)
