"""Reuse of the ids in a store, where the source now yields different ids for the same posts.

A store's embeddings and labels are keyed by id, so a new id would add a post a second time.
"""

import re
from collections import defaultdict
from pathlib import Path

import numpy as np
import pandas as pd

from featurestore.store.feature_store import FeatureStore
from featurestore.store.removals import GENERATED_ID_PATTERN, has_id_prefix
from featurestore.utils.paths import get_stem

_COLUMNS = ["source", "tweet_id", "text", "image_path"]
_RELIABLE_DIGIT_COUNT = 14  # Rounding changes only the later digits of an id.


def keep_stored_ids(incoming: pd.DataFrame, store: FeatureStore | None) -> pd.DataFrame:
    """Return `incoming` with the stored id of each post that `store` has from the same source."""
    if store is None:
        return incoming
    incoming_ids = set(incoming["tweet_id"])
    new_ids = incoming_ids.difference(store.index.ids)
    image_stems = set(map(get_stem, incoming["image_path"]))
    candidate_rows = [
        row
        for row, tweet_id in enumerate(store.index.ids)
        if tweet_id not in incoming_ids
        and (tweet_id in image_stems or (new_ids and GENERATED_ID_PATTERN.search(tweet_id)))
    ]
    if not candidate_rows:
        return incoming
    candidates = store.posts_at(np.array(candidate_rows), _COLUMNS)
    stored_id_by_new_id = _match_generated_ids(incoming, candidates, new_ids)
    file_ids = _match_file_name_ids(incoming, candidates)
    tweet_ids = [
        file_id or stored_id_by_new_id.get(tweet_id, tweet_id)
        for file_id, tweet_id in zip(file_ids, incoming["tweet_id"], strict=True)
    ]
    image_indices = incoming["image_index"].mask(list(map(bool, file_ids)), 0)
    return incoming.assign(tweet_id=tweet_ids, image_index=image_indices)


def _match_generated_ids(
    incoming: pd.DataFrame, stored: pd.DataFrame, new_ids: set[str]
) -> dict[str, str]:
    """Map each of `new_ids` to the hashed or rounded id of a stored post with the same text."""
    candidates_by_text = defaultdict(list)
    for source, tweet_id, text, path in stored.to_numpy():
        if tweet_id != get_stem(path) and GENERATED_ID_PATTERN.search(tweet_id):
            candidates_by_text[source, text].append((tweet_id, path))
    stored_id_by_new_id: dict[str, str] = {}
    matched_ids = set()
    for source, tweet_id, text, path in incoming[_COLUMNS].to_numpy():
        if tweet_id not in new_ids or tweet_id in stored_id_by_new_id:
            continue
        candidates = candidates_by_text.get((source, text), [])
        for stored_id, stored_path in candidates:
            if stored_id in matched_ids:
                continue
            if _is_same_post(tweet_id, path, stored_id, stored_path, text):
                stored_id_by_new_id[tweet_id] = stored_id
                matched_ids.add(stored_id)
                candidates.remove((stored_id, stored_path))
                break
    return stored_id_by_new_id


def _match_file_name_ids(incoming: pd.DataFrame, stored: pd.DataFrame) -> list[str]:
    """Return each row's stored id if its image, such as ID_1.jpg, is a separate post, or ""."""
    id_by_file = {
        (source, path): tweet_id
        for source, tweet_id, _, path in stored.to_numpy()
        if tweet_id == get_stem(path)
    }
    file_ids = []
    for source, tweet_id, _, path in incoming[_COLUMNS].to_numpy():
        stored_id = id_by_file.get((source, path), "")
        file_ids.append(stored_id if has_id_prefix(tweet_id, stored_id) else "")
    return file_ids


def _is_same_post(tweet_id: str, path: str, stored_id: str, stored_path: str, text: str) -> bool:
    if rounded_id := re.search(r"\d{17,19}", stored_id):
        return rounded_id[0][:_RELIABLE_DIGIT_COUNT] in tweet_id
    if stored_path and Path(stored_path).is_file():
        return path == stored_path
    return bool(text)
