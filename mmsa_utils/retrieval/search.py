"""Image search and repost detection on a store's CLIP embeddings."""

from pathlib import Path

import numpy as np
import pandas as pd

from featurestore import ArgumentError, FeatureStore, ImageInput, embed, open_store
from featurestore.posts.display import render_table_html, render_thumbnails, set_html_repr
from featurestore.posts.schema import KEY_COLUMNS, mask_missing
from featurestore.utils.arguments import validate_types
from mmsa_utils.fusion.prompts import check_published_weights, l2_normalize
from mmsa_utils.retrieval.neighbors import group_near_duplicates

_OUTPUT_COLUMNS = [*KEY_COLUMNS, "text", "image_path"]
_BLOCK_SIZE = 8192
_PREVIEW_MATCH_COUNT = 20
_PREVIEW_GROUP_COUNT = 5


@validate_types
def search(
    store: FeatureStore | str | Path,
    text: str | None = None,
    *,
    image: ImageInput | None = None,
    top: int = 20,
) -> pd.DataFrame:
    """Find the posts whose images best match a sentence or another image.

    Args:
        store: A store that has the backbone "clip_image".
        text: A description of the images to find.
        image: An image to match in place of `text`, as a path or a PIL image.
        top: The number of posts to return.

    Returns:
        The posts' keys, `text`, `image_path` and cosine `similarity`, the most similar first.

    Raises:
        ArgumentError: Both or neither of `text` and `image` are set, or `top` is less than 1.
        StoreError: The store has no "clip_image" embeddings from the published weights.
    """
    store = open_store(store)
    if (text is None) == (image is None):
        raise ArgumentError("Pass exactly one of `text` and `image` to search with.")
    if top < 1:
        raise ArgumentError(f"`top` must be at least 1, got {top}.")
    group = _get_clip_group_name(store)
    check_published_weights(store, group)
    if image is None:
        [query] = l2_normalize(embed("clip_text", [str(text)]))
    else:
        [query] = l2_normalize(embed("clip_image", [image]))
    rows = np.flatnonzero(store.present(group))
    row_blocks = np.split(rows, range(_BLOCK_SIZE, len(rows), _BLOCK_SIZE))
    matrices = (store.load_rows(group, block) for block in row_blocks)
    similarity = np.concatenate([matrix @ query / _compute_norms(matrix) for matrix in matrices])
    best_indices = np.argsort(-similarity, kind="stable")[:top]
    matches = mask_missing(store.posts_at(rows[best_indices], _OUTPUT_COLUMNS))
    matches = matches.assign(similarity=similarity[best_indices]).reset_index(drop=True)
    return _attach_preview(matches, store, f"The {len(matches):,} best matches.")


@validate_types
def reposts(store: FeatureStore | str | Path, *, threshold: float = 0.95) -> pd.DataFrame:
    """Find the groups of posts that have the same image, which may be cropped or recolored.

    Among more than 5,000 distinct images, up to one pair in a hundred is missed. With a
    `threshold` below 0.95 none is, and the time grows with the square of their number.

    Args:
        store: A store that has the backbone "clip_image".
        threshold: The lowest cosine between the embeddings of two copies.

    Returns:
        The posts' keys, `text`, `image_path`, `group` number and group `size`, the largest first.

    Raises:
        StoreError: The store has no "clip_image" embeddings.
    """
    store = open_store(store)
    name = _get_clip_group_name(store)
    rows = np.flatnonzero(store.present(name))
    image_codes, _ = pd.factorize(store.column("image_phash", rows).astype(object))
    _, first_indices = np.unique(image_codes, return_index=True)
    embeddings = store.load_rows(name, rows[first_indices])
    embeddings /= _compute_norms(embeddings)[:, None]
    groups = group_near_duplicates(embeddings, threshold)[image_codes]
    is_repost = np.bincount(groups)[groups] > 1
    table = mask_missing(store.posts_at(rows[is_repost], _OUTPUT_COLUMNS))
    table["group"] = groups[is_repost]
    table["size"] = table.groupby("group")["group"].transform("size")
    table = table.sort_values(["size", "group"], ascending=[False, True])
    table = table.assign(group=pd.factorize(table["group"])[0]).reset_index(drop=True)
    caption = f"{len(table):,} rows in {table['group'].nunique():,} groups."
    return _attach_preview(table, store, caption)


def _attach_preview(table: pd.DataFrame, store: FeatureStore, caption: str) -> pd.DataFrame:
    """Make a notebook show the first rows of `table` with their thumbnails."""

    def render_preview() -> str:
        if "group" in table:
            preview = table.drop_duplicates("group")[:_PREVIEW_GROUP_COUNT]
        else:
            preview = table[:_PREVIEW_MATCH_COUNT]
        thumbnails = render_thumbnails(store.posts_at(store.index.find_rows(preview)))
        note = f" {len(preview)} of them are shown." if len(preview) < len(table) else ""
        preview = preview.drop(columns=["image_index", "image_path"], errors="ignore")
        return render_table_html(caption + note, preview, thumbnails)

    return set_html_repr(table, render_preview)


def _get_clip_group_name(store: FeatureStore) -> str:
    """Fall back to the int8 embeddings that `predict` may have stored, which are close enough."""
    has_only_int8 = "clip_image" not in store.backbones and "clip_image@int8" in store.backbones
    return "clip_image@int8" if has_only_int8 else "clip_image"


def _compute_norms(matrix: np.ndarray) -> np.ndarray:
    """Return the row norms without the temporary copy that `np.linalg.norm` makes."""
    return np.sqrt(np.vecdot(matrix, matrix)).clip(min=1e-12)
