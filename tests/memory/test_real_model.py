"""Memory with the default local model: `pytest -m real_model`. The first run downloads 6 GB."""

import json
import os
from pathlib import Path

import pytest


@pytest.mark.real_model
@pytest.mark.timeout(1_800)
async def test_fact_from_one_conversation_is_used_in_the_next(harness):
    harness.environ |= {name: value for name, value in os.environ.items() if name.startswith(("HF_", "SSL_"))}
    harness.environ["XDG_CACHE_HOME"] = os.environ.get("XDG_CACHE_HOME") or str(Path.home() / ".cache")
    for prompt in ("Please remember that my cat is called Barsik.", "What is my cat called?"):
        result = harness.run_cli("--provider", "local", "-z", prompt)
        assert result.returncode == 0, result.stderr
    assert "barsik" in result.stdout.lower()
    assert len(json.loads(harness.run_cli("sessions", "list", "--json").stdout)) == 2
