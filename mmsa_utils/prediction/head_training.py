"""Training each kind of head on the labeled rows of a store."""

from collections import Counter

import numpy as np
import pandas as pd
import torch

from featurestore import ArgumentError, FeatureStore, identity_of
from featurestore.posts.categories import NONE_CLASS, SEPARATOR, normalize_category
from featurestore.posts.languages import detect_language
from featurestore.posts.schema import get_strings
from featurestore.utils.log import track_progress
from mmsa_utils.folds.splits import create_final_fold
from mmsa_utils.folds.task import Task
from mmsa_utils.fusion.blend import FUSED
from mmsa_utils.fusion.ensemble import fit_task
from mmsa_utils.fusion.prompts import check_published_weights, get_model_family
from mmsa_utils.fusion.recipes import Recipe
from mmsa_utils.prediction.heads import CaptionHead, NetworkHead
from mmsa_utils.prediction.places import PlacesHead

_MIN_LANGUAGE_FRACTION = 0.05
_LANGUAGE_SAMPLE_SIZE = 2000
_TOKEN_BACKBONES = ("mpnet", "multilingual", "roberta")


def fit_network_head(
    store: FeatureStore, task: Task, names: list[str], recipe: Recipe, seed: int, device: str | None
) -> NetworkHead:
    """Train `recipe` on all rows of `task`, with the stored embeddings of the backbones `names`."""
    backbones = {name: store.backbones[name].identity for name in names}
    metadata = {
        "several": task.class_sets is not None,
        "languages": _detect_training_languages(task.posts),
    }
    head = NetworkHead(task.classes, backbones, card={}, metadata=metadata, tensors={})
    fold = task.add_extra_rows(create_final_fold(task.codes, task.groups[: len(task.codes)], seed))
    modalities = sorted({identity.modality for identity in backbones.values()})
    views = [FUSED]
    if len(modalities) > 1 and not recipe.has_sides:
        views += modalities
    with track_progress("training", len(views)) as advance_bar:
        for view in views:
            inputs = [
                (backbones[name].modality, store.load_rows(name, task.rows, missing="nan"))
                for name in head.get_backbone_names(view)
            ]
            ensembles = fit_task(task, inputs, recipe, [fold], seed, device, advance_bar)
            head.add_ensembles(view, ensembles)
    return head


def fit_caption_head(store: FeatureStore, task: Task, names: list[str]) -> CaptionHead:
    """Build a head for images, with the texts of `task` as its labeled captions.

    Raises:
        ArgumentError: `names` is not one text backbone, or `task` is multilabel.
    """
    if (
        len(names) > 1
        or store.backbones[names[0]].modality != "text"
        or task.class_sets is not None
    ):
        raise ArgumentError(
            "The zero_shot recipe builds an image head from captions that have one class each. "
            f"Set `features` to 'clip_text' or 'siglip_text', got {'+'.join(names)!r}."
        )
    image_backbone = f"{get_model_family(names[0])}_image"
    check_published_weights(store, names[0])
    captions = store.load_rows(names[0], task.rows[: len(task.codes)])
    tensors = {"captions": torch.tensor(captions), "codes": torch.tensor(task.codes)}
    backbones = {image_backbone: identity_of(image_backbone)}
    return CaptionHead(task.classes, backbones, card={}, metadata={}, tensors=tensors)


def fit_places_head(
    store: FeatureStore,
    posts: pd.DataFrame,
    label: str,
    names: list[str],
    seed: int,
    device: str | None,
) -> PlacesHead:
    """Train on the column `label`, which lists the place names in each text or holds "none".

    Raises:
        ArgumentError: `names` is not one backbone that has token states.
    """
    if len(names) != 1 or names[0] not in _TOKEN_BACKBONES:
        raise ArgumentError(
            "The places head needs one transformer's token states. Set `features` to 'mpnet', "
            f"'multilingual' or 'roberta', got {'+'.join(names)!r}."
        )
    places = [
        [
            place.strip()
            for place in cell.split(SEPARATOR)
            if normalize_category(place) != NONE_CLASS
        ]
        for cell in posts[label]
    ]
    backbones = {names[0]: identity_of(names[0])}
    metadata = {"languages": _detect_training_languages(posts)}
    head = PlacesHead([], backbones, card={}, metadata=metadata, tensors={})
    head.fit(posts["text"].tolist(), places, seed, device)
    return head


def _detect_training_languages(posts: pd.DataFrame) -> list[str]:
    """Return the frequent languages of `posts`, which a head supports whatever its backbone."""
    texts = np.random.default_rng(0).permutation(get_strings(posts, "text"))[:_LANGUAGE_SAMPLE_SIZE]
    counts = Counter(map(detect_language, texts))
    min_count = _MIN_LANGUAGE_FRACTION * len(texts)
    return sorted(language for language, count in counts.items() if count >= min_count)
