"""The Se-MLNN layout: `valid_pairlist.txt`, `images/ID.jpg` and `texts/ID.txt`."""

import re
from pathlib import Path

import pandas as pd

from featurestore.readers.common.options import ReadOptions
from featurestore.readers.common.report import ReadReport
from featurestore.readers.datasets.paired_files import attach_files
from featurestore.readers.formats.text import read_lines
from featurestore.utils.errors import DataError
from featurestore.utils.hashing import hash_bytes

PAIR_LIST = "valid_pairlist.txt"
_LABEL_BY_CODE = {"0": "neutral", "1": "positive", "2": "negative"}
# Identifies Dursun and Eken's list, whose text labels are TextBlob's. The format has no origins.
_PAPER_LIST_HASH = "f37e7b24f601fdce95eb1e38035e4431"


def read_pair_list(path: Path) -> pd.DataFrame:
    """Read a Se-MLNN label list.

    Args:
        path: A file with an id and the pooled, text and image label codes on each line.

    Returns:
        A table with the columns `tweet_id`, `label`, `text_label` and `image_label`.

    Raises:
        DataError: A line does not have three codes from 0 to 2.
    """
    rows: list[list[str]] = []
    for number, line in read_lines(path):
        tweet_id, *codes = re.findall(r'[^\s,;"]+', line)
        codes = [code.removesuffix(".0") for code in codes]
        if not rows and not any(code.lstrip("-").isdigit() for code in codes):
            continue  # A title or a header.
        if len(codes) != 3 or not set(codes) <= _LABEL_BY_CODE.keys():
            raise DataError(
                f"{path}, line {number}: expected an id and then the pooled, text and image "
                f"labels as 0, 1 or 2, got {line[:60]!r}."
            )
        rows.append([tweet_id, *(_LABEL_BY_CODE[code] for code in codes)])
    labels = pd.DataFrame(rows, columns=["tweet_id", "label", "text_label", "image_label"])
    if hash_bytes(repr(rows).encode()) == _PAPER_LIST_HASH:
        labels = labels.assign(text_label_origin="textblob", label_origin="person+textblob")
    return labels


def parse_semlnn(directory: Path, options: ReadOptions) -> tuple[pd.DataFrame, ReadReport]:
    """Parse a Se-MLNN directory."""
    labels = read_pair_list(directory / PAIR_LIST)
    image_directory = options.image_directory or directory / "images"
    return attach_files(labels, image_directory, directory / "texts", options.encoding)
