import json

import pytest

from support.evals import get_last_user_message
from support.scripted import get_latest_results, make_call
from support.skills import build_skill_text, write_skill
from talaria.core.errors import UsageError
from talaria.evals.skill_evaluation import SkillEvaluator
from talaria.evals.trial import EvalOptions
from talaria.skills.service import SkillService
from talaria.store.skills import SkillChange

CHECKS = "[{name: a, prompt: Green, answer: '80'}, {name: b, prompt: Black, answer: '95'}]"


def reply_from_skill(request):
    if results := get_latest_results(request):
        topic = get_last_user_message(request)[-5:]
        return next((line for line in results[0].splitlines() if line.startswith(topic)), "No.")
    return make_call("skill_view", name="tea") if "- tea" in request.system else "No idea."


def create_evaluator(harness, name="tea"):
    return SkillEvaluator(harness.runtime, name, EvalOptions(), model=harness.model)


async def test_skill_is_compared_with_and_without(harness):
    harness.open_runtime(reply_from_skill)
    skill = write_skill(harness.home.skills, "drinks/tea", body="Green: 80\nBlack: 95")
    with pytest.raises(UsageError, match=r"no check\.yaml"):
        create_evaluator(harness)
    (skill / "check.yaml").write_text(CHECKS)
    _, comparison = await create_evaluator(harness).evaluate_skill()
    assert (comparison.a.score, comparison.b.score, comparison.verdict) == ("0/2", "2/2", "noise")


async def test_pending_change_shows_its_evaluation_with_its_diff(harness):
    changes = SkillService.of(harness.open_runtime(reply_from_skill)).changes
    files = {"SKILL.md": build_skill_text("tea", "Brew tea.", "Green: 80").encode(), "check.yaml": CHECKS.encode()}
    change = changes.propose_change(SkillChange(name="tea", action="create", author="agent"), files)
    await create_evaluator(harness, str(change.id)).evaluate_skill()
    output = harness.run_cli("skills", "pending").stdout
    assert "Evaluation: 1/2 with, 0/2 without" in output and "+Green: 80" in output
    assert not (harness.home.skills / "tea").exists()


@pytest.mark.parametrize(
    ("rewrite", "is_proposed"), [("Green: 80\nBlack: 95", True), ("Green: 80", False), ("Hot.", False)]
)
async def test_rewrite_is_proposed_only_if_it_wins_on_held_out_tasks(harness, rewrite, is_proposed):
    harness.open_runtime(reply_from_skill, side=json.dumps({"description": "Brew tea well.", "instructions": rewrite}))
    skill = write_skill(harness.home.skills, "tea", body="Boil it.", extra="license: MIT\n")
    (skill / "check.yaml").write_text(CHECKS)
    result = await create_evaluator(harness).improve_skill(1)
    (rewrite_prompt,) = map(get_last_user_message, harness.model.side_requests)
    assert (
        "Green" in rewrite_prompt and "Black" not in rewrite_prompt and "Boil it." in (skill / "SKILL.md").read_text()
    )
    changes = SkillService.of(harness.runtime).changes
    assert len(changes.list_pending()) == is_proposed
    if is_proposed:
        assert result.change.evaluation.startswith("Held-out tasks: 1/1 rewritten, 0/1 as it is")
        await changes.approve_change("tea")
        text = (skill / "SKILL.md").read_text()
        assert "MIT" in text and rewrite in text
        assert (skill / "check.yaml").read_text() == CHECKS
