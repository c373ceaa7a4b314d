"""The documentation's examples run, its settings load, its links resolve, and its reference is up to date."""

import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

from support.provider import MODEL, FakeProvider, Reply
from talaria.config import typed_yaml
from talaria.config.settings import Settings

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def list_code_blocks(language, start=""):
    return [
        pytest.param(code, id=f"{page.name}-{number}")
        for page in PAGES
        for number, code in enumerate(re.findall(rf"^```{language}\n(.*?)^```", page.read_text("utf-8"), re.M | re.S))
        if code.startswith(start)
    ]


@pytest.mark.parametrize("code", list_code_blocks("python"))
def test_python_examples_run(harness, code):
    with FakeProvider() as provider:
        provider.script = lambda _: Reply("Done.")
        harness.home.config.write_text(f"model: {{provider: custom, name: {MODEL}, base_url: '{provider.base_url}'}}")
        example = harness.workspace / "example.py"
        example.write_text(code)
        completed = subprocess.run(
            [sys.executable, example], env=harness.environ, cwd=harness.workspace, capture_output=True
        )
        provider.shutdown()
    assert (completed.returncode, completed.stderr.decode()) == (0, "")


@pytest.mark.parametrize("text", list_code_blocks("yaml", "# config.yaml"))
def test_settings_examples_load(text):
    assert isinstance(typed_yaml.parse_yaml(text, Settings, "example", lambda name: "1"), Settings)


def test_links_resolve_and_readme_lists_every_page():
    links_by_page = {}
    for page in PAGES:
        prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text("utf-8"), flags=re.S)
        links_by_page[page] = {
            (page.parent / target).resolve() for target in re.findall(r"\]\((?!\w+:|#)([^)#]+)", prose)
        }
    assert [
        (page.name, target.name) for page, targets in links_by_page.items() for target in targets if not target.exists()
    ] == []
    assert set(PAGES[1:]) - links_by_page[PAGES[0]] == set()


async def test_the_reference_is_current():
    pages = await runpy.run_path(str(ROOT / "scripts" / "reference.py"))["build_pages"]()
    stale = [name for name, text in pages.items() if (ROOT / "docs" / "reference" / name).read_text("utf-8") != text]
    assert not stale, "run: .venv/bin/python scripts/reference.py"
