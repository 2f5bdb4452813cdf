"""Posts that are stored as an image file and a text file with matching names."""

import os
import re
from collections import Counter, defaultdict
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from featurestore.posts.images import IMAGE_SUFFIXES
from featurestore.readers.common.image_files import (
    assign_image_indices,
    has_image_suffix,
    iter_files,
    parse_image_stem,
)
from featurestore.readers.common.options import DirectoryListing
from featurestore.readers.common.report import ReadReport, report_problem
from featurestore.readers.formats.text import read_texts
from featurestore.utils.paths import get_stem

_MODALITY_DIRECTORIES = (
    *("images", "image", "img", "photos"),
    *("texts", "text", "txt", "captions", "data"),
)
_METADATA_NAME = re.compile(r"readme|licen[cs]e|dataset_infos?", re.IGNORECASE)
# Instaloader names a post's files after its time, and appends a word to the names of other files.
_INSTALOADER_NAME = re.compile(r"(\d{4}-\d\d-\d\d)_(\d\d)-(\d\d)-(\d\d)_UTC")
_INSTALOADER_METADATA_NAME = re.compile(
    _INSTALOADER_NAME.pattern + r".*_(profile_pic|location|cover)"
)


class _PostKey(NamedTuple):
    """A post's relative directory, without components such as images/ and text/, and its name."""

    directory: str
    name: str


def is_metadata_file(path: str) -> bool:
    """Return whether `path` describes the data set or an account, as a README does."""
    name = path.rpartition(os.sep)[2].partition(".")[0]
    return bool(_METADATA_NAME.fullmatch(name) or _INSTALOADER_METADATA_NAME.fullmatch(name))


class PairedFiles:
    """The image and text files of a directory, grouped by post.

    Args:
        listing: The source directory and its files.
        image_directory: A further directory of images, if any.
    """

    def __init__(self, listing: DirectoryListing, image_directory: Path | None) -> None:
        keys = {path: _get_post_key(path, listing.path) for path in listing.files}
        if image_directory:
            keys |= {p: _get_post_key(p, image_directory) for p in iter_files(image_directory)}
        self._texts = {key: path for path, key in keys.items() if path.lower().endswith(".txt")}
        self._images: dict[_PostKey, list[tuple[int | None, str]]] = defaultdict(list)
        for path, key in keys.items():
            if has_image_suffix(path):
                post_key, number = self._match_image(key)
                self._images[post_key].append((number, path))

    def _match_image(self, key: _PostKey) -> tuple[_PostKey, int | None]:
        """Return an image's post and number. NAME_1.jpg is a separate post without NAME.txt."""
        post_name, number = parse_image_stem(key.name)
        post_key = _PostKey(key.directory, post_name)
        if key not in self._texts and self._is_post(post_key):
            return post_key, number
        return key, None

    def _is_post(self, key: _PostKey) -> bool:
        return key in self._texts or bool(_INSTALOADER_NAME.fullmatch(key.name))

    def has_files(self) -> bool:
        """Return whether there is any image or text file."""
        return bool(self._images or self._texts)

    def has_pairs(self) -> bool:
        """Return whether any image has a text file, or is named as Instaloader names a post."""
        return any(map(self._is_post, self._images))

    def add_texts(
        self, posts: pd.DataFrame, encoding: str | None
    ) -> tuple[pd.DataFrame, ReadReport]:
        """Add a `text` column to `posts`, from the text files that are named after their ids."""
        tweet_ids = set(posts["tweet_id"])
        name_counts = Counter(key.name for key in self._texts)
        path_by_id = {
            key.name: Path(path)
            for key, path in self._texts.items()
            if key.name in tweet_ids and name_counts[key.name] == 1
        }
        texts, report = _read_texts_by_id(posts["tweet_id"].tolist(), path_by_id, encoding)
        return posts.assign(text=texts), report

    def build_posts(self, encoding: str | None) -> tuple[pd.DataFrame, ReadReport]:
        """Read the text files, and return a table with a row for each post and image."""
        keys = sorted(self._images.keys() | self._texts.keys())
        name_counts = Counter(key.name for key in keys)
        ids = {
            key: "/".join(key) if key.directory and name_counts[key.name] > 1 else key.name
            for key in keys
        }
        texts, report = read_texts([Path(path) for path in self._texts.values()], encoding)
        text_by_key = dict(zip(self._texts, texts, strict=True))
        posts = pd.DataFrame(
            {
                "tweet_id": ids[key],
                "image_index": index,
                "text": text_by_key.get(key, ""),
                "image_path": path,
                "created_at": _parse_instaloader_time(key.name),
                "folder": key.directory,
            }
            for key in keys
            for index, path in assign_image_indices(self._images.get(key, [(0, "")]))
        )
        blank_columns = [name for name in ("created_at", "folder") if not any(posts[name])]
        ids_without_text = [ids[key] for key in keys if key not in self._texts]
        ids_without_image = [ids[key] for key in keys if key not in self._images]
        report += report_problem("Images without a text file", ids_without_text)
        report += report_problem("Texts without an image", ids_without_image)
        report += ReadReport(missing_columns={"image_path"}, missing_text_ids=set(ids_without_text))
        return posts.drop(columns=blank_columns), report


