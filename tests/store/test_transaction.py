"""A store is replaced completely or not at all, and no other file is overwritten."""

import io
import tracemalloc

import h5py
import numpy as np
import pytest
from helpers import write_posts

from featurestore import (
    ArgumentError,
    CorruptFileError,
    FeatureStore,
    OutputConflictError,
    StoreLockedError,
    export_store,
    extract,
    merge_stores,
    register_backbone,
    subset_store,
)
from featurestore.backbones.registry import REGISTRY
from featurestore.store.write import stream_writer, transaction


def merge_with_itself(store, out):
    return merge_stores(store, store, out=out)


NEW_STORE_OPERATIONS = [subset_store, export_store, merge_with_itself]


def test_new_store_never_overwrites_existing_file(store, source, tmp_path):
    other_store = subset_store(store, tmp_path / "other.h5", ids=["1"])
    for output_path in (other_store.path, source / "posts.csv"):
        content = output_path.read_bytes()
        for write_store in NEW_STORE_OPERATIONS:
            with pytest.raises(OutputConflictError, match="already exists"):
                write_store(store, output_path)
        assert output_path.read_bytes() == content


@pytest.mark.parametrize("name", ["x.parquet", "x.CSV"])
def test_suffix_of_another_format_is_rejected(name, fake_backbones, store, source, tmp_path):
    output_path = tmp_path / "new" / name
    message = r"HDF5 .* Name it x\.h5"
    for write_store in NEW_STORE_OPERATIONS:
        with pytest.raises(ArgumentError, match=message):
            write_store(store, output_path)
    with pytest.raises(ArgumentError, match=message):
        extract(source, output_path, fake_backbones.names)
    assert not output_path.parent.exists()


def test_extract_does_not_modify_file_that_is_not_store(fake_backbones, source, tmp_path):
    with h5py.File(tmp_path / "other.h5", "w") as file:
        file["values"] = [1]
    for path in (tmp_path / "other.h5", source / "posts.csv"):
        content = path.read_bytes()
        with pytest.raises(CorruptFileError, match="not a feature store"):
            extract(source, path, fake_backbones.names)
        assert path.read_bytes() == content


def test_concurrent_update_is_not_overwritten(fake_backbones, store, source, tmp_path):
    other_path = tmp_path / "other.h5"
    extract(write_posts(source, 22), other_path, fake_backbones.names)

    def publish_other_store(name, batch):
        if other_path.exists():
            other_path.replace(store.path)

    fake_backbones.before_batch = publish_other_store
    with pytest.raises(StoreLockedError, match=r"modified .* during this update"):
        extract(write_posts(source, 21), store.path, fake_backbones.names)
    assert len(FeatureStore(store.path)) == 22
    assert sum(extract(source, store.path, fake_backbones.names).embedded.values()) == 0


def test_failed_verification_keeps_old_version(fake_backbones, store, source, monkeypatch):
    def write_corrupt_store(contents, output_file):
        buffer = io.BytesIO()
        stream_writer.write_store(contents, buffer)
        output_file.write(buffer.getvalue().replace(b"positive", b"negative", 1))

    content = store.path.read_bytes()
    with monkeypatch.context() as patch:
        patch.setattr(transaction, "write_store", write_corrupt_store)
        with pytest.raises(CorruptFileError, match="old version was kept"):
            extract(write_posts(source, 25), store.path, fake_backbones.names)
    assert store.path.read_bytes() == content
    result = extract(source, store.path, fake_backbones.names)
    assert len(result.store) == 25
    assert sum(result.embedded.values()) == 0


def test_interrupted_rename_of_first_version_is_completed(fake_backbones, store, source):
    temp_path = store.path.rename(f"{store.path}.0123abcd.new")
    store.path.write_bytes(temp_path.read_bytes()[:3000])
    assert sum(extract(source, store.path, fake_backbones.names).embedded.values()) == 0
    assert list(store.path.parent.iterdir()) == [store.path]


def test_peak_memory_does_not_grow_with_image_count(tmp_path, monkeypatch):
    dimension = 2**16
    monkeypatch.setattr("featurestore.store.write.update.CHECKPOINT_BYTES", 2**22)
    monkeypatch.setitem(REGISTRY, "wide", None)  # Unregisters the backbone after the test.
    register_backbone("wide", "image", lambda batch: np.ones((len(batch), dimension)), version="1")
    extract(write_posts(tmp_path / "warmup", 2), tmp_path / "warmup.h5", ["wide"], device="cpu")
    peak_bytes = {}
    for image_count in (60, 240):
        source = write_posts(tmp_path / str(image_count), image_count)
        tracemalloc.start()
        extract(source, tmp_path / f"{image_count}.h5", ["wide"], device="cpu")
        peak_bytes[image_count] = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    added_embedding_bytes = (240 - 60) * dimension * 4
    assert peak_bytes[240] - peak_bytes[60] < added_embedding_bytes / 5
