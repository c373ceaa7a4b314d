import errno
import os
import unicodedata
from pathlib import Path

import pytest

from support.file_tools import create_file, run_tool
from talaria.tools.files import transaction
from talaria.tools.files.syntax_check import find_new_syntax_error


def build_edit(old, new, **arguments):
    return {"old_string": old, "new_string": new, **arguments}


async def test_edits_span_files_and_show_the_changed_lines(harness):
    first = create_file(harness, "a.py", "one = 1\ntwo = 2\nthree = 3\n")
    second = create_file(harness, "b.txt", "x x\r\n")
    edits = [build_edit("2", "22"), build_edit("22", "(22"), build_edit("x", "y", path="b.txt", replace_all=True)]
    result = await run_tool(harness, "patch", path="a.py", edits=edits)
    assert result.text == (
        "Changed a.py (2 places).\n1|one = 1\n2|two = (22\n3|three = 3\nChanged b.txt (2 places).\n1|y y\n"
        "New syntax error in a.py, line 2: '(' was never closed"
    )
    assert (first.read_text(), second.read_bytes()) == ("one = 1\ntwo = (22\nthree = 3\n", b"y y\r\n")


async def test_each_failed_edit_is_named_and_nothing_is_written(harness):
    path = create_file(harness, "a", "one\ntwo\ntwo\n")
    edits = [build_edit("one", "1"), build_edit("two", "2"), build_edit("x", "y", path="missing")]
    result = await run_tool(harness, "patch", path="a", edits=edits)
    assert "Edit 2 of 3, in a: old_string is in several places" in result.text
    assert "Edit 3 of 3, in missing: missing does not exist" in result.text
    assert path.read_text() == "one\ntwo\ntwo\n"


async def test_failed_write_restores_the_earlier_files(harness, monkeypatch):
    paths = [create_file(harness, name, "old") for name in "ab"]
    replace_file = transaction.replace_file

    def fail_on_second_file(directory_fd, name, *arguments):
        if name == "b":
            raise OSError(errno.ENOSPC, "No space left on device")
        replace_file(directory_fd, name, *arguments)

    monkeypatch.setattr(transaction, "replace_file", fail_on_second_file)
    result = await run_tool(harness, "patch", edits=[build_edit("old", "new", path=name) for name in "ab"])
    assert "No space" in result.text
    assert [path.read_text() for path in paths] == ["old", "old"]


@pytest.mark.parametrize(
    ("encoding", "data"),
    [
        ("", b"\xef\xbb\xbf\xef\xbb\xbftwo BOMs"),
        ("cp932", b"\xfa\x54 encodes to other bytes"),
        ("utf-16", "счёт 😀\n".encode("utf-16") * 50_000),
    ],
    ids=["repeated BOM", "lossy codec", "several chunks"],
)
async def test_rollback_restores_the_exact_bytes(harness, monkeypatch, encoding, data):
    path = create_file(harness, "a", data)
    create_file(harness, "b", "old".encode(encoding or "utf-8"))
    unlink = os.unlink

    def fail_on_second_file(name, **options):
        if name == "b":
            raise OSError(errno.EIO, "Input/output error")
        unlink(name, **options)

    monkeypatch.setattr(os, "unlink", fail_on_second_file)
    patch = "*** Begin Patch\n*** Delete File: a\n*** Delete File: b\n*** End Patch"
    result = await run_tool(harness, "patch", patch=patch, encoding=encoding)
    assert "The other files were restored" in result.text
    assert path.read_bytes() == data


def test_syntax_error_is_found_in_a_long_python_file():
    old = "счёт = 1\n" * 5_000
    assert find_new_syntax_error(Path("a.py"), old, old + "total = 2\n") is None
    assert find_new_syntax_error(Path("a.py"), old, old + "total = (\n") == (5_001, "'(' was never closed")


async def test_policy_checks_every_file_of_a_patch(harness):
    paths = [create_file(harness, "a", "old"), harness.user_home / "outside"]
    paths[1].write_text("old")
    result = await run_tool(harness, "patch", edits=[build_edit("old", "new", path=str(path)) for path in paths])
    assert result.error == "policy"
    assert [path.read_text() for path in paths] == ["old", "old"]


