"""Parses the dates that a search query mentions, in English, Russian or Chinese."""

import re
from contextlib import suppress
from datetime import date, timedelta

Period = tuple[date, date]  # the first day, and the day after the last

_MONTHS = (
    "jan(?:uary)?|январ[ьяе]", "feb(?:ruary)?|феврал[ьяе]", "mar(?:ch)?|март[ае]?", "apr(?:il)?|апрел[ьяе]",
    "may|ма[йяе]", "june?|июн[ьяе]", "july?|июл[ьяе]", "aug(?:ust)?|август[ае]?", "sep(?:t|tember)?|сентябр[ьяе]",
    "oct(?:ober)?|октябр[ьяе]", "nov(?:ember)?|ноябр[ьяе]", "dec(?:ember)?|декабр[ьяе]",
)  # fmt: skip
_WEEKDAYS = (
    "monday|понедельник|(?:周|星期)一", "tuesday|вторник|(?:周|星期)二", "wednesday|в среду|(?:周|星期)三",
    "thursday|четверг|(?:周|星期)四", "friday|пятницу|(?:周|星期)五", "saturday|субботу|(?:周|星期)六",
    "sunday|воскресенье|(?:周|星期)[日天]",
)  # fmt: skip
_UNITS = {"day": "day|дн|день|天", "week": "week|недел|周|星期", "month": "month|месяц|月", "year": "year|год|лет|年"}
_MONTH = f"(?P<month>{'|'.join(_MONTHS)})"
_UNIT = f"(?P<unit>{'|'.join(_UNITS.values())})"
_DAY = r"(?P<day>\d\d?)(?:st|nd|rd|th|-?го)?"
_YEAR = r"(?P<year>(?:19|20)\d\d)"
_SEASONS = (  # of the northern hemisphere
    "winter|зим(?:ой|ы|у)|冬[天季]", "spring|весн(?:ой|ы|у)|春[天季]", "summer|лет(?:ом|а|о)|夏[天季]",
    "autumn|fall|осен(?:ью|и|ь)|秋[天季]",
)  # fmt: skip
_SEASON = f"(?P<season>{'|'.join(_SEASONS)})"
_CALENDAR_PATTERNS = (
    rf"(?<!\d){_YEAR}[-/](?P<month>\d\d?)(?:[-/]{_DAY})?(?!\d)",
    rf"(?<!\d){_DAY}\.(?P<month>\d\d)\.{_YEAR}",
    rf"(?:{_YEAR}年)?(?P<month>\d\d?)月(?:{_DAY}[日号])?",
    rf"\b{_DAY} ?(?:of )?{_MONTH}\b(?:,? ?{_YEAR})?",
    rf"\b{_MONTH}\.? {_DAY}\b(?:,? ?{_YEAR})?",
    rf"\b{_MONTH},? (?:of )?{_YEAR}",
    rf"\b{_SEASON},? (?:of )?{_YEAR}",
    rf"{_YEAR}年的?{_SEASON}",
    rf"\b(?:in|of|during|from|between|early|mid|late|в|за|с|начале|середине|конце|(?P<last>last))[ -]{_MONTH}\b",
    rf"\b(?:(?:in|during|over) the|end of|this|эт(?:им|ой)|начале|конце|(?P<last>last|прошл(?:ым|ой))) {_SEASON}\b",
    r"\b(?P<season>зимой|весной|летом|осенью)\b",
    rf"(?:\b(?:in|of|during|early|late|в|за|начале|середине|конце|половине) |(?=\d{{4}}年)){_YEAR}(?!\d)年?",
)
_RELATIVE_DAYS = (
    (0, "day", "today|сегодня|今天"),
    (2, "day", "day before yesterday|позавчера|前天"),
    (1, "day", "yesterday|last night|вчера|昨天|昨晚"),
)
_RELATIVE_PERIODS = (
    (0, rf"(?:\bthis |\bэто[йм] |本|这个?){_UNIT}\w*?(?:\b|(?![a-zа-я]))"),
    (1, rf"(?:\blast |\bпрошло[йм] |上个?){_UNIT}\w*?(?:\b|(?![a-zа-я]))"),
    (1, rf"(?:(?P<count>\d{{1,3}}) ?个?)?{_UNIT}[a-zа-я]{{0,6}} ?(?:ago|назад|前)"),
)
_NUMBER_WORDS = (
    "one|一", "two|couple of|две|два|пару|两|二", "three|три|三", "four|четыре|四", "five|пять|五", "six|шесть|六",
    "seven|семь|七", "eight|восемь|八", "nine|девять|九", "ten|десять|十", "eleven|одиннадцать|十一",
    "twelve|двенадцать|十二",
)  # fmt: skip
_NUMBER = re.compile(
    rf"(?<![a-zа-я\-一二三四五六七八九十百周期])({'|'.join(_NUMBER_WORDS)})(?= ?个?(?:{'|'.join(_UNITS.values())}))"
)
_RANGE_SEPARATOR = r" ?(?:\b(?:and|to|until|till|through|и|по|до)\b|[-–—到至]) ?"
_PERIOD_PARTS = (  # (start, stop, prefix, Chinese suffix); start and stop are fractions of a month, season or year
    (0, 1 / 3, "early|beginning|start|начале", "初|上旬"),
    (1 / 3, 2 / 3, "mid|middle|середине", "中旬"),
    (2 / 3, 1, "late|end|конце", "底|末|下旬"),
    (0, 1 / 2, r"first half|перв\w+ половин\w", "上半[年月]"),
    (1 / 2, 1, r"second half|втор\w+ половин\w", "下半[年月]"),
)
_ORDINALS = (r"first|перв\w+|第1", r"second|втор\w+|第2", r"third|трет\w+|第3", r"last|последн\w+|最后1")
_WEEK_PARTS = [
    (index / 4, (index + 1) / 4, rf"(?:{ordinal}) (?:week|weekend|недел\w)", f"(?:{ordinal})周")
    for index, ordinal in enumerate(_ORDINALS)
]
_MAX_YEARS_BACK = 10  # how many years a date without a year is searched in


