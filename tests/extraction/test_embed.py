import shutil

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from featurestore import (
    ArgumentError,
    DataError,
    ExtractionOptions,
    SpanTagger,
    embed,
    embed_posts,
    read_posts,
    run_extraction,
)

TAGGER = SpanTagger("0123456789", list, lambda texts: np.array([[0, len(t)] for t in texts], "f4"))


def test_embed_keeps_input_order_and_loads_model_once(fake_backbones, capsys):
    texts = ["a", "", "bbbb", "a https://t.co/x"]
    assert embed("letters", texts).tolist() == [[1, 1], [0, 0], [4, 0], [1, 1]]
    assert embed("letters", ["aa"]).tolist() == [[2, 2]]
    assert fake_backbones.loads == {"letters": 1}
    assert capsys.readouterr().err == ""


def test_embed_accepts_paths_and_decoded_images(fake_backbones, source):
    images = [source / "images" / "3.png", Image.new("L", (9, 9), 5), source / "images" / "3.png"]
    assert embed("colour", images).tolist() == [[3, 7, 9], [5, 5, 5], [3, 7, 9]]


def test_embed_rejects_invalid_inputs(fake_backbones, source):
    for inputs in ("one text", []):
        with pytest.raises(ArgumentError, match="`inputs`"):
            embed("letters", inputs)
    with pytest.raises(DataError, match="over the limit"):
        embed("letters", ["a" * 100_001])
    with pytest.raises(DataError, match=r"posts\.csv cannot be read"):
        embed("colour", [source / "posts.csv"])


def test_embed_posts_equals_extraction_to_a_store(fake_backbones, source, path):
    (source / "images" / "2.png").write_bytes(b"corrupt")
    (source / "images" / "3.png").unlink()
    # The duplicate is in a later chunk, so it is hashed after its embedding has arrived.
    shutil.copy(source / "images" / "0.png", source / "images" / "19.png")
    posts = read_posts(source)
    posts.loc[4, "text"] = posts.loc[5, "image_path"] = None
    posts.loc[6, "text"] = posts["text"][7]
    options = ExtractionOptions(fake_backbones.names, device="cpu", tagger=TAGGER)
    actual = embed_posts(posts, options)
    expected = run_extraction(posts, path, options)
    assert list(actual.embeddings) == ["colour", "letters", "places-01234567"]
    for name, matrix in actual.embeddings.items():
        np.testing.assert_array_equal(matrix, expected.store.load(name, missing="nan"))
    assert actual.unreadable == expected.unreadable
    assert len(actual.unreadable) == 2
    pd.testing.assert_frame_equal(
        actual.posts, expected.store.raw_posts, check_like=True, check_dtype=False
    )


def test_embed_posts_rejects_source_with_mostly_corrupt_images(fake_backbones, source):
    for index in range(11):
        (source / "images" / f"{index}.png").write_bytes(b"corrupt")
    with pytest.raises(DataError, match="Most of the 20 images"):
        embed_posts(source, ExtractionOptions(["colour"]))
    assert len(embed_posts(source, ExtractionOptions(["letters"])).unreadable) == 11


def test_tagger_runs_without_backbones_and_keeps_its_stored_identity(source, path):
    store = run_extraction(source, path, ExtractionOptions([], tagger=TAGGER)).store
    [group] = store.backbones.values()
    # Computed by version 0.2.0, whose stores must be continued.
    assert group.identity.preprocessing == "user's code d17c68f59ee5"
    assert group.identity.weights_sha256 == "84d89877f0d4041efb6bf91a16f0248f"
    assert group.identity.pooling == "user's"
