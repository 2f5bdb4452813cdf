"""Figures that summarize a data set."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from featurestore import FeatureStore, Id, format_backbone_title, open_store
from featurestore.posts.categories import unify_spellings
from featurestore.posts.schema import PERSON, get_strings, is_synthetic, mask_missing
from featurestore.utils.arguments import validate_types
from featurestore.utils.errors import ArgumentError, DataError, LabelError, format_list
from mmsa_utils.labels.colors import get_class_colors, sort_classes
from mmsa_utils.labels.pooling import SENTIMENTS, get_label_origins, pool_labels
from mmsa_utils.labels.target import encode_target
from mmsa_utils.plots import style

_MAX_BARS = 20
_MIN_POINTS = 5
_MAX_POINTS = 2000
_TYPE_COLUMNS = ("disaster_type", "event", "query")
_HASHTAG_KEYWORDS = {
    "earthquake": "earthquake",
    "landslide": "landslide",
    "drought or famine": "drought|famine",
    "poverty": "poverty",
    "hurricane": "hurricane",
    "flood": "flood|extreme_?precipitation",
    "wildfire": "wildfire",
}
_HASHTAG_PATTERN = re.compile(
    r"#\w*?(?:" + "|".join(f"({keywords})" for keywords in _HASHTAG_KEYWORDS.values()) + ")",
    re.IGNORECASE,
)


@validate_types
@style.apply_style
def disaster_types(
    posts: pd.DataFrame, column: str | None = None, *, width: str = "single"
) -> Figure:
    """Plot the number of tweets of each disaster type, as in the paper's Table 1.

    Args:
        posts: A table from `read_posts` or `FeatureStore.posts`.
        column: The column that holds the type. By default, the first of `disaster_type`, `event`
            and `query` that exists. Without any, the type is inferred from the paper's hashtags.
        width: The journal column width: "single" (3.5 in) or "double" (7.2 in).

    Returns:
        A bar chart of the 20 most frequent types.

    Raises:
        ArgumentError: `posts` does not have `column`.
        DataError: No post has a type.
    """
    tweets = posts.drop_duplicates("tweet_id")
    types, type_source = get_disaster_types(tweets, column)
    counts = types.value_counts()[:_MAX_BARS]
    if counts.empty:
        raise DataError(
            f"No post has a disaster type by {type_source}. Set `column` to a column of types."
        )
    caption = f"By {type_source}."
    if other_count := len(tweets) - counts.sum():
        caption += f" {other_count:,} tweets have none of these types."
    figure = style.create_figure(width, 0.55 + 0.2 * len(counts), mark_synthetic(caption, posts))
    axes = figure.subplots()
    bars = axes.barh(range(len(counts)), counts, color=style.PRIMARY_COLOR, height=0.7)
    axes.bar_label(bars, fmt="{:,.0f}", padding=2, size=7)
    labels = [style.format_class_name(str(name), 24) for name in counts.index]
    axes.set_yticks(range(len(counts)), labels)
    axes.set(xlabel="Tweets", ylim=(len(counts) - 0.4, -0.6), xlim=(0, 1.16 * counts.max()))
    axes.locator_params(axis="x", integer=True, nbins=5)
    axes.tick_params(axis="y", length=0)
    return figure


@validate_types
@style.apply_style
def sentiment(posts: pd.DataFrame, *, pooling: str = "rule", width: str = "single") -> Figure:
    """Plot the counts of the text, image and pooled labels, as in the paper's Table 2.

    Args:
        posts: A table from `read_posts` or `FeatureStore.posts`.
        pooling: "rule" derives the pooled label from both modalities. "file" keeps the source's.
        width: The journal column width: "single" (3.5 in) or "double" (7.2 in).

    Returns:
        A grouped bar chart.

    Raises:
        LabelError: No post has a sentiment label.
    """
    posts = pool_labels(posts, pooling)
    titles = {"text_label": "Text", "image_label": "Image", "label": "Pooled"}
    counts = pd.DataFrame(
        {column: pd.Series(get_strings(posts, column)).value_counts() for column in titles}
    )
    counts = counts.drop(index="", errors="ignore").dropna(axis=1, how="all").fillna(0)
    if counts.empty:
        raise LabelError(
            "No post has a sentiment label. Expected text_label, image_label or label."
        )
    caption = (
        f"Labels by: {_format_label_origins(posts, counts.columns)}. "
        f"{posts['conflict'].sum():,} conflicts have no pooled label."
    )
    figure = style.create_figure(width, 2.0, mark_synthetic(caption, posts))
    axes = figure.subplots()
    classes = sort_classes(list(counts.index))
    spacing = 0.87 / len(classes)
    for index, (name, color) in enumerate(zip(classes, get_class_colors(classes), strict=True)):
        x = np.arange(counts.shape[1]) + (index - (len(classes) - 1) / 2) * spacing
        bars = axes.bar(x, counts.loc[name], 0.92 * spacing, color=color, label=name.capitalize())
        axes.bar_label(bars, fmt="{:,.0f}", padding=1, size=6)
    axes.set_xticks(range(counts.shape[1]), [titles[column] for column in counts])
    axes.set(ylabel="Rows", ymargin=0.1)
    axes.yaxis.set_major_formatter("{x:,.0f}")
    axes.tick_params(axis="x", length=0)
    figure.legend(loc="outside upper center", ncols=3)
    return figure


@validate_types
@style.apply_style
def label_agreement(posts: pd.DataFrame, *, width: str = "single") -> Figure:
    """Plot the contingency table of the text labels and the image labels.

    Args:
        posts: A table from `read_posts` or `FeatureStore.posts`.
        width: The journal column width: "single" (3.5 in) or "double" (7.2 in).

    Returns:
        A heat map of row counts.

    Raises:
        LabelError: No post has both labels.
    """
    classes = sort_classes(SENTIMENTS)
    table = pd.crosstab(get_strings(posts, "text_label"), get_strings(posts, "image_label"))
    counts = table.reindex(index=classes, columns=classes, fill_value=0).to_numpy()
    if not counts.any():
        raise LabelError("No post has both a text label and an image label.")
    conflict_count = counts[0, 2] + counts[2, 0]
    caption = (
        f"The labels agree in {np.trace(counts) / counts.sum():.0%} of {counts.sum():,} rows, "
        f"and conflict in {conflict_count / counts.sum():.0%}."
    )
    figure = style.create_figure(width, 2.1, mark_synthetic(caption, posts))
    axes = figure.subplots()
    labels = [name.capitalize() for name in classes]
    cell_texts = [[f"{count:,}" for count in row] for row in counts]
    style.draw_heatmap(axes, counts, cell_texts, labels, labels, (0, counts.max()))
    axes.set(xlabel="Image label", ylabel="Text label")
    return figure


@validate_types
@style.apply_style
def embedding_map(
    store: FeatureStore | str | Path,
    backbones: str | Sequence[str],
    *,
    label: str = "label",
    pooling: str = "rule",
    ids: Iterable[Id] | None = None,
    width: str = "single",
) -> Figure:
    """Plot a t-SNE projection of the concatenated embeddings of up to 2,000 labeled rows.

    Args:
        store: A store, or its path.
        backbones: A list of backbones, or a combination such as "clip_image+roberta".
        label: The column that determines the colors.
        pooling: "rule" derives the pooled label from both modalities. "file" keeps the source's.
        ids: Tweet ids or `(tweet_id, image_index)` pairs to include. By default, all rows.
        width: The journal column width: "single" (3.5 in) or "double" (7.2 in).

    Returns:
        A scatter plot.

    Raises:
        LabelError: Fewer than 5 rows have a label and all embeddings.
        StoreError: `store` lacks one of `backbones`.
    """
    import seaborn

    store = open_store(store)
    names = backbones.split("+") if isinstance(backbones, str) else backbones
    target = encode_target(store.posts, label, pooling)
    rows = np.flatnonzero(np.all([target.codes >= 0, *map(store.present, names)], axis=0))
    if ids is not None:
        rows = np.intersect1d(rows, store.index.find_rows(ids))
    if len(rows) < _MIN_POINTS:
        raise LabelError(f"t-SNE needs at least {_MIN_POINTS} labeled rows, got {len(rows)}.")
    # The shuffle also keeps one class from being drawn over the others.
    rows = np.random.default_rng(0).permutation(rows)[:_MAX_POINTS]
    points = _compute_tsne([store.load_rows(name, rows) for name in names])

    caption = f"t-SNE of {len(rows):,} rows: {' + '.join(map(format_backbone_title, names))}."
    caption = mark_synthetic(caption, store.posts.iloc[rows])
    figure = style.create_figure(width, 0.85 * style.get_width_inches(width), caption)
    axes = figure.subplots()
    classes = sort_classes(target.values)
    seaborn.scatterplot(
        x=points[:, 0],
        y=points[:, 1],
        hue=np.array(target.values)[target.codes[rows]],
        hue_order=classes,
        palette=get_class_colors(classes),
        s=5 if len(rows) > 500 else 12,
        linewidth=0,
        alpha=0.8,
        ax=axes,
    )
    axes.set(xticks=[], yticks=[], xlabel="t-SNE 1", ylabel="t-SNE 2")
    labels = [style.format_class_name(name) for name in classes]
    style.move_legend_to_top(figure, axes, labels, 3 if max(map(len, classes)) < 12 else 1)
    return figure


def mark_synthetic(caption: str, posts: pd.DataFrame) -> str:
    """Return `caption`, with a prefix if `posts` is the synthetic sample."""
    return f"Synthetic sample. {caption}" if is_synthetic(posts) else caption


def get_disaster_types(posts: pd.DataFrame, column: str | None = None) -> tuple[pd.Series, str]:
    """Return each row's disaster type or NaN, and a description of where the types are from."""
    column = column or next((name for name in _TYPE_COLUMNS if name in posts), None)
    if column is None:
        types = pd.Series(map(match_hashtag_type, get_strings(posts, "text")), posts.index)
        return mask_missing(types), "the paper's hashtags"
    if column not in posts:
        raise ArgumentError(
            f"The posts have no column {column!r}. Set `column` to one of "
            f"{format_list(posts.columns, 20)}."
        )
    types = pd.Series(unify_spellings(get_strings(posts, column)), posts.index)
    return mask_missing(types), f"the column {column}"


def match_hashtag_type(text: str) -> str:
    """Return the disaster type of the first of the paper's hashtags in `text`, or ""."""
    match = _HASHTAG_PATTERN.search(text)
    if match is None or match.lastindex is None:
        return ""
    return list(_HASHTAG_KEYWORDS)[match.lastindex - 1]


def _format_label_origins(posts: pd.DataFrame, columns: Iterable[str]) -> str:
    names: set[str] = set()
    for column in columns:
        for origin in set(get_label_origins(posts, column)):
            names.update(origin.split("+"))
    return ", ".join(sorted(names - {""})).replace(PERSON, "people")


def _compute_tsne(matrices: list[np.ndarray]) -> np.ndarray:
    from sklearn.decomposition import PCA
    from sklearn.manifold import TSNE
    from sklearn.preprocessing import normalize

    blocks = [normalize(matrix) for matrix in matrices]
    # Equal total variance keeps one backbone from dominating the distances.
    features = np.hstack([block / np.sqrt(block.var(axis=0).sum() + 1e-12) for block in blocks])
    reduced = PCA(min(50, *features.shape), random_state=0).fit_transform(features)
    tsne = TSNE(perplexity=min(30, len(features) // 3), init="random", random_state=0)
    return tsne.fit_transform(reduced)
