"""Stored paths follow a home that is restored or imported under another path."""

import json
import shlex
import shutil
import subprocess
import tarfile
import zipfile
from contextlib import closing
from pathlib import Path

import pytest
import yaml

from talaria.config.home import Home
from talaria.config.permission_rules import PermissionRule
from talaria.config.relocation import ORIGIN_FILE, PathRelocation
from talaria.core.events import Actor, Asked, Input, Logged, Need, Rights
from talaria.maintenance.backup import MANIFEST_FILE
from talaria.policy.saved_rules import SavedRuleStore
from talaria.store.conversations import Conversation, ConversationStore
from talaria.store.database import Database
from talaria.store.event_log import EventLog
from talaria.store.jobs import Job, JobCreator, JobSpec, JobStore
from talaria.store.key_value import KeyValueStore


def populate_home(home):
    site = home.workspace / "site"
    site.mkdir(parents=True)
    (site / "data.txt").write_text("found")
    (home.path / "scripts").mkdir()
    (home.path / "scripts/read.sh").write_text(f'cat {site}/data.txt "{site}/data.txt"\n')
    home.config.write_text(
        f"# A comment\nmemory:\n  notes: [{site}, /srv{home.path}/notes]\napprovals:\n  deny:\n    - write:{site}\n"
    )
    spec = JobSpec(
        schedule="every 1h", name="read", shell=f"cat {site}/data.txt", workdir=str(site), allow=(f"read:{site}",)
    )
    with closing(Database(home.database)) as db:
        JobStore(db).save(Job("job", spec, JobCreator(), 1, "paused", None))
        ConversationStore(db).add(Conversation("chat", "cli", "", str(home.workspace), 1, 1))
        message = Input(f"See {site}", rights=Rights(allow=(f"write:{site}",)))
        EventLog(db).append("chat", 0, Logged(1, 1, message), "idle")
        EventLog(db).append("chat", 0, Logged(2, 1, Asked("call", "nonce", "", (Need("write", str(site)),))), "idle")
        SavedRuleStore(db).add(PermissionRule("write", str(site)), Actor())
        KeyValueStore(db).set(f"skill_trust:{site}", ["digest"])


def assert_paths_relocated(home, old_path):
    shutil.rmtree(old_path / "workspace")
    site = home.workspace / "site"
    with closing(Database(home.database)) as db:
        spec = json.loads(db.fetch_value("SELECT body FROM jobs"))["spec"]
        assert (spec["workdir"], spec["allow"]) == (str(site), [f"read:{site}"])
        assert ConversationStore(db).get("chat").workspace == str(home.workspace)
        message, question = (logged.event for logged in EventLog(db).read("chat"))
        assert (message.text, message.rights.allow) == (f"See {old_path}/workspace/site", (f"write:{site}",))
        assert question.needs == (Need("write", str(site)),)
        assert SavedRuleStore(db).list_rules() == [PermissionRule("write", str(site))]
        assert KeyValueStore(db).get_by_prefix("skill_trust:", list) == {str(site): ["digest"]}
    assert subprocess.check_output(["sh", "-c", spec["shell"]]) == b"found"
    assert subprocess.check_output(["sh", home.path / "scripts/read.sh"]) == b"foundfound"
    assert yaml.safe_load(home.config.read_text()) == {
        "memory": {"notes": [str(site), f"/srv{old_path}/notes"]},
        "approvals": {"deny": [f"write:{site}"]},
    }
    assert not (home.path / ORIGIN_FILE).exists()


def remove_origin_metadata(archive):
    """Make `archive` look like one from the previous release."""
    original = archive.rename(archive.with_name("original"))
    if archive.suffix == ".zip":
        with zipfile.ZipFile(original) as source, zipfile.ZipFile(archive, "w") as target:
            manifest = json.loads(source.read(MANIFEST_FILE))
            del manifest["root_aliases"]
            for name in source.namelist():
                target.writestr(name, json.dumps(manifest) if name == MANIFEST_FILE else source.read(name))
        return
    with tarfile.open(original) as source, tarfile.open(archive, "w:gz") as target:
        for member in source:
            if not member.name.endswith(ORIGIN_FILE):
                target.addfile(member, source.extractfile(member))


