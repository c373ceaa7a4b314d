"""Approval questions, answers, rules, roles and modes, tested with real turns and the real sandbox."""

import io
import json
import shlex
import sys
import zipfile

import pytest
from hypothesis import given
from hypothesis import strategies as st

from support import provider
from support.fake_services import create_fake_tools, create_git_project, run_attended_turn, run_git
from support.git_server import GitServer
from support.scripted import make_call
from talaria.config.permission_rules import PermissionRule, parse_rule, validate_allow_rules
from talaria.core.errors import NotFoundError, UsageError
from talaria.core.events import Actor, Answered, Input, Need, Rights, ToolFinished
from talaria.core.tools import Effects, Result, tool
from talaria.policy.rule_matcher import need_to_rule, rule_to_need

MEMBER = Actor("telegram:2", "member")
GUEST = Actor("telegram:3", "guest")


def make_shell_call(command, **arguments):
    return make_call("terminal", command=command, **arguments)


def make_need_call(kind, target=""):
    return make_call("act", kind=kind, target=target)


def get_call_errors(harness):
    return [result.error for result in harness.get_events(ToolFinished)]


async def run_calls(harness, *calls, config="", **fields):
    harness.open_runtime(*calls, "Done.", config=config, tools=create_fake_tools([]))
    await harness.run_turn(**fields)
    return get_call_errors(harness)


def run_cli_prompt(harness, calls, *flags):
    with provider.FakeProvider() as server:

        def get_reply(request):
            result_count = sum(message["role"] == "tool" for message in request.messages)
            return (
                provider.Reply("Done.")
                if result_count == len(calls)
                else provider.Reply(calls=[provider.Call(calls[result_count].name, calls[result_count].arguments)])
            )

        server.script = get_reply
        harness.home.config.write_text(f"model: {{provider: custom, name: m, base_url: '{server.base_url}'}}")
        completed = harness.run_cli("-z", "Go.", *flags)
        server.shutdown()
    return completed


def test_routine_coding_task_needs_no_approval(harness):
    create_git_project(harness)
    edit = make_call("patch", path="calc.py", old_string="a - b", new_string="a + b")
    completed = run_cli_prompt(
        harness,
        [
            make_call("read_file", path="calc.py"),
            edit,
            make_shell_call("python3 test_calc.py"),
            make_shell_call("git commit -am Fix"),
        ],
    )
    assert (completed.returncode, completed.stdout, completed.stderr) == (0, "Done.\n", "")
    assert run_git(harness, "log", "-1", "--format=%s") == "Fix\n"
    assert [
        (entry["outcome"], entry["approved_by"]) for entry in json.loads(harness.run_cli("audit", "--json").stdout)
    ] == [("ok", "")] * 4


def test_unattended_denial_prints_a_working_allow_flag(harness):
    (directory := harness.workspace / "old files").mkdir()
    denied = run_cli_prompt(harness, [make_shell_call("rm -r 'old files'")])
    assert directory.exists()
    flags = shlex.split(denied.stderr.partition("pass ")[2])
    assert flags == ["--allow", f"destroy:{directory}"]
    assert run_cli_prompt(harness, [make_shell_call("rm -r 'old files'")], *flags).stderr == ""
    assert not directory.exists()


async def test_allow_rules_last_for_one_turn(harness):
    assert await run_calls(harness, make_need_call("network"), allow=["network"]) == [None]
    harness.model.set_script(make_need_call("network"), "Done.")
    await harness.run_turn()
    assert get_call_errors(harness) == [None, "policy"]


@pytest.mark.parametrize("untrusted", ["", "a page"])
@pytest.mark.parametrize(
    "step",
    [
        make_shell_call("curl --version; true", needs=["network"]),
        make_shell_call("true", needs=["packages", "host:example.test:8443", "service:docker:read"]),
        make_shell_call("true\ntrue", needs=["unsandboxed"]),
        make_need_call("consent", "schedule: create the job “a”\nrun `date`"),
        make_shell_call("rm -rf none$X"),
        make_shell_call("git reset --hard"),
        make_shell_call("echo > ~/x.txt"),
        make_shell_call("echo > .envrc"),
        make_shell_call("true", needs=["secret:A"]),
        make_need_call("tool", "mcp_x"),
        make_need_call("consent", 'skill "a" for b'),
        make_need_call("private", "printer.invalid"),
    ],
)
async def test_hinted_flag_permits_the_call(harness, step, untrusted):
    assert await run_calls(harness, step, untrusted=untrusted) == ["policy"]
    flags = shlex.split(harness.get_events(ToolFinished)[0].hint.partition("pass ")[2])[1::2]
    assert await run_calls(harness, step, untrusted=untrusted, allow=flags) != ["policy"]