async def test_patch_text_adds_updates_moves_and_deletes(harness):
    create_file(harness, "a.py", "def f():\r\n    return 1\r\ndef g():\r\n    return 1\r\n")
    create_file(harness, "obsolete", "x\n")
    sections = (
        "*** Add File: new/b.txt\n+hello\n*** Delete File: obsolete\n"
        "*** Update File: a.py\n*** Move to: c.py\n@@ def g():\n-    return 1\n+    return 2\n"
    )
    ambiguous_text = f"*** Begin Patch\n{sections.replace(' def g():', '')}*** End Patch"
    assert "several places" in (await run_tool(harness, "apply_patch", input=ambiguous_text)).text
    await run_tool(harness, "shell", command=["apply_patch", f"*** Begin Patch\n{sections}*** End Patch"])
    assert {path.name: path.read_bytes() for path in harness.workspace.rglob("*") if path.is_file()} == {
        "b.txt": b"hello\n",
        "c.py": b"def f():\r\n    return 1\r\ndef g():\r\n    return 2\r\n",
    }


async def test_equivalent_names_and_text_are_found_without_creating_a_twin(harness):
    path = create_file(harness, unicodedata.normalize("NFD", "мой/май.txt"), unicodedata.normalize("NFD", "чай\n"))
    assert ":1:чай" in (await run_tool(harness, "search_files", pattern="чай", file_glob="ма[й].*")).text
    assert not (await run_tool(harness, "patch", path="мой/май.txt", old_string="чай", new_string="tea")).error
    await run_tool(harness, "write_file", path="мой/май.txt", content="new")
    assert (sorted(harness.workspace.rglob("*")), path.read_text()) == ([path.parent, path], "new")


async def test_path_variables_are_expanded_or_refused(harness):
    await run_tool(harness, "write_file", path="${TMPDIR}/a.txt", content="temporary")
    assert (await run_tool(harness, "read_file", path="$TMPDIR/a.txt")).text == "1|temporary"
    assert "temporary" in (await run_tool(harness, "terminal", command="cat $TMPDIR/a.txt")).text
    for path in ("$OUT/a", "$out/a", "logs/${name}.txt", "report_$USER.txt", "~nobody/a"):
        assert "not expanded" in (await run_tool(harness, "write_file", path=path, content="x")).text
    for path in ("routes/$id.tsx", "\\$PRICE"):
        await run_tool(harness, "write_file", path=path, content="x")
    assert {path.name for path in harness.workspace.rglob("*")} == {"routes", "$id.tsx", "$PRICE"}


@pytest.mark.parametrize(
    ("name", "old", "new", "line_number"),
    [
        ("a.py", "x = 1\n", "x = 1\nif x\n", 2),
        ("a.json", None, '{\n"a": 1\n"b": 2}', 3),
        ("package.json", "{}", '{"a": 1,}', 1),
        ("tsconfig.json", "{}", '{// note\n"a": 1 "b"}', 2),
        ("a.yml", "a: 1\n", "a: 1\nb: c: d\n", 2),
        ("a.toml", "", "a = 1\nb =\n", 2),
        ("a.sh", None, "true\nfi\n", 2),
        ("a.svg", None, "<a>\n<b></a>", 2),
        ("a.py", "print 1\nprint 2\n", "print(1)\nprint 2\n", None),
        ("a.py", "print 1\n", "x = 1\nprint 1\n", None),
        ("a.py", None, "import {{ name }}\n", None),
        ("a.py", None, 'x = "\\d"\n', None),
        ("tsconfig.json", "{}", '{"a": [1,],}', None),
        ("a.json", None, '{/* note */ "url": "http://a"}', None),
        ("a.json", None, '{"a": 1}\n{"a": 2}\n', None),
        ("a.json", None, '{"a": ${PORT}}', None),
        ("a.yml", None, "a: !Ref b\n---\nc: d\n", None),
        ("a.yml", None, "{{- if .Values.a }}\na: 1\n{{- end }}\n", None),
        ("a.sh", None, "#!/bin/zsh\nfor x (a b) echo $x\n", None),
        ("a.sh", None, "ls !(a)\nexit 0\n((( payload\n", None),
    ],
)
def test_only_certain_and_new_syntax_errors_are_reported(name, old, new, line_number):
    problem = find_new_syntax_error(Path("/project", name), old, new)
    assert (problem and problem.line_number) == line_number
