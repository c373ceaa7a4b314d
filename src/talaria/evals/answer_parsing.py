"""Extracts numbers, JSON and links from free-form answers."""

import json
import math
import re
from itertools import islice
from typing import Any

_NUMBER = re.compile(
    r"(?<![\w.,/:])(?<!\w-)[-−]?(?>\d{1,3}(?:[ \u00a0\u202f]\d{3}(?!\d))+|\d+)(?:[.,]\d+)*+"
    r"(?![/:-]\d|xx|th\b|st\b|nd\b|rd\b|-(?:й|м|го))",
    re.ASCII,
)
_LINK = re.compile(r"https?://[^\s<>\"'`|«»，。；）]+", re.IGNORECASE)
_MAX_JSON_CANDIDATES = 200


def extract_numbers(text: str) -> list[set[float]]:
    """Return the possible values of each number in `text`: "1,250" is 1250 in English and 1.25 in Russian.

    Dates, addresses and version numbers are skipped.
    """
    numbers = (_parse_number_candidates(match[0]) for match in _NUMBER.finditer(_LINK.sub(" ", text)))
    return [candidates for candidates in numbers if candidates]


def _parse_number_candidates(token: str) -> set[float]:
    token = re.sub(r"[ \u00a0\u202f]", "", token).replace("−", "-")
    candidates = set()
    if re.fullmatch(r"-?(\d+|[1-9]\d{0,2}(,\d{3})+)(\.\d+)?", token):
        candidates.add(float(token.replace(",", "")))
    if re.fullmatch(r"-?(\d+|[1-9]\d{0,2}(\.\d{3})+),\d+", token):
        candidates.add(float(token.replace(".", "").replace(",", ".")))
    return candidates


def is_close(actual: float, expected: float, tolerance: float = 0) -> bool:
    return (
        abs(actual - expected) <= tolerance
        or math.isclose(abs(actual - expected), tolerance)
        or math.isclose(actual, expected)
    )


def extract_json(text: str) -> Any:
    """Parse `text` as JSON, or else return the last object or array in it. Raise `ValueError` if there is none."""
    decoder = json.JSONDecoder()
    values = []
    end = 0
    try:
        return json.loads(text)
    except ValueError, RecursionError:
        pass
    # This generator is lazy, so it skips the brackets inside a value that was just decoded.
    starts = (match.start() for match in re.finditer(r"[{\[]", text) if match.start() >= end)
    for start in islice(starts, _MAX_JSON_CANDIDATES):
        try:
            value, end = decoder.raw_decode(text, start)
            values.append(value)
        except ValueError, RecursionError:
            continue
    if not values:
        raise ValueError("there is no JSON in it")
    return values[-1]


def find_json_difference(expected: Any, actual: Any, path: str = "$") -> str:
    """Describe the first difference of `actual` from `expected`, or return "". Extra object keys are allowed."""
    if isinstance(expected, dict) and isinstance(actual, dict):
        differences = (
            find_json_difference(value, actual[key], f"{path}.{key}") if key in actual else f"{path}.{key} is missing"
            for key, value in expected.items()
        )
    elif isinstance(expected, list) and isinstance(actual, list) and len(expected) == len(actual):
        differences = (
            find_json_difference(item, actual[index], f"{path}[{index}]") for index, item in enumerate(expected)
        )
    elif expected == actual and isinstance(expected, bool) == isinstance(actual, bool):
        return ""
    else:
        return (
            f"{path} is {json.dumps(actual, ensure_ascii=False)[:80]}, not {json.dumps(expected, ensure_ascii=False)}"
        )
    return next(filter(None, differences), "")


def extract_links(text: str) -> list[str]:
    links = []
    for match in _LINK.finditer(text):
        link = match[0].partition("](")[0].rstrip(".,;:!?*]")
        while link.endswith(")") and link.count(")") > link.count("("):
            link = link[:-1].rstrip(".,;:!?*]")
        links += [link, *extract_links(match[0].partition("](")[2])]
    return list(dict.fromkeys(links))
