"""Preconditions of the notebooks' optional steps. A check never runs its step."""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import pandas as pd

from featurestore import FeatureStore, InputError, find_backbone, get_backbone_name, identity_of
from featurestore.posts.categories import unify_spellings
from featurestore.posts.schema import (
    ASSISTED,
    KEY_COLUMNS,
    LABEL_COLUMNS,
    PLACE_TAGS_PREFIX,
    get_strings,
)
from featurestore.utils.arguments import validate_types
from featurestore.utils.log import logger
from mmsa_utils.annotation.textblob_labels import TEXTBLOB
from mmsa_utils.evaluation.results import Results
from mmsa_utils.folds.selection import MIN_HUMAN_LABELS
from mmsa_utils.labels.pooling import SENTIMENTS, get_label_origins
from mmsa_utils.labels.target import MAX_CLASSES
from mmsa_utils.prediction.relevance import is_on_topic
from mmsa_utils.reporting.periods import validate_time_zone

__all__ = [
    "can_embed_texts",
    "can_score_column",
    "get_image_file_fraction",
    "has_dated_predictions",
    "has_disaster_types",
    "has_label_pairs",
    "has_labels",
    "has_multiple_events",
    "has_sentiment_classes",
    "has_textblob_labels",
    "list_backbones",
    "select_features",
    "validate_time_zone",
]


@validate_types
def has_labels(posts: pd.DataFrame) -> bool:
    """Check for sentiment labels.

    Args:
        posts: A table of posts.

    Returns:
        Whether any post has a `text_label`, an `image_label` or a `label`.
    """
    return any((get_strings(posts, column) != "").any() for column in LABEL_COLUMNS)


@validate_types
def has_label_pairs(posts: pd.DataFrame) -> bool:
    """Check for posts that are labeled in both modalities.

    Args:
        posts: A table of posts.

    Returns:
        Whether any post has both a `text_label` and an `image_label`.
    """
    has_text_label = get_strings(posts, "text_label") != ""
    return bool((has_text_label & (get_strings(posts, "image_label") != "")).any())


@validate_types
def has_textblob_labels(posts: pd.DataFrame) -> bool:
    """Check for labels from `label`.

    Args:
        posts: A table of posts.

    Returns:
        Whether the origin of any `text_label` is TextBlob.
    """
    return TEXTBLOB in set(get_label_origins(posts, "text_label"))


@validate_types
def has_sentiment_classes(posts: pd.DataFrame, column: str) -> bool:
    """Check that a column holds sentiments.

    Args:
        posts: A table of posts.
        column: The label column.

    Returns:
        Whether `column` has no class other than neutral, positive and negative.
    """
    return set(unify_spellings(get_strings(posts, column))) <= {"", "conflict", *SENTIMENTS}


@validate_types
def has_disaster_types(posts: pd.DataFrame) -> bool:
    """Check that `plots.disaster_types` has data.

    Args:
        posts: A table of posts.

    Returns:
        Whether any post has a disaster type, from a column or from a hashtag.
    """
    from mmsa_utils.plots.data import get_disaster_types  # Imports matplotlib.

    return bool(get_disaster_types(posts.drop_duplicates("tweet_id"))[0].notna().any())


@validate_types
def has_multiple_events(results: Results, posts: pd.DataFrame) -> bool:
    """Check that the posts can be split into one fold per event.

    Args:
        results: Results on `posts`, which determine the scored rows.
        posts: A table of posts.

    Returns:
        Whether the labeled posts have 2 to 100 events, and every event has a scored row.
    """
    events = posts[KEY_COLUMNS].assign(event=unify_spellings(get_strings(posts, "event")))
    labeled_events = set(results.rows.merge(events, on=KEY_COLUMNS)["event"]) - {""}
    scored_events = set(results.rows.iloc[results.tested].merge(events, on=KEY_COLUMNS)["event"])
    is_cross_validated = len(results.folds) > 1
    if is_cross_validated and not labeled_events <= scored_events:
        return False
    return 2 <= len(labeled_events) <= MAX_CLASSES


@validate_types
def has_dated_predictions(predictions: pd.DataFrame) -> bool:
    """Check that `timeline` has data.

    Args:
        predictions: The result of `predict`.

    Returns:
        Whether any on-topic post has both a prediction and a time.
    """
    is_complete = predictions[["prediction", "created_at"]].notna().all(axis=1)
    return bool((is_complete & is_on_topic(predictions)).any())


@validate_types
def get_image_file_fraction(posts: pd.DataFrame) -> float:
    """Measure how many of the image files exist on this machine.

    Args:
        posts: A table of posts.

    Returns:
        The fraction of distinct image paths that exist, or 0 if there are no paths.
    """
    paths = set(get_strings(posts, "image_path")) - {""}
    return sum(Path(path).is_file() for path in paths) / max(len(paths), 1)


@validate_types
def can_score_column(posts: pd.DataFrame, column: str) -> bool:
    """Check that a label column can be the target of `compare`.

    Args:
        posts: A table of posts.
        column: The label column.

    Returns:
        Whether 30 or more posts have an unassisted label, in at least two classes.
    """
    labels = get_strings(posts, column)
    is_scorable = (labels != "") & (get_label_origins(posts, column) != ASSISTED)
    post_count = posts["tweet_id"][is_scorable].nunique()
    return post_count >= MIN_HUMAN_LABELS and len(set(labels[is_scorable])) > 1


@validate_types
def can_embed_texts(store: FeatureStore, backbones: Iterable[str]) -> bool:
    """Check that this machine can reproduce a store's text embeddings.

    Args:
        store: The store.
        backbones: Names in `store`. Image backbones are ignored.

    Returns:
        False if a text backbone has user-supplied embeddings or weights, or unavailable weights.
    """
    for name in backbones:
        identity = store.group_info(name).identity
        if identity.modality != "text":
            continue
        try:
            local_name = get_backbone_name(name, identity)
            local_identity = identity_of(local_name, cleaning=identity.cleaning)
        except InputError:
            return False
        if local_identity != identity:
            return False
    return True


@validate_types
def list_backbones(store: FeatureStore, modality: str | None = None) -> list[str]:
    """List the backbones that have embeddings in a store.

    Args:
        store: The store.
        modality: "text" or "image", or None for both.

    Returns:
        The backbones' names.
    """
    return [
        name
        for name, group in store.backbones.items()
        if group.rows
        and not name.startswith(PLACE_TAGS_PREFIX)
        and modality in (None, group.modality)
    ]


@validate_types
def select_features(store: FeatureStore, features: str) -> str:
    """Remove from a combination the backbones of a modality that no post has.

    Args:
        store: The store.
        features: A combination, such as "clip_image+roberta".

    Returns:
        The remaining combination. Any other unknown name is kept, so that `compare` reports it.
    """
    names = [name.strip() for name in features.split("+")]
    unusable_names = []
    for name in names:
        modality = None
        with suppress(InputError):
            modality = find_backbone(name).modality
        if modality and name not in list_backbones(store):
            has_modality = (store.column(f"{modality}_hash") != b"").any()
            if not has_modality:
                unusable_names.append(name)
    if not 0 < len(unusable_names) < len(names):
        return features
    selected = "+".join(name for name in names if name not in unusable_names)
    logger.warning(
        f"No post has input for {', '.join(unusable_names)}, so the features are {selected!r}."
    )
    return selected
