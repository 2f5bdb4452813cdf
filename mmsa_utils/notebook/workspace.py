"""The state that the notebooks share: the current data set, and the directory of its outputs."""

import html
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from featurestore import FeatureStore, extract, is_store, read_posts
from featurestore.posts.schema import KEY_COLUMNS, get_strings
from featurestore.utils.arguments import validate_types
from featurestore.utils.atomic_write import atomic_write
from featurestore.utils.errors import ArgumentError, StoreError
from featurestore.utils.log import logger
from featurestore.utils.paths import to_path
from mmsa_utils.annotation.label_directory import (
    apply_label_directory,
    find_directory_ties,
    list_label_files,
    read_source_posts,
    sync_label_directory,
)
from mmsa_utils.notebook.directories import (
    flush_drive,
    is_colab,
    is_ephemeral,
    read_recorded_path,
    register_dataset,
    resolve_existing_path,
    resolve_persistent_path,
)
from mmsa_utils.sample.writer import HUB_BACKBONES, write_sample

if TYPE_CHECKING:
    from mmsa_utils.prediction.model import Model

_SAMPLE_DIRECTORY_NAME = "synthetic-sample"
_LATEST_FILE_NAME = "latest.txt"


class Workspace:
    """The files of one data set in the notebooks. Create it with `Workspace.open`.

    Attributes:
        folder: The data set's directory, which contains the default of each path below.
        source: The posts: a file, a directory, or else the store.
        store_path: The store, which may not exist yet.
        cache: The directory of cached runs, for `compare(cache=...)`.
        labels: The directory with one label file per annotator.
        held_out_labels: The directory of label files that are never recorded in the store.
        figures: The directory that `keep` writes to.
        synthetic: Whether the data set is the bundled synthetic sample.
    """

    def __init__(self, root: Path, name: str, store: Path | None = None) -> None:
        self.synthetic = name == _SAMPLE_DIRECTORY_NAME
        self.folder = root / name
        self.folder.mkdir(parents=True, exist_ok=True)
        self.store_path = (
            store or read_recorded_path(self.folder, "store") or self.folder / "store.h5"
        )
        if self.synthetic:
            source: Path | None = write_sample(self.folder / "posts")
        else:
            source = read_recorded_path(self.folder, "source")
        if store and source and not source.exists():  # The store was copied without its source.
            source = None
        self.source = source or self.store_path
        self.cache = self.folder / "cache"
        self.labels = self.folder / "labels"
        self.held_out_labels = self.labels / "held-out"
        self.figures = self.folder / "figures"
        with atomic_write(root / _LATEST_FILE_NAME) as temp_path:
            temp_path.write_text(f"{name}\n{store or ''}", encoding="utf-8")
        pd.set_option("display.html.use_mathjax", False)  # A "$" in a post is not LaTeX.
        logger.info(repr(self))

    def __repr__(self) -> str:
        source = _format_path(self.source)
        if self.synthetic:
            source = "the synthetic sample, whose scores are not results"
        source_status = "" if self.source.exists() else " (not found)"
        store_status = "" if self.store_path.exists() else " (not created yet)"
        lines = [
            f"Data: {source}{source_status}",
            f"Store: {_format_path(self.store_path)}{store_status}",
            f"Figures, tables, labels and cached runs are saved in {_format_path(self.folder)}.",
        ]
        for path in dict.fromkeys((self.source, self.store_path)):
            if is_ephemeral(path):
                lines.append(f"{path} is not on your Drive, and is deleted with this machine.")
        return "\n".join(lines)

    @classmethod
    @validate_types
    def open(
        cls, work: str | Path, source: str | Path | None = None, store: str | Path | None = None
    ) -> "Workspace":
        """Open the workspace of a data set, and make it the default for later calls.

        Without `source` and `store`, this opens the last data set, or else the synthetic sample.
        Nothing is recorded unless the data can be read.

        Args:
            work: The parent directory of all workspaces. In Colab, it is relative to Google Drive.
            source: A file or directory of posts, or "sample" for the synthetic sample.
            store: An existing store, to use instead of the workspace's `store.h5`.

        Returns:
            The workspace.

        Raises:
            ArgumentError: `source` or `store` does not exist, or `store` is not a store.
            DataError: `source` cannot be read.
        """
        root = resolve_persistent_path(to_path(work))
        store_path = resolve_existing_path(to_path(store), "`store`") if store else None
        if store_path and not is_store(store_path):
            raise ArgumentError(
                f"`store` is {str(store)!r}, which is not an .h5 store. Pass posts as `source`."
            )
        if source == "sample" and not resolve_persistent_path(Path("sample")).exists():
            return cls(root, _SAMPLE_DIRECTORY_NAME, store_path)
        data_path = resolve_existing_path(to_path(source), "`source`") if source else store_path
        if data_path:
            return cls(root, register_dataset(root, data_path), store_path)
        latest_path = root / _LATEST_FILE_NAME
        if not latest_path.exists():
            return cls(root, _SAMPLE_DIRECTORY_NAME)
        name, _, latest_store = latest_path.read_text("utf-8").partition("\n")
        return cls(root, name, Path(latest_store) if latest_store else None)

    @staticmethod
    @validate_types
    def place(path: str | Path) -> Path:
        """Resolve the path of a new directory to persistent storage.

        Args:
            path: The directory. In Colab, a relative path is relative to Google Drive.

        Returns:
            The absolute path.

        Raises:
            ArgumentError: `path` is empty, or is outside Google Drive in Colab.
        """
        if not path:
            raise ArgumentError("`path` is empty. Name the directory to write to.")
        resolved_path = resolve_persistent_path(to_path(path))
        if is_ephemeral(resolved_path):
            raise ArgumentError(
                f"`path` is {str(path)!r}, but in Colab it must be on your Drive. "
                "Use a relative path."
            )
        return resolved_path

    @staticmethod
    def find(path: Any) -> Any:
        """Resolve a setting that may name a file or directory on Google Drive.

        Args:
            path: The setting's value, such as a path, a column name or a number.

        Returns:
            The resolved path if `path` exists only on Drive or under `~`, None if it is "", and
            otherwise `path` unchanged.
        """
        if not isinstance(path, str):
            return path
        if not path:
            return None
        if Path(path).exists():
            return path
        resolved_path = resolve_persistent_path(to_path(path))
        return resolved_path if resolved_path.exists() else path

    @property
    def default_backbones(self) -> Sequence[str] | None:
        """The backbones for the synthetic sample, or None for the default of `extract`."""
        return HUB_BACKBONES if self.synthetic else None

    @property
    def store(self) -> FeatureStore:
        """The data set's store. That of the synthetic sample is extracted on first access."""
        if not self.store_path.exists():
            if not self.synthetic:
                raise StoreError(f"There is no store at {self.store_path}. Run notebook 2 first.")
            with self.writing(self.store_path):
                logger.info(repr(extract(self.source, self.store_path, HUB_BACKBONES)))
            self.sync_labels()
        return FeatureStore(self.store_path)

    @property
    def label_files(self) -> list[Path]:
        """The annotators' files in the labels directory, without held-out samples."""
        return list_label_files(self.labels)

    @validate_types
    def find_label_file(self, path: str | Path | None) -> Path | None:
        """Resolve the path of a label file.

        Args:
            path: The file, which may be relative to the labels directory.

        Returns:
            The absolute path, or None if `path` is empty.

        Raises:
            ArgumentError: The file does not exist.
        """
        if not path:
            return None
        if (self.labels / path).is_file():
            return self.labels / path
        return resolve_existing_path(to_path(path), "The label file")

    def sync_labels(self) -> None:
        """Make the store's labels match `label_files`, if there is a store.

        The labels of a deleted file are withdrawn. Without a change, the store is not written.

        Raises:
            InputError: A label file is invalid, or the store cannot be read or written.
        """
        if self.store_path.exists():
            sync_label_directory(self.labels, self.store_path, self.folder / "annotators.json")

    def load_source(self) -> pd.DataFrame:
        """Read the source.

        Returns:
            The posts, with the source's labels but without added ones.
        """
        if is_store(self.source):
            return read_source_posts(FeatureStore(self.source))
        return read_posts(self.source)

    @validate_types
    def apply_labels(self, posts: pd.DataFrame) -> pd.DataFrame:
        """Call `sync_labels`, and apply all added labels. This also works before extraction.

        Args:
            posts: The result of `load_source`.

        Returns:
            `posts` with the labels from `label_files` and from the store.
        """
        self.sync_labels()
        return apply_label_directory(posts, self.labels, self.store_path)

    @validate_types
    def find_ties(self, posts: pd.DataFrame) -> pd.DataFrame:
        """List the labels that `apply_labels` leaves blank because the annotators are tied.

        Args:
            posts: The result of `load_source`.

        Returns:
            One row per vote on a tied label.
        """
        self.sync_labels()
        return find_directory_ties(posts, self.labels, self.store_path)

    @validate_types
    def locate_images(self, posts: pd.DataFrame) -> pd.DataFrame:
        """Replace the image paths that do not exist on this machine with the source's.

        Args:
            posts: A store's posts.

        Returns:
            `posts` with an updated `image_path`.
        """
        paths = get_strings(posts, "image_path")
        is_missing = [bool(path) and not Path(path).is_file() for path in paths]
        if not any(is_missing) or not self.source.exists() or is_store(self.source):
            return posts
        source_paths = posts[KEY_COLUMNS].merge(read_posts(self.source), "left", on=KEY_COLUMNS)[
            "image_path"
        ]
        return posts.assign(image_path=posts["image_path"].mask(is_missing, source_paths.array))

    def prepare_embedding_cache(self, model: "Model | None" = None) -> Path:
        """Copy the store's embeddings to a cache for `predict`. The store is not modified.

        Args:
            model: The model whose backbones are copied. By default, the bundled model.

        Returns:
            The path to pass as `predict(store=...)`.
        """
        from mmsa_utils.notebook.embedding_cache import copy_embeddings
        from mmsa_utils.prediction.model import Model  # Imports torch.

        cache_path = self.folder / "predicting.h5"
        if self.store_path.exists() and self.store_path != cache_path:
            copy_embeddings(FeatureStore(self.store_path), cache_path, Model.load(model))
        return cache_path

    @validate_types
    def keep(self, item: Any, name: str) -> Any:
        """Save a figure or a table to the figures directory, in every format.

        Args:
            item: A matplotlib Figure, or a DataFrame from `tables`.
            name: The file name, without a suffix.

        Returns:
            The figure or the styled table, for the notebook to display.
        """
        from mmsa_utils import plots, tables  # Imports matplotlib.

        path = self.figures / name
        if not isinstance(item, pd.DataFrame):
            plots.save(item, path)
            logger.info(f"Wrote {_format_path(path)} as .pdf, .svg and .png.")
            return item
        tables.save(item, path)
        logger.info(f"Wrote {_format_path(path)} as .tex, .md and .csv.")
        styler = item.style.format(escape="html", precision=3).format_index(escape="html", axis=1)
        if caption := item.attrs.get("caption"):
            styler = styler.set_caption(html.escape(caption))
        return styler.hide().set_uuid(name)

    @contextmanager
    @validate_types
    def writing(self, path: str | Path) -> Iterator[None]:
        """Log whether a `with` block wrote a file, and in Colab what that costs on Google Drive.

        Args:
            path: The file that the block may write.
        """
        path = to_path(path)
        previous_stat = path.stat() if path.exists() else None
        yield
        _log_file_change(path, previous_stat)

    def finish(self) -> None:
        """In Colab, wait until all files are uploaded to Google Drive."""
        if is_colab():
            flush_drive()
        logger.info(f"All files are saved in {_format_path(self.folder)}.")


def _log_file_change(path: Path, previous_stat: os.stat_result | None) -> None:
    if not path.exists():
        logger.info(f"Nothing was written to {_format_path(path)}.")
        return
    stat = path.stat()
    if (
        previous_stat
        and previous_stat.st_mtime_ns == stat.st_mtime_ns
        and previous_stat.st_size == stat.st_size
    ):
        logger.info(f"{_format_path(path)} is up to date, and was not rewritten.")
        return
    logger.info(f"Wrote {_format_path(path)} ({stat.st_size / 1e6:,.1f} MB).")
    if previous_stat and is_colab():
        logger.info(
            f"The previous version ({previous_stat.st_size / 1e6:,.1f} MB) counts against your "
            "Drive's quota until you empty the trash."
        )


def _format_path(path: Path) -> str:
    return str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)
