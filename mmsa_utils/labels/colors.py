"""The color and display order of classes, shared by the figures and the brief."""

from collections.abc import Sequence
from itertools import cycle

# From the palettes of Okabe and Ito and of Paul Tol, which are safe for color blindness.
_SENTIMENT_COLORS = {"negative": "#D55E00", "neutral": "#8C8C8C", "positive": "#0072B2"}
_PALETTE = ("#332288", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#999933", "#882255", "#000000")


def get_class_colors(classes: Sequence[str]) -> list[str]:
    """Return the color of each class, which does not depend on the order of `classes`."""
    other_classes = sorted(set(classes) - _SENTIMENT_COLORS.keys())
    color_by_class = _SENTIMENT_COLORS | dict(zip(other_classes, cycle(_PALETTE), strict=False))
    return [color_by_class[name] for name in classes]


def sort_classes(classes: Sequence[str]) -> list[str]:
    """Return the sentiments from negative to positive, then the other classes alphabetically."""
    sentiments = [name for name in _SENTIMENT_COLORS if name in classes]
    return sentiments + sorted(set(classes) - _SENTIMENT_COLORS.keys())
