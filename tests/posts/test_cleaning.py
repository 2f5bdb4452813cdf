import pytest

from featurestore import ArgumentError, clean_text


@pytest.mark.parametrize(
    ("raw", "light", "paper"),
    [
        (
            "RT @aid_org: 300 homes gone 😢 #flood https://t.co/x1",
            "300 homes gone 😢 #flood",
            "homes gone flood",
        ),
        ("itâ€™s over &amp; done <3", "it's over & done <3", "it's over & done <"),
        ("地震 http://t.co/a助けて", "地震 助けて", ""),
        ("help😢us—now", "help😢us—now", "help us now"),
        (
            "write to help@aid.org, @crew.bsky.social",
            "write to help@aid.org,",
            "write to help@aid.org,",
        ),
        ("@someone pic.twitter.com/abc", "", ""),
        ("awww.. 1,200 saved", "awww.. 1,200 saved", "awww.. saved"),
    ],
)
def test_light_and_paper_cleaning(raw, light, paper):
    assert clean_text(raw) == light
    assert clean_text(raw, "paper") == paper


@pytest.mark.parametrize(
    ("raw", "expected"),
    [
        (
            "RT @aid: 1,200 Homes GONE!! #prayfornepal https://t.co/x1",
            "1,200 homes gone pray for nepal",
        ),
        ("We can't leave... café shut, mail a@b.org 😢", "we can not leave . shut , mail"),
    ],
)
def test_paper_code_cleaning(raw, expected):
    assert clean_text(raw, "paper_code") == expected


def test_unknown_cleaning_is_rejected():
    with pytest.raises(ArgumentError, match="`cleaning` must be 'light', 'paper' or"):
        clean_text("text", "heavy")
