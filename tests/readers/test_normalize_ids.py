"""Generation of missing ids, and repair or rejection of rounded ones."""

import pytest
from reader_helpers import CREATED_AT, TWEET_ID, generate_twitter_ids, read_cells, read_content

from featurestore import DataError


def round_like_excel(tweet_id):
    return tweet_id[:15].ljust(len(tweet_id), "0")


def round_like_javascript(tweet_id):
    return repr(float(tweet_id)).partition("e")[0].replace(".", "").ljust(len(tweet_id), "0")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("id,text\n8.69919E+17,a\n", "float"),
        ("id;text\n8,69919E+17;a\n", "float"),
        ("id,text\n869918891664977920.0,a\n", "float"),
        ("id,text\n9.05E+17,a\n", '"tweet_id": ""'),
        (
            "id,text\n869918891664977000,a\n869918891664978000,b\n869918891664979000,c\n",
            "15 digits",
        ),
    ],
)
def test_ids_saved_as_floats_are_rejected(tmp_path, content, message):
    with pytest.raises(DataError, match=message):
        read_content(tmp_path, content)


def test_dataframe_accepts_integer_ids_and_rejects_floats():
    assert read_cells(id=[int(TWEET_ID)])["tweet_id"][0] == TWEET_ID
    with pytest.raises(DataError, match="float"):
        read_cells(id=[float(TWEET_ID)])


@pytest.mark.parametrize("round_id", [round_like_excel, round_like_javascript])
def test_rounded_ids_are_restored_or_rejected(round_id):
    exact_ids = generate_twitter_ids(40)
    rounded_ids = [*map(round_id, exact_ids[:20]), *exact_ids[20:]]
    urls = [f"https://x.com/a/status/{tweet_id}" for tweet_id in exact_ids]
    with pytest.raises(DataError, match="last digits are lost"):
        read_cells(id=rounded_ids)
    assert read_cells(tweet_id=rounded_ids, id_str=exact_ids)["tweet_id"].tolist() == exact_ids
    assert read_cells(id=rounded_ids, url=urls)["tweet_id"].tolist() == exact_ids
    assert len(read_cells(id=rounded_ids, columns={"tweet_id": ""})) == 40


def test_exact_ids_with_trailing_zeros_are_accepted():
    tweet_ids = generate_twitter_ids(5000)
    assert sum(tweet_id == round_like_excel(tweet_id) for tweet_id in tweet_ids) > 2
    assert read_cells(id=tweet_ids)["tweet_id"].tolist() == tweet_ids


def test_hash_ids_are_distinct_and_stable():
    posts = read_cells(date=[CREATED_AT, *["2017-06-01"] * 3], user=["a", "a", "b", "b"])
    assert len(posts) == posts["tweet_id"].nunique() == 3
    assert posts["tweet_id"][0] == "87428fc522803d31"  # The id in stores of version 0.1.
    assert "Duplicate rows, read once (1)" in posts.attrs["problems"][1]
