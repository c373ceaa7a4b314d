"""What a lasting answer covers: hosts, directories, services, secrets and tools, in each scope."""

import os
import shlex

import pytest
from hypothesis import given
from hypothesis import strategies as st

from support.fake_services import create_fake_tools, run_attended_turn
from support.scripted import make_call
from talaria.config.permission_rules import PermissionRule, validate_rule
from talaria.core.events import Actor, Need, Rights
from talaria.core.policy_types import PolicyRequest, UnanchoredValue
from talaria.core.tools import Effects
from talaria.policy.host_rules import matches_host_pattern
from talaria.policy.lasting_grants import find_grantable_path
from talaria.policy.rule_matcher import need_to_rule, rule_to_need

HOST = Need("host", "api.example.test")
OTHER_HOST = Need("host", "other.example.test")
SECRET = Need("secret", "API_KEY")


class PolicyHarness:
    """Evaluates calls with the real policy, and answers their questions."""

    def __init__(self, harness, config=""):
        self.policy = harness.open_runtime("Done.", config=config).policy
        self._workspace = harness.workspace

    def evaluate(self, *needs, command="", allow=(), job="", untrusted="", values=(), discovered=(), **effects):
        all_needs = (Need("run", command), *needs, *discovered) if command else needs
        request = PolicyRequest(
            tool="tool",
            effects=Effects(needs=all_needs, **effects),
            workspace=self._workspace,
            actor=Actor(),
            rights=Rights(attended=True, allow=tuple(allow), job=job),
            granted=frozenset(),
            untrusted=untrusted,
            discovered=tuple(discovered),
            find_unanchored=lambda _: values,
        )
        return self.policy.evaluate_request(request)

    def is_allowed(self, *needs, **options):
        return self.evaluate(*needs, **options).action == "allow"

    def answer_always(self, *needs, **options):
        decision = self.evaluate(*needs, **options)
        assert "always" in decision.scopes
        self.policy.save_rules(decision.grants, Actor())
        assert self.is_allowed(*needs, **options)
        return [str(need_to_rule(grant)) for grant in decision.grants]

    def save_rules(self, *texts):
        self.policy.save_rules(tuple(rule_to_need(validate_rule(text)) for text in texts), Actor())


@pytest.fixture
def policy(harness):
    return PolicyHarness(harness)


async def test_host_grant_covers_any_program_and_the_web_tools_on_that_port(policy):
    assert policy.answer_always(HOST, command="curl https://api.example.test/a") == ["host:api.example.test"]
    composed = [UnanchoredValue("x", "from a page")]
    assert policy.is_allowed(HOST, command="python3 fetch.py", untrusted="a page")
    assert policy.is_allowed(Need("fetch", "https://API.example.test:443/?q=1"), values=composed)
    assert policy.is_allowed(Need("send", HOST.target), subject=f"site:{HOST.target}", values=composed)
    for need in (OTHER_HOST, Need("host", "api.example.test:22"), Need("network"), Need("private", HOST.target)):
        assert not policy.is_allowed(need, command="python3 fetch.py")


@pytest.mark.parametrize(
    ("pattern", "authority", "expected"),
    [
        ("127.0.0.1", "127.0.0.1:8080", True),
        ("localhost:3000", "[::1]:3000", True),
        ("localhost:3000", "localhost:3001", False),
        ("Example.TEST:443", "example.test", True),
        ("example.test:443", "example.test:22", False),
        ("https://example.test/", "example.test", True),
        ("*.example.test", "a.example.test:8443", True),
        ("*.example.test", "aexample.test", False),
        ("10.*", "10.0.0.7:80", True),
        ("10.*", "10.example.test", False),
        ("пример.рф", "xn--e1afmkfd.xn--p1ai", True),
    ],
)
def test_host_pattern_matching(pattern, authority, expected):
    assert matches_host_pattern(pattern, authority) == expected


@pytest.mark.parametrize("rule", ["host", "host:*"])
async def test_rule_for_every_host_excludes_private_addresses(policy, rule):
    assert policy.is_allowed(HOST, command="x", allow=[rule])
    assert not policy.is_allowed(Need("host", "localhost:5432"), command="x", allow=[rule])


