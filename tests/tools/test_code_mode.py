"""The `execute_code` tool."""

import pytest

from support.scripted import make_call
from talaria.core.events import Rights, ToolFinished, ToolStarted
from talaria.core.result_limits import MAX_OUTPUT_CHARS
from talaria.core.tools import Result, tool


@tool(read_only=True)
def record(number: int) -> Result:
    """A long outside text."""
    return Result(f"{number} " + "я" * 20_000, untrusted="a database")


async def run_script(harness, code, config=None, rights=None, **arguments):
    harness.open_runtime(make_call("execute_code", code=code, **arguments), "Done.", tools=[record], config=config)
    await harness.run_turn(rights=rights or Rights())
    return harness.model.results[0]


async def test_fifty_calls_produce_one_small_untrusted_result(harness):
    text = await run_script(
        harness, "from talaria_tools import record\nprint(sum(record(n).count('я') for n in range(50)))"
    )
    assert text == '<untrusted source="a database">\n1000000\n[calls: record ×50]\n</untrusted>'
    assert sum(bool(event.nested) for event in harness.get_events(ToolStarted)) == 50


async def test_each_call_is_policy_checked_and_caught_failures_are_reported(harness):
    code = """
for name, arguments in [
    ("terminal", {"command": "touch a"}),
    ("write_file", {"path": "~/outside", "content": "x"}),
    ("delegate_task", {"goal": "x"}),
    ("nope", {}),
]:
    try:
        getattr(tools, name)(**arguments)
    except ToolError as error:
        print(name, "no")
tools.write_file("b", content="x")
"""
    text = await run_script(harness, code, "approvals: {deny: ['run:touch']}")
    assert text.count(" no\n") == 4 and "4 failed]" in text
    assert [path.name for path in harness.workspace.iterdir()] == ["b"] and not (harness.user_home / "outside").exists()


async def test_untrusted_result_restricts_later_calls_of_the_script(harness):
    text = await run_script(harness, "tools.record(1)\ntools.terminal(command='true', needs=['network'])")
    assert "untrusted content (a database)" in text


@pytest.mark.parametrize(
    ("code", "rights"),
    [("open('../.talaria/config.yaml').read()", None), ("open('a', 'w')", Rights(read_only=True))],
)
async def test_script_runs_in_the_sandbox(harness, code, rights):
    assert "Error: [Errno" in await run_script(harness, code, "timezone: UTC", rights)


@pytest.mark.parametrize(
    ("code", "expected_parts"),
    [
        ("print('so far')\n1 / 0", ("so far", 'File "<script>", line 2', "ZeroDivisionError")),
        ("def f(:", ("SyntaxError",)),
        ("input()", ("EOFError",)),
        ("import os; os.system('echo child'); os._exit(3)", ("child", "exit code 3")),
    ],
)
async def test_failure_includes_the_output_so_far(harness, code, expected_parts):
    text = await run_script(harness, code)
    assert all(part in text for part in expected_parts) and "harness" not in text
    assert harness.get_events(ToolFinished)[-1].error


async def test_time_and_output_are_limited(harness):
    text = await run_script(harness, "print('x' * 10**7)\nwhile True: pass", timeout=1.5)
    assert "stopped after 1.5 s" in text and len(text) <= MAX_OUTPUT_CHARS


async def test_concurrent_threads_get_their_own_results(harness):
    code = """
from concurrent.futures import ThreadPoolExecutor
print(list(ThreadPoolExecutor(4).map(lambda n: int(tools.record(n).split()[0]), range(8))))
"""
    assert "[0, 1, 2, 3, 4, 5, 6, 7]" in await run_script(harness, code)
