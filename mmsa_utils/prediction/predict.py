"""`predict`: run a model on a source or a store, one chunk of posts at a time."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd

from featurestore import FeatureStore, InputError, Source, is_store, open_store, read_posts
from featurestore.posts.categories import NONE_CLASS
from featurestore.posts.display import render_table_html, render_thumbnails, set_html_repr
from featurestore.posts.schema import KEY_COLUMNS, SYNTHETIC, get_strings, mask_missing
from featurestore.posts.timestamps import get_post_times
from featurestore.utils.arguments import validate_types
from featurestore.utils.errors import format_list
from featurestore.utils.log import logger
from featurestore.utils.outputs import check_output
from featurestore.utils.paths import to_path
from featurestore.utils.table_files import validate_table_path, write_table
from mmsa_utils.labels.target import decode_class_sets
from mmsa_utils.prediction.columns import PostPredictions
from mmsa_utils.prediction.embedding import Embedder, select_int8_backbones
from mmsa_utils.prediction.heads import Embeddings
from mmsa_utils.prediction.model import MAIN_HEAD, TOPIC_HEADS, Model
from mmsa_utils.prediction.output_file import PREDICTIONS_OUTPUT

_PREVIEW_COLUMNS = ["text", "prediction", "confidence", "category", "needs", "places", "urgency"]
_PREVIEW_ROW_COUNT = 8
_COPIED_COLUMNS = ("event", "text", "image_path", "image_phash", "sensitive")
# Without a store, this many rows' embeddings are in memory at once. Each slice reloads the models.
_ROWS_PER_SLICE = 20_000
_ROWS_PER_CHUNK = 10_000

_Chunk = tuple[pd.DataFrame, Embeddings]


@validate_types
def predict(
    source: Source | FeatureStore,
    out: str | Path | None = None,
    *,
    model: Model | str | Path | None = None,
    store: str | Path | None = None,
    weights: Mapping[str, str | Path] | None = None,
    device: str | None = None,
    precision: str | None = None,
) -> pd.DataFrame | None:
    """Predict the sentiment, relevance, disaster type, category, needs, urgency and places.

    Args:
        source: Posts that `read_posts` accepts, or a store, which is not modified.
        out: A CSV, TSV or Parquet file to stream the rows to.
        model: A model or its file. Defaults to the bundled model.
        store: A store that caches the embeddings, so that an interrupted job resumes and a rerun
            embeds only new posts. Without it, no embeddings are written to disk.
        weights: Local weight files by backbone name.
        device: The device to embed on. Defaults to the fastest available device.
        precision: "fp32", "fp16", "bf16" or "int8". Defaults to the fastest on the device. That
            is int8 only for the default model, without `store`, on a CPU that lacks bf16.

    Returns:
        A row for each post and image, or None if `out` is set.

    Raises:
        ArgumentError: An option is invalid, or the model's file is missing.
        BackboneError: A backbone is unavailable, or differs from the one that the model expects.
        CorruptFileError: The model or the store is corrupt.
        DataError: The source is malformed, or more than half of its images cannot be read.
        OutputConflictError: `out` holds a file that `predict` did not write, or that was edited.
        StoreError: A store lacks both the embeddings and the posts to compute them from.
    """
    loaded_model = Model.load(model)
    loaded_model.head(MAIN_HEAD)  # Raises before any work if that head is missing.
    output_path = None if out is None else validate_table_path(out)
    if output_path is not None:
        check_output(output_path, PREDICTIONS_OUTPUT)
    store_path = to_path(store) if store else None
    if isinstance(source, FeatureStore) or (isinstance(source, str | Path) and is_store(source)):
        source = open_store(source).posts if store_path else open_store(source)

    full_model = _add_topic_heads(loaded_model)
    # Only the default model has been scored in int8, and stored embeddings may be trained on.
    allow_automatic = model is None and store_path is None
    existing_store = _open_existing_store(source, store_path)
    int8_backbones = select_int8_backbones(
        full_model, existing_store, device, precision, allow_automatic=allow_automatic
    )
    if int8_backbones:
        logger.info(
            f"Embedding in int8: {', '.join(int8_backbones)}. "
            'For exact embeddings, pass `precision="fp32"`.'
        )
    embedder = Embedder(full_model, weights or {}, device, precision, int8_backbones)
    required_names = {*loaded_model.backbones, *loaded_model.heads}
    tables = _predict_chunks(full_model, _iter_chunks(source, embedder, store_path, required_names))
    if output_path is not None:
        write_table(tables, output_path, PREDICTIONS_OUTPUT)
        return None
    table = pd.concat(tables, ignore_index=True)
    return set_html_repr(table, lambda: _render_preview(table))


def _open_existing_store(
    source: Source | FeatureStore, store_path: Path | None
) -> FeatureStore | None:
    if store_path is not None and store_path.exists():
        return open_store(store_path)
    return source if isinstance(source, FeatureStore) else None


def _add_topic_heads(model: Model) -> Model:
    """Add the default model's relevance and type heads, where `model` has none."""
    for name in TOPIC_HEADS:
        if name not in model.heads:
            # The head is skipped if `model` reads its backbone with another identity.
            with suppress(InputError):
                model = model.with_head(name, _load_default_model().heads[name])
    return model


