import os
from pathlib import Path

from talaria.util.archive_walk import walk_directory
from talaria.util.source_files import CopyReport


def create_files(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(name)


def read_tree(root, *, on_entry=lambda entry: None, is_excluded=lambda path: False, **options):
    contents = {}
    report = CopyReport()

    def read_entry(entry):
        on_entry(entry)
        if entry.is_regular_file:
            with entry.open() as file:
                contents[str(entry.relative_path)] = file.read().decode()
        else:
            contents[str(entry.relative_path)] = entry.link_target

    walk_directory(root, read_entry, report, is_excluded=is_excluded, **options)
    return contents, report


def test_walk_is_sorted_depth_first_and_skips_excluded_subtrees(tmp_path):
    create_files(tmp_path, "z", "a/c", "a/b/x", "cache/y")
    contents, report = read_tree(tmp_path, is_excluded=lambda path: path == Path("cache"))
    assert list(contents) == ["a", "a/b", "a/b/x", "a/c", "z"]
    assert report.errors == report.warnings == []


def test_only_permitted_symlinks_are_followed(tmp_path):
    create_files(tmp_path, "outside/a/x", "outside/b", "home/file")
    (tmp_path / "home/followed").symlink_to("../outside")
    (tmp_path / "home/stored").symlink_to("../outside")
    contents, _ = read_tree(tmp_path / "home", should_follow=lambda path: path.name == "followed")
    assert contents["followed/b"] == "outside/b"
    assert contents["stored"] == "../outside"
    assert "stored/b" not in contents


def test_directory_replaced_by_a_symlink_during_the_walk_is_not_followed(tmp_path):
    create_files(tmp_path, "outside/data", "home/directory/data", "home/z")

    def replace_directory(entry):
        if entry.is_directory:
            entry.path.rename(tmp_path / "moved")
            entry.path.symlink_to(tmp_path / "outside")

    contents, report = read_tree(tmp_path / "home", on_entry=replace_directory)
    assert contents == {"directory": "", "z": "home/z"}
    assert len(report.errors) == 1 and "directory/data" in report.errors[0]


def test_file_replaced_by_a_symlink_during_the_walk_is_not_followed(tmp_path):
    create_files(tmp_path, "outside", "home/data")

    def replace_file(entry):
        entry.path.unlink()
        entry.path.symlink_to(tmp_path / "outside")

    contents, report = read_tree(tmp_path / "home", on_entry=replace_file)
    assert contents == {}
    assert len(report.errors) == 1


def test_descriptor_count_does_not_grow_with_depth(tmp_path):
    create_files(tmp_path, "d/" * 100 + "file")
    counts = []
    initial_count = len(list(Path("/dev/fd").iterdir()))
    read_tree(tmp_path, on_entry=lambda entry: counts.append(len(list(Path("/dev/fd").iterdir()))))
    assert len(counts) == 101 and max(counts) <= initial_count + 2


def test_path_over_the_system_limit_is_reported(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for _ in range(os.pathconf(tmp_path, "PC_PATH_MAX") // 200 + 1):
        Path("d" * 200).mkdir()
        os.chdir("d" * 200)
    _, report = read_tree(tmp_path)
    assert len(report.errors) == 1 and "File name too long" in report.errors[0]
