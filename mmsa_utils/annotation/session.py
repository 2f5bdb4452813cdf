"""The task queue and undo history of one window of the labeling widget, without any rendering."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from featurestore.posts.images import ImageError, compute_phash, decode_image, read_image_bytes
from featurestore.posts.schema import ASSISTED, KEY_COLUMNS, PERSON, fill_missing, get_strings
from featurestore.utils.errors import ArgumentError, LabelError, OutputConflictError
from featurestore.utils.hashing import hash_bytes
from featurestore.utils.parallel import prefetch_map
from mmsa_utils.annotation.annotation_file import (
    CONTENT_COLUMNS,
    MODALITIES,
    AnnotationFile,
    validate_not_source,
)
from mmsa_utils.labels.pooling import SENTIMENTS, get_label_origins

# A post's image and text are separated in the queue, so that neither biases the other's label.
_SORT_KEY_FACTORS = {"text": 1, "image": 1.5}
_MIN_MODALITY_GAP = 5
_LOOKAHEAD_TASK_COUNT = 100
# After a collision with another window on the same file, this many tasks are left to that window.
_COLLISION_OFFSET = 20
_HASH_THREAD_COUNT = 8


@dataclass(frozen=True)
class LabelTask:
    """One text or image to label. `row` is an index into the session's posts."""

    row: int
    modality: str


class _HistoryEntry(NamedTuple):
    task: LabelTask
    is_skipped: bool


