"""A post keeps the id that it has in a store."""

import shutil

import pytest
from reader_helpers import TWEET_ID, get_rows, read_cells

from featurestore import extract, read_posts
from featurestore.posts.schema import fill_missing
from featurestore.readers.legacy_ids import keep_stored_ids


@pytest.mark.parametrize(
    ("stored_id", "is_kept"),
    [
        ("87428fc522803d31", True),
        ("869918891664977900", True),
        ("869918891664977922", False),
        ("100", False),
    ],
)
def test_hashed_or_rounded_stored_id_is_kept(fake_backbones, path, stored_id, is_kept):
    tweet_ids = [TWEET_ID, "5"]
    incoming = fill_missing(read_cells(id=tweet_ids))
    store = extract(incoming[:1].assign(tweet_id=stored_id), path, ["letters"]).store
    expected = [stored_id, "5"] if is_kept else tweet_ids
    assert keep_stored_ids(incoming, store)["tweet_id"].tolist() == expected
    other_source = incoming.assign(source="another")
    assert keep_stored_ids(other_source, store)["tweet_id"].tolist() == tweet_ids


def test_image_stored_as_separate_post_keeps_its_id(fake_backbones, source, path):
    stems = ["7_1", "7_2"]
    posts = fill_missing(read_posts(source))[:2]
    image_paths = [
        str(shutil.copy(image_path, source / f"{stem}.png"))
        for image_path, stem in zip(posts["image_path"], stems, strict=True)
    ]
    posts = posts.assign(tweet_id=stems, image_path=image_paths)
    store = extract(posts, path, ["colour"]).store
    same_tweet = keep_stored_ids(posts.assign(tweet_id="7", image_index=[1, 2]), store)
    assert get_rows(same_tweet, "tweet_id", "image_index") == [["7_1", 0], ["7_2", 0]]
    other_tweets = keep_stored_ids(posts.assign(tweet_id=["8", "9"]), store)
    assert other_tweets["tweet_id"].tolist() == ["8", "9"]
