"""Figures that show posts hide handles, contact details and sensitive images."""

import numpy as np
import pandas as pd
import pytest
from helpers import ROOT, write_posts
from IPython.core.formatters import DisplayFormatter
from PIL import Image

from featurestore import clean_text, read_posts
from featurestore.posts.display import render_table_html, set_html_repr
from mmsa_utils import Results, plots
from mmsa_utils.evaluation.examples import Example

TEXT = "ring +63 916 555 0112 or ann@example.org at 14.5995, 120.9842"
EXPECTED_TEXT = "ring [phone] or [e-mail] at 14.5995, 120.9842"
HANDLES = [
    "@alice",
    "RT@alice:",
    "@bob.alice.org",
    "@bob@alice.social",
    "@Şalice",
    "＠alice",
    "u/alice",
    "alice@example.org",
    "(@alice)",
]


@pytest.fixture
def posts(tmp_path):
    """One post whose image is black and white stripes, 8 pixels wide."""
    stripes = np.tile(np.repeat(np.uint8([0, 255]), 8), (360, 30))
    Image.fromarray(stripes).save(tmp_path / "stripes.png")
    posts = read_posts(write_posts(tmp_path / "posts", 1))
    return posts.assign(text=TEXT, image_path=str(tmp_path / "stripes.png"))


@pytest.fixture
def results():
    return Results.load(ROOT / "tests" / "formats" / "results-1.npz")


def get_drawn_text(figure):
    return " ".join(" ".join(text.get_text() for text in figure.axes[0].texts).split())


def get_image_contrast(figure):
    return float(np.asarray(figure.axes[0].images[0].get_array()).std())


def test_figures_redact_contacts(posts, results):
    example = Example(0, posts["image_path"][0], TEXT.split(), {})
    for figure in (plots.gallery(posts), plots.examples(results, explained=[example])):
        assert get_drawn_text(figure).startswith(EXPECTED_TEXT)


@pytest.mark.parametrize("handle", HANDLES)
def test_figures_redact_handles(posts, results, handle):
    text = f"help {handle} now"
    example = Example(0, posts["image_path"][0], clean_text(text).split(), {})
    gallery = plots.gallery(posts.assign(text=text))
    for figure in (gallery, plots.examples(results, explained=[example])):
        drawn_text = get_drawn_text(figure)
        assert "help" in drawn_text and "now" in drawn_text and "alice" not in drawn_text


def test_gallery_blurs_only_sensitive_images(posts):
    assert get_image_contrast(plots.gallery(posts)) > 100
    assert get_image_contrast(plots.gallery(posts.assign(sensitive="yes"))) < 10


def test_examples_blur_sensitive_images(posts, results):
    example = Example(0, posts["image_path"][0], ["flood"], {}, sensitive=True)
    assert get_image_contrast(plots.examples(results, explained=[example])) < 10


def test_notebook_output_is_redacted_in_every_format():
    table = pd.DataFrame({"text": ["ring 09165550112"], "backbone": ["mpnet@int8"]})
    outputs, _ = DisplayFormatter().format(
        set_html_repr(table, lambda: render_table_html("", table))
    )
    for mime_type in ("text/html", "text/plain"):
        assert "ring [phone]" in outputs[mime_type] and "mpnet@int8" in outputs[mime_type]
    assert table["text"][0] == "ring 09165550112"
