"""A removed post is erased, and stays blocked until it is restored."""

from unittest import mock

import numpy as np
import pandas as pd
import pytest
from helpers import assert_same_store, write_posts

from featurestore import (
    DataError,
    FeatureStore,
    StoreError,
    add_vectors,
    drop_backbone,
    export_store,
    extract,
    read_posts,
    remove_posts,
    restore_posts,
    subset_store,
    verify_store,
)
from featurestore.store.write.update import StoreUpdate
from featurestore.utils.hashing import hash_bytes
from mmsa_utils import add_labels

SECRET_ID = "869918891664977921"
SECRET_TEXT = "please forget a" + "!" * 762


def read_tweet_ids(path):
    return set(FeatureStore(path).index.ids)


def find_traces(traces, directory):
    """Return the byte strings of `traces` that occur in any file under `directory`."""
    content = b"".join(path.read_bytes() for path in directory.rglob("*") if path.is_file())
    return [trace for trace in traces if trace in content]


@pytest.mark.parametrize("published_posts", ["none", "others", "all"])
def test_removal_erases_post_from_store_and_checkpoints(
    published_posts, fake_backbones, source, path
):
    posts = read_posts(source)
    posts.loc[3, ["tweet_id", "text"]] = SECRET_ID, SECRET_TEXT
    if published_posts != "none":
        extract(posts if published_posts == "all" else posts.drop(3), path, ["letters@old"])
    with (
        mock.patch.object(StoreUpdate, "commit", side_effect=KeyboardInterrupt),
        pytest.raises(KeyboardInterrupt),
    ):
        extract(posts, path, ["colour", "letters@paper"])
    traces = [
        SECRET_ID.encode(),
        hash_bytes((source / "images" / "3.png").read_bytes()).encode(),
        hash_bytes(SECRET_TEXT.encode()).encode(),
        np.float32([3, 7, 9]).tobytes(),
        np.float32([777, 2]).tobytes(),
    ]
    if published_posts == "all":
        traces += [b"please forget", b"/3.png"]
    assert find_traces(traces, path.parent) == traces

    removal = remove_posts(path, [SECRET_ID, "404"])
    assert removal.removed == [SECRET_ID]
    assert removal.unknown == ["404"]
    assert find_traces(traces, path.parent) == []
    result = extract(posts.drop(3), path, ["colour"])
    assert len(result.store) == 19
    assert result.embedded == {"colour": 0}


def test_removal_persists_through_updates_until_restore(fake_backbones, store, source, tmp_path):
    assert remove_posts(store, ["3", "20"]).unknown == ["20"]
    add_vectors(store.path, "custom", ["1"], [[1.0]], modality="text")
    drop_backbone(store, "custom")
    labels_path = tmp_path / "ann.csv"
    labels_path.write_text("id,text_label\n3,negative\n4,negative\n")
    assert add_labels(store, labels_path).posts["text_label"][3] == "negative"
    copies = [subset_store(store, tmp_path / "a.h5"), export_store(store, tmp_path / "b.h5")]
    moved_source = write_posts(tmp_path / "moved", 22)
    for copy in (store, *copies):
        result = extract(moved_source, copy.path, fake_backbones.names)
        assert {"3", "20", "21"} & read_tweet_ids(copy.path) == {"21"}
        assert len(result.rows) == 20
        assert result.store.info()["removed"] == 2
    assert len(extract(read_posts(source)[3:4], store.path, fake_backbones.names).rows) == 0
    with pytest.raises(StoreError, match="no record that 4 was removed"):
        restore_posts(store, ["3", "4"])
    restore_posts(store, ["3"])
    extract(moved_source, store.path, fake_backbones.names)
    assert {"3", "20"} & read_tweet_ids(store.path) == {"3"}


def test_export_from_outdated_reader_omits_removed_posts(store, tmp_path):
    outdated_store = FeatureStore(store.path)
    remove_posts(store, store.posts[:2])
    assert len(store.posts) == len(store.load("colour")) == 18
    assert len(export_store(outdated_store, tmp_path / "export.h5")) == 18


def test_remove_rejects_id_in_scientific_notation(path):
    with pytest.raises(DataError, match="float"):
        remove_posts(path, ["8.69919E+17"])


def test_store_is_usable_after_removing_all_posts(fake_backbones, store, source):
    remove_posts(store.path, store.posts)
    verify_store(store)
    assert FeatureStore(store.path).load("colour").shape == (0, 3)
    assert len(extract(source, store.path, fake_backbones.names).store) == 0
    restore_posts(store.path, store.posts)
    assert_same_store(extract(source, store.path, fake_backbones.names).store, store)


def test_post_stays_removed_when_generated_id_is_replaced(fake_backbones, path):
    posts = pd.DataFrame({"id": ["0123456789abcdef", "b"], "text": ["removed", "kept"]})
    remove_posts(extract(posts, path, ["letters"]).store, ["0123456789abcdef"])
    extract(posts.assign(id=["55", "b"]), path, ["letters"])
    assert read_tweet_ids(path) == {"b"}
