"""`explain_examples`: word importances for held-out posts of a comparison."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from featurestore import FeatureStore, open_store
from featurestore.utils.arguments import validate_types
from mmsa_utils.evaluation.examples import Example, read_content_hashes, select_examples
from mmsa_utils.evaluation.record import Run
from mmsa_utils.evaluation.results import Results
from mmsa_utils.prediction.explain import MAX_WORDS, explain_with_embeddings
from mmsa_utils.prediction.model import MAIN_HEAD, Model
from mmsa_utils.workflows.train import train


@validate_types
def explain_examples(
    results: Results,
    features: str | None = None,
    recipe: str | None = None,
    *,
    count: int = 4,
    store: FeatureStore | str | Path | None = None,
    seed: int = 0,
) -> list[Example]:
    """Select held-out posts, and find the words that influence their predictions most.

    Results hold no weights, so the first fold is trained again. Words are highlighted only in
    posts for which the new network repeats the scored prediction.

    Args:
        results: The result of `compare` or `evaluate`.
        features: The run's backbones, such as "clip_image+roberta". By default, the largest set.
        recipe: The name of the run's recipe, if `results` has several.
        count: The maximum number of posts.
        store: The store that holds the posts. By default, the one that was scored.
        seed: The seed of the random selection.

    Returns:
        The posts, for the parameter `explained` of `plots.examples`.

    Raises:
        ArgumentError: No run matches `features` and `recipe`, or the run is not multimodal.
        DataError: No image is readable, or `results` has no content hashes.
        StoreError: Every post of the fold was changed or removed after it was scored.
    """
    run = results.run(features, recipe)
    setting = results.setting
    store = open_store(store or setting.test or setting.store)
    examples = select_examples(results, run, store, count, seed)
    if setting.test or setting.model or run.recipe.fusion == "zero_shot":
        return examples
    model = _retrain_first_fold(results, run, store)
    for example in examples:
        image_embeddings = {
            name: store.load_rows(name, np.array([example.row]), missing="nan")
            for name in model.head(MAIN_HEAD).get_backbone_names("image")
        }
        text = " ".join(example.words)[:MAX_WORDS]
        explanation = explain_with_embeddings(model, text, image_embeddings)
        if explanation.prediction["prediction"] == example.labels["Fused"]:
            example.words = explanation.words
            example.highlighted = set(np.flatnonzero(explanation.highlighted).tolist())
    return examples


def _retrain_first_fold(results: Results, run: Run, store: FeatureStore) -> Model:
    fold = results.folds[0]
    train_rows = np.concatenate([fold.train, fold.val])
    is_stored = read_content_hashes(results, store) != b""
    tuned_settings = run.tuned_params[0] if run.tuned_params else {}
    return train(
        store,
        features=run.features,
        recipe=replace(run.recipe, **tuned_settings),
        label=results.setting.label,
        pooling=results.setting.pooling,
        ids=results.rows.iloc[train_rows[is_stored[train_rows]]],
        score=False,
    )
