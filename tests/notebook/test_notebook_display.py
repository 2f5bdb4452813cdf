"""The values that notebooks display: explanations, and the HTML of tables, stores and models."""

import pandas as pd
import pytest
from notebook_runner import write_distinct_posts

from featurestore import extract
from featurestore.posts.display import render_thumbnails
from mmsa_utils import Model, explain, search, train


@pytest.fixture
def text_model(fake_backbones, tmp_path, path):
    store = extract(write_distinct_posts(tmp_path / "posts", 20), path, ["letters"]).store
    return train(store, features="letters", recipe="paper(epochs=1)", score=False)


def test_urgency_explanation_highlights_words_that_raise_urgency():
    explanation = explain("Lovely sunny day, but my friend is trapped in traffic", head="urgency")
    assert explanation.prediction["urgency"] < 0.5
    assert explanation.words[explanation.effects.argmax()] == "trapped"
    assert explanation.probability == pytest.approx(explanation.prediction["urgency"], abs=1e-3)


def test_long_text_is_explained_in_chunks(text_model):
    text = " ".join(f"word{index}" for index in range(700))
    explanation = explain(text, model=text_model)
    assert "".join(explanation.segments) == text
    assert len(explanation.effects) == len(explanation.segments) == 234


def test_explanation_redacts_contact_details(text_model):
    explanation = explain("Trapped, call +94 77 123 4567 now", model=text_model)
    assert "4567" not in explanation._repr_html_()
    assert explanation.words[-1] == "now"


def test_search_result_renders_thumbnails_and_escapes_text(sample_store):
    matches = search(sample_store, "a flood", top=3)
    matches.loc[0, "text"] = "<script>"
    html = matches._repr_html_()
    assert type(matches) is pd.DataFrame
    assert html.count("<img ") == 3
    assert "<script>" not in html
    assert "<img" not in "".join(render_thumbnails(matches.assign(sensitive="true")))


def test_store_and_model_render_as_html(sample_store):
    assert "clip_image" in sample_store._repr_html_()
    assert "urgency" in Model.load()._repr_html_()
