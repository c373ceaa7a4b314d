import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from talaria.evals import answer_parsing


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("It is **42**.", [{42}]),
        ("$1,599.75 or 1 599,75 ₽ or 1.599,75", [{1599.75}] * 3),
        ("1,250", [{1250, 1.25}]),
        ("−3 and -0.5, 870ms, 12%", [{-3}, {-0.5}, {870}, {12}]),
        ("共有5个", [{5}]),
        ("5xx, p95, the 95th, 95-й, 10.0.0.9, v1.2.3, 2027-01-04, 09:30, http://a.b/7, utf-8", []),
    ],
)
def test_numbers_are_extracted_in_english_and_russian_formats(text, expected):
    assert answer_parsing.extract_numbers(text) == expected


@given(st.integers(-(10**12), 10**12), st.sampled_from(["", ",", " ", "\u00a0"]))
def test_any_digit_separator_is_parsed(number, separator):
    (candidates,) = answer_parsing.extract_numbers(f"Total: {f'{number:,}'.replace(',', separator)}.")
    assert number in candidates


@given(st.dictionaries(st.text(), st.none() | st.booleans() | st.integers() | st.lists(st.text())))
def test_json_is_extracted_from_prose(value):
    extracted = answer_parsing.extract_json(f"Here [as asked]:\n```json\n{json.dumps(value)}\n```\nDone.")
    assert (extracted, answer_parsing.find_json_difference(value, extracted)) == (value, "")


@pytest.mark.parametrize(("expected", "actual"), [({"a": 1}, {"a": True}), ({"a": 1}, {}), ([1], [1, 2]), (1, "1")])
def test_json_difference_is_detected(expected, actual):
    assert answer_parsing.find_json_difference(expected, actual)


def test_links_are_extracted_without_surrounding_punctuation():
    text = "See [http://a.b/x](https://a.b/y), (https://w.org/A_(b)). Or **http://c.d/e**."
    assert answer_parsing.extract_links(text) == [
        "http://a.b/x",
        "https://a.b/y",
        "https://w.org/A_(b)",
        "http://c.d/e",
    ]
