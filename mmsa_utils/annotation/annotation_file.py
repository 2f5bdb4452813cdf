"""The widget's label file: one row per post, with its content and each label's origin and time.

An undone label is blank but keeps a time, so that adding the file withdraws it from a store.
"""

import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pandas as pd
from filelock import FileLock

from featurestore import read_labels
from featurestore.posts.ledger import format_timestamp
from featurestore.posts.schema import KEY_COLUMNS
from featurestore.utils.errors import OutputConflictError, format_list
from featurestore.utils.table_files import validate_table_path, write_table

MODALITIES = ("text", "image")
# The column that identifies the content to which a modality's label applies.
CONTENT_COLUMNS = {"text": "text", "image": "picture_hash"}
_LABEL_FIELDS = {
    "text": ["text_label", "text_label_origin", "text_label_time"],
    "image": ["image_label", "image_label_origin", "image_label_time"],
}
_POST_COLUMNS = [*KEY_COLUMNS, "text", "image_path", "picture_hash"]
_COLUMNS = [*_POST_COLUMNS, *_LABEL_FIELDS["text"], *_LABEL_FIELDS["image"], "labeller"]
_REQUIRED_COLUMNS = {"text_label_origin", "image_label_origin"}
_COLUMNS_ADDED_BY_READER = {"source", "text_hash", "image_hash"}
_LOCK_TIMEOUT_SECONDS = 10


class AnnotationFile:
    """One annotator's label file, which several widgets may read and write concurrently."""

    def __init__(self, path: Path) -> None:
        self.path = validate_table_path(path)
        self._cached_bytes = b""
        self._table = _create_empty_table()
        # The random suffix distinguishes annotators who use the same file name.
        self._annotator = f"{self.path.stem}-{secrets.token_hex(3)}"

    def read_table(self) -> pd.DataFrame:
        """Return the current rows. The file is parsed again only if its bytes have changed."""
        content = self.path.read_bytes() if self.path.exists() else b""
        if content != self._cached_bytes:
            self._table = self._parse_file() if content else _create_empty_table()
            self._cached_bytes = content
            if len(self._table):
                self._annotator = self._table["labeller"].iloc[0]
        return self._table

    def read_labels(self, modality: str) -> dict[str, str]:
        """Return the labels of `modality`, keyed by text or by the hash of the image file."""
        table = self.read_table()
        rows = table[table[f"{modality}_label"] != ""]
        return dict(zip(rows[CONTENT_COLUMNS[modality]], rows[f"{modality}_label"], strict=True))

    @contextmanager
    def acquire_lock(self) -> Iterator[None]:
        """Exclude other writers for the duration of the block."""
        self.path.parent.mkdir(parents=True, exist_ok=True)
        lock_path = self.path.with_name(f".{self.path.name}.lock")
        with FileLock(lock_path, timeout=_LOCK_TIMEOUT_SECONDS):
            yield

    def write_label(self, posts: pd.DataFrame, modality: str, label: str, origin: str) -> None:
        """Set the label of `modality` for all `posts`, and save. The caller holds the lock."""
        saved_table = self.read_table()
        rows = posts[_POST_COLUMNS].merge(
            saved_table, "left", on=KEY_COLUMNS, suffixes=("", "_saved")
        )
        rows = rows.fillna("")
        for name, column in CONTENT_COLUMNS.items():
            has_changed = rows[column] != rows[f"{column}_saved"]
            rows.loc[has_changed, _LABEL_FIELDS[name]] = ""
        rows[_LABEL_FIELDS[modality]] = [label, origin, format_timestamp(pd.Timestamp.now("UTC"))]
        table = pd.concat([saved_table, rows[_COLUMNS]]).drop_duplicates(KEY_COLUMNS, keep="last")
        table = table.assign(labeller=self._annotator).reset_index(drop=True)
        # All rows of a post have one text, so an edited text invalidates its other rows' labels.
        latest_texts = table.groupby("tweet_id")["text"].transform("last")
        table.loc[table["text"] != latest_texts, _LABEL_FIELDS["text"]] = ""
        table["text"] = latest_texts
        write_table(table, self.path)
        self._cached_bytes = self.path.read_bytes()
        self._table = table

    def _parse_file(self) -> pd.DataFrame:
        table = read_labels(self.path)
        extra_columns = set(table.columns) - {*_COLUMNS, *_COLUMNS_ADDED_BY_READER}
        missing_columns = _REQUIRED_COLUMNS - set(table.columns)
        if extra_columns or missing_columns:
            problem = "has the unexpected" if extra_columns else "lacks the"
            raise OutputConflictError(
                f"{self.path} is not a label file of the widget: it {problem} columns "
                f"{format_list(sorted(extra_columns or missing_columns))}. "
                "Set `out` to another file."
            )
        table = table.assign(picture_hash=table["image_hash"])
        return table.reindex(columns=_COLUMNS, fill_value="")


def validate_not_source(path: Path, posts: pd.DataFrame) -> None:
    """Raise OutputConflictError if the label file `path` is the source of `posts`."""
    if str(path.resolve()) in set(posts["source"]):
        raise OutputConflictError(f"{path} is the source of the posts. Set `out` to another file.")


def _create_empty_table() -> pd.DataFrame:
    return pd.DataFrame(columns=_COLUMNS, dtype=object)
