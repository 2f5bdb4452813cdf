"""The split of the default model's corpus into folds of whole events."""

import numpy as np
import pandas as pd
from disaster_corpus import LABELS_DIRECTORY

from featurestore.posts.duplicates import group_duplicates
from featurestore.posts.languages import detect_language
from featurestore.posts.schema import KEY_COLUMNS
from featurestore.utils.hashing import hash_bytes
from mmsa_utils import pool_labels

FOLD_COUNT = 4
NO_FOLD = -1
VALIDATION_EVENT = "xlmt, val"
TRAIN_ONLY_EVENTS = ("MVSA", "xlmt, train", "written", "flood_posts")


def read_rows(store):
    """Return the store's posts, with the columns that select training and test rows.

    `is_frozen` marks the model-labelled test set. It and the validation event are `is_test_only`,
    and are tested in the fold that holds out CrisisMMD, from which some of them come.
    `sampling_key` is uniform in [0, 1) and depends only on the tweet id.
    """
    posts = store.posts
    frozen = pd.read_csv(LABELS_DIRECTORY / "disaster-test.csv", dtype={"tweet_id": str})
    frozen["tweet_id"] = frozen["data_set"] + "/" + frozen["tweet_id"]
    frozen_labels = posts[KEY_COLUMNS].merge(frozen, "left", on=KEY_COLUMNS)["label"]
    is_test_only = frozen_labels.notna() | (posts["event"] == VALIDATION_EVENT)
    folds = assign_folds(posts)
    crisismmd_fold = folds[posts["source"] == "CrisisMMD"].iloc[0]
    return posts.assign(
        is_frozen=frozen_labels.notna(),
        frozen_label=frozen_labels,
        is_test_only=is_test_only,
        test_fold=folds.mask(is_test_only, crisismmd_fold),
        group=group_duplicates(posts),
        language=posts["language"].fillna(posts["text"].fillna("").map(detect_language)),
        sampling_key=[int(hash_bytes(key.encode())[:8], 16) / 16**8 for key in posts["tweet_id"]],
        pooled=pool_labels(posts)["label"],
    )


def assign_folds(posts):
    """Assign events to folds round-robin, stratified by source, language and hazard."""
    rows = posts[~posts["event"].isin([*TRAIN_ONLY_EVENTS, VALIDATION_EVENT])]
    rows = rows.assign(hazard=rows["hazard"].where(rows["hazard_origin"] == "person"))
    strata = ["source", "language", "hazard"]
    events = rows.groupby("event")[strata].first().fillna("").reset_index()
    event_names = events.sort_values([*strata, "event"])["event"]
    fold_by_event = dict(zip(event_names, np.arange(len(events)) % FOLD_COUNT, strict=True))
    return posts["event"].map(fold_by_event).fillna(NO_FOLD).astype(int)


def exclude_groups(posts, is_held_out):
    """Return the rows that are not in the duplicate group of a held-out row."""
    return posts[~posts["group"].isin(posts["group"][is_held_out])]


def get_train_rows(posts, fold):
    return exclude_groups(posts, posts["is_test_only"] | (posts["test_fold"] == fold))
