"""Every backbone, on its real weights, against its library's reference implementation."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import MVSA, compute_cosines
from PIL import Image
from references import (
    REFERENCES,
    embed_with_english_minilm,
    embed_with_timm,
    embed_with_torchvision,
)

from featurestore import BackboneError, clean_text, extract, read_posts
from featurestore.backbones.registry import REGISTRY, find_backbone
from featurestore.utils.device import choose_runtime

REAL_POST_COUNT = 8
MIN_COSINE = 0.999
MIN_FP32_COSINE = 0.99999
MAX_RELATIVE_ERROR = 0.045  # Equivalent to MIN_COSINE.
COLUMNS = ["tweet_id", "text", "image_path"]


@pytest.fixture(scope="module")
def edge_case_posts(sample):
    texts = ["short", "@emptied", "地震 😢 " * 200, "A longer text, with CAPITALS &amp; more"]
    return read_posts(sample).head(4).assign(text=texts)[COLUMNS]


@pytest.fixture(scope="module")
def posts(edge_case_posts):
    """The edge cases, followed by full-size MVSA posts if the real data is present."""
    if not MVSA.is_dir():
        return edge_case_posts
    real_posts = read_posts(MVSA).head(REAL_POST_COUNT)[COLUMNS]
    all_posts = pd.concat([edge_case_posts, real_posts], ignore_index=True)
    return all_posts.assign(tweet_id=all_posts.index.astype(str))


def extract_embeddings(name, posts, path, **options):
    return extract(posts, path, [name], **options).store.load(name)


@torch.inference_mode()
def compute_reference_embeddings(name, posts, reference):
    if find_backbone(name).modality == "image":
        inputs = [Image.open(path).convert("RGB") for path in posts["image_path"]]
    else:
        inputs = [clean_text(text) for text in posts["text"]]
    return reference(inputs).numpy()


def assert_relative_error_is_small(actual, expected):
    assert np.linalg.norm(actual - expected) <= MAX_RELATIVE_ERROR * np.linalg.norm(expected)


@pytest.mark.parametrize("name", REFERENCES)
def test_hub_backbone_matches_reference(name, posts, edge_case_posts, tmp_path):
    expected = compute_reference_embeddings(name, posts, REFERENCES[name])
    actual = extract_embeddings(name, posts, tmp_path / "default.h5")
    min_cosine = compute_cosines(actual, expected).min()
    print(f"{name}: lowest cosine {min_cosine:.5f} on {len(posts)} posts")
    assert min_cosine >= MIN_COSINE
    assert_relative_error_is_small(actual, expected)

    if choose_runtime().precision != "fp32":
        actual = extract_embeddings(name, edge_case_posts, tmp_path / "fp32.h5", precision="fp32")
    edge_cases = slice(len(edge_case_posts))
    assert compute_cosines(actual[edge_cases], expected[edge_cases]).min() >= MIN_FP32_COSINE


@pytest.mark.parametrize("name", [name for name in REGISTRY if name not in REFERENCES])
def test_other_backbone_is_independent_of_batch_and_precision(
    name, edge_case_posts, tmp_path, stub_weights
):
    weights_path = stub_weights(name)
    weights = {name: weights_path} if weights_path else {}
    extract_with_weights = partial(extract_embeddings, name, edge_case_posts, weights=weights)
    extract_with_weights(tmp_path / "fp32.h5", precision="fp32", limit=1)
    fp32_embeddings = extract_with_weights(tmp_path / "fp32.h5", precision="fp32")
    assert_relative_error_is_small(extract_with_weights(tmp_path / "default.h5"), fp32_embeddings)
    if name in ("scene", "affect"):
        reference = partial(embed_with_torchvision, checkpoint_path=weights_path)
        expected = compute_reference_embeddings(name, edge_case_posts, reference)
        assert compute_cosines(fp32_embeddings, expected).min() >= MIN_FP32_COSINE


@pytest.mark.parametrize(
    ("name", "reference"),
    [
        ("timm:resnet18", partial(embed_with_timm, model_name="resnet18")),
        ("hf:sentence-transformers/all-MiniLM-L6-v2@transformers", embed_with_english_minilm),
        # These weights need QuickGELU, although the architecture's name does not specify it.
        ("open_clip_image:ViT-B-32/openai", REFERENCES["clip_image"]),
        ("open_clip_text:ViT-B-32/openai", REFERENCES["clip_text"]),
    ],
    ids=["timm", "transformers", "open_clip_image", "open_clip_text"],
)
def test_prefixed_backbone_matches_reference(name, reference, edge_case_posts, path):
    expected = compute_reference_embeddings(name, edge_case_posts, reference)
    actual = extract_embeddings(name, edge_case_posts, path)
    assert compute_cosines(actual, expected).min() >= MIN_COSINE


@pytest.mark.parametrize("name", ["timm:no_such_net", "open_clip_image:ViT-B-32/no_such_tag"])
def test_unknown_library_model_is_rejected(name, edge_case_posts, path):
    with pytest.raises(BackboneError, match=r"has no .*no_such"):
        extract(edge_case_posts, path, [name])
