"""The `send_message` tool."""

from pathlib import Path

from talaria.core.errors import ToolError, UsageError
from talaria.core.events import Need
from talaria.core.tools import Effects, tool
from talaria.runtime.scope import Context
from talaria.sandbox.nofollow import open_file
from talaria.tools.files.paths import resolve_path

DELIVERY_TIMEOUT_SECONDS = 15


def _get_send_effects(ctx: Context, target: str, files: list[str] | None, **_: object) -> Effects:
    current_address = ctx.scope.conversation.address
    try:
        address = (
            current_address
            if current_address and target in ("", current_address)
            else ctx.runtime.delivery.resolve_address(target or "home")
        )
    except UsageError as error:
        raise ToolError(str(error), "arguments") from None
    read_needs = (Need("read", str(resolve_path(ctx, name))) for name in files or ())
    return Effects(needs=(Need("send", address), *read_needs), repeatable=True)


@tool(effects=_get_send_effects)
async def send_message(ctx: Context, message: str = "", target: str = "", files: list[str] | None = None) -> str:
    """Send text or files to a chat. Your final answer reaches this chat without it.

    Args:
        target: home, telegram, or telegram:CHAT[:TOPIC]; omit for this chat
    """
    delivery = ctx.runtime.delivery
    send_need, *read_needs = ctx.needs
    scope = ctx.scope
    is_relayed = scope.actor.role != "owner" and send_need.target != scope.conversation.address
    relay_source = f"message by {scope.actor.id}" if is_relayed else ""
    try:
        key = delivery.send_message(
            send_need.target,
            message,
            files=[Path(need.target) for need in read_needs],
            key=f"tool:{ctx.key}",
            conversation=scope.conversation.id,
            untrusted=scope.state.untrusted or relay_source,
            opener=open_file,
        )
    except UsageError as error:
        raise ToolError(str(error), "arguments") from None
    status = await delivery.wait_for_delivery(key, DELIVERY_TIMEOUT_SECONDS if delivery.on_queued else 3)
    if status.state == "failed":
        raise ToolError(f"Not delivered to {send_need.target}: {status.error}")
    if status.state == "sent":
        return f"Delivered to {send_need.target}."
    reason = status.error or "the gateway sends it as soon as it can"
    return f"Queued for {send_need.target}, not delivered yet: {reason}. Do not send it again."
