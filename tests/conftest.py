import os
import shutil
from collections import Counter
from functools import cache

import huggingface_hub.constants
import numpy as np
import pandas as pd
import pytest
import torch
from checkpoints import write_affect_checkpoint, write_face_checkpoints, write_scene_checkpoint
from filelock import FileLock
from helpers import SHARED, write_posts
from servers import LoopbackServer

from featurestore import FeatureStore, add_vectors, extract
from featurestore.backbones.registry import REGISTRY
from featurestore.backbones.spec import Backbone, Encoder
from featurestore.backbones.weights import LocalWeights
from mmsa_utils.labels.pooling import SENTIMENTS
from mmsa_utils.sample.writer import write_sample


def pytest_configure(config):
    # The hub's HTTP client overflows on a huge timeout, which some environments set.
    os.environ["HF_HUB_ETAG_TIMEOUT"] = "300"
    huggingface_hub.constants.HF_HUB_ETAG_TIMEOUT = 300
    # Avoid oversubscription: divide the cores among the xdist workers.
    if workers := int(os.environ.get("PYTEST_XDIST_WORKER_COUNT", 0)):
        threads = max(1, os.cpu_count() // workers)
        os.environ["OMP_NUM_THREADS"] = str(threads)
        torch.set_num_threads(threads)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if "siglip" in item.name or "flan_t5" in item.name:
            item.add_marker("large_weights")


def pytest_runtest_setup(item):
    if item.get_closest_marker("real_data") and not SHARED.is_dir():
        pytest.skip(f"{item.name} needs the real data in ../shared/data")


class FakeBackbones:
    """Two trivial backbones with predictable embeddings, and counters of their loads and inputs."""

    names = ("colour", "letters")

    def __init__(self):
        self.loads = Counter()
        self.inputs = Counter()
        self.before_batch = lambda name, batch: None

    def create_backbone(self, name, modality, prepare, weights):
        def embed_batch(batch):
            self.before_batch(name, batch)
            self.inputs[name] += len(batch)
            return {"vectors": np.array(batch, np.float32)}

        def load_encoder(path, runtime):
            self.loads[name] += 1
            return Encoder(prepare, embed_batch)

        return Backbone(
            name,
            name,
            modality,
            LocalWeights(weights),
            "toy",
            "toy",
            "MIT",
            load_encoder,
            precision_checked=True,
        )


@pytest.fixture
def fake_backbones(monkeypatch, tmp_path):
    fake_backbones = FakeBackbones()
    weights = tmp_path / "fake.weights"
    weights.write_text("toy")
    colour = fake_backbones.create_backbone(
        "colour", "image", lambda image: image.getpixel((0, 0)), weights
    )
    letters = fake_backbones.create_backbone(
        "letters", "text", lambda text: [len(text), text.count("a")], weights
    )
    monkeypatch.setitem(REGISTRY, "colour", colour)
    monkeypatch.setitem(REGISTRY, "letters", letters)
    return fake_backbones


@pytest.fixture
def server():
    with LoopbackServer() as server:
        yield server


@pytest.fixture
def page():
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        yield browser.new_page(viewport={"width": 1280, "height": 900})
        browser.close()


@pytest.fixture
def source(tmp_path):
    return write_posts(tmp_path / "posts", 20)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "out" / "store.h5"


@pytest.fixture
def store(fake_backbones, source, path):
    return extract(source, path, fake_backbones.names).store


@pytest.fixture(scope="session")
def stub_weights(tmp_path_factory):
    """Return a function that writes random weights for a backbone that is not on the model hub."""
    directory = tmp_path_factory.mktemp("weights")

    @cache
    def get_weights(name):
        if name == "face" and not SHARED.is_dir():
            pytest.skip("test_every_entry[face] needs the real YuNet in ../shared/data")
        writers = {
            "scene": write_scene_checkpoint,
            "affect": write_affect_checkpoint,
            "face": write_face_checkpoints,
        }
        return writers[name](directory / name) if name in writers else None

    return get_weights


@pytest.fixture(scope="session")
def create_once(tmp_path_factory):
    """Return a function that fills a named directory once for all xdist workers."""
    root = tmp_path_factory.getbasetemp()
    if "PYTEST_XDIST_WORKER" in os.environ:
        root = root.parent

    def create_directory(name, fill_directory):
        directory, marker = root / name, root / f"{name}.complete"
        with FileLock(root / f"{name}.lock"):
            if not marker.exists():
                directory.mkdir(exist_ok=True)
                fill_directory(directory)
                marker.touch()
        return directory

    return create_directory


@pytest.fixture(scope="session")
def sample(create_once):
    return create_once("sample", write_sample)


@pytest.fixture(scope="session")
def sample_store(sample, create_once):
    """The synthetic sample, embedded by real backbones. Tests copy it before they modify it."""
    backbones = ["object", "clip_image", "clip_text", "roberta"]
    directory = create_once(
        "sample-store", lambda path: extract(sample, path / "store.h5", backbones)
    )
    return FeatureStore(directory / "store.h5")


@pytest.fixture
def make_synthetic_store(fake_backbones, path):
    """Return a factory of stores whose embeddings are noisy one-hot labels of each modality."""

    def create_store(count=400, noise=0.5, edit_posts=lambda posts: None, image_count=None):
        rng = np.random.default_rng(0)
        codes = rng.choice(3, (2, count), p=[0.4, 0.4, 0.2])
        posts = pd.DataFrame({"id": range(count), "text": [f"post {n}" for n in range(count)]})
        posts = posts.assign(
            image=[f"{n}.jpg" for n in range(count)], event=rng.choice(list("abc"), count)
        )
        posts["text_label"], posts["image_label"] = np.array(SENTIMENTS)[codes]
        edit_posts(posts)
        extract(posts, path, ["letters"])
        for modality, modality_codes in zip(("text", "image"), codes, strict=True):
            vectors = np.eye(3, 8)[modality_codes] + 1 + noise * rng.normal(size=(count, 8))
            rows = range(image_count or count if modality == "image" else count)
            store = add_vectors(path, modality, rows, vectors[rows], modality=modality)
        return store

    return create_store
