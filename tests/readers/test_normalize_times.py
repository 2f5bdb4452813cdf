"""Conversion of a table's times to ISO 8601 in UTC."""

import random

import pandas as pd
import pytest
from reader_helpers import CREATED_AT, generate_twitter_ids, read_cells

from featurestore import DataError
from featurestore.posts.timestamps import get_post_times


@pytest.mark.parametrize(
    "raw_time",
    [
        *("2017-05-31 19:35:00 GMT+0530", "2017-05-31 17:05 UTC+3", "2017-05-31T10:35:00-03:30"),
        *("2017-05-31 09:05:00 EST", "2017-05-31 14:05:00 UTC", "2017-05-31T14:05:00.999Z"),
        "Wed May 31 2017 16:05:00 GMT+0200 (Central European Summer Time)",
        *("Wed, 31 May 2017 14:05:00 GMT", "Wed May 31 07:05:00 PDT 2017", "31-May-17 14:05"),
        *("May 31, 2017 at 2:05 PM", "May 31, 2017 · 2:05 PM UTC", "2:05 PM - 31 May 2017"),
        *("31.05.2017, 14:05:00", "6/1/2017 12:05 a.m. +10:00", "2017/05/31 14:05"),
        *("20170531140500", "42886.58680556", "42886,58680556", "1496239500000000", 1496239500.0),
        pd.Timestamp("2017-05-31 16:05", tz="Europe/Rome"),
    ],
)
def test_time_is_converted_to_utc(raw_time):
    day_first = False if "a.m." in str(raw_time) else None
    assert read_cells(created_at=[raw_time], day_first=day_first)["created_at"][0] == CREATED_AT


def test_date_and_time_columns_are_joined():
    assert read_cells(date=["2017-05-31"], time=["14:05:00"])["created_at"][0] == CREATED_AT


@pytest.mark.parametrize(
    ("raw_times", "message"),
    [
        (["01/02/2024"], "column date: The date .?01/02/2024.* `day_first=True`"),
        (["13/02/2024", "02/13/2024"], "one order"),
        ([CREATED_AT, "2024-03-01 10:00 IST"], "row 1: IST"),
    ],
)
def test_ambiguous_time_is_rejected(raw_times, message):
    with pytest.raises(DataError, match=message):
        read_cells(date=raw_times)
    assert "created_at" not in read_cells(date=raw_times, columns={"created_at": ""})


@pytest.mark.parametrize(("day_first", "expected"), [(True, "2024-02-01"), (False, "2024-01-02")])
def test_day_first_resolves_ambiguous_date(day_first, expected):
    assert read_cells(date=["01/02/2024"], day_first=day_first)["created_at"][0][:10] == expected


def test_incomplete_dates_are_reported_and_preserved():
    cells = ["3h ago", "14:05", "2017", "May 2017", "31 May", "2017-31-05", "May 31 14:05 +0000"]
    posts = read_cells(date=cells)
    assert posts["created_at"].isna().all()
    assert posts["created_at_in_file"].tolist() == cells
    assert "left blank (7)" in posts.attrs["problems"][0]


def test_time_is_decoded_only_from_twitter_ids():
    rng = random.Random(0)
    ids_by_source = {
        "mastodon": [(1709285400000 + n) << 16 | rng.getrandbits(16) for n in range(9)],
        "instagram": [(190_000_000_000 + n) << 23 | rng.getrandbits(23) for n in range(9)],
        "twitter": generate_twitter_ids(9),
    }
    posts = pd.DataFrame(
        {"source": source, "tweet_id": str(tweet_id)}
        for source, tweet_ids in ids_by_source.items()
        for tweet_id in tweet_ids
    )
    has_time = pd.Series(get_post_times(posts)) != ""
    is_twitter = posts["source"] == "twitter"
    is_in_past = posts["tweet_id"].map(int) < 2.1e18
    assert not has_time[~is_twitter].any()
    assert set(has_time[is_twitter & is_in_past]) == {True}
