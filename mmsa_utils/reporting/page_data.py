"""The JSON object that the brief embeds, in columnar form. web/data.js reads it."""

import os
import re
from collections import Counter, defaultdict
from typing import Any

import numpy as np
import pandas as pd

from featurestore import Source
from featurestore.posts.categories import NONE_CLASS, SEPARATOR, normalize_category
from featurestore.posts.images import create_thumbnail_uri
from featurestore.posts.timestamps import get_post_times
from featurestore.utils.parallel import prefetch_map
from mmsa_utils.labels.colors import get_class_colors
from mmsa_utils.reporting.correction import load_correction
from mmsa_utils.reporting.periods import PERIOD_HOURS, get_time_outlier_mask, select_default_period
from mmsa_utils.reporting.privacy import is_public_place, prepare_texts
from mmsa_utils.reporting.timeline import UNCORRECTED_NOTE

URGENCY_THRESHOLD = 0.5
_THUMBNAILS_PER_LIST = 150
_THUMBNAIL_SIZE = 180
_THUMBNAIL_THREAD_COUNT = 8
_ANONYMOUS_TIME_STEP_SECONDS = 15 * 60
_MAX_ID_TIME_ERROR_SECONDS = 365 * 24 * 3600


def build_page_data(
    posts: pd.DataFrame,
    classes: list[str],
    *,
    labels: Source | None,
    title: str,
    anonymous: bool,
    contacts: bool,
    time_zone: str,
) -> dict[str, Any]:
    """Return the page's data for aggregated `posts`. The options are those of `report`."""
    # The page lists the posts in this order.
    sort_columns = ["urgency", f"p_{classes[0]}"]
    posts = posts.sort_values(sort_columns, ascending=False, kind="stable", ignore_index=True)
    if anonymous:
        posts = posts.sample(frac=1, random_state=0, ignore_index=True)
    is_charted = posts["on_topic"] & posts["has_prediction"] & ~get_time_outlier_mask(posts["time"])
    displayed_posts = prepare_texts(posts, contacts=contacts)
    content = None
    if not anonymous:
        content = _encode_content(displayed_posts, classes, blur=not contacts)
    return {
        "title": title,
        "contacts": contacts,
        "colours": get_class_colors(classes),
        "synthetic": bool(posts["synthetic"].any()),
        "models": [name for name in posts["model"].unique() if name],
        "judged": {name: bool(posts[name].notna().any()) for name in ("relevance", "urgency")},
        "hours": PERIOD_HOURS,
        "defaults": {"period": select_default_period(posts["time"][is_charted]), "zone": time_zone},
        "uncorrected": UNCORRECTED_NOTE,
        "correction": None if labels is None else _encode_correction(posts, classes, labels),
        "posts": content,
        **_encode_filter_columns(displayed_posts, classes, anonymous=anonymous),
    }


def _encode_correction(posts: pd.DataFrame, classes: list[str], labels: Source) -> dict[str, Any]:
    correction = load_correction(posts, classes, labels)
    return {
        "cells": correction.cell_indices.reindex(posts.index, fill_value=-1).tolist(),
        "draws": correction.coefficients.round(4).tolist(),
        "distinct": correction.distinct_counts.tolist(),
        "note": correction.note,
    }


def _encode_filter_columns(
    posts: pd.DataFrame, classes: list[str], *, anonymous: bool
) -> dict[str, Any]:
    """Encode the columns for filters and statistics, which include no text, image or id."""
    seconds = _convert_to_epoch_seconds(posts["time"])
    if anonymous:  # An exact time can identify a post.
        seconds -= seconds % _ANONYMOUS_TIME_STEP_SECONDS
    flags = {
        "on_topic": posts["on_topic"],
        "unread_text": posts["unread_text"],
        "unread_image": posts["unread_image"],
        "urgent": posts["urgency"] >= URGENCY_THRESHOLD,
        "stray": get_time_outlier_mask(posts["time"]),
    }
    facets = {
        column: _encode_facet(posts[column])
        for column in ("event", "disaster_type", "category", "language")
    }
    facets["prediction"] = {
        "names": classes,
        "codes": pd.Index(classes).get_indexer(posts["prediction"]).tolist(),
    }
    facets["needs"] = _encode_multivalued_facet(posts, "needs")
    facets["places"] = _encode_multivalued_facet(posts, "places", public_only=anonymous)
    return {
        "seconds": _encode_integers(seconds),
        "repost": pd.factorize(posts["repost"])[0].tolist(),
        "flags": _encode_flags(flags),
        "facets": facets,
    }


