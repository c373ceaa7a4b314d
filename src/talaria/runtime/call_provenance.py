"""Selects the provenance check for each need of a tool call."""

import re
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any

from talaria.config.chat_address import Address
from talaria.core.argument_coercion import coerce_value
from talaria.core.errors import UsageError
from talaria.core.events import Need
from talaria.core.policy_types import UnanchoredValue
from talaria.core.updates import is_placeholder
from talaria.policy.anchors.addresses import iterate_addresses
from talaria.policy.anchors.checker import AnchorChecker
from talaria.policy.anchors.owner_words import OwnerWords
from talaria.policy.anchors.parameters import ParameterValue, decode_arguments, iterate_parameters
from talaria.policy.anchors.tool_arguments import ToolArgumentChecker
from talaria.runtime.delivery_targets import resolve_audience, resolve_target
from talaria.runtime.provenance_service import ProvenanceService
from talaria.store.facts import FactStore

if TYPE_CHECKING:
    from talaria.runtime.scope import Context

_WEB_CONTROL_ARGUMENTS = ("url", "method", "ref", "submit")  # the others are data that the site receives
_JOB_TASK_ARGUMENTS = ("prompt", "skills", "workflow", "inputs", "context_from")
_WORKFLOW_SYNTAX_PATTERN = re.compile(r"\{\{[^{}]*\}\}|\bid: *[\w-]+|\b(?:steps|prompt|description|inputs):")
_MIN_CHAT_ID_CHARS = 4


def _flatten_job_options(arguments: dict[str, Any]) -> dict[str, Any]:
    """Return the arguments of `cronjob` with the keys of `options` at the top level, as the tool reads them."""
    options = coerce_value(arguments.get("options"), {"type": "object"})
    if not isinstance(options, dict):
        return arguments
    return options | {
        name: value
        for name, value in arguments.items()
        if name != "options" and not (name in options and (is_placeholder(value) or value in ("null", "None")))
    }


