"""Harbor's validator and the adapter run only if TALARIA_HARBOR_PYTHON names a Python with Harbor and Talaria."""

import asyncio
import json
import os
import subprocess
from pathlib import Path

import pytest

from support import provider as fake
from support.scripted import make_call
from talaria.core.errors import ModelError
from talaria.core.events import Image, Reply, Usage

HARBOR_PYTHON = os.environ.get("TALARIA_HARBOR_PYTHON")
SECRET = "open-sesame-7788"


def validate_with_harbor(path):
    if HARBOR_PYTHON:
        argv = [HARBOR_PYTHON, "-m", "harbor.utils.trajectory_validator", str(path)]
        result = subprocess.run(argv, capture_output=True, text=True, timeout=120)
        assert result.returncode == 0, result.stdout + result.stderr


def export_trajectory(harness):
    directory = harness.workspace / "export"
    directory.mkdir()
    result = harness.run_cli("sessions", "export", "--format", "atif", str(directory))
    assert result.returncode == 0, result.stderr
    (path,) = directory.glob("*.json")
    validate_with_harbor(path)
    return json.loads(path.read_text())


async def test_export_has_calls_reasoning_metrics_and_images_but_no_secret(harness):
    usage = Usage(input=100, cache_read=50, output=10, cost=0.25)
    call = make_call("read_file", path="a.txt", limit=None)
    harness.open_runtime(Reply(calls=(call,), reasoning="Look first.", usage=usage), Reply("Read.", usage=usage))
    (harness.workspace / "a.txt").write_text(SECRET)
    await harness.run_turn(images=(Image("image/png", b"pixels"),))
    harness.home.env.write_text(f"LATE_API_KEY={SECRET}\n")
    trajectory = export_trajectory(harness)
    steps = {step["source"]: step for step in reversed(trajectory["steps"])}
    (tool_call,) = steps["agent"]["tool_calls"]
    (result,) = steps["agent"]["observation"]["results"]
    assert tool_call["arguments"] == {"path": "a.txt"}
    assert (result["source_call_id"], steps["agent"]["reasoning_content"]) == (tool_call["tool_call_id"], "Look first.")
    assert "LATE_API_KEY" in result["content"]
    assert SECRET not in json.dumps(trajectory)
    assert (harness.workspace / "export" / steps["user"]["message"][1]["source"]["path"]).read_bytes() == b"pixels"
    totals = trajectory["final_metrics"]
    assert (totals["total_prompt_tokens"], totals["total_cached_tokens"], totals["total_cost_usd"]) == (300, 100, 0.5)


async def test_failed_turn_is_exported_with_its_reason(harness):
    harness.open_runtime(ModelError("auth", "Invalid key."))
    await harness.run_turn()
    trajectory = export_trajectory(harness)
    assert trajectory["extra"]["status"] == "failed"
    assert "Invalid key." in trajectory["steps"][-1]["message"]


async def test_interrupted_turn_is_exported(harness):
    async def stop_turn(request):
        runtime.stop_turn(request.conversation)
        await asyncio.Event().wait()

    runtime = harness.open_runtime(make_call("search_files", pattern="x"), stop_turn)
    await harness.run_turn()
    trajectory = export_trajectory(harness)
    assert (trajectory["extra"]["status"], trajectory["steps"][-1]["source"]) == ("interrupted", "system")


async def test_summary_is_a_context_management_step(harness):
    harness.open_runtime("word " * 2000)
    for _ in range(4):
        await harness.run_turn()
    await harness.run_slash_command("/compact")
    steps = export_trajectory(harness)["steps"]
    (step,) = (step for step in steps if "context_management" in step.get("extra", {}))
    assert step["extra"]["context_management"] == {"type": "compaction", "boundary": "replace"}
    assert "Summary of the earlier work." in step["observation"]["results"][0]["content"]


async def test_subagent_is_embedded_linked_and_counted_once(harness):
    harness.open_runtime(make_call("delegate_task", goal="Count."), "Three.", "It is three.")
    await harness.run_turn()
    trajectory = export_trajectory(harness)
    (child,) = trajectory["subagent_trajectories"]
    (result,) = (result for step in trajectory["steps"] for result in step.get("observation", {}).get("results", ()))
    assert result["subagent_trajectory_ref"] == [{"trajectory_id": child["trajectory_id"]}]
    assert child["steps"][-1]["message"] == "Three."
    assert [item["final_metrics"]["total_completion_tokens"] for item in (trajectory, child)] == [60, 20]


@pytest.mark.skipif(not HARBOR_PYTHON, reason="TALARIA_HARBOR_PYTHON is not set")
@pytest.mark.timeout(600)
def test_harbor_installs_and_runs_the_agent_and_gets_a_trajectory_after_a_timeout(tmp_path):
    def run_trial(command, timeout, **arguments):
        call = fake.Call("terminal", json.dumps({"command": command, **arguments}))
        provider.script = lambda request: fake.Reply("Done.") if request.results else fake.Reply(calls=[call])
        argv = [HARBOR_PYTHON, "-P", str(Path(fake.__file__).with_name("harbor_trial.py")), str(tmp_path), str(timeout)]
        environ = os.environ | {"CUSTOM_BASE_URL": provider.base_url}
        result = subprocess.run(argv, input="--it's {a} $task", env=environ, capture_output=True, text=True)
        assert result.returncode == 0, result.stderr
        validate_with_harbor(tmp_path / "agent" / "trajectory.json")
        return json.loads(result.stdout), json.loads((tmp_path / "agent" / "trajectory.json").read_text())

    with fake.FakeProvider() as provider:
        context, trajectory = run_trial(f"echo yes > inside.txt; echo yes > {tmp_path}/outside.txt", 120)
        assert (tmp_path / "app" / "inside.txt").read_text() == (tmp_path / "outside.txt").read_text() == "yes\n"
        assert "--it's {a} $task" in [step["message"] for step in trajectory["steps"]]
        assert context["n_input_tokens"] > context["n_output_tokens"] > 0
        assert context["cost_usd"] == pytest.approx((context["n_input_tokens"] + 2 * context["n_output_tokens"]) / 1e6)
        service = "for _ in $(seq 600); do [ -e request ] && exec touch response; sleep 0.1; done"
        run_trial(service, 120, background=True, needs=["keep"])
        (tmp_path / "app" / "request").touch()
        wait_command = "until [ -e response ]; do sleep 0.1; done"
        subprocess.run(["sh", "-c", wait_command], cwd=tmp_path / "app", timeout=20, check=True)
        context, trajectory = run_trial("sleep 100", 20)
        assert (trajectory["extra"]["status"], context["n_input_tokens"] > 0) == ("interrupted", True)
        provider.shutdown()