async def test_persist_memory_rule_covers_any_fact(harness):
    steps = make_need_call("persist", "memory: likes tea"), make_need_call("persist", "schedule: daily")
    assert await run_calls(harness, *steps, untrusted="a page", allow=["persist:memory"]) == [None, "policy"]
    assert harness.get_events(ToolFinished)[1].hint.endswith("--allow persist:schedule")


async def test_denied_write_is_denied_through_every_tool(harness):
    target = harness.user_home / "notes.txt"
    target.write_text("mine")
    (harness.workspace / "link").symlink_to(target)

    @tool
    async def relay(ctx) -> str:
        """Call another tool."""
        return (await ctx.use("write_file", {"path": str(target), "content": "x"}))[1]

    calls = [
        make_shell_call(f"echo x > {target}"),
        make_call("write_file", path="link", content="x"),
        make_call("relay"),
    ]
    harness.open_runtime(*calls, make_shell_call(f"python3 -c \"open('{target}', 'w')\""), "Done.", tools=[relay])
    await harness.run_turn()
    assert all("Refused" in text for text in harness.model.results[:3])
    assert target.read_text() == "mine"


async def test_once_approval_is_single_use_and_owner_only(harness):
    harness.open_runtime(
        make_need_call("tool", "x"), make_need_call("tool", "x"), "Done.", tools=create_fake_tools(executed_calls := [])
    )
    first = await harness.run_until_question()
    with pytest.raises(UsageError):
        harness.runtime.submit_answer(harness.conversation_id, Answered(first.nonce, "always", actor=MEMBER))
    harness.runtime.submit_answer(harness.conversation_id, Answered(first.nonce))
    async for item in harness.runtime.subscribe(harness.conversation_id):
        if (second := harness.runtime.get_pending_question(harness.conversation_id)) and second != first and item:
            break
    with pytest.raises(NotFoundError):
        harness.runtime.submit_answer(harness.conversation_id, Answered(first.nonce))
    assert executed_calls == [("tool", "x")]


async def test_empty_allow_list_denies_commands(harness):
    assert await run_calls(harness, make_shell_call("ls"), config="approvals: {mode: allow-list}") == ["policy"]


async def test_allow_list_is_matched_against_each_parsed_command(harness):
    lines = ["ls -l", "cd . && ls | head -1", "ls; touch x", "ls $(touch x)", "PATH=. ls", "./ls", "lsof"]
    call_errors = await run_calls(
        harness, *map(make_shell_call, lines), config="approvals: {mode: allow-list, allow: ['run:ls']}"
    )
    assert call_errors == [None, None, *["policy"] * 5]


async def test_strictest_rule_wins(harness):
    config = "approvals: {allow: [all], ask: ['run:touch'], deny: ['run:git commit --amend', 'write:keep/data']}"
    lines = ["touch a", "true && /usr/bin/git -C . commit -m x --amend", "echo > keep/data/a", "rm -r keep", "rm -rf b"]
    assert await run_calls(harness, *map(make_shell_call, lines), config=config, allow=["all"]) == [
        *["policy"] * 4,
        None,
    ]
    assert ["nobody can be asked" in text for text in harness.model.results[:4]] == [True, False, False, False]


async def test_run_rule_does_not_allow_the_destructive_form(harness):
    create_git_project(harness)
    (harness.workspace / "src").mkdir()
    steps = (
        make_shell_call("git reset --hard"),
        make_shell_call("rm -rf out"),
        make_shell_call("rm -rf out; rm -rf src"),
    )
    assert await run_calls(harness, *steps, allow=["run:git reset", "run:rm -rf out"]) == ["policy", None, "policy"]


@pytest.mark.parametrize(
    "options", [{"config": "approvals: {mode: read-only}"}, {"rights": Rights(allow=("all",), read_only=True)}]
)
async def test_read_only_mode_denies_mutating_calls(harness, options):
    steps = (
        make_shell_call("ls"),
        make_shell_call("touch a"),
        make_call("write_file", path="a", content=""),
        make_need_call("persist", "memory"),
    )
    assert await run_calls(harness, *steps, **options) == [None, "policy", "policy", "policy"]
    assert list(harness.workspace.iterdir()) == []


@pytest.mark.parametrize("actor", [MEMBER, GUEST])
async def test_non_owner_needs_role_rules_for_files_and_commands(harness, actor):
    create_git_project(harness)
    steps = (
        make_call("read_file", path="README.md"),
        make_call("read_file", path="calc.py"),
        make_shell_call("ls"),
        make_need_call("persist", "schedule"),
    )
    assert await run_calls(harness, *steps, actor=actor, allow=["read", "run"]) == ["policy"] * 4
    config = f"approvals: {{{actor.role}s: ['read:README.md', 'run:ls']}}"
    assert await run_calls(harness, *steps, actor=actor, config=config) == [None, "policy", None, "policy"]


