"""Generation of missing ids, and repair or rejection of rounded ones."""

import math
import re
from collections import Counter
from decimal import Decimal
from typing import Any

import pandas as pd

from featurestore.posts.schema import ROUNDED_ID_HINT, get_strings, normalize_ids
from featurestore.readers.common.columns import normalize_name
from featurestore.readers.common.report import ReadReport, report_problem
from featurestore.utils.errors import DataError, format_list
from featurestore.utils.hashing import hash_bytes

_ID_HINT = f'{ROUNDED_ID_HINT} Or pass `columns={{"tweet_id": ""}}` to use a hash of each post.'
# Normalized names of the columns that repeat a post's id as text.
_ID_BACKUP_COLUMNS = (
    *("idstr", "url", "link", "permalink"),
    *("tweeturl", "tweetlink", "statusurl", "posturl"),
)
_LONG_ID = re.compile(r"(?:^'?|^=\"|/status(?:es)?/)(\d{17,19})(?!\d)")
_MAX_ROUNDING_ERROR = 10_000
_SPREADSHEET_DIGITS = 15
_SIGNIFICANCE_LEVEL = 1e-4


def generate_hash_ids(
    posts: pd.DataFrame, image_references: list[list[Any]], key_columns: list[str]
) -> list[str]:
    """Hash each row's text and image path. Rows that differ in `key_columns` get distinct ids."""
    tweet_ids = []
    id_by_row: dict[tuple[str, ...], str] = {}
    content_counts: Counter[str] = Counter()
    names = ("text", "image_path", "created_at", *key_columns)
    rows = zip(*(get_strings(posts, name) for name in names), strict=True)
    for references, row in zip(image_references, rows, strict=True):
        images = " ".join(hash_bytes(r) if isinstance(r, bytes) else r for r in references)
        row_key = (images, *row)
        if row_key not in id_by_row:
            # Stores contain these ids, so the hashed content must not change.
            text, image_path, created_at = row[:3]
            content = f"{text}\n{image_path}"
            content_counts[content] += 1
            if content_counts[content] > 1 or content == "\n":
                content += f"\n{created_at}\n{images}"
                content_counts[content] += 1
                content += f"\n{content_counts[content]}"
            id_by_row[row_key] = hash_bytes(content.encode())[:16]
        tweet_ids.append(id_by_row[row_key])
    return tweet_ids


def repair_ids(posts: pd.DataFrame, source_name: str) -> tuple[list[str], ReadReport]:
    """Normalize the ids, and restore rounded ones from a column that repeats them as text.

    Raises:
        DataError: Ids were rounded, and no other column has their digits.
    """
    tweet_ids = posts["tweet_id"].tolist()
    backups = [posts[n].tolist() for n in posts.columns if normalize_name(n) in _ID_BACKUP_COLUMNS]
    repaired_ids = []
    for index, backup_cells in enumerate(zip(*backups, strict=True)):
        exact_id = _find_exact_id(tweet_ids[index], backup_cells)
        if exact_id != tweet_ids[index]:
            tweet_ids[index] = exact_id
            repaired_ids.append(exact_id)
    tweet_ids = normalize_ids(tweet_ids, source_name, _ID_HINT)
    long_ids = {value for value in tweet_ids if len(value) in (18, 19) and value.isdecimal()}
    _reject_rounded_ids(long_ids.difference(repaired_ids), source_name)
    return tweet_ids, report_problem("Rounded ids, restored from another column", repaired_ids)


def _find_exact_id(tweet_id: str, backup_cells: tuple[str, ...]) -> str:
    if tweet_id.endswith("0") and tweet_id.isdecimal() and 17 <= len(tweet_id) <= 20:
        for match in map(_LONG_ID.search, backup_cells):
            if match and abs(int(match[1]) - int(tweet_id)) < _MAX_ROUNDING_ERROR:
                return match[1]
    return tweet_id


def _reject_rounded_ids(long_ids: set[str], source_name: str) -> None:
    """Raise if significantly more ids end in zeros than expected of unrounded ids."""
    candidates = sorted(tweet_id for tweet_id in long_ids if tweet_id.endswith("00"))
    if not candidates:
        return
    spreadsheet_zero_count = min(map(len, long_ids)) - _SPREADSHEET_DIGITS
    rounding_tests = (
        ("a spreadsheet keeps only 15 digits", _is_spreadsheet_number, spreadsheet_zero_count),
        ("JavaScript rounds long numbers", _is_javascript_number, 2),
    )
    for cause, is_rounded, zero_count in rounding_tests:
        rounded_ids = list(filter(is_rounded, candidates))
        if rounded_ids and _is_significant(len(rounded_ids), len(long_ids), zero_count):
            raise DataError(
                f"{source_name}: {len(rounded_ids):,} of {len(long_ids):,} long ids end in zeros "
                f"({format_list(rounded_ids, 2)}), because {cause}, and their last digits are "
                f"lost. {_ID_HINT}"
            )


def _is_significant(match_count: int, id_count: int, zero_count: int) -> bool:
    """Test the union bound on `match_count` of `id_count` ids ending in `zero_count` zeros."""
    # Real ids are often multiples of 4096, so only the factor 5 of each trailing zero is rare.
    match_probability = 5.0**-zero_count
    log_combinations = (
        math.lgamma(id_count + 1)
        - math.lgamma(id_count - match_count + 1)
        - math.lgamma(match_count + 1)
    )
    log_bound = log_combinations + match_count * math.log(match_probability)
    return log_bound < math.log(_SIGNIFICANCE_LEVEL)


def _is_spreadsheet_number(tweet_id: str) -> bool:
    return not tweet_id[_SPREADSHEET_DIGITS:].strip("0")


def _is_javascript_number(tweet_id: str) -> bool:
    return Decimal(repr(float(tweet_id))) == int(tweet_id)
