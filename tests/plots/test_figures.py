"""The layout, fonts and content of the figures."""

from dataclasses import replace
from itertools import combinations

import matplotlib
import pandas as pd
import pytest
from matplotlib.patches import Rectangle
from matplotlib.text import Text

from featurestore.utils.errors import ArgumentError, ArgumentTypeError
from mmsa_utils import RECIPES, compare, plots
from mmsa_utils.plots.data import get_disaster_types

FAST_RECIPE = RECIPES["best"].vary("fast", bags=1, hidden=16, min_steps=0, epochs=3)
WIDTH_INCHES = {"single": 3.5, "double": 7.2}
RESULT_PLOT_NAMES = [
    "comparison",
    "heatmap",
    "confusion",
    "class_scores",
    "training_curves",
    "calibration",
    "architecture",
]


@pytest.fixture(scope="module")
def results(sample_store):
    return compare(sample_store, recipe=FAST_RECIPE, folds=3)


def assert_legible(figure):
    """Assert that every text is inside the figure, and that no two texts overlap."""
    figure.draw_without_rendering()  # Applies the layout, which decides the visible ticks.
    figure.set_layout_engine("none")
    drawn_texts = set()
    with pytest.MonkeyPatch.context() as patch:
        draw_text = Text.draw

        def record_and_draw_text(text, renderer):
            if text.get_visible() and text.get_text().strip():
                drawn_texts.add(text)
            draw_text(text, renderer)

        patch.setattr(Text, "draw", record_and_draw_text)
        figure.canvas.draw()
    boxes = [(text.get_text(), Text.get_window_extent(text).padded(-0.8)) for text in drawn_texts]
    assert len(boxes) >= 3
    for text, box in boxes:
        assert all(figure.bbox.contains(*corner) for corner in box.corners()), text
    for (first_text, first_box), (second_text, second_box) in combinations(boxes, 2):
        assert not first_box.overlaps(second_box), (first_text, second_text)


@pytest.mark.parametrize("width", WIDTH_INCHES)
@pytest.mark.parametrize("name", RESULT_PLOT_NAMES)
def test_result_figure_is_legible(results, name, width):
    figure = getattr(plots, name)(results, width=width)
    assert figure.get_figwidth() == WIDTH_INCHES[width]
    assert_legible(figure)
    assert name == "architecture" or "Synthetic" in figure.get_supxlabel()


@pytest.mark.parametrize("width", WIDTH_INCHES)
@pytest.mark.parametrize("name", ["disaster_types", "sentiment", "label_agreement", "gallery"])
def test_post_figure_is_legible(sample_store, name, width):
    posts = sample_store.posts
    posts = posts.assign(text="costs $5 or $x^{ 地震 😢 " + posts["text"] * 2)
    figure = getattr(plots, name)(posts, width=width)
    assert_legible(figure)
    assert "Synthetic" in figure.get_supxlabel()


@pytest.mark.parametrize("width", WIDTH_INCHES)
@pytest.mark.parametrize("run_count", [2, 20])
def test_comparison_is_legible_for_any_run_count(results, run_count, width):
    runs = [
        replace(
            results.runs[index % len(results.runs)], recipe=FAST_RECIPE.vary(hidden=index + 100)
        )
        for index in range(run_count)
    ]
    assert_legible(plots.comparison(replace(results, runs=runs), width=width))


@pytest.mark.parametrize(
    ("fusion", "expected_text"),
    [("branches", "Linear 512 → 3"), ("early", "3,840 → 512"), ("gated", "Sigmoid gate")],
)
def test_architecture_shows_layers_of_recipe(results, fusion, expected_text):
    run = replace(results.run(), recipe=RECIPES["paper"].vary(fusion=fusion))
    figure = plots.architecture(replace(results, runs=[run]))
    assert any(expected_text in text.get_text() for text in figure.axes[0].texts)


@pytest.mark.parametrize("width", WIDTH_INCHES)
def test_architecture_texts_fit_in_their_boxes(results, width):
    figure = plots.architecture(results, width=width)
    figure.canvas.draw()
    [axes] = figure.axes
    boxes = [patch for patch in axes.patches if isinstance(patch, Rectangle)]
    for box, text in zip(boxes, axes.texts, strict=True):
        corners = text.get_window_extent().corners()
        assert all(box.get_window_extent().contains(*corner) for corner in corners), text


def test_pdf_embeds_truetype_without_changing_global_settings(results, tmp_path):
    expected_settings = dict(matplotlib.rcParams)
    plots.comparison(results, width="single").savefig(tmp_path / "figure.pdf")
    content = (tmp_path / "figure.pdf").read_bytes()
    assert b"/FontFile2" in content
    assert b"/Type3" not in content
    assert dict(matplotlib.rcParams) == expected_settings


def test_invalid_arguments_are_named_in_error(results):
    with pytest.raises(ArgumentError, match="`width` must be 'single' or 'double', got 'wide'"):
        plots.comparison(results, width="wide")
    with pytest.raises(ArgumentTypeError, match="`results` must be Results"):
        plots.comparison("results.npz")


def test_disaster_type_is_inferred_from_first_hashtag():
    posts = pd.DataFrame({"text": ["#AccraFloods", "a flood", "#famine #flood", None]})
    types, _ = get_disaster_types(posts)
    assert types.dropna().to_dict() == {0: "flood", 2: "drought or famine"}
