"""How a store's label columns follow its ledger through reruns, corrections and copies."""

import h5py
import pandas as pd
import pytest
from PIL import Image

from featurestore import (
    export_store,
    extract,
    merge_stores,
    read_posts,
    remove_posts,
    subset_store,
)
from mmsa_utils import add_labels, pool_labels

NEGATIVE, NEUTRAL, POSITIVE = "negative", "neutral", "positive"


@pytest.fixture
def extract_rows(fake_backbones, path, tmp_path):
    """Return a function that extracts (id, text, image number) rows, with further columns."""
    for number in range(2):
        Image.new("RGB", (8, 8), (number, 7, 9)).save(tmp_path / f"{number}.png")

    def extract_table(rows, store_path=path, **columns):
        table = pd.DataFrame(rows, columns=["id", "text", "image"]).assign(**columns)
        table["image"] = [str(tmp_path / f"{number}.png") for number in table["image"]]
        return extract(read_posts(table, source_name="test"), store_path, ["letters"]).store

    return extract_table


def write_labels(path, **columns):
    path.parent.mkdir(exist_ok=True)
    pd.DataFrame({"id": ["1"]} | columns).to_csv(path, index=False)
    return path


def get_labels(store, column="text_label"):
    return store.raw_posts[column].tolist()


def test_label_applies_only_to_labeled_content(extract_rows, capsys):
    extract_rows(
        [("1", "a", 0)], text_label=POSITIVE, image_label=NEGATIVE, label=NEUTRAL, need="water"
    )
    post = extract_rows([("1", "b", 0)]).raw_posts.loc[0]
    assert post[["text_label", "image_label", "label", "need"]].tolist() == ["", NEGATIVE, "", ""]
    assert "2 labels do not count" in capsys.readouterr().err
    assert get_labels(extract_rows([("1", "b", 1)]), "image_label") == [""]
    assert get_labels(extract_rows([("1", "a", 1)])) == [POSITIVE]


def test_labels_follow_swapped_images(extract_rows, path, tmp_path):
    extract_rows([("1", "a", 0), ("1", "a", 1)])
    columns = {"id": ["1", "1"], "image_index": [0, 1], "image_label": [POSITIVE, NEGATIVE]}
    add_labels(path, write_labels(tmp_path / "ann.csv", **columns))
    store = extract_rows([("1", "a", 1), ("1", "a", 0)])
    assert get_labels(store, "image_label") == [NEGATIVE, POSITIVE]


def test_added_label_persists_after_rerun(extract_rows, path, tmp_path):
    extract_rows([("1", "a", 0)], text_label=POSITIVE, image_label=POSITIVE)
    add_labels(path, write_labels(tmp_path / "ann.csv", text_label=NEUTRAL, label=NEGATIVE))
    store = extract_rows([("1", "a", 0)], text_label=POSITIVE, image_label=POSITIVE)
    assert get_labels(store) == [NEUTRAL]
    assert pool_labels(store.posts)["label"][0] == NEGATIVE
    with h5py.File(path) as file:
        assert file["posts/text_label"].asstr()[0] == NEUTRAL


def test_tied_files_fall_back_to_source_in_any_order(extract_rows, tmp_path):
    first = write_labels(tmp_path / "a" / "labels.csv", text_label=NEGATIVE)
    second = write_labels(tmp_path / "b" / "labels.csv", text_label=NEUTRAL)
    call_sequences = [[[first, second]], [[second, first]], [[first], [second], [first]]]
    for index, calls in enumerate(call_sequences):
        store = extract_rows([("1", "a", 0)], tmp_path / f"{index}.h5", text_label=POSITIVE)
        for label_paths in calls:
            add_labels(store, *label_paths)
        assert get_labels(store) == [POSITIVE]
        assert len(store.ledger) == 3
    content = store.path.read_bytes()
    add_labels(store, first, second)
    assert store.path.read_bytes() == content
    assert get_labels(add_labels(store, first, withdraw=True)) == [NEUTRAL]


def test_custom_column_accepts_labels(extract_rows, path, tmp_path):
    rows = [("1", "a", 0), ("2", "b", 0)]
    extract_rows(rows, need=["food", "Water"])
    add_labels(path, write_labels(tmp_path / "ann.csv", need="shelter;water"))
    assert get_labels(extract_rows(rows, need=["food", "NA"]), "need") == ["shelter;water", ""]


def test_subset_export_and_removal_update_ledger(extract_rows, path, tmp_path):
    extract_rows([("1", "a", 0), ("2", "b", 1)], text_label=POSITIVE)
    add_labels(
        path,
        write_labels(tmp_path / "alice.csv", text_label=NEGATIVE),
        write_labels(tmp_path / "bob.csv", id=["2"], text_label=NEUTRAL),
    )
    subset = subset_store(path, tmp_path / "subset.h5", ids=["1"])
    assert subset.ledger["value"].tolist() == [POSITIVE, NEGATIVE]
    export = export_store(path, tmp_path / "export.h5")
    assert export.ledger["who"].nunique() == 3
    assert b"alice" not in export.path.read_bytes()
    add_labels(path, write_labels(tmp_path / "alice.csv", text_label=NEUTRAL))
    assert get_labels(merge_stores(path, export, out=tmp_path / "merged.h5")) == [NEUTRAL, NEUTRAL]
    remove_posts(path, ["2"])
    assert b"bob" not in path.read_bytes()
