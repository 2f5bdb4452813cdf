"""The part of its source that a table covers, which distinguishes blank from unknown values."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass, field

import numpy as np
import pandas as pd

from featurestore.posts.schema import get_strings

COVERAGE_ATTRIBUTE = "coverage"


@dataclass(frozen=True)
class Coverage:
    """What a source states. `DataFrame.attrs` passes it from `read_posts` to `extract`.

    Attributes:
        row_count: Number of rows in the whole source, or None if that is unknown.
        missing_columns: Those of `text` and `image_path` that the source does not have.
        missing_text_ids: Ids of the posts whose text file does not exist, one per line. It is one
            string because pandas deep-copies `attrs` in every operation.
        is_from_store: The label columns were derived from a store's ledger.
    """

    row_count: int | None = None
    missing_columns: list[str] = field(default_factory=list)
    missing_text_ids: str = ""
    is_from_store: bool = False

    def to_attrs(self) -> dict[str, object]:
        """Return the entry for `DataFrame.attrs`, which pandas must be able to save as JSON."""
        return {COVERAGE_ATTRIBUTE: asdict(self)}

    def is_known(self, posts: pd.DataFrame, column: str) -> np.ndarray:
        """Return, for each row of `posts`, whether the source states `column`, even as a blank."""
        if column not in posts or column in self.missing_columns:
            return np.zeros(len(posts), bool)
        if column == "text":
            return ~posts["tweet_id"].isin(self.missing_text_ids.split("\n")).to_numpy(bool)
        return np.ones(len(posts), bool)

    def find_partial_ids(self, posts: pd.DataFrame, limit: int | None) -> set[str] | None:
        """Return the tweets with rows outside `posts[:limit]`, or None for filtered `posts`."""
        if len(posts) != self.row_count:
            return None
        return set(posts["tweet_id"].iloc[limit or len(posts) :])


def get_coverage(posts: pd.DataFrame) -> Coverage:
    """Return the coverage that `read_posts` recorded, or else infer it from the columns."""
    if COVERAGE_ATTRIBUTE in posts.attrs:
        return Coverage(**posts.attrs[COVERAGE_ATTRIBUTE])
    blank_columns = [name for name in ("text", "image_path") if not any(get_strings(posts, name))]
    return Coverage(missing_columns=blank_columns, is_from_store="text_hash" in posts)


def join_ids(tweet_ids: Iterable[str], prefix: str = "") -> str:
    """Encode `tweet_ids` for `Coverage.missing_text_ids`, each with `prefix` before it."""
    return "\n".join(prefix + tweet_id for tweet_id in tweet_ids if tweet_id)
