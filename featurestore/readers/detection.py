"""Stage 1 of a read: detection of a source's layout from the names of its files."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum
from pathlib import Path

import h5py
import pandas as pd

from featurestore.readers.common.image_files import is_hidden, iter_files
from featurestore.readers.common.options import (
    DirectoryListing,
    ReadOptions,
    Source,
    UnpackedArchive,
)
from featurestore.readers.datasets.crisismmd import find_crisismmd_files
from featurestore.readers.datasets.mvsa import MVSA_LABEL_FILE
from featurestore.readers.datasets.paired_files import PairedFiles, is_metadata_file
from featurestore.readers.datasets.semlnn import PAIR_LIST
from featurestore.readers.datasets.tweeteval import find_tweeteval_files
from featurestore.readers.formats.archives import is_archive, unpack_archive
from featurestore.readers.formats.json_files import JSON_SUFFIXES, X_ARCHIVE_FILE_NAME
from featurestore.readers.formats.tables import TABLE_SUFFIXES
from featurestore.readers.formats.text import reject_lfs_pointer
from featurestore.utils.errors import ArgumentError
from featurestore.utils.paths import to_path


class Layout(Enum):
    """An arrangement of posts in files."""

    STORE = "store"
    MVSA = "MVSA"
    SEMLNN = "Se-MLNN"
    CRISISMMD = "CrisisMMD"
    TWEETEVAL = "TweetEval"
    PAIRED_FILES = "paired files"
    TABLE_FILE = "table file"
    TABLE_FILES = "table files"
    JSON_FILES = "JSON files"
    TEXT_LINES = "text lines"


_LAYOUT_BY_LABEL_FILE = {MVSA_LABEL_FILE: Layout.MVSA, PAIR_LIST: Layout.SEMLNN}


@dataclass(frozen=True)
class Candidate:
    """A layout that the file names suggest.

    Attributes:
        layout: The layout.
        path: The file or directory to parse.
        files: The files in `path` to parse, for `TABLE_FILES` and `JSON_FILES`.
        paired_files: The files grouped by post, for `PAIRED_FILES`.
    """

    layout: Layout
    path: Path
    files: Sequence[Path] = ()
    paired_files: PairedFiles | None = None


@dataclass(frozen=True)
class DetectedSource:
    """The output of the detect stage and the input of the parse stage.

    Attributes:
        name: Name of the source in error messages.
        candidates: The layouts to try, in order. Parsing uses the first that contains posts.
        listing: The enclosing directory, unless it has the layout of a published data set.
        archive: The enclosing archive, if any.
        dataframe: The source, if it is a DataFrame.
    """

    name: str
    candidates: Sequence[Candidate] = ()
    listing: DirectoryListing | None = None
    archive: UnpackedArchive | None = None
    dataframe: pd.DataFrame | None = None


def detect_source(source: Source, options: ReadOptions) -> DetectedSource:
    """List the layouts that `source` may have. An archive is unpacked first.

    Raises:
        ArgumentError: The path does not exist.
        DataError: An archive is corrupt or over a size limit.
    """
    if isinstance(source, pd.DataFrame):
        return DetectedSource("The DataFrame", dataframe=source)
    path = to_path(source).resolve()
    archive = None
    if is_archive(path) and not is_store(path):
        reject_lfs_pointer(path)
        archive = UnpackedArchive(path, unpack_archive(path))
        path = archive.directory
    candidates, listing = _detect_path(path, options)
    return DetectedSource(str(source), candidates, listing, archive)


def is_store(source: str | Path) -> bool:
    """Check whether a path refers to a store.

    Args:
        source: A path, which need not exist.

    Returns:
        Whether it has an HDF5 suffix, or is a file with the HDF5 signature.
    """
    path = to_path(source)
    return path.suffix.lower() in (".h5", ".hdf5") or (path.is_file() and h5py.is_hdf5(path))


def _detect_path(
    path: Path, options: ReadOptions
) -> tuple[list[Candidate], DirectoryListing | None]:
    if candidate := _match_named_layout(path):
        return [candidate], None
    if not path.is_dir():
        return [Candidate(Layout.TABLE_FILE, path)], None
    children = [child for child in path.iterdir() if not is_hidden(child.name)]
    if len(children) == 1 and children[0].is_dir():  # Many archives have one top directory.
        return _detect_path(children[0], options)
    files = [file for file in iter_files(path) if not is_metadata_file(file)]
    listing = DirectoryListing(path, files)
    return _list_directory_candidates(listing, options), listing


def _match_named_layout(path: Path) -> Candidate | None:
    """Recognize a store or a published data set."""
    if is_store(path):
        return Candidate(Layout.STORE, path)
    if not path.exists():
        raise ArgumentError(f"{path} does not exist.")
    if path.name in _LAYOUT_BY_LABEL_FILE:
        path = path.parent
    for label_file, layout in _LAYOUT_BY_LABEL_FILE.items():
        if (path / label_file).exists():
            return Candidate(layout, path)
    if find_crisismmd_files(path):
        return Candidate(Layout.CRISISMMD, path)
    if find_tweeteval_files(path):
        return Candidate(Layout.TWEETEVAL, path)
    return None


def _list_directory_candidates(listing: DirectoryListing, options: ReadOptions) -> list[Candidate]:
    """Prefer top-level tables, then pairs of files, then other tables, then unpaired files."""
    table_paths = _filter_by_suffix(listing, *TABLE_SUFFIXES)
    json_paths = _filter_by_suffix(listing, *JSON_SUFFIXES)
    top_tables = [path for path in table_paths if path.parent == listing.path]
    top_json_paths = [path for path in json_paths if path.parent == listing.path]
    posts_files = [path for path in top_tables + top_json_paths if path.stem.lower() == "posts"]
    if preferred_paths := posts_files or top_tables:
        first_path = preferred_paths[0]
        first_file = _match_named_layout(first_path) or Candidate(Layout.TABLE_FILE, first_path)
        if len(preferred_paths) == 1:
            return [first_file]
        return [Candidate(Layout.TABLE_FILES, listing.path, preferred_paths), first_file]

    paired_files = PairedFiles(listing, options.image_directory)
    paired_candidate = Candidate(Layout.PAIRED_FILES, listing.path, paired_files=paired_files)
    if paired_files.has_pairs():
        return [paired_candidate]
    scripts = _filter_by_suffix(listing, ".js")
    x_archive_paths = [path for path in scripts if X_ARCHIVE_FILE_NAME.fullmatch(path.name)]
    top_texts = [path for path in _filter_by_suffix(listing, ".txt") if path.parent == listing.path]
    candidates = []
    if table_paths and not (x_archive_paths or top_json_paths):
        candidates.append(Candidate(Layout.TABLE_FILES, listing.path, table_paths))
    if x_archive_paths or json_paths:
        candidates.append(Candidate(Layout.JSON_FILES, listing.path, x_archive_paths or json_paths))
    if len(top_texts) == 1:
        candidates.append(Candidate(Layout.TEXT_LINES, top_texts[0]))
    return [*candidates, paired_candidate]


def _filter_by_suffix(listing: DirectoryListing, *suffixes: str) -> list[Path]:
    return [Path(path) for path in listing.files if path.lower().endswith(suffixes)]
