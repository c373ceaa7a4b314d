"""Measure how often search finds every conversation that contains a question's evidence, on LoCoMo.

    python benchmarks/recall.py locomo.json [--embeddings [MODEL]] [--samples 0,1,2] [--keep FOLDER]

LoCoMo (Maharana et al., 2024, Snap Research; CC BY-NC 4.0) is not part of this project: get it from its authors.
Each sample is imported into a separate home with `talaria sessions import`, as text only. Each question that has
evidence annotations is passed unchanged to `Agent.search`.
"""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
from collections import Counter
from datetime import datetime
from pathlib import Path

from talaria import Agent


def iter_transcripts(conversation):
    for name, turns in conversation.items():
        if isinstance(turns, list):
            started_at = datetime.strptime(conversation[f"{name}_date_time"], "%I:%M %p on %d %B, %Y")
            roles = {conversation["speaker_a"]: "user", conversation["speaker_b"]: "assistant"}
            messages = [
                {"role": roles[turn["speaker"]], "name": turn["speaker"], "content": turn["text"]} for turn in turns
            ]
            yield {"id": name, "started_at": started_at.isoformat(), "messages": messages}


def populate_home(home, conversations, model):
    """Import `conversations` into `home`. `model` is None for no embeddings, or empty for the default model."""
    home.mkdir(parents=True, exist_ok=True)
    (home / "config.yaml").write_text("" if model is None else json.dumps({"memory": {"embeddings": {"model": model}}}))
    file = home / "import.jsonl"
    file.write_text("\n".join(map(json.dumps, conversations)))
    command = [sys.executable, "-m", "talaria", "sessions", "import", file]
    subprocess.run(command, env=os.environ | {"TALARIA_HOME": str(home)}, check=True, stdout=subprocess.DEVNULL)


def evaluate_sample(sample, home, model):
    populate_home(home, iter_transcripts(sample["conversation"]), model)
    with Agent(home) as agent:
        for item in sample["qa"]:
            if evidence := {f"session_{n}" for n in re.findall(r"D:?(\d+):", " ".join(item["evidence"]))}:
                yield item["category"], evidence <= {hit.session_id for hit in agent.search(item["question"], limit=5)}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--embeddings", nargs="?", const="", metavar="MODEL", help="with a local model")
    parser.add_argument("--samples", help="indexes of the samples to run, such as 3,4")
    parser.add_argument("--keep", type=Path, help="keep the homes here, so that a second run reuses the embeddings")
    options = parser.parse_args()
    samples = json.loads(options.data.read_text("utf-8"))
    if options.samples:
        samples = [samples[int(index)] for index in options.samples.split(",")]
    totals = Counter()
    hits = Counter()
    with tempfile.TemporaryDirectory() as temp_directory:
        for sample in samples:
            home = (options.keep or Path(temp_directory)) / sample["sample_id"]
            for category, is_hit in evaluate_sample(sample, home, options.embeddings):
                groups = ("all", f"category {category}", sample["sample_id"])
                totals.update(groups)
                if is_hit:
                    hits.update(groups)
    for group in sorted(totals):
        print(f"{group:12} {hits[group]:5} of {totals[group]:5}  {hits[group] / totals[group]:.1%}")


if __name__ == "__main__":
    main()