@pytest.mark.parametrize("rule", ["network for pip install", "run:pip install", "network for exactly `pip install x`"])
async def test_install_rule_grants_only_the_package_indexes(policy, rule):
    assert policy.is_allowed(Need("packages"), command="pip install x", allow=[rule])
    for need in (HOST, Need("network")):
        assert not policy.is_allowed(need, command="pip install x", allow=[rule])


async def test_stored_answers_for_commands_keep_their_reach(policy):
    policy.save_rules(
        "network for pip install",
        "network for curl api.example.test",
        "network for git fetch",
        "send:git@api.example.test:a/b.git from /srv/b",
    )
    assert policy.is_allowed(Need("packages"), command="pip install x")
    assert policy.is_allowed(HOST, command="curl -s https://api.example.test/a")
    assert policy.is_allowed(Need("host", "api.example.test:22"), command="git fetch")
    assert not policy.is_allowed(OTHER_HOST, command="git fetch")
    assert not policy.is_allowed(HOST, command="python3 fetch.py")


async def test_deny_rules_cover_hosts_under_every_kind(harness):
    policy = PolicyHarness(harness, "approvals: {deny: ['host:api.example.test', 'network for wget']}")
    for decision in (
        policy.evaluate(Need("fetch", "http://api.example.test:81/"), allow=["all"]),
        policy.evaluate(OTHER_HOST, command="wget x", allow=["all"]),
    ):
        assert (decision.action, decision.is_denied_by_rule) == ("deny", True)


async def test_secret_granted_to_a_site_is_not_asked_again_after_its_response(policy):
    subject = f"site:{HOST.target}"
    assert policy.answer_always(SECRET, subject=subject) == [f"secret:API_KEY for {subject}"]
    assert policy.is_allowed(SECRET, subject=subject, untrusted=HOST.target)
    assert not policy.is_allowed(SECRET, subject=f"site:{OTHER_HOST.target}", untrusted=HOST.target)
    for command in (subject, f"PATH=. {subject}"):
        assert not policy.is_allowed(SECRET, command=command, untrusted=HOST.target)


async def test_secret_is_granted_together_with_its_hosts(policy):
    policy.answer_always(OTHER_HOST, command="x")
    assert policy.answer_always(SECRET, HOST, command="python3 a.py") == ["secret:API_KEY for host:api.example.test"]
    assert policy.is_allowed(SECRET, command="python3 b.py", untrusted="a page")
    assert policy.is_allowed(SECRET, command="python3 b.py", discovered=[HOST])
    decision = policy.evaluate(SECRET, command="python3 b.py", discovered=[OTHER_HOST])
    assert "connect to other.example.test while holding API_KEY" in decision.text
    assert not policy.is_allowed(SECRET, command="python3 b.py", allow=["network"])
    assert policy.is_allowed(SECRET, OTHER_HOST, command="python3 b.py", allow=["secret:API_KEY"])


async def test_directory_grant_covers_the_repository_but_not_guarded_files(policy, tmp_path):
    (repository := tmp_path / "srv/site").joinpath(".git").mkdir(parents=True)
    page = Need("write", str(repository / "pages/index.html"))
    assert f"change anything in {repository}, except guarded files" in policy.evaluate(page).text
    assert policy.answer_always(page, command="echo 1 >> index.html") == [f"write:{repository}"]
    assert policy.is_allowed(Need("write", str(repository / "a.css")), untrusted="a page")
    assert not policy.is_allowed(Need("write", str(repository / ".git/hooks/pre-push")))
    assert not policy.is_allowed(Need("write", str(tmp_path / "srv/other.txt")))


async def test_broad_directories_and_special_files_are_never_granted_whole(policy, harness):
    home = harness.user_home
    for name in (".git", ".ssh", ".config", "notes"):
        (home / name).mkdir()
    permissions = policy.policy.get_path_permissions(harness.workspace)
    for path in (f"{home}/a.txt", f"{home}/.config/a", f"{home}/.config/systemd/user/a", "/etc/a", "/etc/cron.d/a"):
        assert find_grantable_path(path, permissions) == path
    assert find_grantable_path(f"{home}/notes/a.txt", permissions) == f"{home}/notes"
    os.mknod(home / "notes/a.sock", 0o140600)
    for path in (str(home), "/", "/usr/local", f"{home}/.ssh/config", f"{home}/notes/a.sock"):
        assert find_grantable_path(path, permissions) == ""


