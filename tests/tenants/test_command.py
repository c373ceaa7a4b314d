import csv
import json

from click.testing import CliRunner

from talaria.cli.commands.tenant import command
from talaria.config.secrets import Secrets
from talaria.config.settings import load_settings
from talaria.core.errors import UsageError


def run_tenant_command(home, *arguments, input=None):
    return CliRunner().invoke(command, list(map(str, arguments)), input, env={"TALARIA_HOME": str(home.path)})


def test_tenant_lifecycle_through_cli(harness, tmp_path):
    def run_ok(*arguments, input=None):
        result = run_tenant_command(harness.home, *arguments, input=input)
        assert result.exit_code == 0, (result.output, result.exception)
        return result.stdout

    run_ok("create", "Ann", "--plan", "pro", "--set", "month_cost=2.5", "--set", "skills=planning, code-review")
    assert load_settings(harness.home, Secrets(harness.home)).tenants.enabled
    assert run_ok("key", "create", "ann", "--days", 30, "--scope", "chat,read").startswith("tal_ann.")
    run_ok("credential", "set", "ann", "GITHUB_TOKEN", input="\ufeffvalue-0123456789\r\n")
    run_ok("link", "ann", "Telegram:42")
    run_ok("set", "ann", "--set", "day_tokens=null", "--unset", "month_cost")
    for invalid_override in ("month_cost=1,5", "disk_mb=lots", "disc_mb=5"):
        assert isinstance(
            run_tenant_command(harness.home, "set", "ann", "--set", invalid_override).exception, UsageError
        )
    run_ok("suspend", "ann")
    run_ok("rotate-key")
    run_ok("export", "ann", "-o", tmp_path / "a.tgz", "--with-secrets")
    assert isinstance(run_tenant_command(harness.home, "delete", "ann").exception, UsageError)
    run_ok("delete", "ann", "--yes")
    assert json.loads(run_ok("list", "--json")) == [] and "tenant delete" in run_ok("audit", "ann")
    run_ok("import", tmp_path / "a.tgz")
    (row,) = json.loads(run_ok("list", "--json"))
    assert (row["state"], row["overrides"]) == (
        "suspended",
        {"skills": ["planning", "code-review"], "day_tokens": None},
    )
    assert all(expected in run_ok("show", "ann") for expected in ("telegram:42", "GITHUB_TOKEN", "(valid)", "override"))
    assert "BUSINESS" in run_ok("plans") and "chat,read" in run_ok("key", "list", "ann")


async def test_usage_csv_matches_provider_token_counts(host):
    outcome = (await host.send_message(host.create_tenant_client("ann"))).json()["outcome"]
    (row,) = csv.DictReader(run_tenant_command(host.tenant_service.root, "usage", "--csv").stdout.splitlines())
    assert (row["tenant"], int(row["input"]), row["output"]) == ("ann", outcome["usage"]["input"], "20")
    assert float(row["cost"]) == (int(row["input"]) + 40) / 1e6