class LabelSession:
    """Selects the next task, and saves each label to the annotator's file.

    The parameters are those of `labeller`. With `path=None`, the session is only a template for
    `copy_with_file`.
    """

    current_task: LabelTask | None
    labeled_count: int

    def __init__(
        self,
        posts: pd.DataFrame,
        path: Path | None,
        *,
        modalities: str | Sequence[str] = MODALITIES,
        suggestions: pd.DataFrame | None = None,
        again: bool = False,
        seed: int = 0,
    ) -> None:
        modalities = _normalize_modalities(modalities)
        self.posts = fill_missing(posts)
        if path is not None:  # Validated first, because hashing the images is slow.
            self._open_file(path)
        file_hashes, perceptual_hashes = _hash_images(self.posts, decode="image" in modalities)
        self.posts[CONTENT_COLUMNS["image"]] = file_hashes
        self._content_keys = {
            modality: get_strings(self.posts, column)
            for modality, column in CONTENT_COLUMNS.items()
        }
        self._duplicate_keys = {"text": self._content_keys["text"], "image": perceptual_hashes}
        self._suggestions = None
        if suggestions is not None:
            suggestions = suggestions.astype({"tweet_id": object})
            self._suggestions = self.posts[KEY_COLUMNS].merge(suggestions, "left", on=KEY_COLUMNS)
        self.tasks = self._build_tasks(modalities, again, seed)
        if path is not None:
            self._restore_progress()

    def copy_with_file(self, path: Path) -> "LabelSession":
        """Return a session with the same tasks, a separate undo history, and the file `path`."""
        session = copy.copy(self)
        session._open_file(path)
        session._restore_progress()
        return session

    def get_suggestion(self, task: LabelTask) -> str:
        """Return the model's prediction for `task`, or "" if there is none."""
        if self._suggestions is None:
            return ""
        return get_strings(self._suggestions.iloc[[task.row]], f"{task.modality}_prediction")[0]

    def submit_label(self, label: str) -> None:
        """Save `label` for the current text or image and its duplicates, and select the next task.

        Raises:
            LabelError: `label` is not a sentiment, or another window saved a different label first.
        """
        if label not in SENTIMENTS:
            raise LabelError(f"The label must be one of {', '.join(SENTIMENTS)}, got {label!r}.")
        task = self.current_task
        if task is None:
            return
        with self.file.acquire_lock():
            existing_label = self.file.read_labels(task.modality).get(self._get_content_key(task))
            if existing_label is None:
                self._write_label(task, label)
                self._history.append(_HistoryEntry(task, is_skipped=False))
            else:
                self._queue_offset += _COLLISION_OFFSET
        self._select_next_task()
        if existing_label not in (None, label):
            raise LabelError(
                f"That {task.modality} was just labeled {existing_label!r} in another window "
                f"that writes to {self.file.path.name}."
            )

    def skip_task(self) -> None:
        """Leave the current task unlabeled for the rest of this session."""
        if self.current_task:
            self._history.append(_HistoryEntry(self.current_task, is_skipped=True))
            self._select_next_task()

    def undo_action(self) -> None:
        """Revert the last label or skip, and make its task the current one."""
        if not self._history:
            return
        task, is_skipped = self._history[-1]
        if not is_skipped:
            with self.file.acquire_lock():
                self._write_label(task, "")
        self._history.pop()
        self._select_next_task()
        self.current_task = task

    def _get_content_key(self, task: LabelTask) -> str:
        return self._content_keys[task.modality][task.row]

    def _get_duplicate_key(self, task: LabelTask) -> tuple[str, str]:
        return task.modality, self._duplicate_keys[task.modality][task.row]

    def _build_tasks(self, modalities: list[str], again: bool, seed: int) -> list[LabelTask]:
        """Return one task per group of duplicates, in queue order."""
        # A sort key depends only on the post's id, so adding posts does not reorder the others.
        digests = (hash_bytes(f"{seed} {tweet_id}".encode()) for tweet_id in self.posts["tweet_id"])
        sort_keys = np.array([int(digest[:12], 16) for digest in digests])
        if self._suggestions is not None:
            sort_keys = np.lexsort((sort_keys, self._suggestions["confidence"])).argsort() + 1
        candidates = []
        for modality in modalities:
            is_candidate = self._duplicate_keys[modality] != ""
            if not again:
                is_candidate &= get_label_origins(self.posts, f"{modality}_label") != PERSON
            for row in np.flatnonzero(is_candidate).tolist():
                candidates.append((sort_keys[row] * _SORT_KEY_FACTORS[modality], modality, row))
        tasks: dict[tuple[str, str], LabelTask] = {}
        for _, modality, row in sorted(candidates):
            task = LabelTask(row, modality)
            tasks.setdefault(self._get_duplicate_key(task), task)
        return list(tasks.values())

    def _open_file(self, path: Path) -> None:
        self.file = AnnotationFile(path)
        validate_not_source(path, self.posts)
        saved_ids = self.file.read_table()["tweet_id"]
        if len(saved_ids) and not saved_ids.isin(self.posts["tweet_id"]).any():
            raise OutputConflictError(
                f"{path} has labels only for other posts, such as {saved_ids.iloc[0]!r}. "
                "Set `out` to another file."
            )

    def _restore_progress(self) -> None:
        self._history = [_HistoryEntry(task, is_skipped=False) for task in self._load_history()]
        self._queue_offset = 0
        self._select_next_task()

    def _load_history(self) -> list[LabelTask]:
        """Return the tasks that are labeled in the file, oldest first, to restore undo."""
        table = self.file.read_table()
        label_times: dict[tuple[str, str], str] = {}
        for modality, column in CONTENT_COLUMNS.items():
            rows = table[table[f"{modality}_label"] != ""]
            time_by_content = dict(zip(rows[column], rows[f"{modality}_label_time"], strict=True))
            keys = zip(self._content_keys[modality], self._duplicate_keys[modality], strict=True)
            for content_key, duplicate_key in keys:
                if content_key in time_by_content:
                    label_times[modality, duplicate_key] = time_by_content[content_key]
        tasks = [task for task in self.tasks if self._get_duplicate_key(task) in label_times]
        return sorted(tasks, key=lambda task: label_times[self._get_duplicate_key(task)])

    def _write_label(self, task: LabelTask, label: str) -> None:
        keys = self._duplicate_keys[task.modality]
        origin = PERSON if self._suggestions is None else ASSISTED
        self.file.write_label(self.posts[keys == keys[task.row]], task.modality, label, origin)

    def _select_next_task(self) -> None:
        pending_tasks = self._list_unlabeled_tasks()
        self.labeled_count = len(self.tasks) - len(pending_tasks)
        skipped_tasks = {entry.task for entry in self._history if entry.is_skipped}
        queue = (task for task in pending_tasks if task not in skipped_tasks)
        candidates = list(islice(queue, self._queue_offset + _LOOKAHEAD_TASK_COUNT))
        candidates = candidates[self._queue_offset :] or candidates
        recency = self._rank_recent_content()
        self.current_task = min(
            candidates,
            key=lambda task: recency.get((task.modality, self._get_content_key(task)), 0),
            default=None,
        )

    def _list_unlabeled_tasks(self) -> list[LabelTask]:
        labeled_keys = {}
        for modality in MODALITIES:
            labels = self.file.read_labels(modality)
            is_labeled = pd.Series(self._content_keys[modality]).isin(labels)
            labeled_keys[modality] = set(self._duplicate_keys[modality][is_labeled])
        return [
            task
            for task in self.tasks
            if self._duplicate_keys[task.modality][task.row] not in labeled_keys[task.modality]
        ]

    def _rank_recent_content(self) -> dict[tuple[str, str], int]:
        """Rank the content whose post was just labeled in the other modality. Higher is later."""
        table = self.file.read_table()
        label_times = sorted({*table["text_label_time"], *table["image_label_time"]} - {""})
        ranks = {}
        for modality, other_modality in (("text", "image"), ("image", "text")):
            for rank, time in enumerate(label_times[-_MIN_MODALITY_GAP:], start=1):
                rows = table[table[f"{other_modality}_label_time"] == time]
                for content_key in rows[CONTENT_COLUMNS[modality]]:
                    ranks[modality, content_key] = rank
        return ranks


def _normalize_modalities(modalities: str | Sequence[str]) -> list[str]:
    names = [modalities] if isinstance(modalities, str) else list(modalities)
    if not names or set(names) - set(MODALITIES):
        raise ArgumentError(f"`modalities` must be 'text', 'image' or both, got {modalities!r}.")
    return names


def _hash_images(posts: pd.DataFrame, *, decode: bool) -> tuple[np.ndarray, np.ndarray]:
    """Return the file hashes and the perceptual hashes, which are "" unless `decode` is true."""
    paths = get_strings(posts, "image_path")
    pairs = prefetch_map(partial(_hash_image, decode=decode), paths, _HASH_THREAD_COUNT)
    hashes = np.array(list(pairs), object)
    return hashes[:, 0], hashes[:, 1]


def _hash_image(path: str, *, decode: bool) -> tuple[str, str]:
    try:
        content = read_image_bytes(path)
        return hash_bytes(content), compute_phash(decode_image(content)) if decode else ""
    except ImageError:
        return "", ""
