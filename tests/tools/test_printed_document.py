"""Commands that print many files at once get a document's size limit."""

import pytest

from support.shell import requires_sandbox, run_shell
from talaria.core.events import DocumentRange
from talaria.tools.terminal.printed_document import find_printed_document

MULTI_FILE_COMMANDS = [
    "tail -n+1 docs/*",
    "tail -n +1 docs/a.md docs/b.md",
    "find docs -type f | sort | xargs tail -n +1",
    "find docs -name '*.md' -exec cat {} +",
    'for f in $(find docs -type f); do echo "$f"; cat "$f"; done',
    'for f in docs/*; do echo "## $f"; grep -n . $f; done',
    "grep -rn '' docs",
]


@pytest.mark.parametrize("command", [*MULTI_FILE_COMMANDS, "git ls-files | xargs cat", "tail -n +5 a.py | head -n 9"])
def test_multi_file_command_is_a_document(tmp_path, command):
    assert find_printed_document(command, tmp_path) == DocumentRange(f"{tmp_path}$ {command}")


@pytest.mark.parametrize("option", ["-n +5", "-n+5", "--lines=+5"])
def test_tail_from_a_line_has_a_line_range(tmp_path, option):
    assert find_printed_document(f"tail {option} a.py", tmp_path) == DocumentRange(str(tmp_path / "a.py"), 5)


@pytest.mark.parametrize(
    "command",
    [
        "tail -n 50 docs/*",
        "tail -n +1 build.log",
        "ls | tail -n +2",
        "find . -type f | head",
        "find .; cat a.py",
        "find . -name '*.log' | xargs cat",
        "find /proc -name status -exec cat {} +",
        "grep -c . a.py",
        "grep -n . build.log",
        "ls | grep .",
        "git log; cat *.py",
    ],
)
def test_logs_and_listings_are_transient(tmp_path, command):
    assert find_printed_document(command, tmp_path) is None


@requires_sandbox
@pytest.mark.parametrize("command", MULTI_FILE_COMMANDS)
async def test_files_over_the_output_limit_are_not_truncated(harness, command):
    harness.open_runtime()
    (harness.workspace / "docs").mkdir()
    for name in ("a.md", "b.md"):
        (harness.workspace / "docs" / name).write_text("One sentence of text.\n" * 800)
    assert (await run_shell(harness, command)).text.count("One sentence of text.") == 1600
