import random
import time

import pandas as pd
import pytest

from featurestore.posts.redaction import redact_posts, redact_segments, redact_text

PHONE_NUMBERS = [
    *("+63 916 555 0112", "09165550112", "(02) 555-1406", "555-0100", "1-888-555-0147"),
    *("720.555.0183", "06 39 98 12 34", "06.39.98.12.34", "+44 (0) 20 7946 0018", "059.200211"),
    *("612 345 678", "8 (4212) 12-10-15", "0 532 555 20 12", "(11) 91234-5678", "20 12 34 56"),
    *("02 - 8701000", "1800 811 700", "+1 202 555 2019", "0535/611039", "98765 43210"),
    *("٠٥٥٦٦٢١٢٣٤", "۰۹۱۲ ۳۴۵ ۶۷۸۹", "९८४१२३४५६७", "০১৭১২-৩৪৫৬৭৮", "๐๘๑-๒๓๔-๕๖๗๘"),
    *("０９０ー１２３４ー５６７８", "一三八零零一三八二五六", "0916\u00a0555\u20110112"),
    *("+962\u200e 79\u200e 555 0112", "0\ufe0f\u20e39\ufe0f\u20e317555011"),
]
OTHER_NUMBERS = [
    *("14.599512, 120.984222", "-33.8688 151.2093", "+14.5995 +120.9842", "40.051057"),
    *("maps.example/@14.5995,120.9842", "٣١٫٩٥٣٩ ٣٥٫٩١٠٦", "6.9271234567,79.8612345678"),
    *("$1500250", "Rp 1.250.750", "1 250 750 €", "Rs. 2345678", "1234567 euros", "2500750円"),
    *("2012-2013", "2011 2012 2013", "1990 - 2016", "1440/1441", "2024-03-01 14:05:09"),
    *("13/11/2011", "4/25/2019 17:00", "09.03.2013", "٢٨/ ٢/ ١٤٤١", "21/10/14 - 22/10/14"),
    *("2,780,589", "30,000-40,000", "1.000.000", "1 200 000", "1500000", "5000-10000"),
    *("1234567 people", "12.345.678", "911", "@5pm", "https://news.example/2013/12345678"),
]


@pytest.mark.parametrize("number", PHONE_NUMBERS)
def test_phone_number_is_redacted(number):
    assert redact_text(f"Trapped, {number}, 4 children") == "Trapped, [phone], 4 children"


@pytest.mark.parametrize("number", OTHER_NUMBERS)
def test_coordinate_amount_date_or_count_is_kept(number):
    assert redact_text(f"Update: {number} so far") == f"Update: {number} so far"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("RT @ann_1: help @Şule, ＠bob", "RT @user: help @user, @user"),
        ("@ann.example.org @ann@example.social u/ann", "@user @user @user"),
        ("请联系ann@example.cn或13800138256谢谢", "请联系[e-mail]或[phone]谢谢"),
        ("@annさん、@张三 助けて", "@userさん、@user 助けて"),
        ("josé.p+aid@correo.example.", "[e-mail]."),
        ("ann (at) example (dot) org, ann at gmail dot com", "[e-mail], [e-mail]"),
        ("write to ann.smith@exa…", "write to [e-mail]…"),
        (
            "https://x.com/ann/status/1 wa.me/639165550112",
            "https://x.com/[profile] wa.me/[profile]",
        ),
        ("call 911 24/7, or 560 1948", "call 911 24/7, or [phone]"),
        ("tel: 459321, call 1804000", "tel: [phone], call [phone]"),
        ("call 9876543210 Rs 500 needed", "call [phone] Rs 500 needed"),
        ("0916 555 0112 2024-03-01", "[phone] 2024-03-01"),
        ("612 345 678,612 345 679", "[phone],[phone]"),
    ],
)
def test_contacts_are_redacted_in_context(text, expected):
    assert redact_text(text) == expected
    assert redact_text(expected) == expected


def test_random_phone_numbers_are_redacted():
    rng = random.Random(0)
    formats = [
        "+## ### ### ####",
        "0### ### ####",
        "(###) ###-####",
        "0#.##.##.##.##",
        "0##-#######",
    ]
    for template in formats * 400:
        number = "".join(rng.choice("0123456789") if c == "#" else c for c in template)
        assert redact_text(f"help {number} now") == "help [phone] now"


def test_segments_keep_their_indices():
    segments = ["ring ", "+63 ", "916 ", "555 ", "0112 ", "now ", ".ann.example"]
    assert redact_segments(segments) == ["ring ", "[phone]", "", "", " ", "now ", "@user"]


def test_only_the_text_columns_of_a_table_are_redacted():
    posts = pd.DataFrame({"tweet_id": ["9165550112", "2"], "text": ["9165550112", None]})
    redacted = redact_posts(posts)
    assert redacted.loc[0].tolist() == ["9165550112", "[phone]"]
    assert pd.isna(redacted["text"][1])


@pytest.mark.parametrize(
    "unit", ["1", "1 ", "1,", "111,", "1.", "a@", "a.", "@a-", "x.com/", "a@1."]
)
def test_time_is_linear_on_repetitive_text(unit):
    start = time.process_time()
    redact_text("mail 1234567 " + unit * (40_000 // len(unit)))
    assert time.process_time() - start < 3
