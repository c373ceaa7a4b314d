"""Blocks a call whose required arguments have values that nothing in the conversation supports.

A schema forces a value for each required argument. A small model that picks an unfit tool, or lacks a value, therefore
invents one. The check is lexical and can be wrong, so it blocks a tool only once, and for one step.
"""

import json
import re
from collections.abc import Iterator, Sequence
from typing import Any

from msgspec.structs import replace

from talaria.core.events import Call
from talaria.core.model import AssistantMessage, Message, Request, ResultMessage
from talaria.models.planner.history import extract_user_text

# The model is expected to compose the values of parameters whose names have one of these words.
_COMPOSED_WORD = re.compile(
    r"(?:command|cmd|code|script|sql|expression|pattern|content|text|message|prompt|goal|task|question|title|subject|"
    r"description|reason|path(?:name)?|file(?:name|path)?|url|handle|schedule|slug|check|action)s?|"
    r"(?:quer|bod|summar)(?:y|ies)|steps|seconds",
    re.IGNORECASE,
)
_NAME_WORD = re.compile(r"[A-Z]{2,}s?(?![a-z])|[A-Z]?[a-z]+")  # in snake case or camel case, such as `imageURLs`
_NUMBER = re.compile(r"\d+(?:,\d{3})*(?:\.\d+)?")
_NUMBER_WORD = re.compile(
    r"\b(?:zero|one|two|three|four|five|six|seven|eight|nine|ten|eleven|twelve|\w+teen|(?:twen|thir|for|fif|six|seven|"
    r"eigh|nine)ty|hundred|thousand|million|dozen|half|once|twice|single|double|couple|first|second|third|"
    r"hour(?:ly)?|day|daily|week(?:ly)?|month(?:ly)?|quarterly|year(?:ly)?|annual\w*|decade|сто|час|день|год|сутки)\b|"
    r"\b(?:нол|один|одн|дв[аеоу]|тр[иеёо]|четы|пят|шест|сем|восем|девя|деся|сорок|тысяч|миллион|пол[оту]|перв|втор|"
    r"недел|месяц)|[零一二两三四五六七八九十百千万半]",
    re.IGNORECASE,
)
_STEM = re.compile(r"\d+|[\u3400-\u9fff]{1,2}|(?<![^\W\d_])[^\W\d_]{3,4}")
_ABBREVIATION = re.compile(r"[A-Z][A-Z.#+]{0,4}|[^\W\d_\u3400-\u9fff]{1,3}")  # such as a currency, ticker or unit
_NON_LATIN_LETTER = re.compile(r"[^\W\d_\x00-\u036f\u1e00-\u1eff]")


def check_call(call: Call, request: Request) -> Call:
    """Return `call`, with a fault if it has invented arguments and its tool was not blocked recently."""
    if request.tool_choice != "auto" or request.purpose == "proxy":  # the caller demands a call, or runs it itself
        return call
    answer_count = 0
    for message in reversed(request.messages):  # this turn and the previous one, which may have asked for the value
        if isinstance(message, AssistantMessage):
            answer_count += not message.reply.calls
            if answer_count > 1:
                break
            if call.name in list_blocked_tools([message]):
                return call
    if not (names := find_invented_arguments(call, request)):
        return call
    fault = f"the user gave no value for {', '.join(names)}. Look it up, or ask the user for it."
    return replace(call, fault=fault, invented_arguments=tuple(names))


def list_blocked_tools(messages: Sequence[Message]) -> list[str]:
    """Return the tools whose calls in `messages` were blocked by `check_call`."""
    calls = (call for message in messages if isinstance(message, AssistantMessage) for call in message.reply.calls)
    return [call.name for call in calls if call.invented_arguments]


def find_invented_arguments(call: Call, request: Request) -> list[str]:
    """Return the names of the required arguments of `call` that have no source in `request`."""
    spec = next((spec for spec in request.tools if spec.name == call.name), None)
    if spec is None or call.fault:
        return []
    arguments = json.loads(call.arguments)
    properties = spec.parameters.get("properties", {})
    names = [
        name
        for name in spec.parameters.get("required", ())
        if name in arguments and not _is_composed_parameter(name) and not _has_fixed_values(properties.get(name))
    ]
    if not names:
        return []
    source = _ValueSource(request, call)
    values_by_name = {name: list(_iterate_scalars(arguments[name])) for name in names}
    return [name for name, values in values_by_name.items() if values and not any(map(source.supports_value, values))]


class _ValueSource:
    """The text from which the arguments of `call` can come."""

    def __init__(self, request: Request, call: Call) -> None:
        messages = request.messages
        texts = (message.reply.text if isinstance(message, AssistantMessage) else message.text for message in messages)
        self._text = "\n".join([request.system, *texts]).casefold()
        self._numbers = _extract_numbers(self._text)
        # Only these are inputs to a conversion. The system prompt and the context always contain numbers.
        inputs = "\n".join(
            message.text if isinstance(message, ResultMessage) else extract_user_text(message) for message in messages
        )
        has_unused_number = bool(_extract_numbers(inputs) - _extract_numbers(call.arguments))
        self._may_convert_numbers = has_unused_number or bool(_NUMBER_WORD.search(inputs))
        self._may_translate = bool(_NON_LATIN_LETTER.search(inputs))

    def supports_value(self, value: str | float | None) -> bool:
        if value is None or isinstance(value, bool):
            return True
        if not isinstance(value, str):
            return self._may_convert_numbers or abs(value) in self._numbers or str(value) in self._text.split()
        may_be_translation = self._may_translate and not _NON_LATIN_LETTER.search(value)
        if may_be_translation or _ABBREVIATION.fullmatch(value) or value.casefold() in self._text:
            return True
        return any(
            float(stem) in self._numbers if stem.isdecimal() else stem in self._text
            for stem in _STEM.findall(value.casefold())
        )


def _is_composed_parameter(name: str) -> bool:
    return name.lower() == "name" or any(map(_COMPOSED_WORD.fullmatch, _NAME_WORD.findall(name)))


def _has_fixed_values(schema: Any) -> bool:
    return isinstance(schema, dict) and (
        "enum" in schema or "const" in schema or _has_fixed_values(schema.get("items"))
    )


def _iterate_scalars(value: Any) -> Iterator[Any]:
    if isinstance(value, list | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _iterate_scalars(item)
    else:
        yield value


def _extract_numbers(text: str) -> set[float]:
    return {float(number.replace(",", "")) for number in _NUMBER.findall(text)}
