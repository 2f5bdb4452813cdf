"""Figures that show individual posts, as the paper's Figures 2 and 3 do."""

import math
from functools import cache
from pathlib import Path

import pandas as pd
from matplotlib import font_manager
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from matplotlib.textpath import TextToPath
from PIL import ImageOps

from featurestore import FeatureStore, clean_text, open_store
from featurestore.posts.images import create_thumbnail
from featurestore.posts.redaction import get_sensitive_mask, redact_segments, redact_text
from featurestore.posts.schema import get_strings
from featurestore.utils.arguments import validate_types
from featurestore.utils.errors import truncate_value
from mmsa_utils.evaluation.captions import SYNTHETIC_NOTE
from mmsa_utils.evaluation.examples import (
    Example,
    find_readable_images,
    interleave_rows,
    select_examples,
)
from mmsa_utils.evaluation.results import Results
from mmsa_utils.labels.colors import get_class_colors
from mmsa_utils.labels.pooling import SENTIMENTS, pool_labels
from mmsa_utils.plots import style
from mmsa_utils.plots.data import get_disaster_types, mark_synthetic

# Sizes are in points.
_FONT_SIZE = 6.5
_LINE_HEIGHT = 8.5
_MAX_TEXT_LINES = 4
_IMAGE_ASPECT = 0.75
_HIGHLIGHT_COLOR = "#F0E442"
_EMOJI_VARIATION_SELECTOR = 0xFE0F
_LABEL_TITLES = {"text_label": "Text label", "image_label": "Image label", "label": "Pooled label"}


@validate_types
@style.apply_style
def gallery(posts: pd.DataFrame, count: int = 8, *, seed: int = 0, width: str = "double") -> Figure:
    """Show random posts and their labels, sampled evenly from the disaster types.

    Handles and contact details are redacted, and sensitive images are blurred. Check the license
    of your data before you publish this figure.

    Args:
        posts: A table from `read_posts` or `FeatureStore.posts`.
        count: The maximum number of posts.
        seed: The seed of the random selection.
        width: The journal column width: "single" (3.5 in) or "double" (7.2 in).

    Returns:
        A grid of posts.

    Raises:
        DataError: No post has a readable image.
    """
    types, _ = get_disaster_types(posts)
    posts = interleave_rows(pool_labels(posts).assign(disaster_type=types), "disaster_type", seed)
    posts = posts.iloc[find_readable_images(posts, count)]
    labels = {title: get_strings(posts, column) for column, title in _LABEL_TITLES.items()}
    labels = {title: values for title, values in labels.items() if values.any()}
    figure, all_axes = _create_grid(len(posts), len(labels), width, mark_synthetic("", posts))
    is_sensitive = get_sensitive_mask(posts)
    texts = get_strings(posts, "text")
    for index, axes in enumerate(all_axes):
        example = Example(
            index,
            posts["image_path"].iloc[index],
            clean_text(redact_text(texts[index])).split(),
            {title: values[index] for title, values in labels.items()},
            sensitive=is_sensitive[index],
        )
        _draw_post(axes, example, {})
    return figure


@validate_types
@style.apply_style
def examples(
    results: Results,
    features: str | None = None,
    recipe: str | None = None,
    *,
    count: int = 4,
    store: FeatureStore | str | Path | None = None,
    seed: int = 0,
    explained: list[Example] | None = None,
    width: str = "double",
) -> Figure:
    """Show random posts of the first test fold, with one run's predictions.

    Args:
        results: The result of `compare` or `evaluate`.
        features: The run's backbones, such as "clip_image+roberta". By default, the largest set.
        recipe: The name of the run's recipe, if `results` has several.
        count: The maximum number of posts.
        store: The store that holds the posts. By default, the one that was scored.
        seed: The seed of the random selection.
        explained: The result of `explain_examples`. Its posts are shown instead, with their most
            influential words highlighted.
        width: The journal column width: "single" (3.5 in) or "double" (7.2 in).

    Returns:
        A grid of posts.

    Raises:
        ArgumentError: No run matches `features` and `recipe`, or the run is not multimodal.
        DataError: No image is readable, or `results` has no content hashes.
        StoreError: Every post of the fold was changed or removed after it was scored.
    """
    run = results.run(features, recipe)
    setting = results.setting
    posts = explained or select_examples(
        results, run, open_store(store or setting.test or setting.store), count, seed
    )
    caption = f"{results.title(run)}, on random posts that it did not train on."
    if results.synthetic:
        caption = f"{SYNTHETIC_NOTE} {caption}"
    if any(post.highlighted for post in posts):
        caption += " Leaving out a highlighted word weakens the fused prediction most."
    figure, all_axes = _create_grid(len(posts), len(posts[0].labels), width, caption)
    class_colors = dict(zip(setting.classes, get_class_colors(setting.classes), strict=True))
    for post, axes in zip(posts, all_axes, strict=True):
        _draw_post(axes, post, class_colors)
    return figure


