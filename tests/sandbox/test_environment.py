"""Tests which variables and package settings a command gets."""

import random
import string
from pathlib import Path

import pytest

from talaria.config.secrets import Secrets
from talaria.config.sections.terminal import TerminalSettings
from talaria.sandbox.environment import build_environment, build_unsandboxed_variables, defer_loader_variables
from talaria.sandbox.path_permissions import AccessLevel, PathPermissions
from talaria.sandbox.temp_directories import prepare_directory
from talaria.sandbox.variable_filter import filter_variable

PLAIN_VARIABLES = {
    "PYTHONPATH": "src:/opt/lib",
    "LD_LIBRARY_PATH": "/usr/local/cuda-13.0/lib64",
    "CC": "x86_64-linux-gnu-gcc-12",
    "CFLAGS": "-O2 -DVERSION=3 -I/opt/include",
    "NODE_OPTIONS": "--max-old-space-size=4096",
    "GOPRIVATE": "git.example/*",
    "GOPROXY": "https://mirror.example/go,direct",
    "AWS_CA_BUNDLE": "/etc/ssl/certs/ca.crt",
    "AWS_REGION": "eu-west-1",
    "TOKENIZERS_PARALLELISM": "false",
    "DJANGO_SETTINGS_MODULE": "site.settings.dev",
    "API_URL": "http://localhost:8000/v1",
    "PROJECT_TITLE": "Мой проект",
    "SOURCE_DATE_EPOCH": "1700000000",
    "EMPTY": "",
}
WITHHELD_VARIABLES = {
    "ACME_TOKEN": "plain",
    "PGPASSWORD": "plain",
    "MYSQL_PWD": "plain",
    "DB_PASS": "plain",
    "OPENAI_APIKEY": "plain",
    "CARGO_REGISTRY_TOKEN": "plain",
    "npm_config__auth": "plain",
    "ACME": "hunter2-hunter2",
    "DATABASE_URL": "postgres://admin:plain@localhost/db",
    "DATABASE": "admin:plain@tcp(localhost)/db",
    "CONNECTION": "Server=db;Password=plain",
    "ALERT_URL": "https://hooks.example/T0A1/aB3dE5gH7jK9",
    "FEED_URL": "https://feed.example/?k=plain",
    "MAVEN_ARGS_OPTS": "-Dhttp.proxyPassword=plain",
    "TOOL_FLAGS": "--token plain",
    "HTTPS_PROXY": "http://proxy.example:3128",
    "TALARIA_HOME": "/srv/talaria",
    "SSH_AUTH_SOCK": "/run/agent",
    "GIT_DIR": "/srv/other/.git",
    "BASH_ENV": "/srv/rc",
    "TMUX": "/tmp/tmux-0/default,1,0",
    "PIP_CACHE_DIR": "/srv/read-only",
}


def build_variables(harness, environ, *, confined=False, trusted=False, path_levels=None):
    permissions = PathPermissions(harness.home, TerminalSettings(confined=confined), harness.workspace)
    prepare_directory(permissions.temp_directory)
    permissions = permissions.override_levels(path_levels or {})
    return build_environment(environ, permissions, (), False, trusted=trusted, secrets=Secrets(harness.home))


def test_only_variables_without_secrets_pass(harness):
    env = build_variables(harness, PLAIN_VARIABLES | WITHHELD_VARIABLES)
    assert {name: env.get(name) for name in PLAIN_VARIABLES} == PLAIN_VARIABLES
    assert WITHHELD_VARIABLES.keys() & env.keys() == set()


def test_random_values_of_unknown_variables_do_not_pass():
    generator = random.Random(1)
    for alphabet in (string.hexdigits[:16], string.ascii_letters + string.digits + "+/", string.ascii_uppercase):
        for _ in range(300):
            assert filter_variable("ACME", "".join(generator.choices(alphabet, k=generator.randint(24, 64)))) is None


def test_names_and_values_of_dotenv_do_not_pass(harness):
    harness.home.env.write_text("ACME=plain\nACME_TOKEN=correcthorse\n")
    env = build_variables(harness, {"ACME": "plain", "CFLAGS": "-Dcorrecthorse", "CC": "gcc"})
    assert env.keys() & {"ACME", "CFLAGS", "CC"} == {"CC"}


@pytest.mark.parametrize("options", [{"confined": True}, {"trusted": True}])
def test_confined_and_trusted_processes_get_only_fixed_list(harness, options):
    assert build_variables(harness, PLAIN_VARIABLES, **options).keys() & PLAIN_VARIABLES.keys() == {"GOPROXY"}


@pytest.mark.parametrize("confined", [False, True])
@pytest.mark.parametrize(
    ("url", "expected"),
    [
        ("https://user:p@ss@mirror.example/simple", "https://mirror.example/simple"),
        ("https://mirror.example/simple?k=plain", "https://mirror.example/simple"),
        ("https://mirror.example/aB3dE5gH7jK9mN1pQ3sT/simple", "https://mirror.example/token-removed/simple"),
    ],
)
def test_index_url_passes_without_credentials(harness, url, expected, confined):
    assert build_variables(harness, {"PIP_INDEX_URL": url}, confined=confined)["PIP_INDEX_URL"] == expected


def test_npm_gets_copy_of_hidden_settings_unless_original_is_granted(harness):
    (original := harness.user_home / ".npmrc").write_text(
        "\ufeff@acme:registry = https://mirror.example/\r\n//mirror.example/:_authToken=hunter2\r\nignore-scripts=true"
    )
    copy_path = Path(build_variables(harness, {})["npm_config_userconfig"])
    assert copy_path.read_text() == "@acme:registry=https://mirror.example/\nignore-scripts=true\n"
    assert "npm_config_userconfig" not in build_variables(harness, {}, path_levels={str(original): AccessLevel.READ})


def test_cache_setup_does_not_follow_symlink_in_temp_directory(harness):
    (harness.user_home / ".npmrc").write_text("fund=false")
    (harness.user_home / ".cargo/bin").mkdir(parents=True)
    (outside := harness.user_home / "outside").mkdir()
    temp_directory = PathPermissions(harness.home, TerminalSettings(), harness.workspace).temp_directory
    prepare_directory(temp_directory)
    (temp_directory / "cache").symlink_to(outside)
    build_variables(harness, {})
    assert not list(outside.iterdir())


def test_go_downloads_are_linked_without_their_locks(harness):
    (downloads := harness.user_home / "go/pkg/mod/cache/download/a/@v").mkdir(parents=True)
    for path in (downloads / "v1.zip", downloads / "v1.lock", harness.workspace / "go.mod"):
        path.touch()
    linked_downloads = Path(build_variables(harness, {})["GOMODCACHE"], "cache/download/a/@v")
    assert [path.resolve() for path in linked_downloads.iterdir()] == [downloads / "v1.zip"]


def test_unsandboxed_command_gets_normal_environment_without_secrets(harness):
    env = build_unsandboxed_variables({"PATH": "/bin", "CC": "gcc", "ACME_TOKEN": "plain"}, Secrets(harness.home))
    assert (env["TMPDIR"], env["CC"]) == ("/tmp", "gcc") and "/usr/sbin" in env["PATH"] and "ACME_TOKEN" not in env


def test_loader_variables_apply_only_after_wrapper():
    env, argv = defer_loader_variables({"LD_PRELOAD": "./a.so", "CC": "gcc"}, ["make"])
    assert (env, argv) == ({"CC": "gcc"}, ["/usr/bin/env", "LD_PRELOAD=./a.so", "make"])
