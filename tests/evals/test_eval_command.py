import json
import signal
import subprocess
import sys
import threading

import pytest

from support.provider import Call, FakeProvider, Reply

SUITE = "".join(f"- {{name: t{n}, prompt: 'Task {n}', answer: right, files: {{a.txt: x}}}}\n" for n in range(6))


@pytest.fixture
def provider(harness):
    (harness.workspace / "suite.yaml").write_text(SUITE)
    with FakeProvider() as provider:
        harness.home.config.write_text(
            f"model: {{provider: custom, name: good, base_url: '{provider.base_url}', context_length: 9000}}"
        )
        yield provider
        provider.shutdown()


@pytest.mark.parametrize(("signal_number", "status"), [(signal.SIGKILL, -9), (signal.SIGINT, 130)])
def test_interrupted_evaluation_resumes_without_repeating_finished_trials(
    harness, provider, tmp_path, signal_number, status
):
    fourth_request_started = threading.Event()
    process_ended = threading.Event()
    tasks = []

    def reply_to_request(request):
        tasks.append(int(request.text("user")[-1]))
        if len(tasks) == 4:
            fourth_request_started.set()
            process_ended.wait(60)
        return Reply("right")

    provider.script = reply_to_request
    argv = [sys.executable, "-m", "talaria", "eval", "run", "suite.yaml"]
    environ = {"TMPDIR": str(tmp_path)}
    with subprocess.Popen(argv, env=harness.environ | environ, cwd=harness.workspace) as child:
        assert fourth_request_started.wait(60)
        assert "Another process" in harness.run_cli("eval", "run", "suite.yaml", "--resume").stderr
        child.send_signal(signal_number)
    process_ended.set()
    result = harness.run_cli("eval", "run", "suite.yaml", "--resume", "--json")
    assert (child.returncode, result.returncode, tasks) == (status, 0, [0, 1, 2, 3, 3, 4, 5])
    assert [trial["task"] for trial in json.loads(result.stdout)["cells"]] == [f"t{n}" for n in range(6)]


def test_two_model_evaluation_is_reported_compared_and_exported(harness, provider):
    def reply_to_request(request):
        if request.body["model"] == "bad":
            return Reply("<script>alert(1)</script>\x1b[2J")
        return (
            Reply("right: open-sesame-77") if request.results else Reply(calls=[Call("read_file", '{"path":"a.txt"}')])
        )

    provider.script = reply_to_request
    result = harness.run_cli("eval", "run", "suite.yaml", "-m", "good", "-m", "bad", "--out", "out")
    assert result.returncode == 0 and "6/6 100%  61%-100%" in result.stdout and "early stop 6" in result.stdout
    results = (harness.workspace / "out/results.jsonl").read_bytes()
    assert harness.run_cli("eval", "note", "t1", "Really <b>fine</b>", "out@bad").returncode == 0
    assert (harness.workspace / "out/results.jsonl").read_bytes() == results
    page = (harness.workspace / "out/report.html").read_text()
    assert (
        "<script" not in page and "&lt;b&gt;fine" in page and page.count('href="#run') == page.count("<article") == 12
    )
    trace_output = harness.run_cli("eval", "show", "t1", "out").stdout
    assert "\x1b" not in trace_output and "call  read_file" in trace_output

    worse = harness.run_cli("eval", "compare", "out@good", "out@2")
    same = harness.run_cli("eval", "compare", "out@1", "out@1")
    assert (
        worse.returncode == 1 and "bad is worse than good (better on 0 tasks, worse on 6, p = 0.0312)" in worse.stdout
    )
    assert same.returncode == 0 and "cannot be told from noise" in same.stdout
    assert harness.run_cli("eval", "compare", "out", "out").returncode == 2

    harness.home.env.write_text("DOOR_KEY=open-sesame-77\n")
    chats, pairs, planner_pairs = (
        [json.loads(line) for line in harness.run_cli("eval", "export", "out", *flags).stdout.splitlines()]
        for flags in ([], ["--pairs"], ["--planner", "--pairs"])
    )
    assert (len(chats), len(pairs), len(planner_pairs)) == (6, 6, 6)
    assert [message["role"] for message in chats[0]["messages"]] == ["system", "user", "assistant", "tool", "assistant"]
    assert chats[0]["messages"][-1]["content"] == "right: [secret:DOOR_KEY]"
    assert chats[0]["tools"] == next(request.body["tools"] for request in provider.requests if request.is_turn)
    assert pairs[0]["prompt"] + pairs[0]["chosen"] == chats[0]["messages"] and len(pairs[0]["rejected"]) == 1
    assert planner_pairs[0]["prompt"][-1]["content"].endswith("Task 0")
    assert json.loads(planner_pairs[0]["chosen"][0]["content"])["tool"] == "read_file"
