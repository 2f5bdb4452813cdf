import numpy as np
import pytest
from sklearn.model_selection import cross_val_score
from sklearn.utils.estimator_checks import check_estimator

from featurestore.utils.errors import ArgumentError
from mmsa_utils import RECIPES, FusionClassifier

FAST_RECIPE = RECIPES["best"].vary("fast", bags=2, hidden=16, min_steps=60, learning_rate=0.01)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")  # The array API check.
def test_estimator_passes_scikit_learn_checks():
    recipe = FAST_RECIPE.vary(bags=1, epochs=2, min_steps=15, learning_rate=0.05, input_dropout=0)
    # That check requires float64 accuracy on an unseeded permutation. The next test replaces it.
    unstable_checks = {"check_methods_sample_order_invariance": "The network runs in float32."}
    checks = check_estimator(
        FusionClassifier(recipe=recipe), expected_failed_checks=unstable_checks
    )
    assert [check["status"] for check in checks].count("passed") > 40


def test_probabilities_do_not_depend_on_row_order():
    rng = np.random.default_rng(0)
    embeddings = rng.normal(size=(60, 4))
    model = FusionClassifier(recipe=FAST_RECIPE).fit(embeddings, embeddings[:, :3].argmax(axis=1))
    order = rng.permutation(60)
    expected = model.predict_proba(embeddings)[order]
    np.testing.assert_allclose(model.predict_proba(embeddings[order]), expected, atol=1e-6)


def test_estimator_works_in_cross_val_score(sample_store):
    embeddings = np.hstack([sample_store.load(name) for name in ("clip_image", "roberta")])
    model = FusionClassifier([512, 768], ["image", "text"], FAST_RECIPE)
    assert cross_val_score(model, embeddings, sample_store.posts["text_label"], cv=3).mean() > 0.85


@pytest.mark.parametrize(
    ("name", "value"),
    [("dims", [2, 3]), ("modalities", ["text", "image"]), ("recipe", "zero_shot")],
)
def test_invalid_parameter_is_named_in_error(name, value):
    with pytest.raises(ArgumentError, match=f"`{name}` must"):
        FusionClassifier(**{name: value}).fit(np.eye(4), [0, 1, 0, 1])
