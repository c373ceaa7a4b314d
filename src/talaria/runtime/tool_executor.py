"""The code path of every tool call: validate it, evaluate policy, run it, mask secrets, and store a long result."""

import asyncio
import inspect
import logging
import os
import re
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import msgspec
from msgspec.structs import replace

from talaria.core.context_window import HIDDEN_ARGUMENT, format_fetch_hint
from talaria.core.errors import Layer, LimitError, TalariaError, ToolError
from talaria.core.events import Asked, Call, Need, ToolFinished, ToolStarted
from talaria.core.i18n import Message, Text
from talaria.core.model import ToolSpec
from talaria.core.output_truncation import truncate_output
from talaria.core.policy_types import PolicyDecision, PolicyRequest
from talaria.core.result_limits import ResultLimits
from talaria.core.sources import ConversationSource
from talaria.core.state import OpenCall
from talaria.core.text import replace_surrogates, truncate_middle
from talaria.core.tools import Effects, Result, Tool
from talaria.core.turn import PreparedCall, TurnLog
from talaria.runtime.provenance import find_unanchored_values, requires_history
from talaria.runtime.provenance_service import ProvenanceService
from talaria.runtime.scope import Context, Scope
from talaria.runtime.tool_registry import ToolRegistry

logger = logging.getLogger(__name__)
MAX_STORED_CHARS = 4_000_000
_MAX_CACHED_RESULTS = 64
_MAX_INLINE_CHARS = 100_000  # a longer result is masked and truncated in a thread
_FLAGLESS_SOURCES = (ConversationSource.WEB, ConversationSource.API, ConversationSource.ACP, ConversationSource.WEBHOOK)
_SHARED_TEMP_ENTRY = re.compile(r"(?:/private)?(?:/var)?/tmp/[^/]+")


