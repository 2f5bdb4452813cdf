"""The data that a brief embeds, and what it omits for privacy."""

import base64
import io
import json
import re

import numpy as np
import pandas as pd
import pytest
from helpers import run_mmsa
from PIL import Image

from featurestore import ArgumentError
from featurestore.utils.table_files import write_table
from mmsa_utils import report

HTML_INJECTION = "</script><script>window.injected=1</script><img src=x> {{ script }}"
APPEAL = (
    "Family of five trapped on the roof at Mill Lane behind the old market, the water is still "
    "rising and they have a baby with them, please send a boat as soon as anyone possibly can"
)
INDEPENDENT_TEXTS = [
    "The bridge to {} has collapsed",
    "Schools in {} stay closed on Monday",
    "Volunteers are cooking for {} tonight",
    "No electricity around {} since noon",
    "Thinking of my relatives near {}",
]


def build_predictions(texts, **columns):
    ids = range(len(texts))
    return pd.DataFrame({"tweet_id": ids, "prediction": "negative", "text": texts, **columns})


def read_page_data(path):
    return json.loads(re.search(r'id="data">(.*?)</script>', path.read_text("utf-8"))[1])


def get_anonymous_places(texts, places, tmp_path):
    path = report(build_predictions(texts, places=places), tmp_path / "b.html", anonymous=True)
    return read_page_data(path)["facets"]["places"]["names"]


def test_rows_are_aggregated_by_post_and_a_common_image_is_not_a_repost(sample, tmp_path):
    text = f"=1+1 {HTML_INJECTION}"
    rows = [
        ("1", "negative", 0.9, text, "a", "2017-05-31", False),
        ("1", "negative", 0.9, text, "b", "2017-05-31", False),
        ("2", "negative", 0.9, "the same logo", "a", "2017-06-10", False),
        ("3", "positive", 0.9, "mixed feelings", "c", "2017-06-10", True),
        ("4", "positive", 0.1, "my lunch", "d", "2017-06-20", False),
        ("5", "neutral", 0.9, "no date", "e", None, False),
    ]
    columns = ["tweet_id", "prediction", "relevance", "text", "image_phash", "created_at"]
    table = pd.DataFrame(rows, columns=[*columns, "conflict"]).assign(
        image_path=sorted(map(str, sample.glob("images/*")))[:6],
        event=[HTML_INJECTION] * 3 + ["b"] * 3,
    )
    write_table(table, tmp_path / "p.csv")
    data = read_page_data(report(tmp_path / "p.csv", tmp_path / "b.html", contacts=True))
    assert len(data["seconds"]) == len(set(data["repost"])) == 5
    assert data["seconds"].count(None) == 1
    assert sum(data["flags"]["on_topic"]) == 4
    assert text in data["posts"]["text"]


def test_anonymous_brief_omits_content_ids_exact_times_and_rare_places(sample, tmp_path):
    table = build_predictions(
        [f"secret {index}" for index in range(9)] + ["secret appeal"] * 6,
        tweet_id=[f"86991889166497{index:04}" for index in range(1, 16)],
        places=["Galle"] * 5 + ["Elm Street"] * 4 + ["Mill Lane"] * 6,
        image_path=str(next(sample.glob("images/*"))),
    )
    path = report(table, tmp_path / "b.html", anonymous=True)
    data = read_page_data(path)
    assert data["facets"]["places"]["names"] == ["Galle"]
    assert not any(seconds % 900 for seconds in data["seconds"])
    assert not re.search("secret|Elm|Mill|;base64|86991889|images/", path.read_text("utf-8"))


def test_default_brief_file_has_no_contacts(tmp_path):
    texts = ["Galle: ask @Şule_k, ann@example.org or ٠٥٥٦٦٢١٢٣٤", "x" * 1993 + " 0916 555 0112"]
    table = build_predictions(texts, places=["Galle;Şule", ""], event="@Şule_k")
    path = report(table, tmp_path / "b.html")
    assert not re.search("Şule|ann@|٠٥٥|0916", path.read_text("utf-8"))
    data = read_page_data(path)
    assert data["posts"]["text"][0] == "Galle: ask @user, [e-mail] or [phone]"
    assert data["facets"]["places"]["names"] == ["Galle"]


def test_contacts_option_keeps_contacts(tmp_path):
    text = "ask @ann on 0916 555 0112"
    build_predictions([text]).to_csv(tmp_path / "p.csv", index=False)
    run_mmsa("report", tmp_path / "p.csv", "--out", tmp_path / "b.html", "--contacts")
    data = read_page_data(tmp_path / "b.html")
    assert (data["posts"]["text"], data["contacts"]) == ([text], True)


def test_contacts_and_anonymous_are_mutually_exclusive(tmp_path):
    with pytest.raises(ArgumentError, match="only one"):
        report(build_predictions(["a"]), tmp_path / "b.html", anonymous=True, contacts=True)


def test_sensitive_image_is_blurred_in_the_file(tmp_path):
    stripes = np.tile(np.repeat(np.uint8([0, 255]), 5), (180, 18))
    Image.fromarray(stripes).save(image_path := tmp_path / "stripes.png")
    table = build_predictions(["a", "b"], image_path=str(image_path), sensitive=["yes", ""])
    uris = read_page_data(report(table, tmp_path / "b.html"))["posts"]["pictures"]
    sensitive, regular = (
        np.asarray(Image.open(io.BytesIO(base64.b64decode(uris[row].partition(",")[2]))))
        for row in "01"
    )
    assert sensitive.std() < 10 < 100 < regular.std()


@pytest.mark.parametrize(
    "copies",
    [
        [f"RT @{'u' * length}: {APPEAL}"[:139] + "…" for length in (3, 6, 9, 12)],
        [f"{comment} RT @ann: {APPEAL}"[:140] for comment in ("Help!", "Oh no", "Urgent", "Share")],
        [
            "Pls send a boat: family of five trapped on the roof at Mill Lane",
            "Mill Lane, behind the old market. The water is still rising!",
            "They have a baby with them, trapped on the roof, Mill Lane #rescue",
            "URGENT family of five, Mill Lane behind the old market",
        ],
    ],
    ids=["truncated", "commented", "reworded"],
)
def test_anonymous_brief_omits_the_street_of_a_copied_appeal(tmp_path, copies):
    texts = [APPEAL, *copies, *(text.format("Galle") for text in INDEPENDENT_TEXTS)]
    assert get_anonymous_places(texts, ["Mill Lane"] * 5 + ["Galle"] * 5, tmp_path) == ["Galle"]


@pytest.mark.parametrize(("phrase", "place"), [("Ann Perera", "Perera"), ("12 Mill Lane",) * 2])
def test_anonymous_brief_omits_a_surname_and_a_house_number(tmp_path, phrase, place):
    texts = [text.format(phrase) for text in INDEPENDENT_TEXTS]
    assert get_anonymous_places(texts, place, tmp_path) == []


def test_bulletins_with_different_numbers_are_independent(tmp_path):
    texts = [f"The river gauge at Galle now reads {level} cm" for level in range(310, 315)]
    assert get_anonymous_places(texts, "Galle", tmp_path) == ["Galle"]
