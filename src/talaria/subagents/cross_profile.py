"""Delegates a task to another profile. Only the task text and the report pass between the profiles."""

import asyncio
import dataclasses

from msgspec.structs import replace

from talaria.config.home import Home
from talaria.config.secrets import Secrets
from talaria.config.settings import Settings, load_settings
from talaria.core.events import Budget, Input, Stop
from talaria.core.sources import ConversationSource
from talaria.core.text import truncate_line
from talaria.core.tools import Result
from talaria.models.factory import ModelFactory
from talaria.policy.engine import Policy
from talaria.runtime.provenance import get_foreign_source
from talaria.runtime.runtime import Runtime
from talaria.runtime.scope import Context
from talaria.store.conversations import ConversationOptions
from talaria.subagents import children
from talaria.subagents.registry import MAX_REPORT_CHARS, build_child_report

_MODES_BY_STRICTNESS = ("ask", "allow-list", "read-only")


async def delegate_to_profile(ctx: Context, profile: str, message: Input, model: str) -> Result:
    """Run `message` in `profile`, with that profile's workspace, model, persona and memory. Return the report."""
    runtime = ctx.runtime
    id = ctx.key
    home = runtime.home.get_profile_home(profile)
    if source := get_foreign_source(ctx):  # the other profile cannot read this conversation's log
        message = replace(message, foreign=source, own_words=message.text if ctx.approved_needs else "")
    async with _open_profile(runtime, home) as target_runtime:
        with target_runtime.db.transaction():
            if not target_runtime.conversations.find(id):
                title = truncate_line(runtime.secrets.mask_text(f"From {runtime.home.profile}: {message.text}"))
                # No daemon resumes a conversation with this source. A daemon would apply only that profile's rules.
                target_runtime.create_conversation(
                    ConversationSource.PYTHON, id=id, title=title, options=ConversationOptions(model=model)
                )
                target_runtime.submit(
                    id, replace(message, budget=_get_remaining_budget(ctx, message.budget, target_runtime))
                )
        try:
            if asked := await children.wait_for_children(ctx, [id], target_runtime):
                return Result("", asked=asked)
        except asyncio.CancelledError:
            if any(isinstance(row.submission, Stop) for row in runtime.inbox.list_pending(ctx.scope.conversation.id)):
                target_runtime.stop_turn(id)  # otherwise Talaria is shutting down, and resumes it on restart
            ctx.save_partial_output(f"`talaria -p {home.profile} trace {id}` shows what was done.")
            raise
        finally:
            _copy_charges(ctx, target_runtime)
        text = await build_child_report(target_runtime, id, f"The profile {home.profile}")
        failed = not children.get_outcome(target_runtime, id).ok
        untrusted = target_runtime.get_scope(id).state.untrusted
    return Result(text, failed, MAX_REPORT_CHARS * 2, untrusted=untrusted)


def _open_profile(parent: Runtime, home: Home) -> Runtime:
    """Open `home` with the stricter settings of both profiles, and with the saved rules of `parent`."""
    settings = _merge_strictest_settings(parent.settings, load_settings(home, Secrets(home)))
    disabled_tools = (*settings.agent.disabled_tools, *parent.settings.agent.disabled_tools, "delegation", "workflow")

    def create_models(child: Runtime) -> ModelFactory:
        return ModelFactory(home, child.settings, child.secrets, child.db)

    def create_policy(child: Runtime) -> Policy:
        return Policy(home, child.settings, child.secrets, parent.policy.saved_rules)

    parts = dataclasses.replace(parent.parts, create_models=create_models, create_policy=create_policy)
    agent = replace(settings.agent, disabled_tools=disabled_tools)
    return Runtime(home, parts, settings=replace(settings, agent=agent))


def _merge_strictest_settings(parent: Settings, target: Settings) -> Settings:
    """Return `target` with the restrictions of both profiles, and only the grants of `parent`."""
    parent_approvals = parent.approvals
    target_approvals = target.approvals
    approvals = replace(
        parent_approvals,
        mode=max(parent_approvals.mode, target_approvals.mode, key=_MODES_BY_STRICTNESS.index),
        allow=parent_approvals.allow
        if target_approvals.mode == "ask"
        else tuple(rule for rule in parent_approvals.allow if rule in target_approvals.allow),
        ask=parent_approvals.ask + target_approvals.ask,
        deny=parent_approvals.deny + target_approvals.deny,
        guarded=parent_approvals.guarded + target_approvals.guarded,
    )
    terminal = replace(
        parent.terminal,
        hidden=parent.terminal.hidden + target.terminal.hidden,
        confined=target.terminal.confined,
        sandbox=target.terminal.sandbox if parent.terminal.sandbox == "none" else parent.terminal.sandbox,
        env_passthrough=(),
    )
    return replace(target, approvals=approvals, terminal=terminal)


def _get_remaining_budget(ctx: Context, budget: Budget, target_runtime: Runtime) -> Budget:
    """Return `budget` reduced to the remainder of the tightest cap, which the target's ledger does not know."""
    meter = ctx.runtime.models.meter
    spending = ctx.runtime.settings.spending
    caps = meter.get_caps(budget)
    tokens, cost = (
        min((max(cap.limit - cap.used, 0) for cap in caps if cap.unit == unit), default=None)
        for unit in ("tokens", "cost")
    )
    cost = cost and target_runtime.settings.spending.convert_amount(cost, spending.currency.upper())
    return replace(budget, tokens=None if tokens is None else int(tokens), cost=cost, account=ctx.key)


def _copy_charges(ctx: Context, target_runtime: Runtime) -> None:
    """Copy the target profile's new charges into this turn's account, each exactly once."""
    ledger = ctx.runtime.models.meter.ledger
    conversation = ctx.scope.conversation.id
    key = f"profile_charges:{ctx.key}"
    charges = target_runtime.models.meter.ledger.list_charges(ctx.key)
    with ctx.runtime.db.transaction():
        for charge in charges[ctx.runtime.values.get(key, int) or 0 :]:
            ledger.add_charge(
                replace(charge, account=ctx.scope.budget.account, conversation=conversation, purpose="subagent")
            )
        ctx.runtime.values.set(key, len(charges))
