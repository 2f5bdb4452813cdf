import shutil

import numpy as np
import pytest
from PIL import Image

from featurestore import ArgumentError, read_posts
from mmsa_utils import Model, explain, predict_one


def test_predict_one_accepts_text_image_or_both(sample):
    assert predict_one("Earthquake kills 300, thousands homeless")["prediction"] == "negative"
    image_path = read_posts(sample).query("image_label == 'positive'")["image_path"].iloc[0]
    multimodal = predict_one("So grateful to the wonderful volunteers", Image.open(image_path))
    image_only = predict_one(image=image_path)
    assert multimodal["prediction"] == "positive"
    assert multimodal["conflict"] is False
    assert multimodal["image_p_positive"] == image_only["p_positive"]
    assert image_only["text_prediction"] is None
    with pytest.raises(ArgumentError, match="Pass a `text` or an `image`"):
        predict_one(" ")


def test_predict_one_reloads_changed_model_file(model_path, tmp_path):
    path = shutil.copy(model_path, tmp_path)
    original_class = predict_one("Everyone is safe", model=path)["prediction"]
    model = Model.load(path)
    model.heads["prediction"].classes = [name.upper() for name in model.classes]
    model.save(path)
    assert predict_one("Everyone is safe", model=path)["prediction"] == original_class.upper()


def test_removing_highlighted_words_lowers_probability_more_than_random_words(sample):
    def compute_decrease(explanation, is_removed):
        column = f"p_{explanation.class_name}"
        text = " ".join(np.array(explanation.words)[~is_removed])
        return explanation.prediction[column] - predict_one(text)[column]

    rng = np.random.default_rng(0)
    explanations = [explain(text) for text in read_posts(sample)["text"][:4]]
    highlighted = [compute_decrease(item, item.highlighted) for item in explanations]
    baseline = [compute_decrease(item, rng.permutation(item.highlighted)) for item in explanations]
    assert np.mean(highlighted) > 2 * abs(np.mean(baseline))


def test_explanation_has_modality_contributions_and_escapes_html(sample, model_path):
    posts = read_posts(sample).query("image_label == 'negative' and event == 'wildfire'")
    text = "<script>x</script> Photo taken this morning"
    explanation = explain(text, posts["image_path"].iloc[0], model=model_path)
    assert sum(explanation.contributions.values()) == pytest.approx(1)
    assert explanation.contributions["image"] > 0.5
    assert "<script>" not in explanation._repr_html_()


@pytest.mark.parametrize(
    ("text", "head", "expected_word"),
    [
        ("We are in the school and have no drinking water at all", "needs", "water"),
        ("今朝、町の近くで津波が観測されました", "disaster_type", "津波"),
        ("The bridge in Colombo is closed today", "places", "Colombo"),
    ],
)
def test_explain_highlights_the_decisive_word_in_any_script(text, head, expected_word):
    explanation = explain(text, head=head)
    assert "".join(explanation.segments) == text
    assert expected_word in np.array(explanation.words)[explanation.highlighted]


@pytest.mark.parametrize("head", ["sentiment", "relevance", "category", "urgency"])
def test_explain_attributes_text_only_post_to_its_text(head):
    assert explain("Bridge closed", head=head).contributions == {"text": 1}