@pytest.mark.parametrize(("directory_name", "is_legacy"), [("new", False), ("Мой диск (2)", False), ("new", True)])
def test_paths_of_every_profile_follow_a_restore(harness, tmp_path, directory_name, is_legacy):
    populate_home(harness.home)
    populate_home(Home(harness.home.path / "profiles/work"))
    (harness.home.workspace / "link").symlink_to(harness.home.workspace / "site/data.txt")
    (harness.home.path / "SOUL.md").write_text("Reports are in ~/.talaria/workspace.")
    assert harness.run_cli("backup", "-o", tmp_path / "backup.zip").returncode == 0
    if is_legacy:
        remove_origin_metadata(tmp_path / "backup.zip")
    new_home = Home(tmp_path / directory_name)
    result = harness.run_cli("restore", tmp_path / "backup.zip", env={"TALARIA_HOME": str(new_home.path)})
    assert "Updated the paths in profiles/work/config.yaml" in result.stdout, result.stderr
    assert_paths_relocated(new_home, harness.home.path)
    assert_paths_relocated(new_home.get_profile_home("work"), harness.home.path / "profiles/work")
    assert new_home.config.read_text().startswith("# A comment\n")
    assert (new_home.workspace / "link").read_text() == "found"
    assert (new_home.path / "SOUL.md").read_text() == f"Reports are in {new_home.workspace}."


def test_restore_to_the_same_path_edits_nothing(harness, tmp_path):
    populate_home(harness.home)
    (harness.home.path / "SOUL.md").write_text("See ~/.talaria/workspace.")
    harness.run_cli("backup", "-o", tmp_path / "backup.zip")
    result = harness.run_cli("restore", tmp_path / "backup.zip", "--force")
    assert result.returncode == 0 and "Updated" not in result.stdout
    assert (harness.home.path / "SOUL.md").read_text() == "See ~/.talaria/workspace."


@pytest.mark.parametrize("is_legacy", [False, True])
@pytest.mark.parametrize(
    ("command", "name", "location"),
    [("profile", "default", ""), ("profile", "work", "profiles/work"), ("tenant", "ann", "tenants/ann")],
)
def test_paths_follow_an_import(harness, tmp_path, command, name, location, is_legacy):
    if command == "tenant":
        assert harness.run_cli("tenant", "create", name).returncode == 0
    populate_home(Home(harness.home.path / location))
    archive = tmp_path / "export.tar.gz"
    assert harness.run_cli(command, "export", name, "-o", archive).returncode == 0
    if is_legacy:
        remove_origin_metadata(archive)
    result = harness.run_cli(command, "import", archive, "--name", "copy")
    assert "Updated the paths in scripts/read.sh" in result.stdout, result.stderr
    assert_paths_relocated(Home(harness.home.path / f"{command}s/copy"), harness.home.path / location)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("/data", "/data/new"),
        ("--out=/data/a,/data/b", "--out=/data/new/a,/data/new/b"),
        ("file:///data/a sqlite:////data/a.db", "file:///data/new/a sqlite:////data/new/a.db"),
        ("/data/models-old", "/data/new/models-old"),
        ("/database /data.bak /data-old /srv/data/a ./data/a http://host/data/a /data/models/a", None),
    ],
)
def test_only_whole_path_prefixes_are_mapped(text, expected):
    assert PathRelocation(["/data"], Path("/data/new"), ["models"]).map_text(text) == (expected or text)


@pytest.mark.parametrize("new_path", ["/new home", "/it's", "/a;b$c"])
def test_new_path_is_quoted_in_commands(new_path):
    command = PathRelocation(["/data"], Path(new_path)).map_command("rm -r 'a b' /data/tmp")
    assert shlex.split(command) == ["rm", "-r", "a b", f"{new_path}/tmp"]


@pytest.mark.parametrize("command", ["rsync a host:/data/a", 'sh -c "rm -r /data/tmp"'])
def test_ambiguous_command_is_named_and_unchanged(command):
    relocation = PathRelocation(["/data"], Path("/new home"))
    assert relocation.map_command(command) == command
    relocation.report_ambiguous_reference("sync.sh")
    assert len(relocation.messages) == 1 and "sync.sh" in relocation.messages[0]
