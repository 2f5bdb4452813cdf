import pandas as pd
import pytest
from helpers import MVSA

from featurestore import ArgumentError, extract, read_posts
from featurestore.backbones.registry import BACKBONE_SETS, REGISTRY
from featurestore.posts.languages import compute_non_english_fraction, detect_language
from mmsa_utils import check

TURKISH_TEXT = "İzmir'de deprem oldu, çok üzgünüz, yardım bekliyoruz"


@pytest.mark.parametrize(
    ("text", "expected_language"),
    [
        ("The river has burst its banks near the school", "en"),
        (TURKISH_TEXT, "tr"),
        ("banjir besar di jakarta hari ini", "id"),
        ("地震です", "ja"),
        ("#flood #srilanka 😢 https://t.co/x", "und"),
    ],
)
def test_detect_language_returns_the_iso_code(text, expected_language):
    assert detect_language(text) == expected_language


@pytest.mark.real_data
def test_mvsa_has_few_non_english_texts():
    assert 0.02 < compute_non_english_fraction(read_posts(MVSA)["text"]) < 0.06


def test_mixed_languages_add_the_multilingual_backbone_and_reject_paper_cleaning(
    fake_backbones, path, monkeypatch
):
    monkeypatch.setitem(BACKBONE_SETS, "default", ("letters",))
    monkeypatch.setitem(REGISTRY, "multilingual", REGISTRY["letters"])
    texts = ["We need clean water now", "The road is closed", TURKISH_TEXT]
    posts = pd.DataFrame({"id": list("123"), "text": texts})
    assert check(posts)["languages"] == {"en": 2, "tr": 1}
    assert list(extract(posts, path, limit=2).embedded) == ["letters"]
    assert list(extract(posts, path).embedded) == ["letters", "multilingual"]
    with pytest.raises(ArgumentError, match="corrupt 33%"):
        extract(posts, path, cleaning="paper")
