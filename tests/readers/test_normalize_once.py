"""`read_posts` normalizes a source once, and again only if its result was edited."""

from decimal import Decimal
from unittest.mock import Mock

import pandas as pd
import pytest
from helpers import run_mmsa

from featurestore import DataError, extract, read_posts
from featurestore.readers.normalize import source as normalize_stage
from featurestore.utils.hashing import hash_bytes
from mmsa_utils import check


@pytest.fixture
def normalize_spy(monkeypatch):
    spy = Mock(wraps=normalize_stage.normalize_posts)
    monkeypatch.setattr(normalize_stage, "normalize_posts", spy)
    return spy


@pytest.mark.parametrize(
    "arguments",
    [
        "check",
        "extract --store store.h5 --backbones letters",
        "run --out results --backbones letters --recipe linear --folds 3",
    ],
    ids=["check", "extract", "run"],
)
def test_command_normalizes_once(fake_backbones, normalize_spy, tmp_path, monkeypatch, arguments):
    monkeypatch.chdir(tmp_path)
    labels = ("negative", "positive")
    rows = [f"{n},{hash_bytes(bytes(n))},{labels[n % 2]}" for n in range(30)]
    (tmp_path / "posts.csv").write_text("\n".join(["id,text,text_label", *rows]))
    result = run_mmsa(*arguments.split(), "posts.csv", "--prefix", "a-")
    assert result.returncode == 0, result.stderr
    assert normalize_spy.call_count == 1


def test_functions_reuse_unedited_posts(fake_backbones, normalize_spy, source, path):
    posts = read_posts(source)
    check(posts)
    extract(posts, path, ["letters"])
    assert normalize_spy.call_count == 1


def test_skipped_normalization_matches_repeated_normalization(normalize_spy, source):
    posts = read_posts(source)
    without_digest = posts.copy()
    del without_digest.attrs["digest"]
    for result in (read_posts(posts), read_posts(without_digest)):
        pd.testing.assert_frame_equal(result, posts)
        assert result.attrs == posts.attrs
    assert normalize_spy.call_count == 2


def test_editing_result_does_not_modify_argument(source):
    posts = read_posts(source)
    result = read_posts(posts)
    result.loc[0, "text"] = "edited"
    result.attrs["problems"].append("edited")
    assert (posts["text"][0], posts.attrs["problems"]) == ("a", [])


def test_cell_edited_in_place_is_normalized(source):
    posts = read_posts(source)
    posts.loc[0, "text_label"] = " Negative."
    assert read_posts(posts)["text_label"][0] == "negative"
    posts.loc[1, "tweet_id"] = posts["tweet_id"][0]
    with pytest.raises(DataError, match="two different texts"):
        read_posts(posts)


EDITS = {
    "filter": lambda posts: posts[5:],
    "reorder": lambda posts: posts[::-1],
    "reindex": lambda posts: posts.set_axis(posts.index + 1),
    "rename": lambda posts: posts.rename(columns={"text_label": "label"}),
    "cast": lambda posts: posts.astype({"image_index": "int32"}),
    "add column": lambda posts: posts.assign(score=Decimal(1)),
}


@pytest.mark.parametrize("edit", EDITS)
def test_edited_dataframe_is_normalized(normalize_spy, source, edit):
    read_posts(EDITS[edit](read_posts(source)))
    assert normalize_spy.call_count == 2


def test_options_apply_to_unedited_posts(source):
    posts = read_posts(source)
    assert read_posts(posts, prefix="a-")["tweet_id"][0] == "a-0"
    assert read_posts(posts, source_name="mine")["source"][0] == "mine"
    assert read_posts(posts, label_map={"neutral": "calm"})["text_label"][0] == "calm"


def test_values_introduced_by_options_are_normalized_by_next_read(source):
    posts = read_posts(source, label_map={"neutral": "n/a"})
    assert pd.isna(read_posts(posts)["text_label"][0])
    with pytest.raises(DataError, match="limit of 255"):
        read_posts(read_posts(source, prefix="a" * 255))