@cache
def _load_default_model() -> Model:
    return Model.load()


def _iter_chunks(
    source: Source | FeatureStore,
    embedder: Embedder,
    store_path: Path | None,
    required_names: set[str],
) -> Iterator[_Chunk]:
    """Yield the posts of `source` with their embeddings, at most `_ROWS_PER_CHUNK` at a time."""
    if isinstance(source, FeatureStore):
        yield from _iter_stored_chunks(source, np.arange(len(source)), embedder, required_names)
        return
    posts = read_posts(source)
    if store_path is not None:
        store, rows = embedder.update_store(posts, store_path)
        yield from _iter_stored_chunks(store, rows, embedder, set())
        return
    for start in range(0, len(posts), _ROWS_PER_SLICE):
        yield from _iter_computed_chunks(posts[start : start + _ROWS_PER_SLICE], embedder)


def _iter_stored_chunks(
    store: FeatureStore, rows: np.ndarray, embedder: Embedder, required_names: set[str]
) -> Iterator[_Chunk]:
    for chunk_rows in np.split(rows, range(_ROWS_PER_CHUNK, len(rows), _ROWS_PER_CHUNK)):
        embeddings = embedder.load_embeddings(store, chunk_rows, required_names)
        yield store.posts_at(chunk_rows), embeddings


def _iter_computed_chunks(posts: pd.DataFrame, embedder: Embedder) -> Iterator[_Chunk]:
    posts, embeddings = embedder.compute_embeddings(posts)
    for start in range(0, len(posts), _ROWS_PER_CHUNK):
        rows = slice(start, start + _ROWS_PER_CHUNK)
        chunk_embeddings = {name: matrix[rows] for name, matrix in embeddings.items()}
        yield posts[rows].reset_index(drop=True), chunk_embeddings


def _predict_chunks(model: Model, chunks: Iterator[_Chunk]) -> Iterator[pd.DataFrame]:
    unsupported_count = 0
    for posts, embeddings in chunks:
        table = _create_output_table(model, posts, embeddings)
        del embeddings  # Frees a slice's matrices before the next slice is embedded.
        unsupported_count += sum("text" in unread for unread in get_strings(table, "unread"))
        yield table
    if unsupported_count:
        logger.warning(
            f"{unsupported_count:,} rows have a text in a language that the model does not "
            "support. Their predictions use only the image."
        )


def _create_output_table(model: Model, posts: pd.DataFrame, embeddings: Embeddings) -> pd.DataFrame:
    predictions = PostPredictions(model, embeddings, posts["text"].tolist())
    table = predictions.to_table()
    is_image_unread = (posts["image_index"] >= 0) & table["image_prediction"].isna()
    is_image_unread &= bool(model.head(MAIN_HEAD).get_backbone_names("image"))
    is_unread = np.column_stack([predictions.is_unsupported[MAIN_HEAD], is_image_unread])
    unread = decode_class_sets(["text", "image"], is_unread)
    post_columns = {
        "created_at": get_post_times(posts),
        **{name: get_strings(posts, name) for name in _COPIED_COLUMNS},
        "unread": np.where(unread == NONE_CLASS, "", unread),
    }
    post_table = mask_missing(pd.DataFrame(post_columns, dtype=object))
    is_synthetic = posts["tweet_id"].str.startswith(f"{SYNTHETIC}-")
    return pd.concat([posts[KEY_COLUMNS], table, post_table], axis=1).assign(
        synthetic=is_synthetic | (SYNTHETIC in model.card["label_origin"]),
        trained_on=model.trained_on(posts),
        model=model.summary,
    )


def _render_preview(table: pd.DataFrame) -> str:
    """Return the HTML that a notebook shows: the class counts and a few rows."""
    classes = pd.Series(get_strings(table, "prediction")).replace("", "without a prediction")
    counts = format_list(
        (f"{count:,} {name}" for name, count in classes.value_counts().items()), 10
    )
    if "urgency" in table:
        preview = table.sort_values("urgency", ascending=False)[:_PREVIEW_ROW_COUNT]
        description = "most urgent"
    else:
        preview = table[:_PREVIEW_ROW_COUNT]
        description = "first"
    caption = f"{len(table):,} rows: {counts}. Here are some columns of the {description} rows."
    return render_table_html(caption, preview.filter(_PREVIEW_COLUMNS), render_thumbnails(preview))