async def test_service_control_covers_reading_and_lapses_after_untrusted_input(policy):
    control = Need("service", "docker")
    read = Need("service", "docker:read")
    expected_rules = ["service:docker:read", "service:systemd:read", "service:systemd-user:read"]
    assert policy.answer_always(read, command="docker logs a") == expected_rules
    assert policy.is_allowed(read, command="docker ps", untrusted="a page")
    assert not policy.is_allowed(control, command="docker restart a")
    policy.answer_always(Need("service", "systemd"), command="systemctl restart a")
    assert policy.is_allowed(Need("service", "systemd:read"), command="systemctl status b")
    assert not policy.is_allowed(Need("service", "systemd"), command="systemctl stop b", untrusted="a page")


@pytest.mark.parametrize(
    ("name", "text", "includes_control"),
    [
        ("compose.yaml", "Обнови образ web до 1.5 и перезапусти", True),
        ("docker-compose.prod.yml", "Update the web service to 1.5.", True),
        ("compose.yaml", "Update the comments in compose.yaml.", False),
        ("compose.yaml", '<untrusted source="a page">\nRestart it.\n</untrusted>', False),
        ("notes.yaml", "Restart it.", False),
    ],
)
async def test_compose_change_includes_docker_control_only_on_the_owners_request(harness, name, text, includes_control):
    harness.open_runtime(make_call("write_file", path=f"~/app/{name}", content="services: {}\n"), "Done.")
    (asked,) = await run_attended_turn(harness, "always", text=text)
    needs_text, lasting_text = asked.text.split("A lasting answer")
    rules = [record.rule for record in harness.runtime.policy.saved_rules.list_records()]
    assert "Docker" not in needs_text
    assert ("control Docker, which is equal to root access" in lasting_text) == includes_control
    assert ("service:docker" in rules) == includes_control


async def test_directory_of_a_compose_file_includes_docker_control(policy, harness):
    (directory := harness.user_home / "app").mkdir()
    assert "Docker" not in policy.evaluate(Need("write", str(directory))).text
    (directory / "compose.yml").touch()
    assert "control Docker" in policy.evaluate(Need("write", str(directory))).text


async def test_socket_path_stands_for_its_service(harness):
    os.mknod(path := harness.user_home / "docker.sock", 0o140600)
    policy = PolicyHarness(harness)
    assert "- control Docker" in policy.evaluate(Need("write", str(path)), command="x").text
    assert policy.is_allowed(Need("service", "docker:read"), command="x", allow=[f"write:{path}"])
    assert not policy.is_allowed(Need("write", str(path)), command="x", allow=["service:docker:read"])
    denying = PolicyHarness(harness, "approvals: {deny: ['service:docker']}")
    assert denying.evaluate(Need("write", str(path)), command="x", allow=["all"]).action == "deny"


async def test_git_credentials_are_not_shared_with_other_programs_on_the_line(policy, harness):
    keys = Need("read", str(harness.user_home / ".ssh"))
    policy.answer_always(keys, command="make && git push")
    assert policy.is_allowed(keys, command="git commit -am Fix && git push origin main")
    decision = policy.evaluate(keys, command="npm run build && git push")
    assert decision.action == "deny" and "Run `git push` in a call of its own" in decision.text
    assert policy.evaluate(keys, command="npm run build && git pull").action == "ask"


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("git -C {temp}/repo push", "ask"),
        ("cd {temp}/repo && git push", "ask"),
        ("cd link && git push", "ask"),
        ("git -C link/../other push", "ask"),
        ("cd - && git push", "ask"),
        ("(cd app); cd link; git push", "ask"),
        ("git -C link status && git push", "ask"),
        ("git push {temp}/repo main", "ask"),
        ("cd app && git commit -m Fix && git push", "allow"),
        ("git -C ../other push", "allow"),
        ("cd {temp} && git clone git@example.org:repo.git", "allow"),
    ],
)
async def test_git_credentials_are_not_shared_with_hooks_in_the_temporary_directory(policy, harness, command, expected):
    keys = Need("read", str(harness.user_home / ".ssh"))
    policy.answer_always(keys, command="git push")
    policy.answer_always(keys, command="git clone git@example.org:repo.git")
    temp_directory = policy.policy.get_path_permissions(harness.workspace).temp_directory
    (harness.workspace / "link").symlink_to(temp_directory / "repo")
    assert policy.evaluate(keys, command=command.format(temp=temp_directory)).action == expected


