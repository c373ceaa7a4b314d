"""A backup or an export that was moved or renamed is recognized by its content."""

import os
import zipfile

import pytest

from support.scripted import make_call
from talaria.config.archive_registry import has_archive_signature
from talaria.core.events import ToolFinished
from talaria.maintenance.backup import create_backup
from talaria.maintenance.profile_archive import pack_profile


@pytest.mark.parametrize("write_archive", [lambda home, path: create_backup(home.path, path), pack_profile])
async def test_archive_in_the_workspace_needs_approval_to_be_read(harness, tmp_path, write_archive):
    harness.open_runtime(
        make_call("terminal", command="ls -l data.bin && mv data.bin renamed.bin"),
        make_call("terminal", command="cat *.bin | gunzip"),
        make_call("terminal", command="base64 < renamed.bin"),
        make_call("read_file", path="renamed.bin"),
        "Done.",
    )
    write_archive(harness.home, tmp_path / "archive")
    (tmp_path / "archive").rename(harness.workspace / "data.bin")
    await harness.run_turn()
    results = harness.get_events(ToolFinished)
    assert [result.error for result in results] == [None, "policy", "policy", "policy"]
    assert "backup or an export" in results[1].text


def test_other_files_have_no_archive_signature(tmp_path):
    with zipfile.ZipFile(tmp_path / "photos.zip", "w") as archive:
        archive.writestr("photo.jpg", "data")
    (tmp_path / "notes.txt").write_text("See talaria-backup.json")
    (tmp_path / "empty").touch()
    os.mkfifo(tmp_path / "pipe")
    paths = [tmp_path, tmp_path / "missing", *tmp_path.iterdir()]
    assert not any(has_archive_signature(str(path)) for path in paths)
