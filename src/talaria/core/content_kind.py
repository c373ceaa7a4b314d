"""Distinguishes logs and data dumps from source code and prose by their lines, regardless of the file name."""

import re
from collections import Counter

_SAMPLE_LINE_COUNT = 40
_MAX_LINE_CHARS = 400
_MIN_LINE_COUNT = 5
_MIN_RECORD_RATIO = 0.6
_MIN_DATA_DUMP_CHARS = 16_000  # a smaller table is usually an input of the task, and cheap to retain
_LINE_NUMBER = re.compile(r"^\s*\d+[|\t]")
_TIMESTAMP = re.compile(r"\d{1,4}[-/.]\d\d?[-/.]\d{1,4}|\d\d?:\d\d(?::\d\d)?(?:[.,]\d+)?|^\[ *\d+\.\d+\]")
_LOG_LEVEL = re.compile(
    r"\b(?:TRACE|DEBUG|INFO|NOTICE|WARN|WARNING|ERROR|FATAL|CRITICAL)\b|"
    r"""(?i:(?:level"?[=:] ?"?|\[)(?:trace|debug|info|notice|warn|warning|error|fatal)\b)"""
)
_LONG_NUMBER = re.compile(r"\d{3}")


def is_log_or_data_dump(text: str) -> bool:
    """Return whether most of a sample of the lines in `text` are machine-written records."""
    all_lines = text.splitlines()
    sample = all_lines[:: len(all_lines) // _SAMPLE_LINE_COUNT + 1]
    lines = [line for raw_line in sample if (line := _LINE_NUMBER.sub("", raw_line[:_MAX_LINE_CHARS])).strip()]
    if len(lines) < _MIN_LINE_COUNT:
        return False
    record_count = sum(map(_is_log_line, lines))
    if len(text) >= _MIN_DATA_DUMP_CHARS:
        record_count = max(record_count, _count_data_rows(lines))
    return record_count >= len(lines) * _MIN_RECORD_RATIO


def _is_log_line(line: str) -> bool:
    """A timestamp alone is not sufficient, because transcripts and chat exports have one in each line."""
    remainder, timestamp_count = _TIMESTAMP.subn("", line)
    if timestamp_count:
        return bool(_LOG_LEVEL.search(remainder) or _LONG_NUMBER.search(remainder))
    return "=" not in line[:16] and bool(_LOG_LEVEL.match(line.removeprefix("[")) or _LOG_LEVEL.match(line))


def _count_data_rows(lines: list[str]) -> int:
    """Return how many of `lines` are JSON Lines records, or delimited rows with the same number of columns."""
    row_counts = [sum(line.startswith('{"') for line in lines)]
    for delimiter in ",;\t":
        delimiter_counts = Counter(line.strip().count(delimiter) - line.count(f"{delimiter} ") for line in lines)
        row_counts += [row_count for count, row_count in delimiter_counts.items() if count >= 2]
    return max(row_counts)
