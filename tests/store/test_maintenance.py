"""Verifying a store, and dropping a backbone, such as a corrupt one."""

import json
import random

import h5py
import numpy as np
import pytest
from helpers import assert_same_store, run_mmsa, write_posts

from featurestore import (
    CorruptFileError,
    FeatureStore,
    FormatVersionError,
    StoreError,
    drop_backbone,
    extract,
    subset_store,
    verify_store,
)


def flip_bit(path, offset):
    content = bytearray(path.read_bytes())
    content[offset] ^= 0x10
    path.write_bytes(content)


def get_dataset_offset(path, dataset_path):
    with h5py.File(path) as file:
        return file[dataset_path].id.get_offset()


def corrupt_dataset(path, dataset_path):
    flip_bit(path, get_dataset_offset(path, dataset_path))


def test_verify_detects_flipped_bit_at_any_offset(store):
    table_offset = get_dataset_offset(store.path, "checksums")
    random_offsets = random.Random(0).sample(range(store.path.stat().st_size), 200)
    for offset in [*random_offsets, *range(table_offset, table_offset + 120)]:
        flip_bit(store.path, offset)
        with pytest.raises(CorruptFileError):
            verify_store(store.path)
        flip_bit(store.path, offset)
    verify_store(store.path)


@pytest.mark.parametrize("size_change", [-1, -5000, 1])
def test_verify_detects_changed_file_size(size_change, store):
    with store.path.open("r+b") as file:
        file.truncate(store.path.stat().st_size + size_change)
    with pytest.raises(CorruptFileError, match="corrupt"):
        verify_store(store.path)


def test_info_command_names_corrupt_dataset(store):
    assert json.loads(run_mmsa("info", store.path, "--verify", "--json").stdout)["verified"]
    corrupt_dataset(store.path, "backbones/colour/vectors")
    process = run_mmsa("info", store.path, "--verify")
    assert process.returncode == 1
    assert process.stdout == ""
    assert "/backbones/colour/vectors" in process.stderr


def test_verify_rejects_other_file_type(source):
    with pytest.raises(CorruptFileError, match="not a feature store"):
        verify_store(source / "posts.csv")


def test_later_format_version_is_rejected_and_not_modified(store):
    with h5py.File(store.path, "r+") as file:
        file.attrs["format_version"] = 99
    content = store.path.read_bytes()
    with pytest.raises(FormatVersionError, match="Upgrade"):
        verify_store(store.path)
    with pytest.raises(FormatVersionError, match="Upgrade"):
        drop_backbone(store.path, "colour")
    assert store.path.read_bytes() == content


def test_drop_backbone_keeps_other_backbones(store):
    with pytest.raises(StoreError, match="no backbone"):
        drop_backbone(store, "colour", "typo")
    new_store = drop_backbone(store.path, "colour")
    assert list(new_store.backbones) == ["letters"]
    assert np.array_equal(new_store.load("letters"), store.load("letters"))


def test_corrupt_backbone_is_not_copied_and_can_be_dropped(fake_backbones, store, source, tmp_path):
    write_posts(source, 21)
    expected = extract(source, tmp_path / "expected.h5", fake_backbones.names[::-1]).store
    corrupt_dataset(store.path, "backbones/colour/vectors")
    with pytest.raises(CorruptFileError, match="mmsa drop"):
        extract(source, store.path, fake_backbones.names)
    with pytest.raises(CorruptFileError, match="/backbones/colour/vectors"):
        subset_store(store.path, tmp_path / "subset.h5", ids=["5"])
    drop_backbone(store.path, "colour")
    assert_same_store(extract(source, store.path, fake_backbones.names).store, expected)


def test_reading_corrupt_text_raises(store):
    store.path.write_bytes(store.path.read_bytes().replace(b"a" * 20, b"\xff" * 20))
    with pytest.raises(CorruptFileError, match="the texts"):
        FeatureStore(store.path).posts_at(np.arange(20))


def test_update_of_all_rows_detects_corrupt_label(fake_backbones, store, source):
    corrupt_dataset(store.path, "posts/text_label")
    with pytest.raises(CorruptFileError, match="/posts/text_label"):
        extract(source, store.path, fake_backbones.names)
