import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image

from featurestore import (
    ArgumentError,
    ArgumentTypeError,
    LabelError,
    add_vectors,
    extract,
    read_posts,
)
from mmsa_utils import RECIPES, Results, compare

RECIPE = RECIPES["paper"].vary("fast", epochs=8, learning_rate=3e-3)


@pytest.fixture(scope="module")
def results(sample_store):
    return compare(sample_store, ["clip_image", "roberta", "clip_image+roberta"], recipe=RECIPE)


def test_fusion_outscores_each_modality_when_label_depends_on_both(results):
    table = results.table().set_index("kind")
    assert table.loc["multimodal", "accuracy"] > table.loc[["image", "text"], "accuracy"].max()
    assert (table["accuracy"] > table["majority_accuracy"] + 0.1).all()
    assert set(table["rows"]) == {190}
    assert len(results.history("roberta+clip_image")) == 10 * RECIPE.epochs
    assert "Synthetic" in repr(results)


def test_load_reads_results_from_output_directory(results, tmp_path):
    results.save(tmp_path / "results.npz")
    pd.testing.assert_frame_equal(Results.load(tmp_path).table(), results.table())


def test_compare_is_deterministic_and_preserves_global_rng_state(results, sample_store):
    rng_state = torch.get_rng_state()
    actual = compare(sample_store, "roberta", recipe=RECIPE, device=torch.device("cpu"))
    assert actual.runs[0].probabilities == pytest.approx(results.run("roberta").probabilities)
    assert torch.equal(rng_state, torch.get_rng_state())


def test_all_combinations_are_scored_on_the_same_rows(fake_backbones, source, path):
    # Images of one color share a perceptual hash, which would make them one duplicate group.
    for image_path in (source / "images").iterdir():
        Image.effect_noise((40, 30), 50).save(image_path)
    (source / "images" / "3.png").write_text("corrupt")
    store = extract(source, path, fake_backbones.names).store
    results = compare(store, recipe=RECIPE.vary(epochs=1), folds=3)
    assert results.table()["rows"].tolist() == [19, 19, 19]
    assert f"1 labeled rows lack an embedding ({fake_backbones.names[0]})" in repr(results)


def test_compare_rejects_single_class(fake_backbones, source, path):
    posts = read_posts(source).assign(text_label="positive", image_label="neutral")
    with pytest.raises(LabelError, match="two classes"):
        compare(extract(posts, path, ["letters"]).store)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"seeds": 0}, "`seeds` must specify 1 to 100 seeds, got 0"),
        ({"seeds": [1, 1]}, "`seeds` must be distinct"),
        ({"seed": -1}, "must not be negative, got -1"),
        ({"trials": 1}, "`trials` must be at least 2, got 1"),
        ({"ablate": True, "tune": True}, "Run them separately"),
        ({"ablate": True, "recipe": ["best", "paper"]}, "one combination and one recipe"),
        ({"recipe": [RECIPE, RECIPE.vary("fast", hidden=4)]}, "two different recipes named 'fast'"),
        ({"recipe": "zero_shot"}, "needs a CLIP or SigLIP backbone"),
        ({"train_share": 2}, "`train_share` must be above 0 and at most 1, got 2"),
    ],
)
def test_compare_rejects_invalid_options(sample_store, options, message):
    with pytest.raises(ArgumentError, match=message):
        compare(sample_store, "roberta", **options)


def test_compare_rejects_argument_of_wrong_type(sample_store):
    with pytest.raises(ArgumentTypeError, match="`train_share` must be float, got str"):
        compare(sample_store, "roberta", train_share="half")


@pytest.mark.parametrize("recipe", [RECIPE, RECIPES["best"].vary(bags=2, min_steps=30)])
def test_random_embeddings_score_no_better_than_majority_class(make_synthetic_store, recipe):
    # With more dimensions than rows, a network memorizes any test row that leaks into training.
    row_count = 240
    embeddings = np.random.default_rng(1).normal(size=(row_count, 256))
    path = make_synthetic_store(row_count).path
    store = add_vectors(path, "noise", range(row_count), embeddings, modality="text")
    [row] = compare(store, "noise", recipe=recipe, folds=3).table().to_dict("records")
    majority = row["majority_accuracy"]
    assert row["accuracy"] <= majority + 2 * np.sqrt(majority * (1 - majority) / row["rows"])