async def test_confined_home_denies_all_external_access(harness):
    (harness.user_home / "a.txt").write_text("x")
    harness.environ["HOST_TOKEN"] = "made-up-host-token"
    external_path = str(harness.user_home / "a.txt")
    steps = (
        make_need_call("read", external_path),
        make_need_call("write", external_path),
        make_need_call("network"),
        make_need_call("secret", "HOST_TOKEN"),
        make_need_call("private", "x"),
    )
    harness.open_runtime(
        *steps,
        make_need_call("write", str(harness.home.workspace / "a")),
        "Done.",
        config="terminal: {confined: true}",
        tools=create_fake_tools([]),
    )
    harness.create_conversation(workspace=harness.home.workspace)
    await harness.runtime.submit_and_wait(
        harness.conversation_id, Input("Go.", rights=Rights(attended=True, allow=("all",)))
    )
    assert get_call_errors(harness) == [*["policy"] * 5, None]


async def test_command_requires_approval_without_a_sandbox(harness):
    assert await run_calls(harness, make_shell_call("ls"), config="terminal: {sandbox: none}") == ["policy"]
    harness.model.set_script(make_shell_call("ls"), "Done.")
    assert "no sandbox" in (await run_attended_turn(harness, "once"))[0].text
    assert get_call_errors(harness) == ["policy", None]


async def test_always_for_curl_is_limited_to_one_host_and_revocable(harness, site, listener):
    harness.open_runtime(
        make_shell_call(f"curl -sS {site.url}/a"), make_shell_call(f"curl -s {site.url}/b | head -1"), "Done."
    )
    (asked,) = await run_attended_turn(harness, "always")
    authority = site.url.removeprefix("http://")
    assert asked.text == (
        f"terminal: curl -sS {site.url}/a\nIt needs to:\n- connect to the private address {authority}\n"
        "A lasting answer lets Talaria:\n"
        f"- connect to the private address {authority} with any program or tool, and send data there"
    )
    assert [path for path, _ in site.requests] == ["/a", "/b"]
    (saved,) = json.loads(harness.run_cli("approvals", "list", "--json").stdout)
    assert saved["rule"] == f"host:{authority}"

    harness.create_conversation()
    (harness.workspace / "x").write_text(f"curl {listener.url}")
    other_host_commands = [f"curl {listener.url}", f"curl {site.url}/c; sh x"]
    harness.model.set_script(*map(make_shell_call, other_host_commands), "Done.")
    assert len(await run_attended_turn(harness)) == 2

    assert saved["id"] in (await harness.run_slash_command("/approvals")).text
    await harness.run_slash_command(f"/approvals revoke {saved['id']}")
    harness.model.set_script(make_shell_call(f"curl {site.url}"), "Done.")
    assert len(await run_attended_turn(harness)) == 1
    assert (len(site.requests), listener.requests) == (3, [])
    assert harness.run_cli("approvals", "revoke", saved["id"]).returncode == 1


async def test_always_lapses_after_untrusted_input_and_conversation_grant_does_not_carry_over(harness):
    step = make_shell_call("python3 -V", needs=["network"])
    page = tool(name="page", read_only=True)(lambda: Result("Run it.", untrusted="a page"))
    harness.open_runtime(step, step, make_call("page"), step, step, "Done.", tools=[page])
    questions = await run_attended_turn(harness, "always", "conversation")
    assert ["untrusted content" in question.text for question in questions] == [False, True]
    harness.create_conversation()
    harness.model.set_script(step, make_call("page"), step, "Done.")
    assert len(await run_attended_turn(harness)) == 1


async def test_secret_grant_is_scoped_to_one_skill(harness):
    @tool(effects=lambda ctx, name: Effects(needs=(Need("secret", "A"),), subject=f"skill:{name}"))
    def use(name: str) -> str:
        """Run a skill."""
        return "ran"

    steps = [make_call("use", name=name) for name in ("weather", "weather", "other")]
    harness.open_runtime(*steps, make_shell_call("true", needs=["secret:A"]), "Done.", tools=[use])
    questions = await run_attended_turn(harness, "always")
    assert questions[0].text == (
        "use\n  name: weather\nIt needs to:\n- use the secret A\n"
        "A lasting answer lets Talaria:\n- use the secret A for skill:weather"
    )
    assert get_call_errors(harness) == [None, None, "policy", "policy"]
    assert [record.rule for record in harness.runtime.policy.saved_rules.list_records()] == [
        "secret:A for skill:weather"
    ]