def _encode_content(posts: pd.DataFrame, classes: list[str], *, blur: bool) -> dict[str, Any]:
    """Encode what the list of posts displays. `blur` irreversibly blurs the sensitive images."""
    probability_column = f"p_{classes[0]}"
    has_image_file = posts["image_path"].map(os.path.isfile).astype(bool)
    flags = {
        "conflict": posts["conflict"],
        "sensitive": posts["sensitive"],
        "pictured": has_image_file,
        "moved": (posts["image_path"] != "") & ~has_image_file,
        "linked": _has_twitter_id(posts),
    }
    return {
        "id": posts["tweet_id"].tolist(),
        "text": posts["text"].tolist(),
        "urgency": _encode_integers(100 * posts["urgency"]),
        "strength": _encode_integers(100 * posts[probability_column]),
        "pictures": _create_thumbnails(posts[has_image_file], probability_column, blur=blur),
        **_encode_flags(flags),
    }


def _create_thumbnails(
    posts: pd.DataFrame, probability_column: str, *, blur: bool
) -> dict[int, str]:
    """Return data URIs by row index, for the first posts of each of the page's lists."""
    posts = posts[posts["on_topic"]].drop_duplicates("repost")
    post_lists = [
        posts,
        posts.sort_values(probability_column, ascending=False),
        posts[posts["conflict"]],
    ]
    rows = list(
        dict.fromkeys(row for table in post_lists for row in table.index[:_THUMBNAILS_PER_LIST])
    )
    images = list(zip(posts["image_path"][rows], posts["sensitive"][rows] & blur, strict=True))
    uris = prefetch_map(
        lambda image: create_thumbnail_uri(image[0], _THUMBNAIL_SIZE, blur=image[1]),
        images,
        _THUMBNAIL_THREAD_COUNT,
    )
    return dict(zip(rows, uris, strict=True))


def _encode_facet(values: pd.Series) -> dict[str, Any]:
    """Return the distinct names by descending frequency, and each post's index into them or -1."""
    names = values[values != ""].value_counts().index
    return {"names": names.tolist(), "codes": names.get_indexer(values).tolist()}


def _encode_multivalued_facet(
    posts: pd.DataFrame, column: str, *, public_only: bool = False
) -> dict[str, Any]:
    """As `_encode_facet`, with a list per post. `public_only` applies `is_public_place`."""
    spelling_counts: dict[str, Counter[str]] = defaultdict(Counter)
    keys_by_cell = {}
    for cell, count in posts[column].value_counts().items():
        spellings = _split_names(cell)
        keys_by_cell[cell] = list(spellings)
        for key, spelling in spellings.items():
            spelling_counts[key][spelling] += count
    name_by_key = {key: counts.most_common(1)[0][0] for key, counts in spelling_counts.items()}
    keys = sorted(spelling_counts, key=lambda key: (-spelling_counts[key].total(), key))
    if public_only:
        texts = _collect_group_texts(posts, column, keys_by_cell)
        keys = [key for key in keys if is_public_place(name_by_key[key], texts[key].values())]
    code_by_key = {key: code for code, key in enumerate(keys)}
    codes_by_cell = {
        cell: sorted(code_by_key[key] for key in cell_keys if key in code_by_key)
        for cell, cell_keys in keys_by_cell.items()
    }
    return {
        "names": [name_by_key[key] for key in keys],
        "sets": [codes_by_cell[cell] for cell in posts[column]],
    }


def _split_names(cell: str) -> dict[str, str]:
    """Return the names in `cell`, by a key that ignores case and spaces, as a hashtag does."""
    names = {}
    for part in cell.split(SEPARATOR):
        name = " ".join(re.sub("[#_]", " ", part).split())
        key = normalize_category(name).replace(" ", "")
        if key not in ("", NONE_CLASS):
            names[key] = name
    return names


def _collect_group_texts(
    posts: pd.DataFrame, column: str, keys_by_cell: dict[str, list[str]]
) -> dict[str, dict[int, str]]:
    """Return, for each key, the longest text of each repost group that has it in `column`."""
    texts: dict[str, dict[int, str]] = defaultdict(dict)
    for cell, group, text in zip(posts[column], posts["repost"], posts["text"], strict=True):
        for key in keys_by_cell[cell]:
            texts[key][group] = max(texts[key].get(group, ""), text, key=len)
    return texts


def _has_twitter_id(posts: pd.DataFrame) -> pd.Series:
    """Compare each post's time with the one in its id, which is years off for other services."""
    id_times = pd.Series(get_post_times(posts[["tweet_id"]]), posts.index)
    id_seconds = _convert_to_epoch_seconds(pd.to_datetime(id_times, utc=True))
    errors = (id_seconds - _convert_to_epoch_seconds(posts["time"])).abs()
    return errors < _MAX_ID_TIME_ERROR_SECONDS


def _convert_to_epoch_seconds(times: pd.Series) -> pd.Series:
    return (times - pd.Timestamp(0, tz="UTC")) // pd.Timedelta(seconds=1)


def _encode_flags(flags: dict[str, pd.Series]) -> dict[str, list[int]]:
    return {name: mask.astype(int).tolist() for name, mask in flags.items()}


def _encode_integers(values: pd.Series) -> list[int | None]:
    return [None if np.isnan(value) else round(value) for value in values.astype(float)]
