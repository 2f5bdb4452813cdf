"""MVSA-Single and MVSA-Multiple: `labelResultAll.txt`, `data/ID.jpg` and `data/ID.txt`."""

import re
from pathlib import Path

import pandas as pd

from featurestore.readers.common.options import ReadOptions
from featurestore.readers.common.report import ReadReport, report_problem
from featurestore.readers.datasets.paired_files import attach_files
from featurestore.readers.formats.text import read_lines
from featurestore.readers.platforms.exports import get_majority_vote
from featurestore.utils.errors import DataError

MVSA_LABEL_FILE = "labelResultAll.txt"


def parse_mvsa(directory: Path, options: ReadOptions) -> tuple[pd.DataFrame, ReadReport]:
    """Parse an MVSA directory. Each modality's label is the majority vote of its annotators.

    Raises:
        DataError: A line of the label file has the wrong number of labels.
    """
    path = directory / MVSA_LABEL_FILE
    rows: list[tuple[str, str, str]] = []
    annotator_count = 0
    for number, line in read_lines(path):
        tweet_id, *votes = re.findall(r'[^\s,;"]+', line)
        if tweet_id.lower() == "id" or (not rows and not tweet_id[0].isdigit()):
            continue  # A title or a header.
        annotator_count = annotator_count or len(votes) // 2
        if not votes or len(votes) != 2 * annotator_count:
            raise DataError(
                f"{path}, line {number}: expected an id and then text,image labels for each "
                f"annotator, got {line[:60]!r}."
            )
        votes = [vote.lower() for vote in votes]
        rows.append((tweet_id, get_majority_vote(votes[::2]), get_majority_vote(votes[1::2])))
    vote_report = report_problem(
        "Posts whose annotators all disagree on the text or the image, which gets no label",
        (row[0] for row in rows if "" in row),
    )
    # Every MVSA-Single text is GB18030, although two of them are also valid UTF-8.
    default_encoding = "gb18030" if annotator_count == 1 else None
    posts, file_report = attach_files(
        pd.DataFrame(rows, columns=["tweet_id", "text_label", "image_label"]),
        options.image_directory or directory / "data",
        directory / "data",
        options.encoding or default_encoding,
    )
    return posts, vote_report + file_report
