"""The rows and labels that every combination of backbones in one comparison shares."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import product

import numpy as np
import pandas as pd

from featurestore import FeatureStore, Id
from featurestore.posts.duplicates import group_duplicates
from featurestore.posts.ledger import find_outdated_records, format_outdated_message
from featurestore.posts.schema import LABEL_COLUMNS, PLACE_TAGS_PREFIX, get_strings, mask_missing
from featurestore.utils.errors import LabelError, StoreError
from mmsa_utils.folds.cross_store import StorePair, append_test_posts
from mmsa_utils.folds.splits import Fold
from mmsa_utils.labels.pooling import SENTIMENTS
from mmsa_utils.labels.target import Target, encode_class_sets, encode_target

MODALITIES = ("text", "image")  # In the order of the columns of `Task.labels`.
# With fewer text or image labels, the heads for them would be trained on too little data.
_MIN_MODALITY_LABEL_FRACTION = 0.2


@dataclass(frozen=True)
class Task:
    """A classification task on the rows of a store.

    The rows with a target come first. The extra rows after them have only a text or an image
    label, as conflicts do. Some recipes train on those too.

    Attributes:
        rows: Row indices in the store. The other per-row fields are aligned with them.
        posts: The posts at `rows`.
        labels: [rows, 1] target codes, or [rows, 3] with the codes of the text and image labels.
            A missing label is -1.
        label_origins: The origin of each row's target label.
        groups: Each row's duplicate group.
        classes: The class names.
        notes: Sentences on the excluded rows.
        class_sets: For a multilabel target, the [codes, classes] indicator matrix.
        is_from_test_store: With a test store, marks its rows.
    """

    rows: np.ndarray
    posts: pd.DataFrame
    labels: np.ndarray
    label_origins: np.ndarray
    groups: np.ndarray
    classes: list[str]
    notes: list[str]
    class_sets: np.ndarray | None = None
    is_from_test_store: np.ndarray | None = None

    @property
    def is_multilabel(self) -> bool:
        return self.class_sets is not None

    @property
    def has_modality_labels(self) -> bool:
        return self.labels.shape[1] > 1

    @property
    def has_target(self) -> np.ndarray:
        """Mask of the rows with a target, which is false for the extra rows."""
        return self.labels[:, 0] >= 0

    @property
    def codes(self) -> np.ndarray:
        """The target codes of the rows with a target."""
        return self.labels[self.has_target, 0]

    @property
    def y_true(self) -> np.ndarray:
        """`codes`, or for a multilabel target the [rows, classes] indicator matrix."""
        return self.codes if self.class_sets is None else self.class_sets[self.codes]

    @property
    def class_indicators(self) -> np.ndarray:
        """The [codes, classes] indicator matrix."""
        if self.class_sets is None:
            return np.eye(len(self.classes), dtype=bool)
        return self.class_sets

    def split_subtasks(self) -> list["Task"]:
        """Return a binary task for each class of a multilabel target, and otherwise `[self]`."""
        if not self.is_multilabel:
            return [self]
        return [
            replace(
                self, labels=column[:, None].astype(int), classes=["no", "yes"], class_sets=None
            )
            for column in self.y_true.T
        ]

    def add_extra_rows(self, fold: Fold, is_allowed: np.ndarray | None = None) -> Fold:
        """Add to `fold.train` the extra rows, except for duplicates of held-out rows."""
        is_extra = ~self.has_target
        if is_allowed is not None:
            is_extra &= is_allowed
        held_out_rows = np.setdiff1d(np.arange(len(self.codes)), fold.train)
        is_extra &= ~np.isin(self.groups, self.groups[held_out_rows])
        return fold._replace(train=np.concatenate([fold.train, np.flatnonzero(is_extra)]))

    def remove_extra_rows(self, fold: Fold) -> Fold:
        """Undo `add_extra_rows`."""
        return fold._replace(train=fold.train[self.has_target[fold.train]])


def parse_combinations(
    store: FeatureStore, features: str | Sequence[str] | None, test: FeatureStore | None = None
) -> list[list[str]]:
    """Split features such as "a+b" into backbone names. "all" is every backbone of both stores."""
    modality_by_backbone = {
        name: group.modality
        for name, group in store.backbones.items()
        if group.rows and not name.startswith(PLACE_TAGS_PREFIX)
    }
    if not modality_by_backbone:
        raise StoreError(f"{store.path} has no embeddings. Run extract to add them.")
    if isinstance(features, str):
        features = [features]
    if test is not None and (not features or "all" in features):
        modality_by_backbone = {
            name: modality
            for name, modality in modality_by_backbone.items()
            if StorePair(store, test).find_test_backbone(name)
        }
        if not modality_by_backbone:
            raise StoreError(
                f"{test.path} and {store.path} have no backbone in common. Run extract on both "
                "with the same backbone."
            )
    combinations: dict[frozenset[str], list[str]] = {}
    for combination in features or list_default_features(modality_by_backbone):
        names = modality_by_backbone if combination == "all" else combination.split("+")
        backbones = [store.group_info(name.strip()).name for name in names]
        combinations.setdefault(frozenset(backbones), list(dict.fromkeys(backbones)))
    return list(combinations.values())


def list_default_features(modality_by_backbone: dict[str, str]) -> list[str]:
    """List each backbone, each pair of an image and a text backbone, and all backbones together."""
    image_names = [name for name, modality in modality_by_backbone.items() if modality == "image"]
    text_names = [name for name, modality in modality_by_backbone.items() if modality == "text"]
    pairs = map("+".join, product(image_names, text_names))
    return [*image_names, *text_names, *pairs, "+".join(image_names + text_names)]


def build_task(
    store: FeatureStore,
    combinations: list[list[str]],
    label: str,
    pooling: str,
    ids: Iterable[Id] | None,
    keep_incomplete: bool,
    test: FeatureStore | None = None,
) -> Task:
    """Select the labeled rows that have every embedding of `combinations`.

    With `keep_incomplete`, a row needs only one embedding of each combination. The other parameters
    are those of `compare`.
    """
    stores = StorePair(store, test)
    rows, posts, outdated_records = _load_posts(stores, ids, label, pooling)
    is_test = rows >= len(store)
    target = encode_target(posts, label, pooling)
    is_labeled = target.codes >= 0
    notes = list(target.notes)
    if len(outdated_records):
        notes.append(format_outdated_message(outdated_records))

    masks = {name: stores.get_presence_mask(name)[rows] for names in combinations for name in names}
    is_usable = np.ones(len(rows), bool)
    reduce_masks = np.any if keep_incomplete else np.all
    for names in combinations:
        is_usable &= reduce_masks([masks[name] for name in names], axis=0)
    selected = np.flatnonzero(is_labeled & is_usable)
    if excluded_count := int(is_labeled.sum()) - len(selected):
        backbones = ", ".join(name for name, mask in masks.items() if (is_labeled & ~mask).any())
        _validate_stores_have_rows(stores, is_test[selected], backbones)
        notes.append(
            f"{excluded_count:,} labeled rows lack an embedding ({backbones}) and are excluded."
        )

    classes, class_sets, labels = _recode_target(target, selected, label)
    if label == "label" and classes == list(SENTIMENTS):
        modality_codes = _encode_modality_labels(posts, selected[~is_test[selected]])
        if modality_codes is not None:
            labels = np.hstack([labels, modality_codes])
            is_extra = ~is_labeled & ~is_test & is_usable & (modality_codes >= 0).any(axis=1)
            selected = np.concatenate([selected, np.flatnonzero(is_extra)])
    return Task(
        rows=rows[selected],
        posts=posts.iloc[selected].reset_index(drop=True),
        labels=labels[selected],
        label_origins=target.label_origins[selected],
        groups=group_duplicates(posts, is_test)[selected],
        classes=classes,
        notes=notes,
        class_sets=class_sets,
        is_from_test_store=None if test is None else is_test[selected],
    )


def _load_posts(
    stores: StorePair, ids: Iterable[Id] | None, label: str, pooling: str
) -> tuple[np.ndarray, pd.DataFrame, pd.DataFrame]:
    """Return the row indices, posts and outdated label records of both stores."""
    if ids is None:
        rows = np.arange(len(stores.train))
        posts = stores.train.posts
    else:
        rows = np.unique(stores.train.index.find_rows(ids))
        posts = mask_missing(stores.train.posts_at(rows))
    outdated_records = _find_outdated_labels(stores.train, posts, rows, label)
    if stores.test is not None:
        test_rows = np.arange(len(stores.test))
        test_records = _find_outdated_labels(stores.test, stores.test.posts, test_rows, label)
        outdated_records = pd.concat([outdated_records, test_records])
        posts = append_test_posts(posts, stores.test, label, pooling)
        rows = np.append(rows, len(stores.train) + test_rows)
    return rows, posts, outdated_records


def _find_outdated_labels(
    store: FeatureStore, posts: pd.DataFrame, rows: np.ndarray, label: str
) -> pd.DataFrame:
    records = store.records_at(store.find_records(store.column("tweet_id", rows)))
    is_relevant = records["target"].isin(LABEL_COLUMNS if label == "label" else [label])
    return find_outdated_records(records[is_relevant], posts)


def _validate_stores_have_rows(stores: StorePair, is_test: np.ndarray, backbones: str) -> None:
    """Raise StoreError for a store without a selected row. `is_test` covers the selected rows."""
    for store, is_from_store in ((stores.train, ~is_test), (stores.test, is_test)):
        if store is not None and not is_from_store.any():
            raise StoreError(
                f"No labeled row of {store.path} has embeddings from all of {backbones}. Run "
                "extract with these backbones."
            )


def _recode_target(
    target: Target, selected: np.ndarray, label: str
) -> tuple[list[str], np.ndarray | None, np.ndarray]:
    """Return the classes, class sets and [rows, 1] codes for the values that `selected` has."""
    used_codes = np.unique(target.codes[selected])
    values = [target.values[code] for code in used_codes]
    if len(values) < 2:
        raise LabelError(
            f"Every usable row has {values[0]!r} in column {label!r}. Training needs at least two "
            "classes."
        )
    codes = pd.Index(used_codes).get_indexer(target.codes)[:, None]
    if target.is_multilabel:
        return *encode_class_sets(values), codes
    return values, None, codes


def _encode_modality_labels(posts: pd.DataFrame, train_rows: np.ndarray) -> np.ndarray | None:
    """Return [rows, 2] text and image label codes, or None if too few `train_rows` have them."""
    sentiments = pd.Index(SENTIMENTS)
    columns = []
    for modality in MODALITIES:
        codes = sentiments.get_indexer(get_strings(posts, f"{modality}_label"))
        has_label = codes[train_rows] >= 0
        has_modality = has_label | (get_strings(posts, f"{modality}_hash")[train_rows] != "")
        if has_label.sum() < max(_MIN_MODALITY_LABEL_FRACTION * has_modality.sum(), 1):
            return None
        columns.append(codes)
    return np.stack(columns, axis=1)
