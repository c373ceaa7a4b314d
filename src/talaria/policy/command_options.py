"""Separates the options of a command from its operands, as `getopt_long` does."""

from collections.abc import Container, Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class ParsedArguments:
    options: list[tuple[str, str]]  # (name with its dashes, value or "")
    operands: list[str]

    def list_values(self, *names: str) -> list[str]:
        return [value for name, value in self.options if name in names]

    def get_value(self, *names: str) -> str:
        """Return the last value of any option in `names`, or "" if there is none."""
        return (self.list_values(*names) or [""])[-1]

    def has_option(self, *names: str) -> bool:
        return bool(self.list_values(*names))

    def has_only_options(self, names: Container[str]) -> bool:
        return all(name in names for name, _ in self.options)


def split_names(text: str) -> frozenset[str]:
    return frozenset(text.split())


def parse_arguments(
    arguments: Sequence[str], value_options: Container[str] = (), *, stop_at_operand: bool = False
) -> ParsedArguments:
    """Parse `arguments`, in which each of `value_options` takes a value. Words and values keep their `str` subclass.

    With `stop_at_operand`, the first operand and all later words are operands.
    """
    parsed = ParsedArguments([], [])
    words = iter(arguments)
    for word in words:
        if word == "--":
            parsed.operands.extend(words)
        elif word.startswith("--"):
            name, separator, value = word.partition("=")
            takes_next_word = name in value_options and not separator
            parsed.options.append((name, next(words, "") if takes_next_word else type(word)(value)))
        elif word.startswith("-") and word != "-":
            for index, letter in enumerate(word[1:], 2):
                if (name := f"-{letter}") in value_options:
                    parsed.options.append((name, type(word)(word[index:]) or next(words, "")))
                    break
                parsed.options.append((name, ""))
        else:
            parsed.operands.append(word)
            if stop_at_operand:
                parsed.operands.extend(words)
    return parsed
