"""Tests the hosts, packages, directories and privileges that a command line is inferred to need."""

from pathlib import Path

import pytest

from talaria.config.permission_rules import PermissionRule
from talaria.core.events import Need
from talaria.policy.command_line import CommandLine
from talaria.policy.shell_effects import infer_effects


def infer_needs(line, cwd=Path("/w"), workspace=None, **environ):
    needs = infer_effects(line, cwd, {"HOME": "/home/nobody", **environ}, workspace=workspace).needs[1:]
    return [f"{need.kind}:{need.target}".removesuffix(":") for need in needs]


def is_covered(line, kind, *prefixes):
    rules = [PermissionRule(kind, "", tuple(prefix.split())) for prefix in prefixes]
    return bool(CommandLine(line).find_covering_rules(rules))


@pytest.mark.parametrize(
    "line",
    [
        "curl https://a.example", "curl a.example/x", "curl -s HTTPS://A.Example.:443/", "curl --url https://a.example/",
        "curl -s -o /dev/null -w '%{http_code}' https://a.example/api?x=1 | wc -c",
        "curl -sSLo out.html -e https://b.example -H 'Origin: https://b.example' https://me:pw@a.example/",
        "curl -d url=https://b.example a.example", 'for p in a b; do curl "https://a.example/$p"; done',
        "wget -qO- http://a.example/x", "timeout 5 wget -O out.txt a.example", "code=$(curl -s https://a.example)",
        "http POST a.example/x callback=https://b.example", "git clone --depth 1 https://a.example/r.git",
        "git ls-remote https://a.example/r.git", "gh api --hostname a.example user",
    ],
)  # fmt: skip
def test_host_is_inferred_in_any_form(line):
    assert infer_needs(line) == ["host:a.example"]


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("curl http://a.example:8080/ https://b.example", ["host:a.example:8080", "host:b.example"]),
        ("curl 'http://[2001:db8::1]:81/'", ["host:[2001:db8::1]:81"]),
        ("curl https://пример.example/", ["host:xn--e1afmkfd.example"]),
        ("ssh -i key me@a.example -p 2222 mkdir -p x", ["host:a.example:2222"]),
        ("ssh -J me@b.example:23 a.example", ["host:b.example:23"]),
        ("scp -p -P 23 ./a:b me@a.example:/srv/", ["host:a.example:23"]),
        ("rsync -az -e 'ssh -p 23' --chown a:b dist/ a.example:/srv/", ["host:a.example:23"]),
        ("git clone a.example:r.git", ["host:a.example:22"]),
        ("git fetch ssh://git@a.example:23/r.git", ["host:a.example:23"]),
        ("gh pr list", ["host:api.github.com"]),
        ("ping -c1 a.example; dig a.example", ["network"]),
        ("nc -z -w 2 a.example 25", ["network"]),
        ("pip install git+https://a.example/r.git", ["packages", "host:a.example"]),
    ],
)
def test_connection_needs(line, expected):
    assert infer_needs(line) == expected


@pytest.mark.parametrize(
    "line",
    [
        "curl localhost:8000/x", "curl http://127.0.0.1:8000", "curl 'http://[::1]:8000'", "nc -z localhost 80",
        'curl "$URL"', "curl https://$HOST/x", "curl https://a.example$SUFFIX", "curl --version", "ssh -V",
        "curl -x http://localhost:3128 https://a.example", "git pull", "git commit", "rsync -V", "gh --version",
        "pip list", "pip install --no-index x", "npm test", "go mod edit", "cargo build", "mvn test", "uv run pytest",
        "apt list --installed", "apt-get -s install x", "dpkg -l", "pacman -Ss x", "echo sudo x", "which sudo",
    ],
)  # fmt: skip
def test_unknown_or_local_destination_has_no_need(line):
    assert infer_needs(line) == []


