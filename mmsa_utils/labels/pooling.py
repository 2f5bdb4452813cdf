"""The sentiment classes, and the rule that pools a text label and an image label."""

import os

import numpy as np
import pandas as pd

from featurestore.posts.ledger import LABEL_ADDED_COLUMN, TIED
from featurestore.posts.schema import (
    ASSISTED,
    LABEL_COLUMNS,
    NO_IMAGE,
    PERSON,
    get_origin_column,
    get_strings,
)
from featurestore.utils.arguments import validate_types
from featurestore.utils.errors import ArgumentError, LabelError, format_list

SENTIMENTS = ("neutral", "positive", "negative")
CONFLICT = "conflict"


def pool_label_pair(text_label: str, image_label: str) -> str:
    """Apply the paper's rule: a polar label overrides neutral, and opposite polarities conflict."""
    polar_labels = {text_label, image_label} - {"neutral"}
    if len(polar_labels) == 2:
        return CONFLICT
    return polar_labels.pop() if polar_labels else "neutral"


@validate_types
def pool_labels(posts: pd.DataFrame, pooling: str = "rule") -> pd.DataFrame:
    """Combine each post's text label and image label into one label.

    Args:
        posts: A table from `read_posts` or `FeatureStore.posts`.
        pooling: Which label to use where the source's pooled label contradicts the pooling rule:
            "rule" or "file".

    Returns:
        A copy of `posts` with the columns `label`, `label_origin` and `conflict`.
        `attrs["rule_breaks"]` is the number of source labels that contradict the rule.

    Raises:
        ArgumentError: `pooling` has another value.
        LabelError: A label column mixes sentiments with other values.
    """
    if pooling not in ("rule", "file"):
        raise ArgumentError(f"`pooling` must be 'rule' or 'file', got {pooling!r}.")
    for column in LABEL_COLUMNS:
        validate_sentiments(posts, column)
    rule_labels, rule_origins = _apply_pooling_rule(posts)
    file_labels = get_strings(posts, "label")
    file_origins = get_label_origins(posts, "label")

    # The rule does not override an added label, or a human label by way of a machine's.
    can_override = (rule_labels != "") & (get_strings(posts, LABEL_ADDED_COLUMN) == "")
    can_override &= get_human_mask(rule_origins) | ~get_human_mask(file_origins)
    uses_rule = (file_labels == "") | (can_override & (pooling == "rule"))
    labels = np.where(uses_rule, rule_labels, file_labels)
    label_origins = np.where(uses_rule, rule_origins, file_origins)
    is_labeled = (labels != "") & (labels != CONFLICT)
    pooled_posts = posts.assign(
        label=pd.Series(labels, posts.index, object).where(is_labeled),
        label_origin=pd.Series(label_origins, posts.index).where(is_labeled),
        conflict=labels == CONFLICT,
    )
    violates_rule = can_override & (file_labels != "") & (file_labels != rule_labels)
    pooled_posts.attrs["rule_breaks"] = int(violates_rule.sum())
    return pooled_posts


def format_rule_violations(count: int, pooling: str) -> str:
    """Return a sentence on the `count` source labels that contradict the pooling rule."""
    applied = "the rule's label" if pooling == "rule" else "the source's label"
    return f"{count:,} of the source's pooled labels break the pooling rule; {applied} is used."


def get_label_origins(posts: pd.DataFrame, column: str) -> np.ndarray:
    """Return the origin of each label in `column`. A label without one counts as human."""
    stated_origins = get_strings(posts, get_origin_column(column))
    is_unstated = (stated_origins == "") & (get_strings(posts, column) != "")
    return np.where(is_unstated, PERSON, stated_origins)


def get_human_mask(label_origins: np.ndarray) -> np.ndarray:
    """Mark the labels that only human annotators assigned, with or without a suggestion."""
    return np.isin(label_origins, [PERSON, ASSISTED, _join_origins(PERSON, ASSISTED)])


def validate_sentiments(posts: pd.DataFrame, column: str) -> None:
    """Raise LabelError for a misspelled sentiment, which would become a separate class."""
    values = get_strings(posts, column)
    classes = set(values) - {""}
    if column == "label":
        classes.discard(CONFLICT)
        if classes.isdisjoint(SENTIMENTS):  # The target is not sentiment.
            return
    if invalid_classes := classes - set(SENTIMENTS):
        value = min(invalid_classes)
        tweet_ids = format_list(posts["tweet_id"][values == value], 3)
        raise LabelError(
            f"Column {column!r} has {value!r} for tweet_id {tweet_ids}, expected neutral, positive "
            f'or negative. Map it with `label_map={{"{value}": "neutral"}}`, or rename a column of '
            "other classes and select it with `label`."
        )


def _apply_pooling_rule(posts: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's pooled label and its origin, or "" where the rule gives none."""
    text_labels = get_strings(posts, "text_label")
    image_labels = get_strings(posts, "image_label")
    text_origins = get_label_origins(posts, "text_label")
    image_origins = get_label_origins(posts, "image_label")
    pair_labels = np.array(list(map(pool_label_pair, text_labels, image_labels)), dtype=object)
    pair_origins = np.array(list(map(_join_origins, text_origins, image_origins)), dtype=object)

    has_text = (get_strings(posts, "text") != "") | (get_strings(posts, "text_hash") != "")
    is_text_only = has_text & (posts["image_index"].to_numpy() == NO_IMAGE) & (text_labels != "")
    is_image_only = _get_image_only_mask(posts, has_text) & (image_labels != "")
    is_pair = (text_labels != "") & (image_labels != "") & ~is_text_only & ~is_image_only
    conditions = [is_pair, is_text_only, is_image_only]
    labels = np.select(conditions, [pair_labels, text_labels, image_labels], "")
    label_origins = np.select(conditions, [pair_origins, text_origins, image_origins], "")

    # A machine's text or image label does not break a tie between human annotators.
    is_tied = get_strings(posts, LABEL_ADDED_COLUMN) == TIED
    return np.where(is_tied & ~get_human_mask(label_origins), "", labels), label_origins


def _join_origins(*label_origins: str) -> str:
    return "+".join(sorted({part for origin in label_origins for part in origin.split("+")}))


def _get_image_only_mask(posts: pd.DataFrame, has_text: np.ndarray) -> np.ndarray:
    # A row without text may also lack its image, as in a file that lists only labels.
    if "image_hash" in posts:
        return ~has_text & (get_strings(posts, "image_hash") != "")
    paths = np.where(has_text, "", get_strings(posts, "image_path"))
    return np.array([bool(path) and os.path.isfile(path) for path in paths], dtype=bool)  # noqa: PTH113
