import json
import socket

import pytest

from support.scripted import make_call
from talaria.config.sections.terminal import TerminalSettings
from talaria.sandbox import detection
from talaria.skills.service import SkillService

needs_sandbox = pytest.mark.skipif(not detection.select_mechanism(TerminalSettings()), reason="no sandbox works here")
MANIFEST = """name: stock
version: 1.10
description: Count stock.
inputs:
  shop: {type: string}
  times: {type: integer, default: 1}
outputs:
  count: {type: integer}
"""
CODE = """import os, socket, time
from talaria_skill import SkillError

def check(shop, times):
    return {"shop": ["north", "south"]}

def run(shop, times):
    print("noise")
    %s
    return {"count": 7 * times}
"""


async def run_code_skill(harness, line="pass", manifest_extra="", allow=(), root=None, **arguments):
    directory = (root or harness.home.skills) / "stock"
    directory.mkdir(parents=True, exist_ok=True)
    (directory / "manifest.yaml").write_text(MANIFEST + manifest_extra)
    (directory / "skill.py").write_text(CODE % line)
    run_call = make_call("skill_run", name="stock", arguments={"shop": "north"} | arguments)
    harness.open_runtime(make_call("skill_view", name="stock"), run_call, "Ok.")
    await harness.run_turn(allow=allow)
    return harness.model.results[1]


async def test_inputs_and_outputs_are_typed(harness):
    assert await run_code_skill(harness, times="3") == '{"count":21}'
    assert '"shop":{"type":"string"}' in harness.model.results[0]
    assert "skill_run" in [spec.name for spec in harness.model.requests[1].tools]


@pytest.mark.parametrize(
    ("line", "arguments", "code", "expected_message"),
    [
        ("pass", {"shop": "west"}, "invalid_argument", "'west' is not valid; these exist: north, south"),
        ("pass", {"times": "many"}, "invalid_argument", "Expected `int`"),
        ("pass", {"tims": 1}, "invalid_argument", "Did you mean 'times'"),
        ("return {'count': 'x'}", {}, "bad_output", "count"),
        ("1 / 0", {}, "crash", "skill.py, line 9"),
        ("os._exit(4)", {}, "crash", "status 4"),
    ],
)
async def test_failures_are_structured(harness, line, arguments, code, expected_message):
    failure = json.loads(await run_code_skill(harness, line, **arguments))
    assert failure["error"] == code
    assert expected_message in failure["message"]


async def test_rate_limit_error_includes_retry_after(harness):
    limited = await run_code_skill(harness, "raise SkillError('rate_limit', 'Slow down', retry_after=30)")
    assert json.loads(limited) == {"error": "rate_limit", "message": "Slow down", "retry_after": 30}


async def test_skill_is_stopped_at_its_timeout(harness):
    assert json.loads(await run_code_skill(harness, "time.sleep(60)", "timeout: 0.3"))["error"] == "timeout"


@needs_sandbox
async def test_skill_writes_only_to_declared_paths(harness):
    permissions = "permissions: {write: [out]}"
    assert "count" not in await run_code_skill(harness, "open('a.txt', 'w')")
    assert "count" in await run_code_skill(harness, "open('out/a.txt', 'w')", permissions)
    assert "count" not in await run_code_skill(harness, "open('a.txt', 'w')", permissions)
    assert sorted(path.name for path in harness.workspace.rglob("*")) == ["a.txt", "out"]
    assert (harness.workspace / "out/a.txt").exists()


@needs_sandbox
async def test_secrets_and_network_require_the_manifest_and_a_grant(harness):
    harness.home.env.write_text("SHOP_KEY=1234567890\n")
    count_line = "return {'count': len(os.environ.get('SHOP_KEY', ''))}"
    assert await run_code_skill(harness, count_line, allow=["secret:SHOP_KEY"]) == '{"count":0}'
    assert "Refused" in await run_code_skill(harness, count_line, "secrets: [SHOP_KEY]")
    assert await run_code_skill(harness, count_line, "secrets: [SHOP_KEY]", ["secret:SHOP_KEY"]) == '{"count":10}'
    with socket.create_server(("127.0.0.1", 0)) as server:
        connect = f"socket.create_connection({server.getsockname()}, 2)"
        assert "count" not in await run_code_skill(harness, connect, allow=["network"])
        output = await run_code_skill(harness, connect, "permissions: {network: true}", ["network"])
    assert output.startswith("<untrusted") and '{"count":7}' in output


async def test_untrusted_project_skill_does_not_run_without_approval(harness):
    assert "Refused" in await run_code_skill(harness, root=harness.workspace / ".agents/skills")


async def test_misspelled_permission_makes_the_skill_unusable(harness):
    assert "Did you mean 'network'" in await run_code_skill(harness, manifest_extra="permissions: {netwrk: true}")


async def test_integer_for_a_string_and_json_encoded_arguments_are_coerced(harness):
    assert "'2024' is not valid; these exist" in await run_code_skill(harness, shop=2024)
    harness.model.set_script(make_call("skill_run", name="stock", arguments='{"shop": "north"}'), "Ok.")
    await harness.run_turn()
    assert harness.model.results[-1] == '{"count":7}'


async def test_skill_requires_its_module_and_takes_its_name_from_the_manifest(harness):
    directory = harness.home.skills / "v2"
    directory.mkdir(parents=True)
    (directory / "manifest.yaml").write_text(MANIFEST)
    (directory / "SKILL.md").write_text("Ask for the shop first.")
    library = SkillService.of(harness.open_runtime()).library
    assert "skill.py, is missing" in library.list_skills()[0].error
    (directory / "skill.py").touch()
    assert library.get("stock").description == "Count stock."


async def test_project_skill_loses_trust_when_its_code_changes(harness):
    root = harness.workspace / ".agents/skills"
    await run_code_skill(harness, root=root)
    library = SkillService.of(harness.runtime).library
    library.trust_project(harness.workspace)
    assert library.get("stock", harness.workspace).trusted
    (root / "stock/skill.py").write_text(CODE % "print('pulled')")
    assert not library.get("stock", harness.workspace).trusted
