import shutil
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from helpers import write_posts
from PIL import Image

from featurestore import ArgumentError, FeatureStore, StoreError, extract, read_posts
from featurestore.backbones.registry import REGISTRY
from featurestore.backbones.spec import Encoder
from featurestore.extraction import image_loader, text_job


def test_embeddings_are_stored_in_the_rows_of_their_posts(fake_backbones, source, path):
    store = extract(source, path, fake_backbones.names).store
    assert store.load("colour", ["17", "3"]).tolist() == [[17, 7, 9], [3, 7, 9]]
    assert store.load("letters")[:, 0].tolist() == list(range(1, 21))


def test_rerun_embeds_only_new_posts(fake_backbones, store, source):
    fake_backbones.inputs.clear()
    result = extract(write_posts(source, 30), store.path, fake_backbones.names)
    assert result.embedded == fake_backbones.inputs == {"colour": 10, "letters": 10}


def test_rerun_with_default_backbones_leaves_store_unchanged(sample, sample_store, tmp_path):
    result = extract(sample, shutil.copy(sample_store.path, tmp_path))
    assert sum(result.embedded.values()) == 0
    assert result.store.absent == {}
    assert result.store.path.read_bytes() == sample_store.path.read_bytes()


def test_duplicates_are_embedded_and_decoded_once(fake_backbones, source, path, monkeypatch):
    decoded_files = []
    decode_image = image_loader.decode_image

    def record_decode(content):
        decoded_files.append(content)
        return decode_image(content)

    monkeypatch.setattr(image_loader, "decode_image", record_decode)
    shutil.copy(source / "images" / "0.png", source / "images" / "1.png")
    posts = read_posts(source)
    posts.loc[1, "text"] = "a https://t.co/x"
    result = extract(posts, path, ["colour", "colour@copy", "letters"])
    # Before any model is loaded, each of the three chunks is probed for one decodable image.
    assert 19 <= len(decoded_files) <= 19 + 3
    assert set(result.embedded.values()) == {19}
    assert result.store.load("colour", ["1"]).tolist() == [[0, 7, 9]]
    assert result.store.load("letters", ["1"]).tolist() == [[1, 1]]


def test_changed_inputs_invalidate_their_embeddings(store, source):
    Image.new("RGB", (40, 30), (99, 0, 0)).save(source / "images" / "2.png")
    posts = read_posts(source)
    posts.loc[5, "text"] = "new"
    result = extract(posts, store.path, ["letters"])
    assert result.embedded == {"letters": 1}
    assert np.flatnonzero(~result.store.present("colour")).tolist() == [2]
    result = extract(posts, store.path, ["colour"])
    assert result.store.load("colour", ["2"]).tolist() == [[99, 0, 0]]


def test_deleted_image_file_keeps_its_embedding(fake_backbones, store, source):
    (source / "images" / "4.png").unlink()
    assert extract(source, store.path, fake_backbones.names).store.load("colour", ["4"])[0, 0] == 4


@pytest.mark.parametrize(("is_truncated", "expected_count"), [(False, 4), (True, 20)])
def test_interrupted_job_resumes_from_valid_checkpoints(
    fake_backbones, source, path, is_truncated, expected_count
):
    def interrupt_third_batch(name, batch):
        if fake_backbones.inputs[name] == 16:
            raise KeyboardInterrupt

    fake_backbones.before_batch = interrupt_third_batch
    with pytest.raises(KeyboardInterrupt):
        extract(source, path, ["colour"], device="cpu")
    if is_truncated:
        for checkpoint in path.parent.glob("*.parts/*"):
            checkpoint.write_bytes(checkpoint.read_bytes()[:-9])
    fake_backbones.before_batch = lambda name, batch: None
    result = extract(source, path, ["colour"])
    assert result.embedded == {"colour": expected_count}
    assert result.store.load("colour")[:, 0].tolist() == list(range(20))
    assert result.store.posts["image_phash"].notna().all()
    FeatureStore(path)  # A later open deletes the published checkpoints.
    assert list(path.parent.iterdir()) == [path]


def test_checkpoints_are_written_during_the_job(fake_backbones, source, path, monkeypatch):
    checkpoint_counts = []

    def count_checkpoints(name, batch):
        files = path.parent.glob("*.parts/*")
        checkpoint_counts.append(sum(not file.name.startswith("phash") for file in files))

    monkeypatch.setattr("featurestore.store.write.update.CHECKPOINT_SECONDS", 0)
    fake_backbones.before_batch = count_checkpoints
    extract(source, path, ["colour"], device="cpu")
    assert checkpoint_counts == [0, 1, 2]


def test_missing_modality_is_absent_and_emptied_text_is_present(fake_backbones, source, path):
    image_path = str(source / "images" / "1.png")
    posts = pd.DataFrame({"id": ["1", "2"], "text": [None, "@only"], "image": [image_path, None]})
    store = extract(posts, path, fake_backbones.names).store
    assert store.details("letters")["status"].tolist() == ["absent", "present"]
    assert store.details("colour")["status"].tolist() == ["present", "absent"]


def test_variants_coexist_and_are_replaced_only_on_request(fake_backbones, source, path, tmp_path):
    extract(source, path, ["letters"])
    extract(source, path, ["letters"], cleaning="paper")
    assert list(FeatureStore(path).backbones) == ["letters", "letters@paper"]
    weights = {"letters": tmp_path / "other.weights"}
    weights["letters"].write_text("other")
    with pytest.raises(StoreError, match="weights_sha256"):
        extract(source, path, ["letters"], weights=weights)
    result = extract(source, path, ["letters"], weights=weights, replace=True, limit=5)
    assert result.store.backbones["letters"].rows == 5


def test_precision_is_recorded_but_is_not_identity(fake_backbones, source, path):
    extract(source, path, ["letters"], limit=10, device="cpu", precision="bf16")
    result = extract(source, path, ["letters"], device="cpu", precision="fp32")
    assert result.embedded == {"letters": 10}
    assert result.store.backbones["letters"].runtimes == ["cpu, bf16", "cpu, fp32"]


@pytest.mark.parametrize(("name", "value"), [("workers", -1), ("workers", 1.5), ("limit", 0)])
def test_invalid_option_is_rejected(fake_backbones, source, path, name, value):
    with pytest.raises(ArgumentError, match=f"`{name}` must be"):
        extract(source, path, fake_backbones.names, **{name: value})


def test_texts_are_cleaned_once_per_cleaning(fake_backbones, source, path, monkeypatch):
    cleanings = []
    clean_text = text_job.clean_text

    def record_cleaning(text, cleaning):
        cleanings.append(cleaning)
        return clean_text(text, cleaning)

    monkeypatch.setattr(text_job, "clean_text", record_cleaning)
    extract(source, path, ["letters", "letters@copy", "letters@paper"])
    assert sorted(cleanings) == ["light"] * 20 + ["paper"] * 20


def test_backbone_is_loaded_only_once_an_image_needs_it(fake_backbones, source, path, monkeypatch):
    input_counts_at_load = []

    def load_encoder(*_):
        input_counts_at_load.append(fake_backbones.inputs["colour"])
        return Encoder(lambda image: image.size, lambda batch: {"vectors": np.array(batch, "f4")})

    backbone = replace(REGISTRY["colour"], name="size", load=load_encoder)
    monkeypatch.setitem(REGISTRY, "size", backbone)
    extract(source, path, ["size"], limit=17)
    result = extract(source, path, ["colour", "size"], device="cpu")
    assert result.embedded == {"colour": 20, "size": 3}
    assert input_counts_at_load == [0, 16]