def attach_files(
    posts: pd.DataFrame, image_directory: Path, text_directory: Path, encoding: str | None
) -> tuple[pd.DataFrame, ReadReport]:
    """Add the `text` and `image_path` columns, from the files that are named after the ids."""
    tweet_ids = posts["tweet_id"].tolist()
    image_paths = _index_by_stem(image_directory, IMAGE_SUFFIXES)
    text_paths = _index_by_stem(text_directory, (".txt",))
    path_by_id = {name: Path(text_paths[name]) for name in tweet_ids if name in text_paths}
    texts, report = _read_texts_by_id(tweet_ids, path_by_id, encoding)
    ids_without_text = [name for name in tweet_ids if name not in text_paths]
    unlisted_names = (image_paths.keys() | text_paths.keys()) - set(tweet_ids)
    report += report_problem("Posts without a text file", ids_without_text)
    report += report_problem(
        "Files that are not in the label list, skipped", sorted(unlisted_names)
    )
    paths = [image_paths.get(name) or str(image_directory / f"{name}.jpg") for name in tweet_ids]
    return posts.assign(text=texts, image_path=paths), report


def _read_texts_by_id(
    tweet_ids: list[str], path_by_id: dict[str, Path], encoding: str | None
) -> tuple[list[str], ReadReport]:
    """Return the text for each of `tweet_ids`, or "" for an id without a file."""
    texts, report = read_texts(list(path_by_id.values()), encoding)
    text_by_id = dict(zip(path_by_id, texts, strict=True))
    report += ReadReport(missing_text_ids=set(tweet_ids) - text_by_id.keys())
    return [text_by_id.get(tweet_id, "") for tweet_id in tweet_ids], report


def _index_by_stem(directory: Path, suffixes: tuple[str, ...]) -> dict[str, str]:
    """Map each stem to the first file with that stem and one of `suffixes`."""
    paths = reversed(list(iter_files(directory, recursive=False)))
    return {get_stem(path): path for path in paths if path.lower().endswith(suffixes)}


def _get_post_key(path: str, root: Path) -> _PostKey:
    parent_names = Path(path.removeprefix(f"{root}{os.sep}")).parts[:-1]
    directory = "/".join(name for name in parent_names if name.lower() not in _MODALITY_DIRECTORIES)
    return _PostKey(directory, get_stem(path))


def _parse_instaloader_time(name: str) -> str:
    match = _INSTALOADER_NAME.fullmatch(name)
    return match.expand(r"\1T\2:\3:\4Z") if match else ""
