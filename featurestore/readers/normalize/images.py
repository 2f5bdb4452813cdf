"""Detection of a table's image columns, and expansion to one row per image file."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import chain, compress
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from featurestore.readers.common.columns import FILE_COLUMN, IMAGE_ROLES, ROLE_ALIASES
from featurestore.readers.common.image_cells import is_image_reference, is_url, parse_image_cell
from featurestore.readers.common.image_files import ImageFinder, SearchPath, list_search_paths
from featurestore.readers.common.options import ReadOptions
from featurestore.utils.atomic_write import atomic_write
from featurestore.utils.hashing import hash_bytes
from featurestore.utils.paths import get_cache_directory, get_stem

_IMAGE_COLUMN_NAME = re.compile(
    r"(?<![a-z])(image|img|photo|pic(ture)?s?(?![a-z])|media|attachment)"
)
# Columns that describe an image, or contain an image that is not the post's.
_EXCLUDED_COLUMN_NAME = re.compile(
    r"profile|avatar|banner|user|author|account|owner|thumb|preview|video|quot|repl|card|icon"
    r"|label|hash|alt(?![a-z])|caption|text|count|_in_file"
)
_SAMPLE_SIZE = 50
_MIN_IMAGE_FRACTION = 0.8
_MIN_LONG_ID_LENGTH = 10


@dataclass(frozen=True)
class TableImages:
    """The image references of a table.

    Attributes:
        columns: The columns that contained them.
        references: For each row, its paths, URLs and embedded bytes.
        table_paths: For each row, the file that it was read from, or "" for a DataFrame.
        get_finder: Returns the finder for the images near one of `table_paths`.
    """

    columns: list[str]
    references: list[list[Any]]
    table_paths: list[str]
    get_finder: Callable[[str], ImageFinder]

    def select_rows(self, mask: np.ndarray) -> "TableImages":
        """Return the references of the rows where `mask` is true."""
        return replace(
            self,
            references=list(compress(self.references, mask)),
            table_paths=list(compress(self.table_paths, mask)),
        )


def extract_images(
    table: pd.DataFrame, path: Path | None, options: ReadOptions
) -> tuple[pd.DataFrame, TableImages]:
    """Parse the image columns, and return the table without embedded bytes or extra columns.

    Args:
        table: A table whose columns are named after their roles.
        path: The file or directory that `table` was read from, or None for a DataFrame.
        options: The options of the read.
    """
    if FILE_COLUMN in table:
        table_paths = table[FILE_COLUMN].tolist()
    else:
        table_paths = [str(path or "")] * len(table)
    table = table.drop(columns=FILE_COLUMN, errors="ignore")
    has_long_ids = "tweet_id" in table and all(
        len(str(tweet_id)) >= _MIN_LONG_ID_LENGTH for tweet_id in table["tweet_id"].head(100)
    )
    source_directory = path if path and path.is_dir() else None
    get_finder = _create_finder_factory(options, source_directory, has_long_ids)
    columns = _find_image_columns(table, get_finder(table_paths[0]), options) if len(table) else []
    references: list[list[Any]] = [[] for _ in range(len(table))]
    for name in columns:
        for row_references, cell in zip(references, table[name].tolist(), strict=True):
            row_references += parse_image_cell(cell)
        if name not in ROLE_ALIASES:
            del table[name]
        elif bytes in set(map(type, chain.from_iterable(references))):
            table[name] = ""
    return table, TableImages(columns, references, table_paths, get_finder)


def _create_finder_factory(
    options: ReadOptions, source_directory: Path | None, has_long_ids: bool
) -> Callable[[str], ImageFinder]:
    """Cache the finders, so that a directory with a file per post is listed only once."""
    image_directory = options.image_directory

    @cache
    def create_finder(directory: Path, *search_paths: SearchPath) -> ImageFinder:
        base_directories = filter(None, [image_directory, directory, source_directory])
        return ImageFinder(list(base_directories), search_paths)

    @cache
    def get_directory_finder(directory: Path, table_stem: str) -> ImageFinder:
        if image_directory or options.labels_only:
            search_paths = [SearchPath(image_directory or directory / "images", recursive=True)]
        else:
            search_paths = list_search_paths(
                directory, table_stem, source_directory, has_long_ids=has_long_ids
            )
        return create_finder(directory, *search_paths)

    @cache
    def get_finder(table_path: str) -> ImageFinder:
        if not table_path:  # The files near the working directory are unrelated to a DataFrame.
            search_paths = [SearchPath(image_directory, recursive=True)] if image_directory else []
            return create_finder(Path.cwd(), *search_paths)
        path = Path(table_path)
        return get_directory_finder(path.parent, path.stem if path.with_suffix("").is_dir() else "")

    return get_finder


def _find_image_columns(
    table: pd.DataFrame, finder: ImageFinder, options: ReadOptions
) -> list[str]:
    """List the columns with an image role, and the others whose cells are a post's images."""
    role_columns = [role for role in IMAGE_ROLES if role in table and _sample_images(table[role])]
    # A label file names the image that was annotated, so no other column is considered.
    if options.labels_only or any(role in options.columns for role in IMAGE_ROLES):
        return role_columns
    candidates = list(table.columns.difference(list(ROLE_ALIASES), sort=False))
    if role_columns:  # Only numbered columns, such as image_2, can add to those.
        candidates = [name for name in candidates if re.search(r"\d$", name)]
    return role_columns + [n for n in candidates if _is_image_column(n, table[n], finder)]


