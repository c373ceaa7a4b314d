import sqlite3
import zipfile
from contextlib import closing

from talaria.maintenance import backup
from talaria.maintenance.restore import restore_backup


def create_database(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    connection = sqlite3.connect(path, isolation_level=None)
    connection.execute("PRAGMA journal_mode = WAL")
    connection.execute("CREATE TABLE notes (text)")
    connection.execute("INSERT INTO notes VALUES (?)", [text])
    return connection


def test_backup_keeps_uncheckpointed_rows_of_a_tenant_database(harness, tmp_path):
    with closing(create_database(harness.home.root / "tenants/ann/workspace/app.db", "own row")):
        assert harness.run_cli("backup", "-o", tmp_path / "backup.zip").returncode == 0
    restore_backup(tmp_path / "backup.zip", tmp_path / "restored")
    with closing(sqlite3.connect(tmp_path / "restored/tenants/ann/workspace/app.db")) as connection:
        assert connection.execute("SELECT text FROM notes").fetchall() == [("own row",)]


def test_symlink_swapped_in_during_backup_does_not_copy_another_database(harness, tmp_path, monkeypatch):
    tenant_database = harness.home.root / "tenants/ann/workspace/app.db"
    create_database(tenant_database, "own row").close()
    create_database(tmp_path / "other.db", "another tenant's row").close()
    capture_database = backup.capture_database

    def swap_then_capture(source, *arguments):
        tenant_database.unlink()
        tenant_database.symlink_to(tmp_path / "other.db")
        return capture_database(source, *arguments)

    monkeypatch.setattr(backup, "capture_database", swap_then_capture)
    backup.create_backup(harness.home.root, tmp_path / "backup.zip")
    with zipfile.ZipFile(tmp_path / "backup.zip") as archive:
        content = archive.read("home/tenants/ann/workspace/app.db")
    assert b"own row" in content
    assert b"another tenant's row" not in content
