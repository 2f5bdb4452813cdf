import shutil

import pytest
from helpers import SHARED
from PIL import Image

from featurestore import ArgumentError, extract
from mmsa_utils import reposts, search


def test_search_finds_images_by_text_and_by_image(sample_store):
    posts = sample_store.posts.set_index("tweet_id")
    matches = posts.loc[search(sample_store, "flames and smoke", top=5)["tweet_id"]]
    assert set(matches["event"] + " " + matches["image_label"]) == {"wildfire negative"}
    assert search(sample_store, image=posts["image_path"].iloc[7])["tweet_id"][0] == posts.index[7]


def test_search_rejects_invalid_arguments(store):
    with pytest.raises(ArgumentError, match="exactly one of `text` and `image`"):
        search(store)
    with pytest.raises(ArgumentError, match="`top` must be at least 1"):
        search(store, "flood", top=0)


@pytest.mark.real_data
def test_cropped_repost_is_grouped_with_its_original(path, tmp_path):
    files = sorted(SHARED.glob("flood_posts/images/*"))[::40]
    for file in files:
        shutil.copy(file, tmp_path)
    image = Image.open(files[-1])
    image.crop((4, 4, image.width - 3, image.height - 5)).save(tmp_path / "copy.png")
    extract(tmp_path, path, ["clip_image"])
    assert set(reposts(path)["tweet_id"]) == {"copy", files[-1].stem}
