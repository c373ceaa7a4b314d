"""Secrets in an MCP server's URL or arguments are not written to config.yaml."""

import tarfile

import pytest

from talaria.config import inline_secrets
from talaria.config.secrets import Secrets
from talaria.config.settings import load_settings

KEY = "q7Zr2mXv9LpK4sTw8NbY3cHd"


@pytest.mark.parametrize(
    "line",
    [
        "--api-key {}",
        "--token={}",
        "-e GITHUB_TOKEN={} image",
        "--header Authorization:{}",
        'run --config {{"apiKey":"{}","depth":3}}',
        "postgres://app:{}@db/app",
        "https://mcp.example.com/mcp?profile=main&key={}&x=1",
        "https://mcp.example.com/s/{}/mcp",
    ],
)
def test_only_the_secret_is_replaced(line):
    assert (
        inline_secrets.replace_secrets_in_arguments(line.format(KEY).split(), {KEY: "K"}.get)
        == line.format("K").split()
    )


def test_bearer_token_and_short_password_are_replaced():
    arguments = [f"Authorization: Bearer {KEY}", "postgres://postgres:postgres@db/postgres"]
    assert inline_secrets.replace_secrets_in_arguments(arguments, lambda _: "K") == [
        "Authorization: Bearer K",
        "postgres://postgres:K@db/postgres",
    ]


@pytest.mark.parametrize(
    "line",
    [
        "--sort-key customer_id --auth oauth --key /etc/app/server1.pem --token ${MY_TOKEN_2024}",
        "-y @modelcontextprotocol/server-filesystem@2025.1.14 /srv/3f786850e387550fdab836ed7e6dc881de23001b",
        "https://mcp.example.com:8443/v1/some-long-product-name-2025-edition/mcp?key=${KEY}",
    ],
)
def test_arguments_without_secrets_are_unchanged(line):
    assert inline_secrets.replace_secrets_in_arguments(line.split(), lambda _: "K") == line.split()


@pytest.mark.parametrize("subcommand", ["add", "import"])
def test_inline_secrets_move_to_env_file_and_are_resolved_on_load(harness, tmp_path, subcommand):
    url = f"http://127.0.0.1:9/mcp?key={KEY}"
    args = ["--token", KEY[::-1], "--api-key", KEY]
    if subcommand == "add":
        assert harness.run_cli("mcp", "add", "a", "--no-test", url).returncode == 0
        assert harness.run_cli("mcp", "add", "b", "--no-test", "--", "true", *args).returncode == 0
    else:
        hermes_home = tmp_path / "hermes"
        hermes_home.mkdir()
        (hermes_home / "config.yaml").write_text(
            f"mcp_servers: {{a: {{url: '{url}'}}, b: {{command: 'true', args: {args}}}}}"
        )
        for _ in range(2):
            completed = harness.run_cli("import", "hermes", hermes_home)
            assert completed.returncode == 0 and "mcp_servers.a" not in completed.stdout
    visible_text = harness.home.config.read_text() + harness.run_cli("mcp", "list").stdout
    assert KEY not in visible_text and KEY[::-1] not in visible_text
    servers = load_settings(harness.home, Secrets(harness.home)).mcp_servers
    assert (servers["a"].url, list(servers["b"].args)) == (url, args)


def test_secret_in_config_is_masked_reported_and_not_exported(harness, tmp_path):
    harness.home.create_directories()
    harness.home.config.write_text(f"mcp_servers: {{b: {{command: 'true', args: [--token, {KEY}]}}}}")
    config_output = harness.run_cli("config", "show").stdout
    assert "--token" in config_output and KEY not in config_output
    assert "config.yaml holds a key" in harness.run_cli("doctor", "--offline").stdout
    assert harness.run_cli("profile", "export", "default", "-o", tmp_path / "p.tar.gz").returncode == 0
    with tarfile.open(tmp_path / "p.tar.gz") as archive:
        (name,) = (member_name for member_name in archive.getnames() if member_name.endswith("config.yaml"))
        assert KEY.encode() not in archive.extractfile(name).read()