def extract_periods(query: str, today: date) -> tuple[list[Period], str]:
    """Return the periods that the first date in `query` may refer to, and `query` without that date."""
    text = _NUMBER.sub(lambda match: str(_find_position(match[0], _NUMBER_WORDS)), query.lower())
    text = re.sub("[去今]年", lambda match: f"{today.year - (match[0] == '去年')}年", text)
    if calendar_date := _find_calendar_date(text, today):
        periods, date_match = calendar_date
        return (
            _parse_range(periods, date_match, today)
            or _parse_period_part(periods, date_match)
            or (periods, _remove_match(date_match))
        )
    for count, unit, pattern in _RELATIVE_DAYS:
        if match := re.search(pattern, text):
            return [_get_earlier_period(today, count, unit)], _remove_match(match)
    for weekday, pattern in enumerate(_WEEKDAYS):
        if match := re.search(pattern, text):
            return [_get_earlier_period(today, (today.weekday() - weekday - 1) % 7 + 1, "day")], _remove_match(match)
    for count, pattern in _RELATIVE_PERIODS:
        if match := re.search(pattern, text):
            unit = next(name for name, unit_pattern in _UNITS.items() if re.fullmatch(unit_pattern, match["unit"]))
            unit_count = int(match.groupdict().get("count") or count)
            return [_get_earlier_period(today, unit_count, unit)], _remove_match(match)
    return [], query


def _find_position(word: str, patterns: tuple[str, ...]) -> int:
    """Return the 1-based position of the first of `patterns` that matches `word`."""
    return next(position for position, pattern in enumerate(patterns, 1) if re.fullmatch(pattern, word))


def _remove_match(match: re.Match[str]) -> str:
    return f"{match.string[: match.start()]} {match.string[match.end() :]}"


def _find_calendar_date(text: str, today: date) -> tuple[list[Period], re.Match[str]] | None:
    if not re.search(rf"\d|{_MONTH}|{_SEASON}", text):  # compiling the patterns takes a tenth of a command's time
        return None
    for pattern in _CALENDAR_PATTERNS:
        match = re.search(pattern, text)
        if match and (periods := _build_periods(match.groupdict(), today)):
            return periods, match
    return None


