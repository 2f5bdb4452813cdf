"""A training store and an optional test store, read as one sequence of rows."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from featurestore import FeatureStore
from featurestore.posts.categories import SEPARATOR, normalize_category
from featurestore.posts.schema import get_origin_column, get_strings, mask_missing
from featurestore.utils.errors import LabelError, StoreError, format_list
from mmsa_utils.labels.target import Target, encode_target

_OTHER_MODALITY_HASH = {"text_label": "image_hash", "image_label": "text_hash"}


@dataclass(frozen=True)
class StorePair:
    """The rows of `test` are indexed after those of `train`. Backbones have their `train` name."""

    train: FeatureStore
    test: FeatureStore | None = None

    def get_presence_mask(self, backbone: str) -> np.ndarray:
        """Mark the rows that have an embedding from `backbone`."""
        is_present = self.train.present(backbone)
        if self.test is None:
            return is_present
        if test_backbone := self.find_test_backbone(backbone):
            return np.concatenate([is_present, self.test.present(test_backbone)])
        return np.concatenate([is_present, np.zeros(len(self.test), bool)])

    def load_embeddings(self, backbone: str, rows: np.ndarray) -> np.ndarray:
        """Return the embeddings of `rows`, with NaN for the missing ones."""
        if self.test is None:
            return self.train.load_rows(backbone, rows, missing="nan")
        is_test = rows >= len(self.train)
        embeddings = np.full((len(rows), self.train.backbones[backbone].dim), np.nan, np.float32)
        embeddings[~is_test] = self.train.load_rows(backbone, rows[~is_test], missing="nan")
        if test_backbone := self.find_test_backbone(backbone):
            test_rows = rows[is_test] - len(self.train)
            embeddings[is_test] = self.test.load_rows(test_backbone, test_rows, missing="nan")
        return embeddings

    def find_test_backbone(self, backbone: str) -> str | None:
        """Return the name of the non-empty test store group with the identity of `backbone`.

        Raises:
            StoreError: The test store has `backbone` only with another identity.
        """
        if self.test is None:
            return None
        groups = self.test.backbones
        identity = self.train.backbones[backbone].identity
        for group in sorted(groups.values(), key=lambda group: group.name != backbone):
            if group.identity == identity and (identity.weights_sha256 or group.name == backbone):
                return group.name if group.rows else None
        if backbone in groups:
            differences = ", ".join(identity.differences(groups[backbone].identity))
            raise StoreError(
                f"The {backbone!r} embeddings of {self.train.path} and {self.test.path} differ in "
                f"{differences}. Extract both with the same weights and cleaning."
            )
        return None


def append_test_posts(
    posts: pd.DataFrame, test: FeatureStore, label: str, pooling: str
) -> pd.DataFrame:
    """Return `posts` followed by those of `test`, which must have a class in common with them."""
    test_posts = test.posts
    if label in _OTHER_MODALITY_HASH and not get_strings(test_posts, label).any():
        # The pooled label of a unimodal post is the label of its modality.
        is_unimodal = get_strings(test_posts, _OTHER_MODALITY_HASH[label]) == ""
        source_by_column = {label: "label", get_origin_column(label): get_origin_column("label")}
        for column, source_column in source_by_column.items():
            test_posts[column] = np.where(is_unimodal, get_strings(test_posts, source_column), "")
    train_target = encode_target(posts, label, pooling)
    try:
        check_shared_classes(train_target.values, encode_target(test_posts, label, pooling))
    except LabelError as error:
        raise LabelError(f"{test.path}: {error}") from None
    return mask_missing(pd.concat([posts, test_posts], ignore_index=True))


def check_shared_classes(train_values: list[str], test_target: Target) -> None:
    """Raise LabelError if no class of `test_target` occurs in `train_values`."""
    train_classes = _collect_classes(train_values)
    test_classes = _collect_classes(test_target.values)
    if train_classes.isdisjoint(test_classes):
        raise LabelError(
            f"The test classes ({format_list(sorted(test_classes))}) include none of the training "
            f"classes ({format_list(sorted(train_classes))}). Set `label` to another column, or "
            "map the labels when you run extract."
        )


def _collect_classes(values: list[str]) -> set[str]:
    return {name for value in values for name in normalize_category(value).split(SEPARATOR)}
