"""The compressed texts and the incremental indexes of a provenance history, compared with direct computation."""

import random
import re
from pathlib import Path

import pytest

from talaria.core.events import ToolFinished
from talaria.policy.anchors import addresses
from talaria.policy.anchors.history import ProvenanceHistory
from talaria.policy.anchors.owner_words import OwnerWords, split_tokens
from talaria.policy.anchors.text_archive import TextArchive
from talaria.store.provenance import RelatedEvent

FRAGMENTS = (
    "ann",
    "Чайник",
    "摘要",
    "example",
    ".org",
    ".",
    "@",
    "https://",
    "/",
    " ",
    " ",
    "\n",
    "+79001234567",
    "🙂",
)


def generate_texts(count, fragments=FRAGMENTS):
    generator = random.Random(24)
    return ["".join(generator.choices(fragments, k=generator.randrange(8))) for _ in range(count)]


def test_archive_returns_each_text_in_any_order(monkeypatch):
    monkeypatch.setattr("talaria.policy.anchors.text_archive._MIN_BLOCK_BYTES", 100)
    archive = TextArchive()
    entries = []
    for text in generate_texts(300, (*FRAGMENTS, "\ud83d", "\ude42", "\0")):
        entries.append((text, archive.add_text(text)))
        assert entries[-1][1]() == text
    random.Random(24).shuffle(entries)
    assert all(load_text() == text for text, load_text in entries)


@pytest.mark.parametrize(("saved_output", "expected"), [("Full text", "Full text"), (None, "Full")])
def test_truncated_result_loads_its_saved_output_if_there_is_one(saved_output, expected):
    outputs = {("c", "r1", 9): saved_output}
    history = ProvenanceHistory(
        Path("/project"), "owner", lambda id, result: outputs[id, result.handle, result.size] or result.text
    )
    history.apply_event(RelatedEvent(1, "c", False, 0, ToolFinished("1", "web_fetch", "Full", "r1", size=9)))
    assert history.passages[0].load_text() == expected


def test_address_hint_skips_no_address(monkeypatch):
    texts = generate_texts(2000)
    mentions = [list(addresses.iterate_addresses(text)) for text in texts]
    monkeypatch.setattr(addresses, "_ADDRESS_HINT_PATTERN", re.compile(""))
    assert any(mentions)
    assert mentions == [list(addresses.iterate_addresses(text)) for text in texts]


def test_indexes_built_in_batches_equal_those_built_at_once():
    texts = generate_texts(200)
    words = OwnerWords()
    for count, text in enumerate(texts, 1):
        words.add_text(text)
        if count % 20:
            continue
        while count % 40 and words.extend_indexes(3):
            pass
        expected = OwnerWords(texts[:count])
        assert all(map(words.contains_token, split_tokens("\n".join(texts[:count]))))
        for query in texts:
            assert words.is_restated_by(query, bool) == expected.is_restated_by(query, bool)
            for mention in addresses.iterate_addresses(query):
                assert words.contains_address(mention) == expected.contains_address(mention)