def _create_grid(
    post_count: int, label_count: int, width: str, caption: str
) -> tuple[Figure, list[Axes]]:
    """Return a figure with one axes per post, in points from the cell's top left corner."""
    column_count = 4 if width == "double" else 2
    row_count = math.ceil(post_count / column_count)
    cell_width = 72 * style.get_width_inches(width) / column_count - 8
    cell_height = _IMAGE_ASPECT * cell_width + (_MAX_TEXT_LINES + label_count) * _LINE_HEIGHT + 12
    height_inches = row_count * (cell_height + 6) / 72 + (0.06 if caption else 0)
    figure = style.create_figure(width, height_inches, caption)
    figure.set_layout_engine("none")
    figure_width, figure_height = 72 * figure.get_size_inches()
    all_axes = []
    for index in range(post_count):
        row, column = divmod(index, column_count)
        bounds = (
            (4 + column * (cell_width + 8)) / figure_width,
            1 - (row * (cell_height + 6) + cell_height + 3) / figure_height,
            cell_width / figure_width,
            cell_height / figure_height,
        )
        axes = figure.add_axes(
            bounds, xlim=(0, cell_width), ylim=(cell_height, 0), autoscale_on=False
        )
        axes.set_axis_off()
        all_axes.append(axes)
    return figure, all_axes


def _draw_post(axes: Axes, post: Example, class_colors: dict[str, str]) -> None:
    cell_width = axes.get_xlim()[1]
    image_height = _IMAGE_ASPECT * cell_width
    if image := create_thumbnail(post.image_path, 800, blur=post.sensitive):
        image = ImageOps.pad(image, (480, 360), color="#f2f2f2")
        axes.imshow(image, extent=(0, cell_width, image_height, 0), aspect="auto")
    text_top = image_height + _LINE_HEIGHT + 2
    _draw_words(axes, post, text_top)
    colors = dict(zip(SENTIMENTS, get_class_colors(SENTIMENTS), strict=True)) | class_colors
    for index, (title, value) in enumerate(post.labels.items()):
        y = text_top + (_MAX_TEXT_LINES + index) * _LINE_HEIGHT + 3
        label = value or "none"
        axes.text(0, y, title, size=_FONT_SIZE, color=style.SECONDARY_COLOR)
        axes.text(
            cell_width,
            y,
            truncate_value(label, 22),
            size=_FONT_SIZE,
            ha="right",
            color=colors.get(label, style.TEXT_COLOR),
            weight="bold" if label in colors else "normal",
        )


def _draw_words(axes: Axes, post: Example, top: float) -> None:
    """Lay out the redacted text word by word, so that single words can be highlighted."""
    cell_width = axes.get_xlim()[1]
    x = 0.0
    line_index = 0
    # The words are redacted together, because a phone number spans several.
    for index, segment in enumerate(redact_segments([f"{word} " for word in post.words])):
        word = _remove_missing_glyphs(segment.strip())
        while _measure_text_width(word) > cell_width:
            word = f"{word[:-2]}…"
        word_width = _measure_text_width(word)
        if line_index == _MAX_TEXT_LINES - 1 and x + word_width > cell_width - 8:
            axes.text(x, top + line_index * _LINE_HEIGHT, "…", size=_FONT_SIZE)
            break
        if x + word_width > cell_width:
            x = 0.0
            line_index += 1
        y = top + line_index * _LINE_HEIGHT
        if word and index in post.highlighted:
            corner = (x - 0.7, y - 6.2)
            axes.add_patch(Rectangle(corner, word_width + 1.4, 8, color=_HIGHLIGHT_COLOR, lw=0))
        axes.text(x, y, word, size=_FONT_SIZE)
        if word:
            x += word_width + 2.2


def _measure_text_width(text: str) -> float:
    font = font_manager.FontProperties(size=_FONT_SIZE)
    return TextToPath().get_text_width_height_descent(text, font, ismath=False)[0] if text else 0


def _remove_missing_glyphs(word: str) -> str:
    """Drop characters that the font lacks. A word that loses all its letters becomes "[…]"."""
    code_points = _load_font_code_points()
    printable = "".join(character for character in word[:60] if ord(character) in code_points)
    if not printable and any(map(str.isalpha, word)):
        return "[…]"
    return printable


@cache
def _load_font_code_points() -> set[int]:
    font = font_manager.get_font(font_manager.findfont("DejaVu Sans"))
    return set(font.get_charmap()) - {_EMOJI_VARIATION_SELECTOR}
