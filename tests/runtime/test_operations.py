"""An operation that is defined once works in the CLI, as a slash command and over REST."""

import asyncio
import importlib
import json
from typing import Annotated, Literal

import pytest
from click.testing import CliRunner
from msgspec import Meta, Struct

from support.api_server import run_api_server
from talaria.cli.commands import approvals as approvals_cli
from talaria.core.errors import NotFoundError, UsageError
from talaria.core.events import Actor
from talaria.runtime.operations import READ_ONLY, CommandLineHint, OperationContext, OperationGroup
from talaria.runtime.slash_adapter import parse_arguments
from talaria.server import route_table
from talaria.server.rest import audit
from talaria.tools.approvals.operations import APPROVALS

WORKFLOW_YAML = "steps:\n  - {id: greet, run: echo hello}\n"


class Label(Struct):
    text: str
    count: int
    actor: str


def reload_front_ends():
    """Commands and routes are generated at import time."""
    importlib.reload(approvals_cli)
    importlib.reload(audit)
    route_table._list_module_routes.cache_clear()


@pytest.fixture
def new_operations(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(APPROVALS, "_operations", list(APPROVALS._operations))

        @APPROVALS.operation("label", aliases=("tag",))
        async def create_label(
            context: OperationContext,
            text: str,
            *,
            count: Annotated[int, Meta(ge=1), CommandLineHint("Number of copies.", "N")] = 1,
        ) -> Label:
            """Create a label."""
            return Label(text, count, context.actor.id)

        @APPROVALS.operation("double", effects=READ_ONLY)
        async def double_number(context: OperationContext, number: int) -> int:
            """Double a number."""
            return number * 2

        reload_front_ends()
        yield
    for name in [name for name in vars(audit) if " /api/" in name]:
        delattr(audit, name)
    reload_front_ends()


async def test_new_operation_is_a_cli_subcommand(harness, new_operations):
    async def run_cli(*args):
        return await asyncio.to_thread(CliRunner().invoke, approvals_cli.command, args, env=harness.environ)

    result = await run_cli("label", "green tea", "--count", "2", "--json")
    assert json.loads(result.stdout) == {"text": "green tea", "count": 2, "actor": "owner"}
    assert (await run_cli("tag", "tea")).stdout == "- text: tea\n- count: 1\n- actor: owner\n"
    assert (await run_cli("label", "tea", "--count", "0")).exit_code == 2
    help_text = (await run_cli("label", "--help")).stdout
    assert all(expected in help_text for expected in ("Create a label.", "--count N", "Number of copies.", "tag"))


async def test_new_operation_is_a_slash_subcommand(harness, new_operations):
    harness.open_runtime()
    response = await harness.run_slash_command("/approvals Tag it's green tea —count 2")
    assert response.text == "- text: it's green tea\n- count: 2\n- actor: owner"
    assert (await harness.run_slash_command("/approvals double -4")).text == "-8"
    with pytest.raises(UsageError, match=r"Missing argument 'TEXT'. Usage: /approvals label TEXT \[--count\]"):
        await harness.run_slash_command("/approvals label")
    with pytest.raises(UsageError, match=">= 1"):
        await harness.run_slash_command("/approvals label tea --count 0")


async def test_new_operation_is_a_rest_route(harness, new_operations):
    async with run_api_server(harness) as server:
        for name in ("label", "tag"):
            label = await server.request_json(f"POST /api/rules/{name}", {"text": "tea", "count": 2})
            assert label == {"text": "tea", "count": 2, "actor": "owner"}
        for body in ({}, {"text": "tea", "count": 0}, {"text": "tea", "unknown": 1}):
            assert (await server.http.post("/api/rules/label", json=body)).status_code == 400
        assert await server.request_json("GET /api/rules/double?number=4") == 8
        paths = (await server.request_json("GET /openapi.json"))["paths"]
    assert paths["/api/rules/label"]["post"]["summary"] == "Create a label."
    assert paths["/api/rules/label"]["post"]["security"] == [{"key": ["manage"]}]
    assert paths["/api/rules/double"]["get"]["security"] == [{"key": ["read"]}]
    assert next(parameter["name"] for parameter in paths["/api/rules/double"]["get"]["parameters"]) == "number"


async def test_call_below_minimum_role_is_rejected(harness):
    @OperationGroup("notes").operation("count", role="member")
    async def count_notes(context: OperationContext) -> int:
        return 3

    runtime = harness.open_runtime()
    assert await count_notes(OperationContext(runtime, Actor("telegram:1", "member"))) == 3
    with pytest.raises(UsageError, match="Only the owner and members can use /notes count"):
        await count_notes(OperationContext(runtime, Actor("telegram:2", "guest")))


def test_duplicate_name_is_rejected():
    async def do_nothing(context: OperationContext) -> None:
        pass

    group = OperationGroup("notes")
    group.operation("remove", aliases=("rm",))(do_nothing)
    with pytest.raises(ValueError, match="'rm'"):
        group.operation("rm")(do_nothing)


def test_final_argument_is_verbatim_without_options():
    @OperationGroup("notes").operation("add")
    async def add_note(context: OperationContext, title: str, text: str = "") -> None:
        pass

    text = 'run  "x" --force\nit\'s done'
    assert parse_arguments(add_note, f"“two words” {text}") == {"title": "two words", "text": text}
    assert parse_arguments(add_note, "title") == {"title": "title", "text": ""}


def test_option_types_are_parsed():
    @OperationGroup("notes").operation("list")
    async def list_notes(
        context: OperationContext,
        *,
        tag: tuple[str, ...] = (),
        order: Literal["new", "old"] = "new",
        dry_run: bool = False,
        shared: bool | None = None,
    ) -> None:
        pass

    assert parse_arguments(list_notes, "") == {"tag": (), "order": "new", "dry_run": False, "shared": None}
    arguments = parse_arguments(list_notes, '--tag a --tag="b c" --order old --dry-run --no-shared')
    assert arguments == {"tag": ("a", "b c"), "order": "old", "dry_run": True, "shared": False}


async def test_workflow_file_takes_precedence_over_unreserved_subcommand(harness):
    harness.open_runtime()
    assert "steps:" in (await harness.run_slash_command("/workflow view consensus")).text
    (harness.home.path / "workflows").mkdir()
    (harness.home.path / "workflows" / "view.yaml").write_text(WORKFLOW_YAML)
    assert (await harness.run_slash_command("/workflow view")).text.startswith("Started view")


async def test_group_chat_does_not_see_runs_of_owner(harness):
    harness.open_runtime()
    (harness.home.path / "workflows").mkdir()
    (harness.home.path / "workflows" / "private.yaml").write_text(WORKFLOW_YAML)
    run_id = (await harness.run_slash_command("/workflow private")).text.split("`")[1]
    assert run_id in (await harness.run_slash_command("/workflow runs")).text
    harness.create_conversation(audience="telegram:-100")
    assert (await harness.run_slash_command("/workflow runs")).text == "Nothing yet."
    with pytest.raises(NotFoundError):
        await harness.run_slash_command(f"/workflow cancel {run_id}")
