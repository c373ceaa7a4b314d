"""Rewrites the paths in a moved home. Messages, tool results and the audit log are history, and stay unchanged."""

import json
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import apsw
import msgspec

from talaria.config.home import Home
from talaria.config.relocation import ORIGIN_FILE, PathRelocation, relocate_files
from talaria.core.errors import UsageError
from talaria.core.i18n import gettext
from talaria.store.snapshot import open_connection
from talaria.store.state_snapshots import IS_SNAPSHOT

_MAX_ORIGIN_BYTES = 2**16
_NOT_EXPORTED = ("profiles", "models", "backups")  # paths into these keep their meaning after an import
_HAS_GRANTS = """(instr(body, '"allow":') OR instr(body, '"needs":') OR instr(body, '"call":{'))"""


def relocate_home(directory: Path, relocation: PathRelocation, label: Path = Path()) -> None:
    """Apply `relocation` to the unpacked home in `directory`, which no process may be using."""
    if not relocation.old_paths:
        return
    relocate_files(directory, relocation, label)
    database = Home(directory).database
    if database.is_file(follow_symlinks=False):
        with open_connection(database) as connection, connection:
            if connection.table_exists("main", "conversations"):
                _relocate_rows(connection, relocation)


def _relocate_rows(connection: apsw.Connection, relocation: PathRelocation) -> None:
    def map_job(job: dict[str, Any]) -> dict[str, Any]:
        name = job["spec"].get("name", "")  # also stored in a column, so it must not change
        spec = {key: value if key == "name" else relocation.map_value(value, key) for key, value in job["spec"].items()}
        relocation.report_ambiguous_reference(gettext(t"the job {name!r}"))
        return job | {"spec": spec}

    def map_grants(event: dict[str, Any]) -> dict[str, Any]:
        mapped = dict(event)
        if "rights" in event:
            mapped["rights"] = relocation.map_value(event["rights"])
        if "needs" in event:
            mapped["needs"] = [map_need(need) for need in event["needs"]]
        if isinstance(call := event.get("call"), dict) and "arguments" in call:  # such as a goal's check command
            mapped["call"] = call | {"arguments": _create_json_mapper(relocation.map_value)(call["arguments"])}
        return mapped

    def map_run(run: dict[str, Any]) -> dict[str, Any]:
        mapped: dict[str, Any] = relocation.map_value(run)
        if "text" in run:  # a workflow run's copy of its file
            mapped["text"] = relocation.map_yaml(run["text"])
        return mapped

    def map_need(need: dict[str, Any]) -> dict[str, Any]:
        map_target = relocation.map_command if need["kind"] == "run" else relocation.map_path
        return need | {"target": map_target(need["target"])} if "target" in need else need

    def map_saved_rule(saved: dict[str, Any]) -> dict[str, Any]:
        return saved | {"rule": relocation.map_rule(saved["rule"])}

    def update_column(table: str, column: str, condition: str, mapper: Callable[[str], str]) -> None:
        connection.create_scalar_function("relocate", lambda *values: mapper(str(values[0])), 1)
        connection.execute(
            f"UPDATE OR REPLACE {table} SET {column} = relocate({column})"
            f" WHERE CASE WHEN {condition} THEN {column} != relocate({column}) END"
        )

    update_column("conversations", "workspace", "true", relocation.map_path)
    update_column("search_documents", "name", "name IS NOT NULL", relocation.map_path)
    update_column("named_values", "key", "key GLOB 'skill_trust:*'", relocation.map_text)
    for table, column, condition, mapper in (
        ("jobs", "body", "true", map_job),
        ("named_values", "value", "key GLOB 'rule:*'", map_saved_rule),
        ("events", "body", f"kind IN ('input', 'asked') AND {_HAS_GRANTS}", map_grants),
        ("inbox", "body", _HAS_GRANTS, map_grants),
        ("runs", "body", "true", map_run),
    ):
        update_column(table, column, f"json_valid({column}) AND {condition}", _create_json_mapper(mapper))
    connection.execute(f"DELETE FROM outputs WHERE {IS_SNAPSHOT}")  # they hold the grants with their old paths
    relocation.messages[:] = dict.fromkeys(relocation.messages)
    relocation.report_ambiguous_reference(gettext(t"the saved approvals, goals and workflow runs"))


def _create_json_mapper(mapper: Callable[[Any], Any]) -> Callable[[str], str]:
    def map_json(text: str) -> str:
        value = json.loads(text)
        mapped = mapper(value)
        return text if mapped == value else msgspec.json.encode(mapped).decode()

    return map_json


def create_import_relocation(directory: Path, exported_name: str, new_path: Path, root: Path) -> PathRelocation:
    """Return the mapping for the export unpacked in `directory`, and delete its origin file.

    Archives of earlier releases have no such file, so their origin is inferred from the store.
    """
    origin_file = directory / ORIGIN_FILE
    if not origin_file.is_file():
        inferred_paths = _infer_old_paths(directory, exported_name, root)
        relocation = PathRelocation(inferred_paths, new_path, _NOT_EXPORTED)
        if not inferred_paths:
            relocation.messages.append(
                gettext(
                    t"The archive does not record where its home was. Check absolute paths in its jobs and settings."
                )
            )
        return relocation
    if origin_file.stat().st_size > _MAX_ORIGIN_BYTES:
        raise UsageError(t"The archive's {ORIGIN_FILE} is over the limit of {_MAX_ORIGIN_BYTES // 1024} KiB.")
    try:
        old_paths = msgspec.json.decode(origin_file.read_bytes(), type=list[str])
    except ValueError as error:
        raise UsageError(t"The archive's {ORIGIN_FILE} is damaged: {error}.") from None
    origin_file.unlink()
    return PathRelocation(old_paths, new_path, _NOT_EXPORTED)


def _infer_old_paths(directory: Path, exported_name: str, root: Path) -> set[str]:
    """Find the homes whose `workspace/` the stored conversations and jobs use."""
    database = Home(directory).database
    if not database.is_file():
        return set()
    with open_connection(database) as connection:
        if not connection.table_exists("main", "conversations"):
            return set()
        rows: list[Any] = connection.execute(
            "SELECT workspace, address != '' AND source != 'schedule' AND parent IS NULL FROM conversations"
            " UNION SELECT body ->> '$.spec.workdir', false FROM jobs WHERE body ->> '$.spec.workdir' != ''"
        ).fetchall()
    if exported_name == "default":
        home_pattern = rf".*/\.talaria|{re.escape(str(root))}"
    else:
        home_pattern = rf".*/(?:profiles|tenants)/{re.escape(exported_name)}"
    old_paths = set()
    for workspace, is_messenger_chat in rows:
        if match := re.match(rf"({home_pattern})/workspace(?:/|$)", workspace):
            old_paths.add(match[1])
        elif is_messenger_chat and workspace.endswith("/workspace"):
            old_paths.add(workspace.removesuffix("/workspace"))
    return old_paths