class ToolExecutor:
    """Prepares and executes the tool calls of one turn."""

    def __init__(self, scope: Scope, log: TurnLog, result_limits: ResultLimits) -> None:
        self.result_limits = result_limits
        self._scope = scope
        self._runtime = scope.runtime
        self._log = log
        self.registry = ToolRegistry(scope)
        self._can_pass_flags = _can_pass_flags(scope)
        self._cache: dict[tuple[str, str], tuple[float, Result]] = {}

    def get_specs(self) -> tuple[ToolSpec, ...]:
        return self.registry.get_specs()

    async def preload_history(self) -> None:
        """Load the provenance history without blocking, if `prepare_call` will need it for an open call."""
        for call in self._scope.state.open_calls:
            ctx = Context(self._scope, self, call.call, call.handle)
            try:
                _, _, effects = self._parse_call(ctx)
            except Exception:  # noqa: BLE001 (`prepare_call` reports it)
                continue
            if requires_history(effects.needs):
                await ProvenanceService.of(self._runtime).preload_history(ctx)
                return

    def prepare_call(self, call: OpenCall) -> PreparedCall | Asked | ToolFinished:
        """Return `call` ready to run, a question for the user, or its final result if it must not run."""
        ctx = Context(self._scope, self, call.call, call.handle, approved_needs=call.approved_needs)
        try:
            tool, arguments, effects = self._parse_call(ctx)
        except Exception as error:  # noqa: BLE001 (a tool's own `effects` runs here)
            return self._finalize_error(ctx, error)
        ctx.effects = effects
        decision = self._evaluate_policy(ctx, effects, call.approved_needs)
        answer = None if call.is_question_relayed else call.answer
        if answer and answer.choice == "no":
            user_comment = f" {answer.text}" if answer.text else ""
            return self._finalize_error(
                ctx, ToolError(f"The user did not agree.{user_comment} Do not try another way.", "policy")
            )
        if decision.action == "deny":
            return self._finalize_error(ctx, ToolError(f"Refused: {decision.text}", "policy"), decision.display_hint)
        if decision.action == "ask" or (effects.question and not call.answer):
            return self._ask_or_deny(ctx, decision.text or effects.question, decision, effects)
        if effects.question and call.answer:
            return ToolFinished(ctx.call.id, tool.name, f"The user answered: {call.answer.text}", ctx.handle)
        ctx.needs = effects.needs
        approved_by = answer.actor.id if answer else decision.approved_by
        return PreparedCall(
            ToolStarted(ctx.call.id, effects.needs, approved_by, cwd=effects.cwd),
            partial(self._execute_call, ctx, tool, arguments, effects),
            effects.read_only and not effects.is_sequential,
            effects.repeatable or effects.read_only,
        )

    def is_allowed(self, ctx: Context, needs: tuple[Need, ...]) -> bool:
        """Return whether rules and lasting answers allow `needs`, apart from the rest of the call in `ctx`."""
        is_read_only = all(need.kind in ("read", "fetch", "private") for need in needs)
        return self._evaluate_policy(ctx, Effects(needs=needs, read_only=is_read_only), frozenset()).action == "allow"

    def evaluate_discovered_needs(self, ctx: Context, needs: tuple[Need, ...]) -> PolicyDecision:
        """Evaluate `needs` as a part of the running call in `ctx`, whose declared needs are already allowed."""
        effects = replace(ctx.effects, needs=(*ctx.needs, *needs))
        return self._evaluate_policy(ctx, effects, ctx.approved_needs, needs)

    async def run_nested_call(self, parent: Context, name: str, arguments: dict[str, Any]) -> tuple[ToolFinished, str]:
        """Run the tool `name` on behalf of the call `parent`. Return the result event and the full output."""
        suffix = os.urandom(4).hex()
        call = Call(f"{parent.call.id}.{suffix}", name, msgspec.json.encode(arguments).decode())
        call = self.registry.normalize_call(call)
        prepared = self.prepare_call(OpenCall(call, f"{parent.handle}.{suffix}"))
        if isinstance(prepared, Asked):
            prepared = _deny_nested_question(call, prepared)
        if isinstance(prepared, PreparedCall):
            start_event = replace(prepared.start_event, nested=call)
            finished = await prepared.run(partial(self._log.append, start_event, durable=not prepared.read_only))
        else:
            self._log.append(ToolStarted(call.id, nested=call))
            finished = prepared
        if isinstance(finished, Asked):
            finished = _deny_nested_question(call, finished)
        self._log.append(finished)
        return finished, self._runtime.log.get_full_output(self._scope.conversation.id, finished)

    def _parse_call(self, ctx: Context) -> tuple[Tool, dict[str, Any], Effects]:
        call = ctx.call
        if call.fault:
            raise ToolError(f"{call.name} was not run: {call.fault}", "arguments")
        tool = self.registry.get_tool(call.name)
        if HIDDEN_ARGUMENT in call.arguments:
            raise ToolError("An argument is the placeholder for hidden text. Send the real text.", "arguments")
        arguments = tool.parse_arguments(call.arguments)
        effects = tool.effects if isinstance(tool.effects, Effects) else tool.effects(ctx, **arguments)
        for feature in self._runtime.features:
            effects = feature.extend_effects(ctx, effects)
        return tool, arguments, effects

    def _evaluate_policy(
        self, ctx: Context, effects: Effects, approved: frozenset[Need], discovered: tuple[Need, ...] = ()
    ) -> PolicyDecision:
        scope = self._scope
        request = PolicyRequest(
            tool=ctx.call.name,
            effects=effects,
            workspace=scope.workspace,
            actor=ctx.turn_input.actor,
            rights=ctx.turn_input.rights,
            granted=scope.state.granted_needs,
            approved=approved,
            discovered=discovered,
            untrusted=scope.state.untrusted,
            find_unanchored=partial(find_unanchored_values, ctx),
            address=scope.conversation.address,
            arguments=ctx.call.arguments,
            can_pass_flags=self._can_pass_flags,
        )
        return self._runtime.policy.evaluate_request(request)

    def _ask_or_deny(self, ctx: Context, text: str, decision: PolicyDecision, effects: Effects) -> Asked | ToolFinished:
        """Return the question `text` for the user, or a denial if the turn is unattended."""
        if not self._scope.rights.attended:
            denial = (
                f"Refused: {text}\nThis needs the user, and nobody can be asked in this run. Do not work around it."
            )
            if decision.needs and all(map(_is_new_temp_path, decision.needs)):
                denial += " A scratch file needs no permission in $TMPDIR, which file tools also accept: $TMPDIR/NAME."
            return self._finalize_error(ctx, ToolError(denial, "policy"), decision.display_hint)
        return replace(self.build_question(ctx, decision), text=text, choices=effects.choices)

    def build_question(self, ctx: Context, decision: PolicyDecision) -> Asked:
        expires_at = time.time() + self._runtime.settings.approvals.timeout
        asked = Asked(
            ctx.call.id,
            os.urandom(8).hex(),
            decision.text,
            decision.needs,
            (),
            expires_at,
            decision.scopes,
            decision.grants,
            message=decision.message,
        )
        for feature in self._runtime.features:
            asked = feature.extend_question(ctx, asked)
        return asked

    async def _execute_call(
        self, ctx: Context, tool: Tool, arguments: dict[str, Any], effects: Effects, log_start: Callable[[], object]
    ) -> ToolFinished | Asked:
        started_at = time.monotonic()
        cache_key = (tool.name, ctx.call.arguments)
        if not effects.read_only:
            self._cache.clear()
        if cache_entry := self._cache.get(cache_key):
            expires_at, cached_result = cache_entry
            if started_at < expires_at:
                log_start()
                return self._finalize_result(ctx, cached_result)
        hook_error = await self._run_before_hooks(ctx, effects)
        log_start()
        try:
            if hook_error:
                raise hook_error
            result = await _invoke_tool(tool, ctx, arguments)
            for feature in self._runtime.features:
                result = await feature.after_call(ctx, effects, result)
        except LimitError:
            raise
        except Exception as error:  # noqa: BLE001 (any exception from a tool becomes its result)
            finished = self._finalize_error(ctx, error)
        else:
            if result.asked:
                return replace(result.asked, call=ctx.call.id)
            if effects.cache_seconds and not result.failed and len(self._cache) < _MAX_CACHED_RESULTS:
                self._cache[cache_key] = started_at + effects.cache_seconds, result
            is_long = len(result.text) > _MAX_INLINE_CHARS
            texts = await asyncio.to_thread(self._prepare_texts, ctx, result) if is_long else None
            finished = self._finalize_result(ctx, result, texts)
        return replace(finished, seconds=round(time.monotonic() - started_at, 3))

    async def _run_before_hooks(self, ctx: Context, effects: Effects) -> Exception | None:
        """Run each feature's `before_call`, and return the error that rejects the call, if any."""
        try:
            for feature in self._runtime.features:
                await feature.before_call(ctx, effects)
        except Exception as error:  # noqa: BLE001 (it becomes the call's result)
            return error
        return None

    def _finalize_error(self, ctx: Context, error: Exception, hint: Text = "") -> ToolFinished:
        if not isinstance(error, TalariaError):
            logger.warning("%s raised", ctx.call.name, exc_info=error)
        text = self._runtime.describe_tool_error(error)
        finished = self._finalize_result(ctx, Result(text, failed=True, hint=hint))
        return replace(finished, error=error.layer if isinstance(error, ToolError) else "tool")

    def _prepare_texts(self, ctx: Context, result: Result) -> tuple[str, str]:
        """Return the masked text of `result` for the model, and the text to store, which is empty if all of it fits."""
        text = self._runtime.secrets.mask_text(replace_surrogates(result.text))
        limit = self.result_limits.clamp_limit(result.limit or ctx.output_limit, text)
        if len(text) <= limit:
            return text, ""
        text = truncate_middle(text, MAX_STORED_CHARS)
        return truncate_output(text, limit, format_fetch_hint(ctx.handle), find_failure=result.document is None), text

    def _finalize_result(self, ctx: Context, result: Result, texts: tuple[str, str] | None = None) -> ToolFinished:
        """Convert `result` to an event, and store a long text. `texts` is the value of `_prepare_texts`, if known."""
        from talaria.core.diffs import truncate_diff

        name = ctx.call.name
        text, stored_text = texts or self._prepare_texts(ctx, result)
        if stored_text:
            self._runtime.log.save_output(self._scope.conversation.id, ctx.handle, stored_text)
        should_load_tool = "." not in ctx.handle and self.registry.is_loadable(name)
        return ToolFinished(
            ctx.call.id,
            name,
            text,
            ctx.handle,
            error=_get_error_layer(result),
            size=len(stored_text),
            images=result.images,
            untrusted=result.untrusted,
            pin=result.pin,
            loads=(*result.loads, name) if should_load_tool else result.loads,
            refetch=result.refetch,
            hint=str(result.hint),
            message=result.hint if isinstance(result.hint, Message) else None,
            document=result.document,
            is_waiting=result.is_waiting,
            note=self._runtime.secrets.mask_text(replace_surrogates(result.note)) if result.untrusted else "",
            diff=truncate_diff(result.diff, 20_000),
            line_counts=result.line_counts,
            changed=result.changed,
            attachments=result.attachments,
            instructions=ctx.instructions,
        )