def _build_periods(groups: dict[str, str], today: date) -> list[Period]:
    """Return the periods that the regex `groups` describe. A date without a year has one for each recent year."""
    month_text = groups.get("month") or "0"
    day = int(groups.get("day") or 0)
    month = int(month_text) if month_text.isdigit() else _find_position(month_text, _MONTHS)
    periods = []
    years = [int(groups["year"])] if groups.get("year") else range(today.year, today.year - _MAX_YEARS_BACK, -1)
    for year in years:
        if groups.get("season"):
            middle = date(year, _find_position(groups["season"], _SEASONS) * 3 - 2, 1)
            periods.append((_get_earlier_period(middle, 1, "month")[0], _get_earlier_period(middle, -1, "month")[1]))
        else:
            unit = "day" if day else ("month" if month else "year")
            with suppress(ValueError):  # the day does not exist in that year
                periods.append(_get_earlier_period(date(year, month or 1, day or 1), 0, unit))
    return [period for period in periods if period[1] <= today][:1] if groups.get("last") else periods


def _parse_range(periods: list[Period], match: re.Match[str], today: date) -> tuple[list[Period], str] | None:
    """Return the range between the date at `match` and an adjacent date, and the remaining text, or None.

    Either date may omit its year.
    """
    before = match.string[: match.start()]
    after = match.string[match.end() :]
    separator = re.match(_RANGE_SEPARATOR, after)
    if (
        separator
        and (end := _find_calendar_date(f"in {after[separator.end() :]}", today))
        and end[1].start() <= len("in ")
    ):
        return _join_periods(periods, end[0]), f"{before} {end[1].string[end[1].end() :]}"
    if not (separator := re.search(f"{_RANGE_SEPARATOR}$", before)):
        return None
    before = before[: separator.start()]
    if (start := _find_calendar_date(before, today)) and start[1].end() == len(before):
        return _join_periods(start[0], periods), _remove_match(start[1]) + after
    if (day := re.search(rf"(?<![\w.]){_DAY}$", before)) and 0 < int(day["day"]) < periods[0][0].day:  # 11 to 15 May
        return [(first.replace(day=int(day["day"])), last) for first, last in periods], _remove_match(day) + after
    return None


def _join_periods(starts: list[Period], ends: list[Period]) -> list[Period]:
    pairs = [(start, end) for start in starts for end in ends]
    short_ranges = [(start[0], end[1]) for start, end in pairs if timedelta(0) <= end[0] - start[0] < timedelta(365)]
    return short_ranges or [(min(start[0], end[0]), max(start[1], end[1])) for start, end in pairs[:1]]


def _parse_period_part(periods: list[Period], match: re.Match[str]) -> tuple[list[Period], str] | None:
    """Narrow `periods` by a qualifier such as "the end of May" or "the first week of May", or return None."""
    text = match.string
    day_count = (periods[0][1] - periods[0][0]).days
    parts = list(_PERIOD_PARTS) if day_count > 1 else []
    if 1 < day_count <= 31:
        parts += _WEEK_PARTS
    for start, stop, prefix, suffix in parts:
        pattern = rf"\b(?:{prefix})(?: of)?[ -]\w+(?:,? (?:of )?\d+)?|{re.escape(match[0])}的?(?:{suffix})"
        for part_match in re.finditer(pattern, text):
            if part_match.start() < match.end() <= part_match.end():
                start_offset = timedelta(int(day_count * start))
                end_offset = timedelta(int(day_count * (1 - stop)))
                return [(first + start_offset, last - end_offset) for first, last in periods], _remove_match(part_match)
    return None


def _get_earlier_period(day: date, count: int, unit: str) -> Period:
    """Return the calendar day, week, month or year that is `count` units before the one that contains `day`."""
    if unit in ("day", "week"):
        length = timedelta(7 if unit == "week" else 1)
        first = day - timedelta(day.weekday() if unit == "week" else 0) - count * length
        return first, first + length
    months = 12 if unit == "year" else 1
    start = ((day.year * 12 + day.month - 1) // months - count) * months
    return date(start // 12, start % 12 + 1, 1), date((start + months) // 12, (start + months) % 12 + 1, 1)
