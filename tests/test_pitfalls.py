"""Regression tests for failure modes that are known from similar tools."""

import errno
import fcntl
import io
import multiprocessing
import os
import re
import shutil
import subprocess
import sys
from collections import Counter
from pathlib import Path

import h5py
import pandas as pd
import pytest
from helpers import assert_same_store, write_posts

from featurestore import DataError, FeatureStore, extract, read_posts, verify_store
from featurestore.backbones.registry import BUILT_IN_NAMES, REGISTRY
from mmsa_utils import Recipe, Results, compare


def test_corrupt_image_fails_only_its_embedding_and_is_retried(fake_backbones, source, path):
    image_path = source / "images" / "4.png"
    valid_content = image_path.read_bytes()
    image_path.write_bytes(valid_content[:50])
    summary = extract(source, path, fake_backbones.names)
    assert "4.png" in repr(summary)
    assert Counter(summary.store.details("colour")["status"]) == {"present": 19, "failed": 1}
    assert summary.store.present("letters").all()
    image_path.write_bytes(valid_content)
    assert extract(source, path, fake_backbones.names).store.present("colour").all()


@pytest.mark.parametrize(
    "break_image", [Path.unlink, lambda path: path.write_text("x")], ids=["missing", "corrupt"]
)
def test_extract_aborts_if_majority_of_images_fail(fake_backbones, source, path, break_image):
    for image_path in sorted(source.glob("images/*"))[:15]:
        break_image(image_path)
    with pytest.raises(DataError, match="20 images"):
        extract(source, path, fake_backbones.names)
    assert not path.exists()


def test_extract_logs_device_precision_and_throughput(fake_backbones, source, path, capsys):
    extract(source, path, fake_backbones.names, device="cpu", precision="fp32")
    stderr = capsys.readouterr().err
    assert "Running on cpu, fp32" in stderr
    assert re.search(r"[\d.]+ images/s", stderr)
    assert re.search(r"[\d.]+ texts/s", stderr)


def test_ids_remain_strings_and_float_id_is_rejected(fake_backbones, path, tmp_path):
    (tmp_path / "a.csv").write_text("id,text\n869918891664977921,a\n007,b\n")
    store = extract(tmp_path / "a.csv", path, ["letters"]).store
    assert store.posts["tweet_id"].tolist() == ["869918891664977921", "007"]
    (tmp_path / "b.csv").write_text("id,text\n8.69919E+17,a\n")
    with pytest.raises(DataError, match="float by a spreadsheet"):
        read_posts(tmp_path / "b.csv")


def test_open_hdf5_handle_does_not_block_writer(fake_backbones, store, source):
    with h5py.File(store.path, locking=True) as file:
        assert len(extract(write_posts(source, 21), store.path, fake_backbones.names).store) == 21
        assert file["backbones/colour/vectors"][:, 0].tolist() == list(range(20))


def test_store_is_not_modified_in_place(fake_backbones, store, source, tmp_path):
    hard_link = tmp_path / "link.h5"
    os.link(store.path, hard_link)
    old_content = store.path.read_bytes()
    extract(write_posts(source, 21), store.path, fake_backbones.names)
    assert hard_link.read_bytes() == old_content != store.path.read_bytes()


@pytest.mark.parametrize("partial_size", [None, 0, 3000])
def test_store_recovers_from_crash_between_renames(fake_backbones, store, source, partial_size):
    previous_path = store.path.rename(f"{store.path}.previous")
    if partial_size is not None:
        store.path.write_bytes(previous_path.read_bytes()[:partial_size])
    assert len(FeatureStore(store.path)) == 20
    assert sum(extract(source, store.path, fake_backbones.names).embedded.values()) == 0
    assert list(store.path.parent.iterdir()) == [store.path]


