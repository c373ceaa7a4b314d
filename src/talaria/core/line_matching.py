"""Matches the lines of two texts for a diff, in nearly linear time. Each line is represented by its hash."""

import math
from array import array
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

_MAX_EDIT_DISTANCE = 128  # of one Myers search, whose cost is quadratic in it
_MIN_EDIT_DISTANCE = 8


class MatchingRun(NamedTuple):
    old_index: int
    new_index: int
    length: int


def find_matching_runs(old: Sequence[int], new: Sequence[int]) -> Iterator[MatchingRun]:
    """Yield the runs of equal items in `old` and `new`, in order. With few differences, the match is optimal."""
    # The first attempt costs no more than the pass below, which solves most of the cases in which it fails.
    max_distance = min(math.isqrt(len(old) + len(new)) + _MIN_EDIT_DISTANCE, _MAX_EDIT_DISTANCE)
    runs, old_end, new_end = _search_edit_path(old, new, 0, 0, max_distance)
    if (old_end, new_end) == (len(old), len(new)):
        yield from runs
        return
    # An item that occurs on one side only cannot match. Without those, a rewrite leaves little to compare.
    old_indexes, old_items = _select_shared_items(old, new)
    new_indexes, new_items = _select_shared_items(new, old)
    for run in _match_between_anchors(old_items, new_items):
        for offset in range(run.length):
            yield MatchingRun(old_indexes[run.old_index + offset], new_indexes[run.new_index + offset], 1)


def _select_shared_items(items: Sequence[int], other: Sequence[int]) -> tuple[Sequence[int], Sequence[int]]:
    """Return the indexes and the values of those `items` that occur in `other`."""
    other_items = set(other)
    indexes = array("q", (index for index, item in enumerate(items) if item in other_items))
    return indexes, array("q", (items[index] for index in indexes))


def _match_between_anchors(old: Sequence[int], new: Sequence[int]) -> Iterator[MatchingRun]:
    runs, old_end, new_end = _search_edit_path(old, new, 0, 0)
    if (old_end, new_end) == (len(old), len(new)):
        yield from runs
        return
    old_start = new_start = 0
    for old_anchor, new_anchor in [*_find_anchors(old, new), (len(old), len(new))]:
        old_gap = old[old_start:old_anchor]
        new_gap = new[new_start:new_anchor]
        old_end = new_end = 0
        while old_end < len(old_gap) and new_end < len(new_gap):
            runs, old_end, new_end = _search_edit_path(old_gap, new_gap, old_end, new_end)
            yield from (MatchingRun(old_start + run.old_index, new_start + run.new_index, run.length) for run in runs)
        if old_anchor < len(old):
            yield MatchingRun(old_anchor, new_anchor, 1)
        old_start = old_anchor + 1
        new_start = new_anchor + 1


def _find_anchors(old: Sequence[int], new: Sequence[int]) -> list[tuple[int, int]]:
    """Return the index pairs of the longest common subsequence of the items that are unique on both sides."""
    old_counts = Counter(old)
    new_counts = Counter(new)
    new_indexes = {item: index for index, item in enumerate(new) if new_counts[item] == old_counts[item] == 1}
    pairs = [(index, new_indexes[item]) for index, item in enumerate(old) if item in new_indexes]
    tails: list[int] = []  # by subsequence length, the index in `pairs` of its last pair
    predecessors = []
    for pair_index, (_, new_index) in enumerate(pairs):
        length = bisect_left(tails, new_index, key=lambda tail: pairs[tail][1])
        predecessors.append(tails[length - 1] if length else -1)
        tails[length : length + 1] = [pair_index]
    anchors = []
    pair_index = tails[-1] if tails else -1
    while pair_index >= 0:
        anchors.append(pairs[pair_index])
        pair_index = predecessors[pair_index]
    return anchors[::-1]


class _EditPath(NamedTuple):
    old_end: int
    new_end: int
    run_length: int  # of the matching run with which the path ends
    previous: _EditPath | None


def _search_edit_path(
    old: Sequence[int], new: Sequence[int], old_start: int, new_start: int, max_distance: int = _MAX_EDIT_DISTANCE
) -> tuple[list[MatchingRun], int, int]:
    """Run Myers' search from the given indexes, up to `max_distance`.

    Return the runs of the path that advanced furthest, and the indexes in `old` and `new` at which it ends.
    """
    old_count = len(old)
    new_count = len(new)

    def extend_path(old_index: int, new_index: int, previous: _EditPath | None) -> _EditPath:
        length = 0
        max_length = min(old_count - old_index, new_count - new_index)
        while length < max_length and old[old_index + length] == new[new_index + length]:
            length += 1
        return _EditPath(old_index + length, new_index + length, length, previous)

    best_path = extend_path(old_start, new_start, None)
    paths = [best_path]
    for _ in range(max_distance):
        if (best_path.old_end, best_path.new_end) == (old_count, new_count):
            break
        starts: dict[int, tuple[int, int, _EditPath]] = {}  # by diagonal
        for path in paths:
            for old_index, new_index in ((path.old_end + 1, path.new_end), (path.old_end, path.new_end + 1)):
                rival = starts.get(old_index - new_index)
                if old_index <= old_count and new_index <= new_count and (rival is None or old_index > rival[0]):
                    starts[old_index - new_index] = old_index, new_index, path
        paths = [extend_path(*start) for start in starts.values()]
        best_path = max(paths, key=lambda path: path.old_end + path.new_end)
    runs = []
    step: _EditPath | None = best_path
    while step:
        if length := step.run_length:
            runs.append(MatchingRun(step.old_end - length, step.new_end - length, length))
        step = step.previous
    return runs[::-1], best_path.old_end, best_path.new_end