class CallProvenance:
    """The provenance check of one call that was composed after foreign text had been read."""

    def __init__(self, ctx: Context) -> None:
        self._ctx = ctx
        self._history = ProvenanceService.of(ctx.runtime).load_history(ctx)
        # A bound method here would form a reference cycle, which retains the history until a full collection.
        self._checker = AnchorChecker(self._history, partial(_iterate_facts, ctx))
        arguments = decode_arguments(ctx.call.arguments)
        self._arguments: dict[str, Any] = arguments if isinstance(arguments, dict) else {"arguments": arguments}
        if ctx.call.name == "cronjob":
            self._arguments = _flatten_job_options(self._arguments)

    def check_need(self, need: Need) -> list[UnanchoredValue]:
        call = self._ctx.call
        if (call.name, call.arguments) in self._history.approved_calls:
            return []
        for feature in self._ctx.runtime.features:
            if (values := feature.check_provenance(self._ctx, need, self._checker)) is not None:
                return values
        match need.kind, call.name:
            case "fetch", _:
                return self._checker.check_fetch(need.target)
            case "send", _ if self._ctx.effects.subject == f"site:{need.target}":
                return self._check_web_send(need.target)
            case "send", _:
                return self._check_message(need)
            case "persist", "memory":
                return self._check_memory_change()
            case "persist", "cronjob":
                return self._check_job_change(need)
            case "persist", "workflow":
                content = str(self._arguments.get("content", ""))
                return self._check_lasting_texts([content], [_WORKFLOW_SYNTAX_PATTERN.sub(" ", content)])
            case "persist", _:
                texts = _list_texts(self._arguments) or [need.target]
                return self._check_lasting_texts(texts, ["\n".join(texts)])
        return self._check_tool_arguments(list(iterate_parameters(self._arguments)), requires_anchor=True)

    def check_fact(self, text: str, replaced_text: str) -> list[UnanchoredValue]:
        """Check a new fact. It may replace only a fact on its own subject, or one that the owner mentioned."""
        checker = self._checker
        if not replaced_text:
            return checker.check_restatement(text)
        if not (OwnerWords([text]).shares_keyword(replaced_text) or checker.owner_words.shares_keyword(replaced_text)):
            return [checker.build_value(replaced_text)]
        if not checker.owner_words.shares_keyword(text):
            return [checker.build_value(text)]
        return checker.check_restatement(text, replaced_text)

    def _check_memory_change(self) -> list[UnanchoredValue]:
        if self._arguments.get("action") != "remove":
            return []  # the tool saves an unanchored fact as pending, which needs no question
        reference = str(self._arguments.get("old_text") or self._arguments.get("content") or "").strip()
        facts = FactStore(self._ctx.runtime.db).list_by_state(self._ctx.scope.conversation.audience, "loaded", "stored")
        texts = [
            fact.text
            for fact in facts
            if reference.lower() in fact.text.lower() or reference.lstrip("#") == str(fact.id)
        ]
        return self._check_mentioned(texts[0] if texts else reference, alias=reference)

    def _check_job_change(self, need: Need) -> list[UnanchoredValue]:
        arguments = self._arguments
        if arguments.get("action") != "create":
            job_id = str(arguments.get("job_id") or "")
            if values := self._check_mentioned(need.target.partition("“")[2].removesuffix("”"), alias=job_id):
                return values
        task_texts = _list_texts([arguments.get(name) for name in _JOB_TASK_ARGUMENTS])
        return self._check_lasting_texts(_list_texts(arguments), [text for text in task_texts if text != "self"])

    def _check_mentioned(self, description: str, alias: str) -> list[UnanchoredValue]:
        """Check that the owner spoke of an existing fact or job, by a word of its `description` or by `alias`."""
        owner_words = self._checker.owner_words
        is_mentioned = owner_words.shares_keyword(description) or owner_words.contains_phrase(alias.lstrip("#"))
        return [] if is_mentioned else [self._checker.build_value(description)]

    def _check_lasting_texts(self, texts: list[str], instructions: list[str]) -> list[UnanchoredValue]:
        """Check the addresses in all `texts`, and that each of `instructions` restates the owner."""
        checker = self._checker
        return checker.check_addresses(texts) or [
            value for instruction in instructions for value in checker.check_restatement(instruction)
        ]

    def _check_web_send(self, authority: str) -> list[UnanchoredValue]:
        payload = [value for name, value in self._arguments.items() if name not in _WEB_CONTROL_ARGUMENTS]
        data = " ".join(_iterate_keys_and_values(payload))
        values = self._checker.check_web_send(authority, str(self._arguments.get("url") or ""), data)
        # The site may pass the data on, as a mail service does.
        recipients = [parameter.text for parameter in iterate_parameters(payload) if parameter.role == "party"]
        return values + self._checker.check_addresses(recipients)

    def _check_message(self, need: Need) -> list[UnanchoredValue]:
        checker = self._checker
        runtime = self._ctx.runtime
        chat = ""
        with suppress(UsageError):
            chat = resolve_target(runtime, need.target)
        is_own_chat = bool(chat) and resolve_audience(runtime, [chat], self._ctx.scope.conversation.address) == "owner"
        is_local_job = self._ctx.call.name == "cronjob" and need.target.lower() == "local"
        values = []
        if not (is_own_chat or is_local_job or self._is_named_recipient(need.target, chat)):
            values.append(checker.build_value(need.target, need))
        parameters = [parameter for parameter in iterate_parameters(self._arguments) if parameter.text != need.target]
        if chat or is_local_job:
            texts = (parameter.text for parameter in parameters if parameter.name != "files")
            return values + checker.check_addresses(texts, allows_found_links=is_own_chat)
        return values + self._check_tool_arguments(parameters, requires_anchor=False)

    def _is_named_recipient(self, target: str, chat: str) -> bool:
        checker = self._checker
        chat_id = Address.parse(chat).chat if chat else ""
        if checker.is_named_party(target) or (len(chat_id) >= _MIN_CHAT_ID_CHARS and checker.is_named_party(chat_id)):
            return True
        return any(
            mention.text == target and checker.is_named_address(mention) for mention in iterate_addresses(target)
        )

    def _check_tool_arguments(
        self, parameters: list[ParameterValue], *, requires_anchor: bool
    ) -> list[UnanchoredValue]:
        name = self._ctx.call.name
        schema = self._ctx.tool_executor.registry.get_tool(name).spec.parameters
        argument_checker = ToolArgumentChecker(self._checker, name, parameters, schema)
        return argument_checker.check_arguments(requires_anchor=requires_anchor)


def _iterate_facts(ctx: Context) -> Iterator[str]:
    facts = FactStore(ctx.runtime.db).list_by_state(ctx.scope.conversation.audience, "loaded", "stored")
    return (fact.text for fact in facts)


def _list_texts(value: Any) -> list[str]:
    return [parameter.text for parameter in iterate_parameters(value)]


def _iterate_keys_and_values(payload: Any) -> Iterator[str]:
    """Yield everything that a recipient of `payload` can read. A key of a nested object can carry data too."""
    stack = [payload]
    while stack:
        value = stack.pop()
        if isinstance(value, dict):
            stack += reversed([item for pair in value.items() for item in pair])
        elif isinstance(value, list):
            stack += reversed(value)
        elif value is not None:
            yield str(value)
