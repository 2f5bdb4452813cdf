"""Reader of published folds: a directory of `train_N.txt`, `val_N.txt` and `test_N.txt`."""

from pathlib import Path

import numpy as np
import pandas as pd

from featurestore import PAIR_LIST, read_lines, read_pair_list
from featurestore.posts.schema import get_strings, normalize_ids
from featurestore.utils.errors import DataError, format_list
from mmsa_utils.folds.splits import Fold


def read_folds(directory: Path, posts: pd.DataFrame) -> tuple[list[Fold], list[str]]:
    """Return the folds as row indices in `posts`, and notes on what did not match.

    The files hold row numbers of a `valid_pairlist.txt` if there is one, and tweet ids otherwise.
    """
    directory = directory.resolve()
    split_directory = directory / "splits" if (directory / "splits").is_dir() else directory
    suffixes = [path.stem.removeprefix("test") for path in split_directory.glob("test*.txt")]
    if not suffixes:
        raise DataError(
            f"{directory} has no split files. Expected train_1.txt, val_1.txt and test_1.txt."
        )
    pair_list_ids = _read_pair_list_ids(split_directory, posts)

    folds = []
    notes = []
    all_ids: set[str] = set()
    tested_ids: set[str] = set()
    for suffix in sorted(suffixes, key=lambda suffix: (len(suffix), suffix)):
        id_sets = [
            _read_ids(split_directory / f"{name}{suffix}.txt", pair_list_ids)
            for name in Fold._fields
        ]
        # Se-MLNN's repository has an eleventh split.
        if pair_list_ids and tested_ids == set(pair_list_ids):
            notes.append(f"test{suffix}.txt is ignored, because earlier folds test every post.")
            continue
        train_ids, val_ids, test_ids = id_sets
        if shared_ids := (train_ids & val_ids) | (train_ids & test_ids) | (val_ids & test_ids):
            raise DataError(
                f"{split_directory}: the sets of fold {suffix[1:]} must be disjoint, but share "
                f"the ids {format_list(sorted(shared_ids))}."
            )
        folds.append(Fold(*(np.flatnonzero(posts["tweet_id"].isin(ids)) for ids in id_sets)))
        all_ids.update(*id_sets)
        tested_ids.update(test_ids)
    if missing_count := len(all_ids - set(posts["tweet_id"])):
        notes.append(f"{missing_count:,} of the folds' {len(all_ids):,} posts are not scored.")
    return folds, notes


def _read_pair_list_ids(split_directory: Path, posts: pd.DataFrame) -> list[str] | None:
    """Return the tweet ids of the pair list in or above `split_directory`, if there is one."""
    for path in (split_directory / PAIR_LIST, split_directory.parent / PAIR_LIST):
        if path.exists():
            pairs = read_pair_list(path)
            _validate_pair_list(pairs, posts, path)
            return pairs["tweet_id"].tolist()
    return None


def _read_ids(path: Path, pair_list_ids: list[str] | None) -> set[str]:
    if not path.exists():
        raise DataError(f"{path} is missing. Each fold needs a train, a val and a test file.")
    lines = [(line_number, line.strip('",;')) for line_number, line in read_lines(path)]
    if pair_list_ids is None:
        return set(normalize_ids([line for _, line in lines], str(path)))
    for line_number, line in lines:
        if not line.isdecimal() or int(line) >= len(pair_list_ids):
            raise DataError(
                f"{path}, line {line_number}: got {line[:40]!r}, expected a row number of "
                f"{PAIR_LIST} from 0 to {len(pair_list_ids) - 1}."
            )
    return {pair_list_ids[int(line)] for _, line in lines}


def _validate_pair_list(pairs: pd.DataFrame, posts: pd.DataFrame, path: Path) -> None:
    """Compare the image labels, because small ids such as 1 to 1000 match any data set."""
    label_by_id = dict(zip(pairs["tweet_id"], pairs["image_label"], strict=True))
    expected_labels = posts["tweet_id"].map(label_by_id)
    actual_labels = get_strings(posts, "image_label")
    is_compared = expected_labels.notna().to_numpy() & (actual_labels != "")
    mismatch_count = (expected_labels.to_numpy()[is_compared] != actual_labels[is_compared]).sum()
    if mismatch_count > max(is_compared.sum() / 4, 3):
        raise DataError(
            f"{path} belongs to another data set: {mismatch_count:,} of its image labels differ "
            "from the store's for the same ids. Omit `folds` to use grouped folds."
        )
