"""The choice of a sandbox mechanism by the workspace's file system, and the probe of a real workspace."""

import pytest

from support.shell import requires_sandbox
from talaria.config.sections.terminal import TerminalSettings
from talaria.core.errors import ToolError
from talaria.sandbox import detection, file_systems
from talaria.sandbox.probe import probe_workspace

requires_landlock = pytest.mark.skipif(not detection.is_mechanism_available("landlock"), reason="needs Landlock")
MOUNT_TABLE = """/dev/sdc / ext4 rw 0 0
C:\\134 /mnt/c 9p rw,aname=drvfs 0 0
/run/host_mark/Users /my\\040work fakeowner rw 0 0
/dev/vda1 /my\\040work/volume ext4 rw 0 0
"""


def test_innermost_mount_determines_the_type():
    paths = ("/mnt/c/Users", "/mnt/cache", "/my work", "/my work/volume/a")
    assert [file_systems.find_mount_type(MOUNT_TABLE, path) for path in paths] == ["9p", "ext4", "fakeowner", "ext4"]


@requires_landlock
def test_rule_trial_does_not_restrict_the_process(tmp_path):
    assert file_systems.is_readable_under_rule(tmp_path)
    assert not file_systems.is_readable_under_rule(tmp_path / "missing")
    assert tmp_path in tmp_path.parent.iterdir()


@requires_landlock
def test_workspace_without_landlock_gets_bubblewrap_or_an_error(tmp_path, monkeypatch):
    assert detection.select_workspace_mechanism(TerminalSettings(), tmp_path.parent) == "landlock"
    monkeypatch.setattr(file_systems, "get_file_system_type", lambda _: "9p")
    monkeypatch.setattr(file_systems, "is_readable_under_rule", lambda _: False)
    monkeypatch.setattr(detection, "is_mechanism_available", lambda _: True)
    assert detection.select_workspace_mechanism(TerminalSettings(), tmp_path) == "bubblewrap"
    monkeypatch.setattr(detection, "is_mechanism_available", lambda name: name == "landlock")
    with pytest.raises(ToolError, match=r"9p file system.*install bubblewrap"):
        detection.select_workspace_mechanism(TerminalSettings(), tmp_path)


@requires_sandbox
async def test_workspace_probe_reports_access_and_leaves_no_file(harness):
    launcher = harness.open_runtime().launcher
    assert (await probe_workspace(launcher, harness.workspace)).ok
    assert "cannot write" in (await probe_workspace(launcher, harness.user_home)).text
    assert not [*harness.workspace.glob("talaria-probe-*"), *harness.user_home.glob("talaria-probe-*")]
