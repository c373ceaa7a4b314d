from datetime import date

import pytest

from support.scripted import make_call
from talaria.core.errors import UsageError
from talaria.core.events import Answered
from talaria.memory.knowledge import KnowledgeBase, KnowledgePage

FRONT_MATTER = "---\ntype: person\ntitle: Anna\ntags: [work]\n---"
TIMELINE_ENTRY = "- **2026-01-05** | Joined [Source: mail]"
ANNA_TRUTH = "Leads [[projects/site|the site]].\n\n---\n\nLikes tea."
ANNA_PAGE = f"{FRONT_MATTER}\n\n{ANNA_TRUTH}\n\n<!-- timeline -->\n\n{TIMELINE_ENTRY}\n"


@pytest.fixture
def knowledge(harness):
    for slug, text in {"people/anna": ANNA_PAGE, "projects/site": "Runs on nginx. Ask people/anna."}.items():
        path = harness.home.path / f"knowledge/{slug}.md"
        path.parent.mkdir(parents=True)
        path.write_text(text, "utf-8-sig", newline="\r\n")
    return KnowledgeBase(harness.home.path / "knowledge")


def test_horizontal_rule_is_a_divider_only_before_a_timeline_heading():
    assert KnowledgePage.from_text("a", ANNA_PAGE).timeline == TIMELINE_ENTRY
    assert str(KnowledgePage.from_text("a", ANNA_PAGE)) == ANNA_PAGE
    page = KnowledgePage.from_text("a", f"Now.\n\n---\n\n## History\n{TIMELINE_ENTRY}")
    assert (page.truth, page.timeline) == ("Now.", f"## History\n{TIMELINE_ENTRY}")


async def test_pages_are_read_on_demand_with_their_links(harness, knowledge):
    harness.open_runtime(
        [make_call("knowledge_read", slug="[[People/Anna]]"), make_call("knowledge_read", query="nginx")], "OK."
    )
    await harness.run_turn("hi")
    system = harness.model.requests[0].system
    (page, hits) = harness.model.results
    assert "live system, then the repository, then knowledge pages, then memory" in system
    assert "Likes tea" not in system
    assert all(text in page for text in ("Likes tea", "Links to: projects/site", "Linked from: projects/site"))
    assert hits.startswith("[projects/site]")


async def test_write_requires_consent_and_appends_to_the_timeline(harness, knowledge):
    runtime = harness.open_runtime(
        make_call("knowledge_write", slug="people/anna", truth="Has left.", event="Left"), "OK."
    )
    await harness.run_turn(allow=["all"])
    assert str(knowledge.read_page("people/anna")) == ANNA_PAGE
    harness.model.requests.clear()
    asked = await harness.run_until_question()
    assert "Has left." in asked.text
    runtime.submit_answer(harness.conversation_id, Answered(asked.nonce))
    await harness.run_turn("Thanks", queued=True)
    page = knowledge.read_page("people/anna")
    assert (page.head, page.truth) == (FRONT_MATTER, "Has left.")
    assert page.timeline.startswith(f"{TIMELINE_ENTRY}\n- **")
    assert page.timeline.endswith(f"| Left [Source: conversation {harness.conversation_id}]")


@pytest.mark.parametrize("slug", ["../SOUL", "/tmp/x", "a/../../b", "", "out/page"])
async def test_slug_cannot_escape_the_directory(harness, knowledge, slug):
    (knowledge.directory / "out").symlink_to(harness.workspace)
    with pytest.raises(UsageError, match="slug"):
        knowledge.write_page(slug, truth="x", source="test", day=date(2027, 1, 1))


@pytest.mark.parametrize("heading", ["## Timeline", "# Хронология", "---\n\n### 时间线"])
async def test_timeline_under_a_plain_heading_survives_a_rewrite(knowledge, heading):
    (knowledge.directory / "shop.md").write_text(f"Open daily.\n\n{heading}\n{TIMELINE_ENTRY}\n")
    knowledge.write_page("shop", truth="Closed.", source="test", day=date(2027, 1, 1))
    assert knowledge.read_page("shop").truth == "Closed."
    assert TIMELINE_ENTRY in knowledge.read_page("shop").timeline


async def test_basenames_and_markdown_links_resolve_to_a_page(knowledge):
    (knowledge.directory / "people/Борис Орлов.md").write_text("Helps with the [[Site]].")
    (knowledge.directory / "projects/shop.md").write_text("Ask [him](../people/Борис%20Орлов.md).")
    assert knowledge.read_page("anna") == knowledge.read_page("knowledge/people/anna.md")
    assert knowledge.find_backlinks("projects/site") == ["people/anna", "people/Борис Орлов"]
    assert knowledge.find_backlinks("people/Борис Орлов") == ["projects/shop"]


@pytest.mark.parametrize(
    ("slug", "truth", "expected_error"), [("anna", "x", "people/anna"), ("../a", "x", "slug"), ("a", "", "Give")]
)
async def test_invalid_write_fails_without_asking_for_consent(harness, knowledge, slug, truth, expected_error):
    harness.open_runtime(make_call("knowledge_write", slug=slug, truth=truth), "OK.")
    await harness.run_turn()
    assert expected_error in harness.model.results[0]
    assert "Refused" not in harness.model.results[0]