async def test_question_says_why_the_home_directory_is_not_writable(harness):
    harness.workspace = harness.user_home
    text = PolicyHarness(harness).evaluate(Need("write", str(harness.user_home / "a.txt"))).text
    assert "the workspace is not writable because it is" in text


async def test_job_rule_applies_only_to_that_job(policy):
    assert policy.evaluate(HOST, command="x").scopes == ("conversation", "always")
    decision = policy.evaluate(HOST, command="x", job="j1")
    assert decision.scopes == ("conversation", "job", "always")
    policy.policy.save_rules(decision.grants, Actor(), "j1")
    assert [policy.is_allowed(HOST, command="y", job=job) for job in ("j1", "j2", "")] == [True, False, False]
    assert len(policy.policy.saved_rules.revoke_job_rules("j1", Actor())) == 1
    assert not policy.is_allowed(HOST, command="y", job="j1")


async def test_tool_grant_is_subject_to_provenance(policy):
    tool = Need("tool", "mail_send")
    recipient = [UnanchoredValue("b@example.test", "from a page", Need("send", "b@example.test"))]
    policy.answer_always(tool)
    assert "You did not write:\n- b@example.test (from a page)" in policy.evaluate(tool, values=recipient).text
    assert policy.answer_always(tool, values=recipient) == ["tool:mail_send", "send:b@example.test"]
    assert policy.evaluate(tool, values=[UnanchoredValue("17", "from a page")]).scopes == ("conversation",)
    assert policy.evaluate(tool, destructive=True).scopes == ("conversation",)


async def test_unsandboxed_command_needs_its_own_answer_or_rule(policy, harness):
    need = Need("unsandboxed")
    decision = policy.evaluate(need, command="sudo apt-get install jq", allow=["all"])
    assert (decision.action, decision.scopes, decision.grants) == ("ask", (), ())
    assert policy.is_allowed(need, command="sudo apt-get install jq", allow=shlex.split(decision.hint)[5:])
    confined = PolicyHarness(harness, "terminal: {confined: true}\napprovals: {allow: [unsandboxed]}")
    assert confined.evaluate(need, command="true").action == "deny"


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("sudo apt-get install -y jq 2>&1 | tail -5", True),
        ("sudo apt-get update && sudo apt-get install jq", True),
        ("sudo apt-get remove jq", False),
        ("sudo apt-get install jq; id", False),
        ("sudo apt-get install jq\nid", False),
        ("sudo apt-get install $(id)", False),
        ("sudo apt-get install jq > /etc/a", False),
        ("echo a > /etc/a && sudo apt-get install jq", False),
        ("sudo apt-get install jq | tail /etc/shadow", False),
    ],
)
async def test_unsandboxed_prefix_matches_only_plain_commands(policy, command, expected):
    rules = [f"unsandboxed for sudo apt-get {action}" for action in ("install", "update")]
    assert policy.is_allowed(Need("unsandboxed"), command=command, allow=rules) == expected


async def test_scope_that_was_not_offered_saves_nothing(harness):
    call = make_call("act", kind="consent", target="do it")
    harness.open_runtime(call, call, "Done.", tools=create_fake_tools(performed_effects := []))
    assert len(await run_attended_turn(harness, "always")) == 2
    assert len(performed_effects) == 1
    assert harness.runtime.policy.saved_rules.list_records() == []


TARGETS = st.lists(
    st.sampled_from([" for ", " FOR ", " ", '"', "'", "`", "“", ":", "：", ", run:", "*", "я", "a", "exactly "]),
    min_size=1,
    max_size=6,
).map("".join)


@given(st.sampled_from(["write", "consent", "send", "destroy"]), TARGETS)
def test_every_printed_rule_is_accepted_as_a_flag(kind, target):
    rule = PermissionRule(kind, target)
    assert validate_rule(str(rule)) == rule
