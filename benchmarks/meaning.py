"""Measure what embeddings add to search and recall when a question shares few words with its answer.

    python benchmarks/meaning.py [--model MODEL]

meaning.tsv has 32 statements, each with a question about it, in English, Russian and Chinese. All are model-written.
The statements of one language become a home's conversations, and each question is passed to `Agent.search`.
"""

import argparse
import json
import tempfile
from pathlib import Path

from recall import populate_home

from talaria import Agent
from talaria.config.sections.memory import EmbeddingSettings
from talaria.memory.embeddings.models import ENGLISH_MODEL, MULTILINGUAL_MODEL, get_configured_model

LANGUAGES = ("English", "Russian", "Chinese")


def count_hits(statements, questions, model, min_similarity):
    with tempfile.TemporaryDirectory() as home:
        conversations = [
            {"id": str(index), "started_at": "2026-01-01T12:00:00", "messages": [{"role": "user", "content": text}]}
            for index, text in enumerate(statements)
        ]
        populate_home(Path(home), conversations, model)
        with Agent(home) as agent:
            results = [(str(index), agent.search(question, limit=5)) for index, question in enumerate(questions)]
    matches = [(hit.session_id == expected_id, hit) for expected_id, hits in results for hit in hits]
    return {
        "first": sum(hit.session_id == expected_id for expected_id, hits in results for hit in hits[:1]),
        "in five": sum(is_correct for is_correct, _ in matches),
        "over the threshold": sum(is_correct and hit.similarity >= min_similarity for is_correct, hit in matches),
        "others over it": sum(not is_correct and hit.similarity >= min_similarity for is_correct, hit in matches),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--model", default="", help="a local model in place of the default")
    model = parser.parse_args().model
    rows = [line.split("\t") for line in Path(__file__).with_suffix(".tsv").read_text("utf-8").splitlines()]
    columns = list(zip(*rows, strict=True))
    for language_index, language in enumerate(LANGUAGES):
        statements, questions = columns[2 * language_index : 2 * language_index + 2]
        if model:
            min_similarity = get_configured_model(EmbeddingSettings(model=model)).min_similarity
        else:
            min_similarity = (ENGLISH_MODEL if language == "English" else MULTILINGUAL_MODEL).min_similarity
        for name, setting in (("words", None), ("embeddings", model)):
            counts = count_hits(statements, questions, setting, min_similarity)
            print(f"{language:8} {name:11} {json.dumps(counts)}")


if __name__ == "__main__":
    main()
