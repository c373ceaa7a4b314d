"""`talaria acp`."""

import click

from talaria.cli.common import with_runtime
from talaria.config.permission_rules import validate_allow_rules
from talaria.runtime.runtime import Runtime
from talaria.util.extras import require_extra


@click.command("acp")
@click.option("--allow", multiple=True, metavar="WHAT", help="Grant beforehand, such as network or write:PATH.")
@with_runtime
async def command(runtime: Runtime, allow: tuple[str, ...]) -> None:
    """Speak the Agent Client Protocol on stdin and stdout. An editor starts this."""
    validate_allow_rules(allow)
    require_extra("`talaria acp`", "acp", "acp")
    from talaria.server.acp.agent import serve_acp

    await serve_acp(runtime, allow)