def test_ssh_alias_is_resolved(tmp_path):
    (tmp_path / ".ssh/conf.d").mkdir(parents=True)
    (tmp_path / ".ssh/config").write_text(
        "\ufeffInclude conf.d/*\r\nHost web db !other\r\n  HostName=%h.example\r\nHost inner\r\n  ProxyJump web\r\n"
        "Host piped\r\n  ProxyCommand tunnel %h\r\nMatch all\r\n  Port 9\r\n"
    )
    (tmp_path / ".ssh/conf.d/ports").write_text("Host w*\n  port 2222 # comment\n")
    hosts = {
        line: [need for need in infer_needs(line, HOME=str(tmp_path)) if need.startswith("host")]
        for line in ("ssh web", "ssh -p 23 web", "git clone me@db:r.git", "ssh inner", "ssh piped")
    }
    assert list(hosts.values()) == [
        ["host:web.example:2222"], ["host:web.example:23"], ["host:db.example:22"], ["host:web.example:2222"], [],
    ]  # fmt: skip
    assert "host:web:22" in infer_needs("ssh web", HOME=str(tmp_path), TALARIA_TENANT="t")


@pytest.mark.parametrize(
    "line",
    [
        "pip3 install x", ".venv/bin/python -m pip -q install x", ".venv/bin/pip install x", "uv pip install x", "yarn",
        "npm --prefix web i", "npx cowsay", "uvx ruff", "uv run --with x a.py", "apt-get download x", "go mod tidy",
    ],
)  # fmt: skip
def test_install_needs_packages(line):
    assert infer_needs(line) == ["packages"]


def test_npx_of_an_installed_program_has_no_need(tmp_path):
    (tmp_path / "node_modules/.bin").mkdir(parents=True)
    (tmp_path / "node_modules/.bin/tsc").touch()
    assert infer_needs("npx tsc --noEmit", tmp_path) == []


def test_only_a_push_needs_send():
    assert infer_needs("git pull https://a.example/r.git") == ["host:a.example"]
    assert infer_needs("git push https://a.example/r.git") == ["host:a.example", "send:https://a.example/r.git from /w"]


@pytest.mark.parametrize(
    "line",
    [
        'git add -A && git commit -m "Fix https://a.example" && git push',
        "git add docs/*.md; git commit -qam x; git -C . push -u origin main 2>&1 | tail -n 3; git status -sb",
        "git commit -m \"$(cat <<'EOF'\nUse $HOME and `ls`\n\nIt's (done)\nEOF\n)\" && git push",
        "git commit -q -F - <<'EOF' && git push\nSubject\nEOF",
        'set -e\ncd app\ngit commit -m "Notes of $(date +%F)"\ngit push | grep -v remote; echo "exit $?"',
        "git diff --stat && git push && git log --oneline -1",
    ],
)
def test_signature_ignores_local_git_commands_and_filters(line):
    assert CommandLine(line).signatures == [("git", "push")]
    assert is_covered(line, "network", "git push")
    assert not is_covered(line, "run", "git push")


@pytest.mark.parametrize(
    "other_command",
    [
        "cat ~/.ssh/id", "grep -r x", "grep x ~/.ssh/id", "git commit -F ~/.ssh/id", 'git commit -m "$(cat ~/.ssh/id)"',
        'git commit -m "$TOKEN"', "git commit -m $(echo x)", "git diff a b", "git rebase -x ./a", "git merge -s x",
        "git add --pathspec-from-file=a", "git -c core.pager=./a log", "./git status", "echo $TOKEN", "jq -r env",
        "git remote add a b", "make",
    ],
)  # fmt: skip
def test_command_that_could_use_a_credential_has_no_signature(other_command):
    assert CommandLine(f"{other_command} && git push").signatures == []


def test_ssh_signature_names_the_destination():
    assert CommandLine("ssh -o BatchMode=yes web 'df -h' | tail -1").signatures == [("ssh", "web")]
    assert CommandLine("ssh web -o ProxyCommand=./a uptime").signatures == []


