"""An unattended run that is refused a scratch file in the system's temporary directory learns where it may write."""

from pathlib import Path
from uuid import uuid4

import pytest

from support.scripted import make_call
from talaria.core.events import Rights


async def write_unattended(harness, path):
    harness.model.set_script(make_call("write_file", path=path, content="print(1)"), "Done.")
    await harness.run_turn(rights=Rights(attended=False))
    return harness.model.results[-1]


@pytest.mark.parametrize("template", ["/tmp/{}.py", "/tmp/{}/probe.py", "/var/tmp/{}.py"])
async def test_refusal_names_a_writable_location(harness, template):
    harness.open_runtime()
    path = template.format(uuid4().hex)
    refusal = await write_unattended(harness, path)
    assert refusal.startswith("Refused") and "$TMPDIR/NAME" in refusal and not Path(path).exists()
    assert (await write_unattended(harness, "$TMPDIR/probe.py")).startswith("Created")


async def test_other_refusals_name_no_alternative(harness):
    harness.open_runtime()
    refusal = await write_unattended(harness, str(harness.user_home / "notes.txt"))
    assert refusal.startswith("Refused") and "$TMPDIR" not in refusal