def test_extract_works_on_mount_without_locks_links_or_seeks(
    fake_backbones, source, path, tmp_path, monkeypatch
):
    expected_store = extract(source, tmp_path / "local.h5", fake_backbones.names).store
    written_paths = []
    original_open = Path.open

    def raise_unsupported(*args, **kwargs):
        raise OSError(errno.ENOSYS, "not supported on this mount")

    class SequentialFile(io.FileIO):
        seek = truncate = raise_unsupported

    def open_file(self, mode="r", *args, **kwargs):
        if mode in ("r", "rb") or ".lock-" in self.name or not self.is_relative_to(path.parent):
            return original_open(self, mode, *args, **kwargs)
        assert not self.exists(), f"{self} is opened for writing twice"
        written_paths.append(self)
        return SequentialFile(self, mode)

    def copy_and_delete(self, target):
        shutil.copyfile(self, target)
        self.unlink()

    monkeypatch.setattr(Path, "open", open_file)
    monkeypatch.setattr(Path, "replace", copy_and_delete)
    for module, name in ((os, "link"), (fcntl, "flock"), (fcntl, "lockf")):
        monkeypatch.setattr(module, name, raise_unsupported)
    extract(source, path, fake_backbones.names, limit=5)
    assert_same_store(extract(source, path, fake_backbones.names).store, expected_store)
    verify_store(path)
    assert {written_path.suffix for written_path in written_paths} == {".npz", ".new"}


def test_extract_runs_in_spawned_daemon_process(tmp_path, path):
    source = write_posts(tmp_path / "posts", 3)
    context = multiprocessing.get_context("spawn")
    process = context.Process(target=extract, args=(source, path, ["object"]), daemon=True)
    process.start()
    process.join(300)
    assert process.exitcode == 0
    assert FeatureStore(path).backbones["object"].rows == 3


def test_rerun_loads_no_model_and_writes_no_file(fake_backbones, source, path):
    (source / "images" / "4.png").write_bytes(b"corrupt")
    extract(source, path, fake_backbones.names)
    expected_content = path.read_bytes()
    extract(source, path, fake_backbones.names)
    assert fake_backbones.loads == {"colour": 1, "letters": 1}
    assert path.read_bytes() == expected_content
    assert list(path.parent.iterdir()) == [path]


def test_long_texts_are_truncated_and_counted(path):
    posts = pd.DataFrame({"id": ["1", "2", "3"], "text": ["flood", "flood " * 100, "flood " * 600]})
    summary = extract(posts, path, ["clip_text", "roberta"])
    assert summary.truncated == {"clip_text": 2, "roberta": 1}


@pytest.mark.parametrize("name", sorted(BUILT_IN_NAMES - {"ngrams"}))
def test_backbone_accepts_local_weights_without_download(name, tmp_path, monkeypatch):
    weights = REGISTRY[name].weights
    file_names = [file.name for file in getattr(weights, "files", ())]
    local_path = tmp_path if len(file_names) > 1 else tmp_path / "local.safetensors"
    for file_name in [*file_names, "local.safetensors"]:
        (tmp_path / file_name).write_text("weights")
    monkeypatch.setattr("featurestore.backbones.weights.fetch_hub_file", None)
    monkeypatch.setattr("featurestore.backbones.downloads._fetch_file", None)
    assert weights.find(local_path).path == local_path


def test_textblob_requires_no_nltk_corpus():
    script = (
        "import nltk; nltk.data.path.clear();"
        "from mmsa_utils.annotation.textblob_labels import classify_with_textblob;"
        "print(classify_with_textblob('A terrible night. We lost everything.'))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "negative\n"


def test_saved_results_include_folds_and_row_count(store, tmp_path):
    posts = store.posts
    store = extract(posts.assign(image_path=None), tmp_path / "texts.h5", ["letters"]).store
    compare(store, "letters", recipe=Recipe("", epochs=1), folds=4).save(tmp_path / "results.npz")
    results = Results.load(tmp_path / "results.npz")
    test_ids = [results.rows["tweet_id"].iloc[row] for fold in results.folds for row in fold.test]
    assert sorted(test_ids) == sorted(posts["tweet_id"])
    assert "20 rows (4 grouped folds)" in str(results)
