"""Files that `restore` and the import commands refuse."""

import json
import sqlite3
import tarfile
import zipfile
from contextlib import closing

import pytest

from support.restrictions import run_with_memory_limit
from talaria.maintenance.backup import MANIFEST_FILE
from talaria.store.database import Database
from talaria.store.key_value import KeyValueStore
from talaria.store.migrations import FORMAT
from talaria.store.tenants import TenantStore

MIB = 2**20


def create_sparse_file(path, size):
    with path.open("ab") as file:
        file.truncate(size)
    return path


@pytest.mark.parametrize(
    ("fault", "expected_message"),
    [
        ("zero bytes", "is empty"),
        ("half", "truncated"),
        ("last byte", "truncated"),
        ("text", "damaged"),
        ("foreign", "not written by Talaria"),
        ("foreign with a version", "not written by Talaria"),
        ("tenant register", "not written by Talaria"),
    ],
)
def test_invalid_store_copy_is_refused(harness, tmp_path, fault, expected_message):
    with closing(Database(harness.home.database)) as db:
        KeyValueStore(db).set("kept", 1)
    content = harness.home.database.read_bytes()
    copy = tmp_path / "copy.db"
    if fault.startswith("foreign"):
        with closing(sqlite3.connect(copy)) as connection:
            version = 0 if fault == "foreign" else FORMAT
            connection.executescript(f"CREATE TABLE conversations (id); PRAGMA user_version={version}")
    elif fault == "tenant register":
        TenantStore(copy).close()
    else:
        contents = {"zero bytes": b"", "half": content[: len(content) // 2], "last byte": content[:-1], "text": b"Hi"}
        copy.write_bytes(contents[fault])
    for flag in ("--force", "--check"):
        result = harness.run_cli("restore", copy, flag)
        assert result.returncode == 1 and expected_message in result.stderr and "--salvage" not in result.stderr
    assert harness.home.database.read_bytes() == content


@pytest.mark.parametrize(("size", "expected_message"), [(500, "line 2 is over the limit of 256 MiB"), (200, "memory")])
def test_oversized_session_line_is_refused_under_a_memory_limit(harness, tmp_path, size, expected_message):
    path = tmp_path / "sessions.jsonl"
    path.write_text(json.dumps({"id": "a", "started_at": "2026-01-01", "messages": []}) + "\n")
    result = run_with_memory_limit(harness, 200 * MIB, "sessions", "import", create_sparse_file(path, size * MIB))
    assert result.returncode == 2 and expected_message in result.stderr and "Traceback" not in result.stderr
    assert json.loads(harness.run_cli("sessions", "list", "--json").stdout) == []


@pytest.mark.parametrize(("size", "expected_message"), [(257, "limit of 256 MiB"), (200, "memory")])
def test_oversized_backup_manifest_is_refused_under_a_memory_limit(harness, tmp_path, size, expected_message):
    with zipfile.ZipFile(tmp_path / "backup.zip", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.write(create_sparse_file(tmp_path / "manifest", size * MIB), MANIFEST_FILE)
    result = run_with_memory_limit(harness, 200 * MIB, "restore", tmp_path / "backup.zip")
    assert result.returncode != 0 and expected_message in result.stderr and "Traceback" not in result.stderr


@pytest.mark.parametrize(
    ("command", "name", "limit"), [("tenant", "tenant.json", "64 MiB"), ("profile", "talaria-origin.json", "64 KiB")]
)
def test_oversized_archive_metadata_is_refused(harness, tmp_path, command, name, limit):
    with tarfile.open(tmp_path / "ann.tar.gz", "w:gz", compresslevel=1) as archive:
        archive.add(create_sparse_file(tmp_path / name, 65 * MIB), f"ann/{name}")
    result = run_with_memory_limit(harness, 200 * MIB, command, "import", tmp_path / "ann.tar.gz")
    assert result.returncode == 2 and f"limit of {limit}" in result.stderr
