import json

from support.scripted import make_call
from talaria.core.events import Compacted
from talaria.evals.check_validation import validate_checks
from talaria.evals.replay import replay_conversation
from talaria.evals.suite import load_suite
from talaria.evals.task_generator import generate_task

TERMINAL_CALLS = [make_call("terminal", command=f"seq {n}000 {n}200 | tee -a ran") for n in range(1, 8)]


async def replay_with_config(harness, config=""):
    conversation_id = harness.conversation_id
    runtime = harness.open_runtime(config=config)
    last_seq = runtime.log.get_last_seq(conversation_id)
    result = await replay_conversation(runtime, conversation_id)
    assert (
        runtime.log.get_last_seq(conversation_id) == last_seq
        and not harness.model.requests
        and not harness.model.side_requests
    )
    harness.conversation_id = conversation_id
    return result


async def test_replay_reports_differences_without_side_effects(harness):
    harness.open_runtime(*TERMINAL_CALLS, "Done.")
    await harness.run_turn()
    await harness.run_turn("Thanks.")
    (harness.workspace / "ran").unlink()
    result = await replay_with_config(harness)
    assert (result.turns, result.requests, result.differences) == (2, 9, [])

    (harness.home.path / "SOUL.md").write_text("You are a pirate.")
    result = await replay_with_config(harness, "{context: {result_tokens: 100}, agent: {disabled_tools: [terminal]}}")
    first_by_part = {difference.part: difference for difference in reversed(result.differences)}
    assert first_by_part["prompt (system)"].detail.endswith("+You are a pirate.")
    assert "fewer" in first_by_part["tools"].detail and "no tool 'terminal'" in first_by_part["call"].detail
    assert first_by_part["messages"].step == 6 and "+terminal: [hidden" in first_by_part["messages"].detail

    result = await replay_with_config(harness, "agent: {max_steps: 3}")
    assert [difference.part for difference in result.differences] == ["prompt (system)", "ending"] and result.turns == 2
    assert "went on for 5 more steps; today it ends here" in result.differences[1].detail
    process = harness.run_cli("replay", harness.conversation_id, "--check", "--json")
    assert process.returncode == 1 and json.loads(process.stdout)["requests"] == 4
    assert not (harness.workspace / "ran").exists()


async def test_compacted_and_stopped_turns_replay_without_differences(harness):
    config = "{context: {result_tokens: 100, history_tokens: 500}, agent: {max_steps: 7}}"
    harness.open_runtime(*TERMINAL_CALLS, "word " * 500, config=config)
    for _ in range(4):
        await harness.run_turn()
    assert any(event.summary for event in harness.get_events(Compacted))
    assert (await replay_with_config(harness, config)).differences == []


async def test_generated_task_is_valid_and_contains_no_secret(harness):
    harness.home.env.write_text("SHOP_KEY=open-sesame-77\n")
    (harness.workspace / "заказы.csv").write_text("a,1\nb,open-sesame-77\n")
    (harness.workspace / "other.txt").write_text("Not named.")
    steps = (
        make_call("terminal", command="wc -l заказы.csv"),
        make_call("write_file", path="n.txt", content="2"),
        "There are 2.",
    )
    runtime = harness.open_runtime(*steps)
    await harness.run_turn("Count the orders, and save the number.")
    text = generate_task(runtime, harness.conversation_id)
    path = harness.workspace / "task.yaml"
    path.write_text(text)
    (case,) = load_suite(str(path)).cases
    assert (case.task.number, list(case.files), list(case.task.file)) == (2, ["заказы.csv"], ["n.txt"])
    assert "open-sesame" not in text and (await validate_checks(harness.home, case)).problems == []
