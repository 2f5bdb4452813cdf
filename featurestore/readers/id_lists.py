"""`read_ids`: a list of tweet ids, from a text file or from a table's id column."""

from pathlib import Path

from featurestore.posts.schema import normalize_ids, to_string
from featurestore.readers.common.columns import resolve_column_names
from featurestore.readers.formats.delimited import HEADER_SEARCH_LINES
from featurestore.readers.formats.tables import read_table
from featurestore.readers.formats.text import read_lines
from featurestore.utils.arguments import validate_types
from featurestore.utils.errors import ArgumentError, DataError
from featurestore.utils.paths import to_path

_TEXT_SUFFIXES = ("", ".txt", ".csv", ".tsv")


@validate_types
def read_ids(path: str | Path) -> list[str]:
    """Read a list of tweet ids.

    Args:
        path: A text file with one id per line, or any table with an id column.

    Returns:
        The distinct ids, in the order of the file.

    Raises:
        ArgumentError: `path` is not a file.
        DataError: The file has no ids or no id column, or its ids were rounded.
    """
    path = to_path(path)
    if not path.is_file():
        raise ArgumentError(f"There is no file at {path}.")
    cells = _read_single_column(path)
    if cells is None:
        cells = _read_id_column(path)
    tweet_ids = list(filter(None, dict.fromkeys(normalize_ids(cells, str(path)))))
    if not tweet_ids:
        raise DataError(f"{path} contains no ids. Put one id on each line.")
    return tweet_ids


def _read_single_column(path: Path) -> list[str] | None:
    """Return the lines below any header, or None unless `path` is text with one value per line."""
    if path.suffix.lower() not in _TEXT_SUFFIXES:
        return None
    cells = [line.strip(' \t,;"') for _, line in read_lines(path)]
    cells = [cell for cell in cells if not cell.startswith("```")]  # A pasted Markdown fence.
    if any(set(cell) & set(",;\t|") for cell in cells):
        return None
    for index, cell in enumerate(cells[:HEADER_SEARCH_LINES]):
        if "tweet_id" in resolve_column_names([cell], {}, str(path)):
            return cells[index + 1 :]
    return cells


def _read_id_column(path: Path) -> list[str]:
    table = read_table(path)
    names = resolve_column_names([str(name) for name in table.columns], {}, str(path))
    if "tweet_id" not in names:
        raise DataError(
            f"{path} has no id column. Name it tweet_id or id, or put one id on each line."
        )
    return [to_string(cell) for cell in table.iloc[:, names.index("tweet_id")].dropna().tolist()]
