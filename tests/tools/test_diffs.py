import random
import re

import pytest

from talaria.core.diffs import format_unified_diff


def apply_diff(old_lines, diff):
    """Apply `diff` at exactly the line numbers that it states."""
    new_lines = []
    old_index = 0
    for line in diff.splitlines(keepends=True)[2:]:
        if header := re.match(r"@@ -(\d+),(\d+) \+(\d+),(\d+)", line):
            old_start, old_count, new_start, new_count = map(int, header.groups())
            new_lines += old_lines[old_index : old_start - bool(old_count)]
            old_index = old_start - bool(old_count)
            assert len(new_lines) == new_start - bool(new_count)
            continue
        if line[0] in " -":
            assert old_lines[old_index] == line[1:]
            old_index += 1
        if line[0] in " +":
            new_lines.append(line[1:])
    return new_lines + old_lines[old_index:]


def count_changed_lines(diff):
    return sum(line[0] in "+-" for line in diff.splitlines()[2:])


@pytest.mark.parametrize("distinct_count", [1, 3, 50, 10**9])
@pytest.mark.parametrize("edit_count", [2, 40, 400])
def test_diff_applies_and_is_proportional_to_the_edits(distinct_count, edit_count):
    generator = random.Random(distinct_count + edit_count)
    old = [f"{generator.randrange(distinct_count)}\n" for _ in range(3_000)]
    new = old.copy()
    for _ in range(edit_count):
        index = generator.randrange(len(new))
        new[index : index + generator.randrange(2)] = generator.choice([[], ["new\n"], [generator.choice(old)]])
    diff = format_unified_diff("f", "".join(old), "".join(new))
    assert apply_diff(old, diff) == new
    assert count_changed_lines(diff) <= 2 * edit_count


def test_two_distant_changes_give_two_hunks():
    old = "".join(f"line {number}\n" for number in range(3_000))
    diff = format_unified_diff("f", old, old.replace("line 5\n", "a\n").replace("line 2990\n", "b\n"))
    assert len(diff.splitlines()) == 2 + 2 * 9


def test_moved_block_is_shown_once_on_each_side():
    old = [f"line {number}\n" for number in range(5_000)]
    new = old[500:] + old[:500]
    diff = format_unified_diff("f", "".join(old), "".join(new))
    assert (apply_diff(old, diff), count_changed_lines(diff)) == (new, 1_000)
