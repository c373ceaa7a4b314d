"""`talaria processes`."""

import click

from talaria.cli.operation_adapter import OperationCommands
from talaria.tools.terminal.kept.operations import PROCESSES


@click.group("processes", cls=OperationCommands)
def command() -> None:
    """List, read and stop the processes that the agent keeps running after Talaria exits."""


command.add_operations(PROCESSES)
