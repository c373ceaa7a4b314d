import json

from support.provider import MODEL, Call, FakeProvider, Reply
from support.shell import count_processes, make_unique_sleep_command, requires_sandbox


@requires_sandbox
def test_oneshot_stops_background_command_and_leaves_kept_process(harness):
    background_command, kept_command = make_unique_sleep_command(), make_unique_sleep_command()
    calls = [
        Call("terminal", json.dumps({"command": f"nohup {background_command} &"})),
        Call("terminal", json.dumps({"command": kept_command, "needs": ["keep"]})),
    ]
    replies = [Reply(calls=calls)]
    server = FakeProvider()
    server.script = lambda _: replies.pop() if replies else Reply("Done.")
    harness.home.config.write_text(f"model: {{provider: custom, name: {MODEL}, base_url: '{server.base_url}'}}\n")
    try:
        result = harness.run_cli("-z", "Start the worker and leave it running")
        assert result.stderr == f"talaria: stopped at exit: nohup {background_command} &\n"
        assert (count_processes(background_command), count_processes(kept_command)) == (0, 1)
    finally:
        stop_result = harness.run_cli("processes", "stop", "k1")
        server.shutdown()
        server.server_close()
    assert "stopped: on request" in stop_result.stdout
    assert count_processes(kept_command) == 0
