"""An edit of a fact or a knowledge page changes only the fields that it specifies."""

from datetime import date

from support.api_server import run_api_server
from support.scripted import make_call
from talaria.memory.service import MemoryService
from talaria.store.facts import FactSource


async def test_rest_edit_changes_only_the_target_and_undo_restores_it(harness):
    async with run_api_server(harness) as server:
        fact = await server.request_json("POST /api/memory", {"text": "Likes tea"})
        moved = await server.request_json(
            "POST /api/memory", {"text": "Likes tea", "target": "user", "replaces": fact["id"]}
        )
        assert moved["changes"] == [{"field": "target", "before": "memory", "after": "user"}]
        files = [harness.home.path / "memories" / name for name in ("MEMORY.md", "USER.md")]
        assert [path.read_text() for path in files] == ["", "Likes tea"]
        MemoryService.of(server.runtime).get_fact_manager().undo_change()
        assert [path.read_text() for path in files] == ["Likes tea", ""]


async def test_correction_keeps_target_and_source_link(harness):
    async with run_api_server(harness) as server:
        origin = FactSource("cli", conversation=server.runtime.create_conversation("cli").id, seq=3)
        fact = MemoryService.of(server.runtime).get_fact_manager().add("Likes tea", "user", origin).fact
        corrected = await server.request_json("POST /api/memory", {"text": "Likes green tea", "replaces": fact.id})
        assert corrected["changes"] == [{"field": "text", "before": "Likes tea", "after": "Likes green tea"}]
        assert (corrected["origin"]["conversation"], corrected["origin"]["seq"]) == (origin.conversation, 3)
        repeated = await server.request_json(
            "POST /api/memory", {"text": "Likes green tea", "replaces": corrected["id"]}
        )
        assert repeated["changes"] == []


async def test_tool_reports_each_changed_field(harness):
    arguments = {"action": "replace", "old_text": "tea", "content": "Likes tea"}
    harness.open_runtime(
        make_call("memory", **arguments, target=""), make_call("memory", **arguments, target="user"), "Done."
    )
    fact_manager = MemoryService.of(harness.runtime).get_fact_manager()
    before = fact_manager.add("Likes tea").fact
    await harness.run_turn()
    assert harness.model.results == ["Nothing changed in fact #1.", "Saved as fact #2.\n- target: memory → user"]
    assert [(fact.target, fact.origin) for fact in fact_manager.list_facts()] == [("user", before.origin)]


def test_cli_moves_a_fact_and_rejects_blank_values(harness):
    harness.run_cli("memory", "add", "Likes tea")
    assert harness.run_cli("memory", "add", "--replace", "", "Likes coffee").returncode == 2
    assert harness.run_cli("memory", "add", "--replace", "1", "--target", "user", "").returncode == 2
    moved = harness.run_cli("memory", "add", "--replace", "1", "--target", "user")
    assert moved.stdout == "Saved as fact 2.\n- target: memory → user\n"


async def test_knowledge_write_ignores_placeholders(harness):
    placeholders = {"slug": "anna", "truth": "", "event": " ", "source": "", "title": "", "type": ""}
    same_truth = make_call("knowledge_write", **placeholders | {"truth": "A baker."})
    harness.open_runtime(same_truth, make_call("knowledge_write", **placeholders | {"event": "Moved"}), "Done.")
    knowledge = MemoryService.of(harness.runtime).knowledge
    _, before = knowledge.write_page("anna", truth="A baker.", source="test", day=date(2027, 1, 1), type="person")
    await harness.run_turn(allow=["consent"])
    after = knowledge.read_page("anna")
    assert harness.model.results[0] == "Nothing changed in the page anna."
    assert "- timeline: " in harness.model.results[1] and "- truth: " not in harness.model.results[1]
    assert (after.head, after.truth, after.timeline.count("\n")) == (before.head, before.truth, 1)
