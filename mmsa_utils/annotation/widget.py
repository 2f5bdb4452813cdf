"""The labeling widget for Jupyter and Colab."""

import unicodedata
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import anywidget
import pandas as pd
import regex

from featurestore import FeatureStore, Source, read_posts
from featurestore.posts.images import create_thumbnail_uri
from featurestore.posts.redaction import get_sensitive_mask, redact_text
from featurestore.utils.arguments import validate_types
from featurestore.utils.errors import ArgumentError, InputError, format_list
from featurestore.utils.paths import to_path
from mmsa_utils.annotation.annotation_file import MODALITIES
from mmsa_utils.annotation.label_directory import list_label_files
from mmsa_utils.annotation.session import LabelSession

_ANNOTATOR_NAME = regex.compile(r"\w[\w .'-]{0,49}")
_IMAGE_SIZE = 720


@validate_types
def labeller(
    posts: Source | FeatureStore,
    out: str | Path,
    *,
    modalities: str | Sequence[str] = MODALITIES,
    suggestions: pd.DataFrame | None = None,
    again: bool = False,
    seed: int = 0,
) -> "LabelWidget":
    """Create a widget that requests one label at a time, and saves each immediately.

    Args:
        posts: The posts to label: a source or a store.
        out: One annotator's CSV file, or a directory. With a directory, each browser window asks
            for its annotator's name and writes to `NAME.csv` in it.
        modalities: "text", "image" or both.
        suggestions: The result of `predict`. The widget then shows them, starts with the least
            confident posts, and marks its labels as assisted, which train but do not score.
        again: Include the posts that already have a person's label in `posts`.
        seed: Seed of the random order.

    Returns:
        The widget, which a notebook displays.

    Raises:
        ArgumentError: `modalities` or the suffix of `out` is invalid.
        OutputConflictError: `out` is the source, or has other posts or other columns.
    """
    table = posts.posts if isinstance(posts, FeatureStore) else read_posts(posts)
    path = to_path(out)
    directory = path if path.is_dir() or not path.suffix else None
    session = LabelSession(
        table,
        None if directory else path,
        modalities=modalities,
        suggestions=suggestions,
        again=again,
        seed=seed,
    )
    return LabelWidget(session, directory)


class LabelWidget(anywidget.AnyWidget):
    """The kernel side of widget.js. Each browser window has a separate `LabelSession`."""

    _esm = Path(__file__).with_name("widget.js")
    _css = Path(__file__).with_name("widget.css")

    def __init__(self, session: LabelSession, directory: Path | None = None) -> None:
        super().__init__()
        self.session = session
        self._directory = directory
        self._session_by_window: dict[str, LabelSession] = {}
        self.on_msg(self._handle_message)

    def _handle_message(self, _widget: Any, message: dict[str, Any], _buffers: Any) -> None:
        """Apply one window's action, and reply with that window's next view."""
        window_id = message["window"]
        error_message = ""
        try:
            if window_id not in self._session_by_window:
                self._open_session(window_id, message.get("annotator"))
            if window_id in self._session_by_window:
                _apply_action(self._session_by_window[window_id], message["action"])
        except (InputError, OSError) as error:
            error_message = f"Not saved: {error}"
        if window_id in self._session_by_window:
            view = _build_task_view(self._session_by_window[window_id], error_message)
        else:
            view = _build_name_view(self._directory, error_message)
        self.send({"window": window_id, **view})

    def _open_session(self, window_id: str, annotator: str | None) -> None:
        if self._directory is None:
            path = self.session.file.path
        elif annotator is not None:
            path = _get_annotator_path(self._directory, annotator)
        else:
            return
        self._session_by_window[window_id] = self.session.copy_with_file(path)


def _apply_action(session: LabelSession, action: str) -> None:
    if action == "undo":
        session.undo_action()
    elif action == "skip":
        session.skip_task()
    elif action != "show":
        session.submit_label(action)


def _get_annotator_path(directory: Path, annotator: str) -> Path:
    """Match existing files case-insensitively, as the file systems of Windows and macOS do."""
    name = " ".join(unicodedata.normalize("NFC", annotator).split())
    if not _ANNOTATOR_NAME.fullmatch(name):
        raise ArgumentError(
            f"The name {annotator!r} is invalid. Use 1 to 50 letters, digits, spaces or . _ - '"
        )
    existing_paths = {
        unicodedata.normalize("NFC", path.stem).casefold(): path
        for path in list_label_files(directory)
    }
    return existing_paths.get(name.casefold(), directory / f"{name.lower()}.csv")


def _build_name_view(directory: Path | None, error_message: str) -> dict[str, Any]:
    if directory is None:
        return {"prompt": "The label file cannot be opened.", "status": error_message}
    names = [path.stem for path in list_label_files(directory)]
    return {
        "ask_name": True,
        "prompt": "Who is labelling? Type your name and press Enter.",
        "status": error_message or f"Existing annotators: {format_list(names, 20) or 'none'}.",
    }


def _build_task_view(session: LabelSession, error_message: str) -> dict[str, str]:
    progress = f"{session.labeled_count:,} of {len(session.tasks):,}"
    status = error_message or f"{progress} saved in {session.file.path.name}"
    task = session.current_task
    if task is None:
        return {"status": status, "prompt": "Nothing is left to label."}
    view = {
        "status": status,
        "prompt": f"What sentiment does this {task.modality} convey?",
        "suggestion": session.get_suggestion(task),
    }
    # A view has one modality, so that the other cannot bias its label.
    post = session.posts.iloc[task.row]
    if task.modality == "text":
        view["text"] = redact_text(post["text"])
    else:
        view["image"] = create_thumbnail_uri(post["image_path"], _IMAGE_SIZE)
        if get_sensitive_mask(session.posts.iloc[[task.row]])[0]:
            view["warning"] = "This image may be graphic. Click it or press v to see it."
    return view