def _is_image_column(name: str, column: pd.Series, finder: ImageFinder) -> bool:
    name = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower()
    if _EXCLUDED_COLUMN_NAME.search(name):
        return False
    sample = _sample_images(column)
    if _IMAGE_COLUMN_NAME.search(name):
        return any(_is_image(reference, name, finder) for reference in sample)
    single_values = [value for value in sample if isinstance(value, bytes) or " " not in value]
    return sum(map(is_image_reference, single_values)) > _MIN_IMAGE_FRACTION * len(sample)


def _sample_images(column: pd.Series) -> list[Any]:
    references: list[Any] = []
    for cell in column.tolist():
        references += parse_image_cell(cell)
        if len(references) >= _SAMPLE_SIZE:
            break
    return references


def _is_image(reference: Any, column_name: str, finder: ImageFinder) -> bool:
    if is_image_reference(reference):
        return True
    if is_url(reference):
        return not re.search("media|attachment", column_name)
    # An image count of 2 must not match 2.jpg, nor a width 640.jpg.
    if reference.isdecimal() and not re.search(r"id(?![a-z])|ids|name|file|path", column_name):
        return False
    return bool(finder.find_by_reference(reference.split(",")[0]))


def attach_images(posts: pd.DataFrame, images: TableImages) -> pd.DataFrame:
    """Return `posts` with one row per image file, and each post's URLs in `image_url`."""
    urls = [row and list(filter(is_url, row)) for row in images.references]
    if any(urls) or "image_url" in posts:
        posts = posts.assign(image_url=[" ".join(dict.fromkeys(row_urls)) for row_urls in urls])
    has_file_references = sum(map(len, urls)) < sum(map(len, images.references))
    if has_file_references:
        return _attach_referenced_files(posts, images)
    return _attach_files_by_id(posts, images)


def _attach_referenced_files(posts: pd.DataFrame, images: TableImages) -> pd.DataFrame:
    paths_by_row = []
    for references, table_path in zip(images.references, images.table_paths, strict=True):
        paths = []
        for reference in references:
            if not is_url(reference):
                paths += _resolve_reference(reference, images.get_finder(table_path))
        paths_by_row.append(paths or [""])
    if max(map(len, paths_by_row)) > 1:  # One index cannot apply to a list of images.
        posts = posts.drop(columns="image_index", errors="ignore")
    image_paths = list(chain.from_iterable(paths_by_row))
    return _repeat_rows(posts, paths_by_row).assign(image_path=image_paths)


def _attach_files_by_id(posts: pd.DataFrame, images: TableImages) -> pd.DataFrame:
    tweet_ids = [tweet_id.lower() for tweet_id in posts["tweet_id"].tolist()]
    unique_paths = set(images.table_paths)
    fallback_names = tweet_ids
    if len(unique_paths) == len(posts) > 1:  # With a file per post, a.jpg may belong to a.json.
        fallback_names = [get_stem(p).lower().removesuffix(".jpg") for p in images.table_paths]
    names = {*tweet_ids, *fallback_names}
    finders = set(map(images.get_finder, unique_paths))
    matches_by_finder = {finder: finder.find_by_ids(names) for finder in finders}
    images_by_row = []
    for tweet_id, name, path in zip(tweet_ids, fallback_names, images.table_paths, strict=True):
        matches = matches_by_finder[images.get_finder(path)]
        images_by_row.append(matches.get(tweet_id) or matches.get(name) or [(0, "")])
    pairs = list(chain.from_iterable(images_by_row))
    return _repeat_rows(posts, images_by_row).assign(
        image_index=[index for index, _ in pairs], image_path=[path for _, path in pairs]
    )


def _repeat_rows(posts: pd.DataFrame, items_by_row: Sequence[Sequence[Any]]) -> pd.DataFrame:
    counts = list(map(len, items_by_row))
    if set(counts) == {1}:
        return posts
    return posts.iloc[np.repeat(np.arange(len(posts)), counts)]


def _resolve_reference(reference: str | bytes, finder: ImageFinder) -> list[str]:
    """Return the files for `reference`. A missing file keeps its path, so that it is reported."""
    if isinstance(reference, bytes):
        return [_save_embedded_image(reference)]
    if paths := finder.find_by_reference(reference):
        return paths
    names = re.split("[,;|]", reference)
    if len(names) > 1:
        matches = [finder.find_by_reference(name.strip()) for name in names]
        if all(matches):
            return list(chain.from_iterable(matches))
    return [finder.resolve_path(reference)]


def get_embedded_image_directory() -> Path:
    """Return the cache directory for the images that tables contain as bytes."""
    return get_cache_directory("pictures")  # Stores record paths in it, so the name is fixed.


def _save_embedded_image(content: bytes) -> str:
    """Write `content` to the cache, because every later step reads images from files."""
    path = get_embedded_image_directory() / hash_bytes(content)
    if not (path.exists() and path.stat().st_size == len(content)):
        with atomic_write(path, fsync=False) as temp_path:
            temp_path.write_bytes(content)
    return str(path)
