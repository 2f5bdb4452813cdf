import pandas as pd
import pytest

from mmsa_utils import check, describe

ENGLISH_TEXT = "The river has flooded the whole village"
TURKISH_TEXT = "Deprem bölgesinde yardım bekleyen insanlar var"
EXPECTED_COUNTS = {"en": 750, "tr": 250}


@pytest.fixture
def posts(monkeypatch):
    monkeypatch.setattr("mmsa_utils.workflows.check._MAX_UNSAMPLED_TEXTS", 500)
    monkeypatch.setattr("mmsa_utils.workflows.check._LANGUAGE_SAMPLE_SIZE", 400)
    return pd.DataFrame({"id": range(1000), "text": [ENGLISH_TEXT] * 750 + [TURKISH_TEXT] * 250})


def test_language_counts_are_exact_for_few_distinct_texts(posts):
    summary = check(posts)
    assert summary["languages"] == EXPECTED_COUNTS
    assert "estimated" not in describe(summary)


def test_language_counts_are_estimated_for_many_distinct_texts(posts):
    summary = check(posts.assign(text=posts["text"] + " " + posts["id"].astype(str)))
    assert summary["languages"] == pytest.approx(EXPECTED_COUNTS, abs=50)
    assert "estimated from 400 tweets" in describe(summary)
