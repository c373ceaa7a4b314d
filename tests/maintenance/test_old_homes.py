"""A home from each release still opens with all its data. tests/fixtures/make_home.py generates the homes."""

import hashlib
import json
from pathlib import Path

import pytest

from talaria.channels.buttons import ButtonStore
from talaria.channels.pairing import PairingStore
from talaria.core.events import Input, ToolFinished
from talaria.maintenance.restore import restore_backup
from talaria.memory.service import MemoryService
from talaria.schedules.service import SchedulesService
from talaria.skills.service import SkillService
from talaria.store.database import Database
from talaria.store.migrations import FORMAT

FIXTURES = Path(__file__).parents[1] / "fixtures"
SCHEMA_QUERY = (
    """SELECT s.name, c.name, c.type FROM sqlite_schema s LEFT JOIN pragma_table_info(s.name) c ORDER BY 1, 2"""
)


@pytest.mark.parametrize("format", range(1, FORMAT + 1))
async def test_home_of_each_format_opens_with_all_its_data(harness, format):
    restore_backup(FIXTURES / f"home-format-{format}.zip", harness.home.root)
    runtime = harness.open_runtime("It goes on.")
    assert "# A comment" in harness.home.config.read_text() and runtime.settings.timezone == "Asia/Almaty"
    harness.conversation_id = "first"
    results = harness.get_events(ToolFinished)
    assert [(result.name, result.error) for result in results] == [
        ("write_file", None),
        ("terminal", None),
        ("memory", None),
    ]
    assert "\n2500\n" in runtime.log.get_full_output("first", results[1])
    assert (Path(runtime.conversations.get("first").workspace) / "plan.txt").read_text() == "Pay by Friday."
    assert [fact.text for fact in MemoryService.of(runtime).get_fact_manager().list_facts()] == [
        "The bike lock is in the shed."
    ]
    assert "by its date" in SkillService.of(runtime).library.load_skill("invoices").text
    assert len(SkillService.of(runtime).changes.list_applied("invoices")) == 1
    jobs = SchedulesService.of(runtime).jobs
    assert jobs.get_job("digest").spec.timezone == "Asia/Almaty"
    assert jobs.list_runs("digest")[0].output == "Two invoices are due."
    totals = runtime.models.meter.ledger.get_totals("conversation", "first")
    assert (totals.calls, totals.output) == (4, 80) and totals.cost > 0
    for query, expected_id in (("договор", "first"), ("发票", "second")):
        assert json.loads(harness.run_cli("sessions", "search", query, "--json").stdout)[0]["session_id"] == expected_id
    assert (
        "seq 1 5000" in harness.run_cli("audit", "list", "--json").stdout
        and harness.run_cli("audit", "verify").returncode == 0
    )
    assert "Stand-up is at ten." in harness.run_cli("-p", "work", "memory", "list").stdout
    assert (await runtime.submit_and_wait("first", Input("And now?"))).text == "It goes on."
    assert "Договор сохранён." in str(harness.model.requests[0].messages)


@pytest.mark.parametrize("format", range(1, FORMAT + 1))
def test_migrated_schema_equals_the_schema_of_a_new_store(tmp_path, format):
    restore_backup(FIXTURES / f"home-format-{format}.zip", tmp_path / "old")
    old, new = (Database(path).fetch_all(SCHEMA_QUERY) for path in (tmp_path / "old" / "state.db", tmp_path / "new.db"))
    assert old == new, "schema/ changed: add a migration or, before this format's release, run make_home.py"


def test_pairing_and_approval_buttons_of_format_2_still_apply(harness):
    """The rows were written by the gateway of 536f41f. Only the expiry times and the code's role differ."""
    runtime = harness.open_runtime()
    rows = {
        "paired:telegram:77": '{"id":"telegram:77","name":"","role":"member","at":1799474614.3766446,"guesses":0}',
        "strangers": "{}",
        f"invited:{hashlib.sha256(b'PBFKLS2NH7').hexdigest()}": '{"role":"guest","expires":1e11}',
        "offer:73b7f58ae27f72e95806": (
            '{"key":"default","address":"telegram:101","conversation":"20270109_060338_27137e8f",'
            '"actor":"telegram:101","expires":1e11,"values":["once","conversation","always","no"],'
            '"question":"ae5148278855e311","approval":true}'
        ),
    }
    for row in rows.items():
        runtime.db.execute("INSERT INTO named_values VALUES (?, ?)", row)
    pairing = PairingStore(runtime.values)
    assert pairing.get_role("telegram:77") == "member"
    assert pairing.redeem_code("telegram:88", "", "PBFKLS2NH7") == "guest"
    group, choice = ButtonStore(runtime.values).resolve_callback("73b7f58ae27f72e95806:2", "telegram:101")
    assert (group.home_key, group.question_nonce, choice) == ("default", "ae5148278855e311", "always")
    assert group.is_approval
