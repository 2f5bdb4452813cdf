"""TweetEval and XLM-T: `SPLIT_text.txt` and `SPLIT_labels.txt`, with one post per line."""

from pathlib import Path

import pandas as pd

from featurestore.readers.common.options import ReadOptions
from featurestore.readers.common.report import ReadReport, merge_reports
from featurestore.readers.formats.text import read_text
from featurestore.utils.errors import DataError


def find_tweeteval_files(directory: Path) -> list[Path]:
    """List the text files with a label file in `directory`, or else in its subdirectories."""
    for pattern in ("[!.]*_text.txt", "*/[!.]*_text.txt"):
        paths = sorted(path for path in directory.glob(pattern) if _get_label_path(path).is_file())
        if paths:
            return paths
    return []


def parse_tweeteval(directory: Path, options: ReadOptions) -> tuple[pd.DataFrame, ReadReport]:
    """Parse every split of a TweetEval directory. An id is SUBDIRECTORY-SPLIT-LINE.

    Raises:
        DataError: A text file and its label file have different line counts.
    """
    tables = []
    reports = []
    for text_path in find_tweeteval_files(directory):
        label_path = _get_label_path(text_path)
        texts, text_report = _read_all_lines(text_path, options.encoding)
        labels, label_report = _read_all_lines(label_path, options.encoding)
        if len(texts) != len(labels):
            raise DataError(
                f"{text_path} has {len(texts):,} lines, and {label_path.name} has "
                f"{len(labels):,}. Each post needs one line in both files."
            )
        subset = text_path.parent.name
        split = text_path.name.removesuffix("_text.txt")
        tweet_ids = [f"{subset}-{split}-{number}" for number in range(1, len(texts) + 1)]
        columns = {"text": texts, "label": labels, "split": split, "folder": subset}
        tables.append(pd.DataFrame({"tweet_id": tweet_ids, **columns}))
        reports += [text_report, label_report]
    return pd.concat(tables, ignore_index=True), merge_reports(reports)


def _get_label_path(text_path: Path) -> Path:
    return text_path.with_name(text_path.name.removesuffix("text.txt") + "labels.txt")


def _read_all_lines(path: Path, encoding: str | None) -> tuple[list[str], ReadReport]:
    text, report = read_text(path, encoding)
    text = text.rstrip()
    # str.splitlines would also split at Unicode separators inside a post.
    return text.split("\n" if "\n" in text else "\r"), report
