"""Measure the cost of checkpoints: `python benchmarks/undo.py [FILES ...]`. Each size runs in a separate process."""

import random
import resource
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

from talaria.config.home import Home
from talaria.config.sections.terminal import TerminalSettings
from talaria.config.sections.undo import UndoSettings
from talaria.sandbox.path_permissions import PathPermissions
from talaria.store.checkpoint_records import ChangeAuthor
from talaria.tools.undo.restore import revert_changes
from talaria.tools.undo.tracker import ChangeTracker


def populate_workspace(workspace, file_count):
    """Create `file_count` distinct files of 2 KiB, 50 per directory."""
    rng = random.Random(0)
    for number in range(file_count):
        directory = workspace / f"{number // 5000}/{number // 50}"
        if number % 50 == 0:
            directory.mkdir(parents=True)
        (directory / f"{number}.txt").write_text(rng.randbytes(256).hex() * 4)


def time_step(label, step):
    cpu_start = time.process_time()
    wall_start = time.monotonic()
    result = step()
    print(
        f"  {label:<28}{time.process_time() - cpu_start:8.4f} s CPU{time.monotonic() - wall_start:9.4f} s", flush=True
    )
    return result


def print_usage(home):
    disk = sum(path.stat().st_size for path in (home.path / "undo").iterdir())
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    print(f"  disk {disk / 2**20:.0f} MiB, peak memory {peak:.0f} MiB")


def measure_checkpoints(root, file_count):
    workspace = root / "project"
    home = Home(root / "home")
    home.create_directories()
    populate_workspace(workspace, file_count)
    permissions = PathPermissions(home, TerminalSettings(), workspace)
    edited_path = workspace / "0/0/0.txt"
    print(f"{file_count:,} files")
    for turn in (1, 2, 3):
        tracker = ChangeTracker(
            home.path / "undo", permissions, UndoSettings(), ChangeAuthor(str(turn), "c", "c", turn)
        )
        time_step(f"turn {turn}: checkpoint", partial(tracker.activate_author, (), ()))
        edited_path.write_text(f"turn {turn}")
        time_step(f"turn {turn}: closing scan", partial(tracker.deactivate_author, (), permanently=True))
        time_step(f"turn {turn}: pruning", partial(tracker.prune_history, (), time.time()))
        copied = sum(
            bool(entry.content) for _, entries in tracker.store.iter_listings("") for entry in entries.values()
        )
        print(f"  {copied:,} files copied, {len(tracker.store.get_gaps())} folders not watched")
        tracker.close()

    def edit_file():
        tracker.begin_edit((), edited_path)
        edited_path.write_text("x")
        tracker.end_edit()

    time_step("one edit by a file tool", edit_file)
    report = time_step("undo", partial(revert_changes, tracker, (), force=False, redo=False))
    assert edited_path.read_text() == "turn 2", report
    tracker.close()
    print_usage(home)
    tracker = ChangeTracker(home.path / "undo", permissions, UndoSettings(), ChangeAuthor("4", "c", "c", 4))
    tracker.activate_author((), ())
    (workspace / "0").rename(workspace / "moved")
    tracker.deactivate_author((), permanently=True)
    report = time_step("undo of a directory move", partial(revert_changes, tracker, (), force=False, redo=False))
    assert report.moved == [("moved", "0")], report
    tracker.close()
    print_usage(home)


if __name__ == "__main__":
    sizes = sys.argv[1:] or ["500", "50000", "500000"]
    if len(sizes) > 1:
        for size in sizes:
            subprocess.run([sys.executable, __file__, size], check=True)
    else:
        with tempfile.TemporaryDirectory() as temp_directory:
            measure_checkpoints(Path(temp_directory).resolve(), int(sizes[0]))
