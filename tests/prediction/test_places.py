import pytest

from mmsa_utils.prediction.places import _expand_to_word


@pytest.mark.parametrize(
    ("text", "token", "expected"),
    [
        ("rain in #SriLanka now", "SriL", "SriLanka"),
        ("#PrayForLebanon", "banon", "Lebanon"),
        ("FLOODS IN THE PHILIPPINES", "PHILIPPI", "PHILIPPINES"),
        ("#manilaflood", "manila", "manila"),
        ("輪島市で家が倒壊", "輪島市", "輪島市"),
    ],
)
def test_tagged_token_is_expanded_to_its_word(text, token, expected):
    start = text.index(token)
    assert text[slice(*_expand_to_word(text, start, start + len(token)))] == expected
