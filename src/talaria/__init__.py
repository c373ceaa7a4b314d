"""Talaria: a self-hosted autonomous agent. The names here are its Python API."""

from talaria.version import __version__ as __version__

__all__ = ["Agent", "Approval", "Outcome", "TalariaError", "ToolError", "TurnError", "tool"]

TYPE_CHECKING = False  # importing `typing` for this would slow every command down
if TYPE_CHECKING:
    from talaria.agent import Agent, Approval, Outcome, TalariaError, ToolError, TurnError, tool


def __getattr__(name: str) -> object:
    if name not in __all__:
        raise AttributeError(f"module 'talaria' has no attribute {name!r}")
    from talaria import agent

    return getattr(agent, name)
