"""Measure the first request's size and the CPU time of a one-shot run with many skills.

    python benchmarks/many_skills.py [FOLDER]

FOLDER is a collection of real skills to load as well. Tokens are o200k if tiktoken is installed, else estimated.
"""

import json
import resource
import shutil
import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path
from statistics import median

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from support.provider import FakeProvider, Reply
from support.runtime_harness import RuntimeHarness
from support.skills import write_many_skills
from talaria.core.text import estimate_tokens

REQUEST = "Could you merge these two invoices?"


def count_tokens(text: str) -> int:
    if not find_spec("tiktoken"):
        return estimate_tokens(text)
    import tiktoken

    return len(tiktoken.get_encoding("o200k_base").encode(text))


def measure_run_cpu(harness: RuntimeHarness) -> float:
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    harness.run_cli("-z", REQUEST).check_returncode()
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before


def measure_skills(synthetic_count: int, real_skills_directory: Path | None = None) -> None:
    with tempfile.TemporaryDirectory() as temp_directory, FakeProvider() as provider:
        harness = RuntimeHarness(Path(temp_directory))
        provider.script = lambda _: Reply("Done.")
        harness.home.config.write_text(f"model: {{provider: custom, name: m, base_url: '{provider.base_url}'}}")
        write_many_skills(harness.home.skills, synthetic_count)
        if real_skills_directory:
            shutil.copytree(real_skills_directory, harness.home.skills, dirs_exist_ok=True)
        cold_seconds = measure_run_cpu(harness)
        warm_seconds = median(measure_run_cpu(harness) for _ in range(5))
        provider.shutdown()
        body = provider.turns[0].body
        request_text = json.dumps([body["messages"], body["tools"]], ensure_ascii=False, separators=(",", ":"))
        skills = json.loads(harness.run_cli("skills", "list", "--json").stdout)
        print(
            f"{len(skills):5} skills  {count_tokens(request_text):5} tokens"
            f"  fitting skill: {'- merge-invoice' in request_text!s:5}"
            f"  CPU {cold_seconds:.2f} s at first, then {warm_seconds:.2f} s"
        )
        for skill in skills:
            if skill["problem"]:
                print(f"      {skill['name']}: {skill['problem']}")


if __name__ == "__main__":
    for size in (0, 200, 2_000):
        measure_skills(size)
    if sys.argv[1:]:
        measure_skills(127, Path(sys.argv[1]))
