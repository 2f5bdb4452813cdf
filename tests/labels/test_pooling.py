import pandas as pd
import pytest

from featurestore import ArgumentError, LabelError
from mmsa_utils import pool_labels


def create_posts(*rows):
    """Return posts that have a text and an image, unless `rows` override those columns."""
    defaults = {"text": "words", "image_index": 0, "image_hash": "ab"}
    return pd.DataFrame({"tweet_id": str(index)} | defaults | row for index, row in enumerate(rows))


@pytest.mark.parametrize(
    ("row", "expected"),
    [
        ({"text_label": "positive", "image_label": "positive"}, "positive"),
        ({"text_label": "neutral", "image_label": "neutral"}, "neutral"),
        ({"text_label": "neutral", "image_label": "negative"}, "negative"),
        ({"text_label": "positive", "image_label": "neutral"}, "positive"),
        ({"text_label": "positive", "image_label": "negative"}, None),
        ({"text_label": "positive"}, None),
        ({"text_label": "positive", "image_index": -1, "image_hash": None}, "positive"),
        ({"image_label": "negative", "text": None}, "negative"),
        ({"image_label": "negative", "text": None, "label": "neutral"}, "negative"),
        ({"label": "neutral", "text_label": "positive"}, "neutral"),
        ({"label": "neutral", "text_label": "positive", "image_label": "positive"}, "positive"),
        ({"label": "negative", "text_label": "positive", "image_label": "negative"}, None),
        (
            {"label": "neutral", "image_label": "neutral"}
            | {"text_label": "positive", "text_label_origin": "textblob"},
            "neutral",
        ),
    ],
)
def test_pool_labels_applies_rule(row, expected):
    actual = pool_labels(create_posts(row))["label"][0]
    if expected is None:
        assert pd.isna(actual)
    else:
        assert actual == expected


def test_pool_labels_rejects_misspelled_sentiment():
    with pytest.raises(LabelError, match="'postive' for tweet_id 1"):
        pool_labels(create_posts({"label": "positive"}, {"label": "postive"}))


def test_pool_labels_rejects_unknown_pooling():
    with pytest.raises(ArgumentError, match="`pooling` must be 'rule' or 'file', got 'vote'"):
        pool_labels(create_posts({"label": "positive"}), "vote")