def _can_pass_flags(scope: Scope) -> bool:
    """Return whether the conversation that started the turn in `scope` can be given `--allow`, as a job can."""
    root = scope.find_root().conversation
    return root.source == ConversationSource.SCHEDULE or not (root.address or root.source in _FLAGLESS_SOURCES)


def _get_error_layer(result: Result) -> Layer | None:
    if result.refused:
        return "policy"
    return "tool" if result.failed else None


def _is_new_temp_path(need: Need) -> bool:
    """Return whether `need` would create an entry in the system's temporary directory."""
    entry = _SHARED_TEMP_ENTRY.match(need.target)
    return need.kind == "write" and entry is not None and not os.path.lexists(entry[0])


def _deny_nested_question(call: Call, asked: Asked) -> ToolFinished:
    text = f"Refused: this needs the user ({asked.text}). Call {call.name} directly, so that they can be asked."
    return ToolFinished(call.id, call.name, text, error="policy")


async def _invoke_tool(tool: Tool, ctx: Context, arguments: dict[str, Any]) -> Result:
    """Call the function of `tool`. A synchronous function runs in a thread, so it must not access the store."""
    call = partial(tool.function, *([ctx] if tool.takes_context else []), **arguments)
    value = await (call() if inspect.iscoroutinefunction(tool.function) else asyncio.to_thread(call))
    if isinstance(value, Result):
        return value
    return Result(value if isinstance(value, str) else msgspec.json.encode(value, enc_hook=str).decode())
