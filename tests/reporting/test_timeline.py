import numpy as np
import pandas as pd
import pytest
from helpers import generate_predictions

from featurestore import ArgumentError, DataError
from featurestore.posts.timestamps import get_post_times, parse_times
from mmsa_utils import timeline


def test_whitespace_in_column_names_is_ignored():
    predictions = generate_predictions(50).assign(p_negative=0.5)
    padded_predictions = predictions.rename(columns=lambda name: f"{name} ")
    pd.testing.assert_frame_equal(timeline(padded_predictions), timeline(predictions))


def test_non_numeric_probability_is_rejected():
    with pytest.raises(DataError, match="p_negative is 'high'"):
        timeline(generate_predictions(50).assign(p_negative="high"))


@pytest.mark.parametrize(
    "value",
    [
        "2017-05-31T16:05:00+02:00",
        "Wed May 31 14:05:00 +0000 2017",
        "1496239500",
        "1496239500000",
        "31/05/2017 14:05",
        "5/31/17 2:05 PM",
    ],
)
def test_common_time_formats_are_parsed(value):
    assert parse_times(pd.Series([value, None]))[0] == pd.Timestamp("2017-05-31 14:05", tz="UTC")


def test_ambiguous_date_requires_day_first():
    dates = pd.Series(["01/02/2024"])
    with pytest.raises(DataError, match="day_first"):
        parse_times(dates)
    assert parse_times(dates, True)[0].month == 2
    assert parse_times(dates, False)[0].month == 1
    assert parse_times(pd.Series(["14:05", "soon"])).isna().all()


def test_time_is_derived_only_from_a_valid_twitter_id():
    ids = ["869918891664977921", "x-869918891664977921", "4499", "9" * 19, "ab869918891664977921"]
    times = get_post_times(pd.DataFrame({"tweet_id": ids}))
    assert [time[:10] for time in times] == ["2017-05-31", "2017-05-31", "", "", ""]


@pytest.mark.parametrize(
    ("post_count", "span_hours", "outlier_count", "expected_period"),
    [(227, 40, 0, "6 hours"), (5000, 40, 0, "hour"), (400, 168, 1, "day"), (30, 9000, 0, "month")],
)
def test_default_period_depends_on_density_and_ignores_outliers(
    post_count, span_hours, outlier_count, expected_period
):
    offsets = pd.to_timedelta(np.linspace(0, span_hours, post_count), "h")
    times = (pd.Timestamp("2024-03-01") + offsets).astype(str).tolist()
    times[:outlier_count] = ["2021-01-01 00:00:00"] * outlier_count
    table = timeline(
        pd.DataFrame({"tweet_id": range(post_count), "prediction": "neutral", "created_at": times})
    )
    assert table.attrs["period"] == expected_period
    assert table["tweets"].sum() == post_count - outlier_count


def test_periods_start_in_the_requested_time_zone():
    predictions = pd.DataFrame(
        {"tweet_id": [1], "prediction": "neutral", "created_at": "2024-03-01T20:00Z"}
    )
    assert timeline(predictions, period="day", time_zone="Asia/Manila")["start"][0].day == 2
    with pytest.raises(ArgumentError, match=r"`time_zone`.*got 'Manila'"):
        timeline(predictions, time_zone="Manila")
