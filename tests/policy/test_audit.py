import csv
import io
import json
import time

import pytest

from support.fake_services import create_fake_tools, run_attended_turn
from support.scripted import make_call
from talaria.core.errors import TalariaError
from talaria.core.events import Actor
from talaria.core.tools import tool
from talaria.store.audit import AuditFilter, AuditLog


@tool
async def relay(ctx) -> str:
    """Make two calls."""
    await ctx.use("act", {"kind": "write", "target": str(ctx.workspace / "a")})
    await ctx.use("act", {"kind": "tool", "target": "x"})
    return "relayed"


@pytest.fixture
async def audit_log(harness):
    steps = [make_call("act", kind="tool", target=name) for name in ("да", "no")]
    forbidden_read = make_call("read_file", path=str(harness.home.env))
    harness.open_runtime(
        *steps,
        forbidden_read,
        make_call("relay"),
        make_call("=cmd()", text="x" * 9_000),
        "Done.",
        tools=[*create_fake_tools([]), relay],
    )
    await run_attended_turn(harness, "once", "no", actor=Actor("telegram:1"))
    return AuditLog(harness.runtime.db)


async def test_entries_survive_conversation_deletion(harness, audit_log):
    harness.runtime.conversations.delete(harness.conversation_id)
    entries = json.loads(harness.run_cli("audit", "--json").stdout)
    assert [(entry["tool"], entry["outcome"], entry["approved_by"]) for entry in entries] == [
        ("act", "ok", "owner (once)"),
        ("act", "declined", ""),
        ("read_file", "refused", ""),
        ("act", "ok", ""),
        ("act", "refused", ""),
        ("relay", "ok", ""),
        ("=cmd()", "invalid", ""),
    ]
    assert {entry["actor"] for entry in entries} == {"telegram:1"}
    assert entries[0]["arguments"] == {"kind": "tool", "target": "да"}
    assert "sha256" in entries[-1]["arguments"]["text"]
    assert harness.run_cli("audit", "verify").returncode == 0


async def test_entries_are_filtered(harness, audit_log):
    matching_filter = AuditFilter(tool="act", outcome="ok", text="да", conversation=harness.conversation_id[:6])
    assert len(list(audit_log.iter_entries(matching_filter))) == 1
    assert list(audit_log.iter_entries(AuditFilter(since=time.time()))) == []
    assert list(audit_log.iter_entries(AuditFilter(actor="owner"))) == []


async def test_csv_export_escapes_formulas_and_validates_since(harness, audit_log):
    rows = list(csv.DictReader(io.StringIO(harness.run_cli("audit", "--csv", "--since", "1h", "-n", 2).stdout)))
    assert [row["tool"] for row in rows] == ["relay", "'=cmd()"]
    assert harness.run_cli("audit", "--since", "soon").returncode == 2


@pytest.mark.parametrize(
    ("sql", "message"),
    [
        ("UPDATE audit SET approved_by = 'x' WHERE id = 3", "entry 3 was changed"),
        ("DELETE FROM audit WHERE id = 3", "entry 3 is missing"),
        ("DELETE FROM audit WHERE id = 1", "entry 1 is missing"),
        ("DELETE FROM audit WHERE id > 5", "from 6 on are missing"),
        ("DELETE FROM audit WHERE id > 5; UPDATE sqlite_sequence SET seq = 5 WHERE name = 'audit'", "cut short"),
    ],
)
async def test_verify_detects_tampering(harness, audit_log, sql, message):
    _, head = audit_log.verify_chain()
    harness.runtime.db.execute(sql)
    with pytest.raises(TalariaError, match=message):
        audit_log.verify_chain(head)


async def test_call_with_json_invalidated_by_masking_is_recorded(harness):
    harness.home.env.write_text("PIN=73519264\n")
    harness.open_runtime(make_call("read_file", path="a", offset=73519264), "Done.")
    assert (await harness.run_turn()).ok
    (entry,) = AuditLog(harness.runtime.db).iter_entries(AuditFilter())
    assert "[secret:PIN]" in entry.arguments


async def test_pruned_chain_still_verifies(harness, audit_log):
    count, head = audit_log.verify_chain()
    assert audit_log.prune_entries(list(audit_log.iter_entries(AuditFilter(steps=True)))[4].at, Actor()) == 4
    assert audit_log.verify_chain(head)[0] == count - 3
    audit_log.prune_entries(time.time() + 1, Actor())
    assert audit_log.verify_chain()[0] == 1
