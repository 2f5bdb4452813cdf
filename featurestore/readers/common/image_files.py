"""Lookup of image files by path, by file name, or by the id of their post."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from featurestore.posts.images import IMAGE_SUFFIXES
from featurestore.utils.errors import DataError, format_list
from featurestore.utils.paths import get_stem

_IMAGE_DIRECTORY_NAME = re.compile(
    r"(.*[\W_])?(images?|imgs?|photos?|pictures?|pics?|media)([\W_].*)?"
)
# Names of the directories that hold tables and are siblings of an image directory.
_TABLE_DIRECTORY_NAMES = ("annotations", "labels", "metadata", "json", "texts")
_NUMBERED_STEM = re.compile(r"(.+?)(?:[_-](\d{1,3})| \((\d{1,3})\))")
_LONG_ID_STEM = re.compile(r"(\d{10,})[_-].+")


class SearchPath(NamedTuple):
    """A directory that may contain images, and whether to search its subdirectories."""

    directory: Path
    recursive: bool


def iter_files(directory: Path, recursive: bool = True) -> Iterator[str]:
    """Yield the paths of the files in `directory` in sorted order, except the hidden ones."""
    for parent, subdirectories, names in os.walk(directory):
        subdirectories[:] = sorted(n for n in subdirectories if recursive and not is_hidden(n))
        yield from (f"{parent}{os.sep}{name}" for name in sorted(names) if not is_hidden(name))


def is_hidden(name: str) -> bool:
    """Return whether `name` is a dotfile, an editor's lock file or operating system metadata."""
    return name.startswith((".", "~$", "__MACOSX")) or name in ("Thumbs.db", "desktop.ini")


def has_image_suffix(path: str) -> bool:
    """Return whether `path` ends in the suffix of a supported image format."""
    return path.lower().endswith(IMAGE_SUFFIXES)


def list_search_paths(
    directory: Path, table_stem: str, source_directory: Path | None, *, has_long_ids: bool
) -> list[SearchPath]:
    """List the directories that may contain a table's images, in order of precedence.

    The search is limited, because in a home or project directory an unrelated 1.jpg would be
    assigned to the post with id 1.

    Args:
        directory: The table's directory.
        table_stem: The table's name without its suffix, which a subdirectory may share.
        source_directory: The source, if it is a directory that contains the table.
        has_long_ids: The ids are too long to match an unrelated file name.
    """
    search_paths = [
        *_list_image_directories(directory, table_stem),
        SearchPath(directory, recursive=False),
        SearchPath(directory / "data", recursive=has_long_ids),
        SearchPath(directory.parent / f"{directory.name}_images", recursive=True),
    ]
    is_table_directory = directory.name.lower() in _TABLE_DIRECTORY_NAMES
    ancestor = directory.parent if is_table_directory else source_directory
    if ancestor and ancestor != directory:
        search_paths += _list_image_directories(ancestor)
    return search_paths


def _list_image_directories(parent: Path, table_stem: str = "") -> list[SearchPath]:
    _, names, _ = next(os.walk(parent), ("", [], []))
    return [
        SearchPath(parent / name, recursive=True)
        for name in sorted(names, key=lambda name: (name != "images", name))
        if _IMAGE_DIRECTORY_NAME.fullmatch(name.lower()) or name == table_stem
    ]


def parse_image_stem(stem: str) -> tuple[str, int | None]:
    """Split ID_0, ID-1 or ID (2) into the id and the number. An X archive's ID-NAME has none."""
    numbered_match = _NUMBERED_STEM.fullmatch(stem)
    long_id_match = _LONG_ID_STEM.fullmatch(stem)
    if numbered_match and (not long_id_match or long_id_match[1] == numbered_match[1]):
        return numbered_match[1], int(numbered_match[2] or numbered_match[3])
    return long_id_match[1] if long_id_match else stem, None


def assign_image_indices(images: Sequence[tuple[int | None, str]]) -> list[tuple[int, str]]:
    """Index one post's (number, path) pairs by their number, or else by the lowest unused one."""
    path_by_index: dict[int, str] = {}
    for number, path in sorted(images, key=lambda image: image[0] is None):
        if number is None or number in path_by_index:
            number = min(set(range(len(path_by_index) + 1)) - path_by_index.keys())
        path_by_index[number] = path
    return sorted(path_by_index.items())


class ImageFinder:
    """Finds image files. The search paths are listed only when a direct path does not exist.

    Args:
        base_directories: The directories against which a relative path is resolved, in order.
        search_paths: The directories in which a file name or a post id is looked up, in order.
    """

    def __init__(
        self, base_directories: Sequence[Path], search_paths: Sequence[SearchPath]
    ) -> None:
        self._base_directories = [str(directory) for directory in base_directories]
        self._search_paths = search_paths

    @cached_property
    def _listings(self) -> list[list[str]]:
        return [list(filter(has_image_suffix, iter_files(*path))) for path in self._search_paths]

    @cached_property
    def _name_indexes(self) -> list[dict[str, list[str]]]:
        indexes = []
        for listing in self._listings:
            paths_by_name: dict[str, list[str]] = defaultdict(list)
            for path in listing:
                paths_by_name[path.rpartition(os.sep)[2].lower()].append(path)
                paths_by_name[get_stem(path).lower()].append(path)
            indexes.append(paths_by_name)
        return indexes

    def find_by_reference(self, reference: str) -> list[str]:
        """Find the files for a path, a path from another machine, a file name or a stem."""
        reference = reference.replace("\\", "/")
        for base_directory in self._base_directories:
            path = self.resolve_path(reference, base_directory)
            if os.path.isfile(path):  # noqa: PTH113
                return [path]
        *parent_names, name = reference.lower().split("/")
        for paths_by_name in self._name_indexes:
            # The parent must match too, or fire/1.jpg would replace a missing flood/1.jpg.
            matches = [
                path
                for path in paths_by_name.get(name, [])
                if not parent_names or Path(path).parent.name.lower() == parent_names[-1]
            ]
            if matches:
                _validate_same_directory(name, matches)
                return matches
        return []

    def resolve_path(self, reference: str, base_directory: str = "") -> str:
        """Join `reference` to `base_directory`, which defaults to the first base directory."""
        base_directory = base_directory or self._base_directories[0]
        path = os.path.join(base_directory, reference.replace("\\", "/"))  # noqa: PTH118
        return os.path.normpath(path)

    def find_by_ids(self, tweet_ids: set[str]) -> dict[str, list[tuple[int, str]]]:
        """Map lowercase ids to (index, path) pairs from the first search path that has any."""
        images_by_id: dict[str, list[tuple[int, str]]] = {}
        for listing in self._listings:
            paths_by_stem = defaultdict(list)
            for path in listing:
                paths_by_stem[get_stem(path).lower()].append(path)
            matches: dict[str, list[tuple[int | None, str]]] = defaultdict(list)
            for stem, paths in paths_by_stem.items():
                tweet_id, number = (stem, None) if stem in tweet_ids else parse_image_stem(stem)
                if tweet_id in tweet_ids and tweet_id not in images_by_id:
                    _validate_same_directory(stem, paths)
                    matches[tweet_id] += [(number, path) for path in paths]
            images_by_id |= {key: assign_image_indices(images) for key, images in matches.items()}
        return images_by_id


def _validate_same_directory(name: str, paths: list[str]) -> None:
    if len(paths) > 1 and len({Path(path).parent for path in paths}) > 1:
        raise DataError(
            f"The image name {name!r} matches files in several directories: "
            f"{format_list(paths, 3)}. Put each image's path in an image_path column."
        )
