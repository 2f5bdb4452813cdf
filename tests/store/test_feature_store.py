"""Opening a store, and loading its posts and embeddings."""

import os
import pickle
import subprocess
import sys

import h5py
import numpy as np
import pandas as pd
import pytest
from helpers import write_posts

from featurestore import (
    ArgumentError,
    ArgumentTypeError,
    FeatureStore,
    FormatVersionError,
    StoreError,
    add_vectors,
    extract,
)
from featurestore.store.io import row_gather
from featurestore.store.io.handles import PositionalReader


def create_wide_store(path, vectors):
    ids = [str(row) for row in range(len(vectors))]
    extract(pd.DataFrame({"id": ids, "text": ids}), path, ["letters"])
    return add_vectors(path, "wide", ids, vectors, modality="text")


def test_plain_h5py_reads_store(store):
    with h5py.File(store.path) as file:
        group = file["backbones/colour"]
        row = list(group["tweet_id"].asstr()).index("12")
        assert group["vectors"][row].tolist() == store.load("colour", ["12"])[0].tolist()


def test_reading_imports_neither_torch_nor_transformers(store):
    program = (
        "import sys; from featurestore import FeatureStore; import mmsa_utils.cli;"
        f"store = FeatureStore({str(store.path)!r}); store.posts; store.load('colour');"
        "print(sorted({'torch', 'transformers'} & set(sys.modules)))"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "[]"


@pytest.mark.parametrize("block_bytes", [12, 48, 2**20])
def test_load_returns_rows_in_requested_order(block_bytes, store, monkeypatch):
    monkeypatch.setattr(row_gather, "BLOCK_BYTES", block_bytes)
    for rows in ([19, 0, 7], [3, 3, 5], list(range(19, -1, -1)), []):
        vectors = store.load("colour", [str(row) for row in rows])
        assert vectors.dtype == np.float32
        assert vectors[:, 0].tolist() == rows


def test_large_shuffled_load_returns_requested_order(fake_backbones, path):
    vectors = np.random.default_rng(0).random((1500, 4096), np.float32)
    store = create_wide_store(path, vectors)
    for seed in (0, 0, 1):
        rows = np.random.default_rng(seed).integers(1500, size=2000)
        assert np.array_equal(store.load("wide", store.index.ids[rows]), vectors[rows])


def test_load_rejects_ambiguous_unknown_and_invalid_ids(fake_backbones, source, path):
    images = [str(source / "images" / f"{number}.png") for number in (1, 2)]
    posts = pd.DataFrame({"id": ["5", "5", "6"], "text": "t", "image": [*images, None]})
    store = extract(posts, path, fake_backbones.names).store
    assert store.load("colour", [("5", 1)])[0, 0] == 2
    assert np.isnan(store.load("colour", ["6"], missing="nan")).all()
    for ids, error_class, message in [
        ("5", ArgumentError, "ambiguous"),
        ("6", StoreError, "no colour embedding"),
        ("7", StoreError, "no row"),
        (7, StoreError, "no row"),
        ([5.0], ArgumentTypeError, "float"),
        (5.0, ArgumentTypeError, "float"),
    ]:
        with pytest.raises(error_class, match=message):
            store.load("colour", ids)


def test_load_of_few_ids_reads_only_their_embeddings(fake_backbones, path, monkeypatch):
    vectors = np.arange(2000, dtype=np.float32)[:, None].repeat(4096, axis=1)
    create_wide_store(path, vectors)
    read_sizes = []
    read_into = PositionalReader.readinto

    def record_read(reader, buffer):
        read_sizes.append(len(buffer))
        return read_into(reader, buffer)

    monkeypatch.setattr(PositionalReader, "readinto", record_read)
    assert FeatureStore(path).load("wide", ["1999", "0", "9"])[:, -1].tolist() == [1999, 0, 9]
    assert read_sizes.count(vectors[0].nbytes) == 3
    assert sum(read_sizes) < path.stat().st_size / 100


def test_short_reads_return_complete_embeddings(store, monkeypatch):
    expected = store.load("colour")
    preadv = os.preadv

    def read_seven_bytes(descriptor, buffers, offset):
        return preadv(descriptor, [buffers[0][:7]], offset)

    monkeypatch.setattr(os, "preadv", read_seven_bytes)
    assert np.array_equal(FeatureStore(store.path).load("colour"), expected)


def test_special_characters_round_trip_in_texts_and_column_names(fake_backbones, path):
    posts = pd.DataFrame(
        {"id": ["a/b"], "text": ["=1+1 地震 😢\x00\ud83d"], "a/b.": ["x"]}, dtype=object
    )
    stored = extract(posts, path, ["letters"]).store.posts
    assert stored.loc[0, ["tweet_id", "text", "a/b."]].tolist() == ["a/b", "=1+1 地震 😢", "x"]


def test_later_format_version_is_rejected(store):
    with h5py.File(store.path, "r+") as file:
        file.attrs["format_version"] = 99
    with pytest.raises(FormatVersionError, match=r"format_version=99.*Upgrade"):
        FeatureStore(store.path)


def test_reader_keeps_its_version_and_warns_once(fake_backbones, store, source, capsys):
    extract(write_posts(source, 21, word="aa"), store.path, fake_backbones.names)
    assert store.load("letters", ["3"]).tolist() == [[4, 4]]
    assert len(store.posts) == 20
    assert store.posts["text"][3] == "aaaa"
    assert capsys.readouterr().err.count("newer version") == 1
    assert FeatureStore(store.path).load("letters", ["3"]).tolist() == [[8, 8]]


def test_reader_without_open_descriptor_rejects_replaced_file(
    fake_backbones, store, source, monkeypatch
):
    monkeypatch.setattr("featurestore.store.io.snapshot.CAN_KEEP_FILE_OPEN", False)
    extract(write_posts(source, 21), store.path, fake_backbones.names)
    with pytest.raises(StoreError, match=r"was replaced .* store\.reopen"):
        store.load("colour")


def test_store_is_picklable(store):
    assert pickle.loads(pickle.dumps(store)).load("colour", ["3"]).tolist() == [[3, 7, 9]]
