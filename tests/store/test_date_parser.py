from datetime import date

import pytest
from hypothesis import given
from hypothesis import strategies as st

from talaria.store.search.date_parser import extract_periods

TODAY = date(2027, 1, 6)  # a Wednesday


@pytest.mark.parametrize(
    ("queries", "start", "end"),
    [
        ("on 2026-05-08|8 May, 2026|May 8th 2026|8 мая 2026|08.05.2026|2026年5月8日", "2026-05-08", "2026-05-09"),
        ("in May 2026|в мае 2026 года|2026年5月|2026-05", "2026-05-01", "2026-06-01"),
        ("in 2026|last year|в прошлом году|去年|2026年", "2026-01-01", "2027-01-01"),
        ("Yesterday|вчера|昨天说的|on Tuesday", "2027-01-05", "2027-01-06"),
        ("позавчера|前天|2 days ago|2 дня назад|2天前", "2027-01-04", "2027-01-05"),
        ("last week|на прошлой неделе|上周的会议|a week ago", "2026-12-28", "2027-01-04"),
        ("two weeks ago|две недели назад|两周前|两个星期前", "2026-12-21", "2026-12-28"),
        ("three days ago|три дня назад|三天前", "2027-01-03", "2027-01-04"),
        ("2026年十二月|2026年12月", "2026-12-01", "2027-01-01"),
        ("last month|в прошлом месяце|上个月", "2026-12-01", "2027-01-01"),
        ("summer 2026|the summer of 2026|last summer|прошлым летом|летом 2026|去年夏天", "2026-06-01", "2026-09-01"),
        ("winter 2026|last winter|зимой 2026 года|2026年冬天", "2025-12-01", "2026-03-01"),
        ("last May|去年5月", "2026-05-01", "2026-06-01"),
        ("early May 2026|the start of May, 2026|в начале мая 2026|2026年5月初", "2026-05-01", "2026-05-12"),
        ("mid-May 2026|в середине мая 2026|2026年5月中旬", "2026-05-11", "2026-05-22"),
        ("the end of 2026|в конце 2026 года|去年底", "2026-09-01", "2027-01-01"),
        ("the end of summer 2026|в конце лета 2026", "2026-08-01", "2026-09-01"),
        ("first half of 2026|в первой половине 2026 года|2026年上半年", "2026-01-01", "2026-07-03"),
        ("the last week of May 2026|на последней неделе мая 2026|2026年5月最后一周", "2026-05-24", "2026-06-01"),
        ("between August 11 and August 15 2026|с 11 по 15 августа 2026|11-15 August 2026", "2026-08-11", "2026-08-16"),
        ("2026-08-11 to 2026-08-15|2026年8月11日到8月15日|15.08.2026 и 11.08.2026", "2026-08-11", "2026-08-16"),
        ("from November to January 2027|с ноября по январь 2027|2026年11月至1月", "2026-11-01", "2027-02-01"),
    ],
)
def test_date_is_parsed_in_three_languages(queries, start, end):
    for query in queries.split("|"):
        assert extract_periods(query, TODAY)[0] == [(date.fromisoformat(start), date.fromisoformat(end))], query


def test_month_without_a_year_matches_recent_years():
    assert (date(2025, 5, 1), date(2025, 6, 1)) in extract_periods("the trip in May", TODAY)[0]


@pytest.mark.parametrize("query", ["rent in early May", "rent from May 3 to May 9", "rent с 3 по 9 мая", "rent 5月底"])
def test_date_is_removed_from_the_query(query):
    assert set(extract_periods(query, TODAY)[1].split()) - {"in", "from", "с"} == {"rent"}


@pytest.mark.parametrize(
    "query", ["may I ask", "port 8080", "version 3.11", "2026-02-31", "marching band", "среда", "Spring Boot", "a fall"]
)
def test_other_words_and_numbers_are_not_parsed_as_dates(query):
    assert extract_periods(query, TODAY) == ([], query)


FRAGMENTS = (
    "999|0|31|2026|-|.| |may|years| ago|月|年|前|11 may| to |到|end of |底|winter|last |2028-02-29|first week of "
)


@given(st.lists(st.sampled_from(FRAGMENTS.split("|"))))
def test_every_period_starts_before_it_ends(parts):
    assert all(start < end for start, end in extract_periods("".join(parts), TODAY)[0])