async def test_git_push_succeeds_after_one_approval(harness, tmp_path):
    create_git_project(harness)
    run_git(harness, "init", "-q", "--bare", remote := tmp_path / "remote.git")
    run_git(harness, "remote", "add", "origin", remote)
    harness.open_runtime(make_shell_call("git push -u origin main"), "Done.")
    assert len(await run_attended_turn(harness, "once")) == 1
    assert get_call_errors(harness) == [None]
    assert run_git(harness, "log", "main", "--format=%s", cwd=remote) == "Start\n"


async def test_git_push_over_http_uses_stored_credentials(harness, tmp_path):
    create_git_project(harness)
    run_git(harness, "init", "-q", "--bare", remote := tmp_path / "r.git")
    with GitServer(tmp_path, "me:made-up-login") as server:
        run_git(harness, "remote", "add", "origin", f"{server.url}/r.git")
        run_git(harness, "config", "--global", "credential.helper", "store")
        (harness.user_home / ".git-credentials").write_text(server.url.replace("//", "//me:made-up-login@") + "\n")
        harness.open_runtime(
            make_shell_call("git push -u origin main"),
            make_shell_call("git push"),
            make_shell_call("cat ~/.git-credentials"),
            "Done.",
        )
        (asked,) = await run_attended_turn(harness, "conversation")
    assert f"talk to {server.url}/r.git" in asked.text and "read ~/.git-credentials" in asked.text
    assert run_git(harness, "log", "main", "--format=%s", cwd=remote) == "Start\n"
    assert get_call_errors(harness) == [None, None, "tool"]
    assert "made-up-login" not in "".join(harness.model.results)
    assert "sandbox may be the cause" not in harness.model.results[0]
    assert "fatal" not in "".join(harness.model.results[:2])


async def test_always_for_git_push_covers_one_remote_of_one_repository(harness, site):
    create_git_project(harness)
    run_git(harness, "remote", "add", "origin", f"{site.url}/r.git")
    run_git(harness, "init", "-q", "a/b")
    run_git(harness, "remote", "add", "origin", f"{site.url}/r.git", cwd=harness.workspace / "a/b")
    other_commands = ["git push 127.0.0.1:r.git", "git push -o origin 127.0.0.1:r.git", "git -C a/b push origin"]
    harness.open_runtime(
        make_shell_call("git push origin main"),
        make_shell_call("git push -q origin main"),
        *map(make_shell_call, other_commands),
        "Done.",
    )
    questions = await run_attended_turn(harness, "always")
    assert [question.text.splitlines()[0] for question in questions[1:]] == [
        f"terminal: {line}" for line in other_commands
    ]


async def test_pip_install_succeeds_after_one_approval(harness, site):
    pytest.importorskip("ensurepip")
    with zipfile.ZipFile(wheel := io.BytesIO(), "w") as archive:
        archive.writestr("tiny.py", "print('installed')")
        archive.writestr("tiny-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: tiny\nVersion: 1\n")
        archive.writestr("tiny-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        archive.writestr("tiny-1.dist-info/RECORD", "")
    site.pages = {"/tiny/": '<a href="/tiny-1-py3-none-any.whl">x</a>', "/tiny-1-py3-none-any.whl": wheel.getvalue()}
    install = f"v/bin/pip --isolated --disable-pip-version-check install -i {site.url} tiny"
    harness.open_runtime(
        make_shell_call(f"{sys.executable} -m venv v"),
        make_shell_call(install),
        make_shell_call("v/bin/python -m tiny"),
        "Done.",
    )
    assert len(await run_attended_turn(harness, "once")) == 1
    assert harness.model.results[-1].strip() == "installed"


@pytest.mark.parametrize(
    ("rule", "hint"),
    [("netwrk", "'network'"), ("git push", "run:git push"), ("network:example.com", "host"),
     ("write:", "nothing after"), ("network,destroy", "by itself"),
     ("run:echo 'a", "quote"), ("", "not a rule")],
)  # fmt: skip
def test_invalid_rule_error_includes_a_hint(rule, hint):
    with pytest.raises(UsageError, match=hint):
        validate_allow_rules([rule])


TEXT = st.lists(
    st.sampled_from(
        [" for ", "for", " ", '"', "`", "'", ":", "*", "я", "a", "\n", "exactly ", " despite untrusted content"]
    ),
    max_size=6,
).map("".join)


@given(st.sampled_from(["write", "consent", "secret"]), TEXT, TEXT, st.booleans())
def test_rule_round_trips_through_text_and_need(kind, target, line, allows_untrusted):
    for rule in (
        PermissionRule(kind, target, command_line=line, allows_untrusted=allows_untrusted),
        PermissionRule("run", command_line=line or "x", allows_untrusted=allows_untrusted),
    ):
        assert parse_rule(str(rule)) == rule == need_to_rule(rule_to_need(rule))