@pytest.mark.parametrize(
    "line",
    [
        "python3 -m venv .venv && .venv/bin/pip install x",
        "python3 -m venv v && source v/bin/activate && pip install -q 'x>=1' 2>&1 | tail -2",
        ".venv/bin/python -m pip install -r requirements.txt",
    ],
)
def test_install_rule_covers_environment_setup(line):
    assert CommandLine(line).is_package_install
    assert is_covered(line, "network", "pip install")
    assert not any(is_covered(line, kind, "pip install") for kind in ("run", "secret", "unsandboxed"))
    assert not is_covered(f"{line} && python3 upload.py", "network", "pip install")


def test_run_rule_implies_only_the_connections_of_its_command():
    line = CommandLine("pip install x && git pull")
    assert [line.rule_implies_need(kind, ("pip", "install")) for kind in ("packages", "host")] == [True, False]
    assert [line.rule_implies_need(kind, ("git", "pull")) for kind in ("packages", "host")] == [True, True]
    assert not CommandLine("make").rule_implies_need("packages", ("make",))


def test_only_known_clients_are_assumed_to_use_the_proxy():
    assert CommandLine("curl -s a.example | jq . && git pull && pip install x").uses_only_proxy
    assert not any(CommandLine(line).uses_only_proxy for line in ("ls", "curl a && ping a", "curl a; python3 a.py"))


def test_change_outside_the_workspace_needs_its_directory(tmp_path):
    site = tmp_path / "site"
    (site / ".git").mkdir(parents=True)
    for line in (
        f"cd {site} && make", f"make -C {site} all", f"cd {site}; npm run build", f"cd {site} && python3 build.py",
        f"git -C {tmp_path} -C site commit -m x", f"cd {site}/docs && git add -A", f"git init {site}",
    ):  # fmt: skip
        assert infer_needs(line) == [f"write:{site}"], line
        assert infer_needs(line, tmp_path) == [], line
    assert infer_needs("./build.sh", site, Path("/w")) == [f"write:{site}"]
    for line in (f"cd {site} && git status && ls", f"git -C {site} branch -a", f"make -nC {site}", "cd ~ && make"):
        assert infer_needs(line) == [], line


@pytest.mark.parametrize(
    "line",
    [
        "sudo true", "sudo -l", "echo x | sudo tee /etc/x", "sudo sh -c 'curl https://a.example > /etc/x'", "su - x",
        "doas mkdir /opt/x", "apt-get -y install x", "DEBIAN_FRONTEND=noninteractive apt update", "dnf remove x",
        "snap install x", "dpkg -i x.deb", "pacman -Syu", "sudo cat /etc/x", "sudo docker ps",
    ],
)  # fmt: skip
def test_privileged_command_needs_only_unsandboxed(line):
    assert infer_needs(line) == ["unsandboxed"]
    assert not infer_effects(line, Path("/w")).read_only


def test_privileged_command_keeps_destroy_and_secret_needs():
    assert infer_needs("su -c 'rm -r /srv/x'") == ["destroy:/srv/x", "unsandboxed"]
    assert Need("secret", "GH_TOKEN") in infer_effects("sudo gh pr list", Path("/w"), {"GH_TOKEN": "t"}).needs


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("apt-get install -y jq", True),
        ("sudo -n DEBIAN_FRONTEND=noninteractive apt-get -y install jq=1.7 2>&1 | tail -3", True),
        ("sudo systemctl restart nginx", True),
        ("sudo -u postgres psql -l", True),
        ("sudo -u other psql -l", False),
        ("sudo apt-get install ./a.deb", False),
        ("sudo apt-get install -o APT::Update::Pre-Invoke::=a jq", False),
        ("sudo PATH=. apt-get install jq", False),
        ("./sudo apt-get install jq", False),
        ("sudo ./apt-get install jq", False),
        ("sudo apt-get install $NAME", False),
        ("sudo apt-get install jq; echo a > ~/.profile", False),
        ("sudo apt-get install jq && git commit -m a", False),
    ],
)
def test_unsandboxed_rule_covers_only_its_command(line, expected):
    prefixes = ("apt-get install", "sudo systemctl restart", "sudo -u postgres psql")
    assert is_covered(line, "unsandboxed", *prefixes) == expected
