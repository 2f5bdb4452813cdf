import numpy as np
import pandas as pd
import pytest

from featurestore.posts.duplicates import (
    NO_GROUP,
    compute_reference_hashes,
    group_duplicates,
    group_images,
    group_texts,
    match_duplicates,
    serialize_text_signatures,
)
from mmsa_utils.reporting.aggregation import aggregate_predictions

ENGLISH = (
    "Six people and a baby are trapped on the roof at 12 Maria Street, and the water is still "
    "rising. Please send a boat before it gets dark &amp; tell the coast guard"
)
TEXTS = {
    "english": ENGLISH,
    "arabic": "ستة أشخاص وطفل محاصرون على السطح في شارع النيل والمياه ما زالت ترتفع، أرسلوا قاربا",
    "hindi": "छह लोग और एक बच्चा छत पर फंसे हुए हैं और पानी अभी भी बढ़ रहा है, कृपया जल्दी नाव भेजिए",
    "chinese": "六个人和一个婴儿被困在屋顶上，水位还在上涨，请在天黑之前派船来",
    "korean": "여섯 명과 아기가 지붕에 고립되어 있고 물이 계속 차오르고 있습니다 배를 보내 주세요",
}
HEADER = "The National Weather Service has issued a flash flood warning, in effect until noon, for "
IMAGE_HASH = 0xA5C3_96E1_5A3C_691E


def create_posts(texts=None, image_hashes=None):
    columns = {"text": texts} if texts else {"image_phash": [f"{h:016x}" for h in image_hashes]}
    posts = pd.DataFrame(columns)
    return posts.assign(tweet_id=posts.index.astype(str))


def export_posts(posts):
    return posts.assign(text="", text_fingerprint=serialize_text_signatures(posts))


@pytest.mark.parametrize("text", TEXTS.values(), ids=TEXTS)
@pytest.mark.parametrize("header", ["RT @news: ", "RT @新闻: "])
@pytest.mark.parametrize("ellipsis", ["…", " ...", "... https://t.co/abc"])
def test_text_truncated_at_any_offset_is_grouped_with_original(text, header, ellipsis):
    retweets = [header + text[:end] + ellipsis for end in range(len(text) * 2 // 3, len(text))]
    groups = group_texts(create_posts([text, *retweets, "An unrelated post"]))
    assert groups.tolist() == [0] * (len(retweets) + 1) + [1]


def test_text_truncated_inside_url_is_grouped_with_original():
    url = "https://t.co/abc"
    retweets = [f"RT @a: The bridge on the north road is closed {url[:n]}…" for n in range(16)]
    groups = group_texts(create_posts([f"The bridge on the north road is closed {url}", *retweets]))
    assert set(groups) == {0}


def test_shared_header_does_not_merge_different_texts():
    originals = [f"{HEADER}district {number}" for number in range(200)]
    groups = group_texts(create_posts([*originals, f"RT @a: {HEADER}…", HEADER]))
    assert len(set(groups[:200])) == 200
    assert groups[200] == groups[201] and groups[200] in groups[:200]


def test_short_prefix_and_empty_text_are_not_duplicates():
    texts = ["Pray for us...", "Pray for us and for Manila", "@a", "", None]
    assert group_texts(create_posts(texts)).tolist() == [0, 1, NO_GROUP, NO_GROUP, NO_GROUP]


def test_images_within_distance_are_grouped_and_others_are_not():
    rng = np.random.default_rng(0)
    originals = [sum(1 << int(bit) for bit in rng.permutation(64)[:32]) for _ in range(500)]
    for distance, expected in ((2, True), (4, True), (6, False)):
        masks = [sum(1 << int(bit) for bit in rng.permutation(64)[:distance]) for _ in originals]
        copies = [value ^ mask for value, mask in zip(originals, masks, strict=True)]
        groups = group_images(create_posts(image_hashes=originals + copies))
        assert ((groups[:500] == groups[500:]) == expected).all()
        reference = compute_reference_hashes(create_posts(image_hashes=originals))
        assert (match_duplicates(create_posts(image_hashes=copies), reference) == expected).all()


def test_sequence_of_near_images_is_not_chained():
    hashes = [IMAGE_HASH ^ (4**step - 1) for step in range(33)]
    groups = group_images(create_posts(image_hashes=hashes))
    assert np.bincount(groups).max() == 5


def test_export_has_same_groups_without_texts():
    posts = create_posts([f"RT @a: {ENGLISH[:50]}…", "Other", ENGLISH, f"{ENGLISH[:120]}…", "", ""])
    assert group_duplicates(posts).tolist() == [0, 1, 0, 0, 2, 3]
    assert group_duplicates(export_posts(posts)).tolist() == [0, 1, 0, 0, 2, 3]


@pytest.mark.parametrize("convert_reference", [pd.DataFrame.copy, export_posts])
@pytest.mark.parametrize("convert_query", [pd.DataFrame.copy, export_posts])
def test_reference_matches_truncation_in_both_directions(convert_reference, convert_query):
    pair = [ENGLISH, f"RT @a: {ENGLISH[:132]}…"]
    for stored, queried in (pair, pair[::-1]):
        reference = compute_reference_hashes(
            convert_reference(create_posts([stored, HEADER + "A"]))
        )
        query = convert_query(create_posts([queried, HEADER + "B", "Other", ""]))
        assert match_duplicates(query, reference).tolist() == [True, False, False, False]


def test_brief_groups_truncated_retweets_and_near_images_without_text():
    predictions = create_posts([ENGLISH, f"RT @a: {ENGLISH[:132]}…", "Other", "", "", ""])
    predictions["image_phash"] = [f"{IMAGE_HASH:x}"] * 4 + [f"{IMAGE_HASH ^ 3:x}", ""]
    tweets, _ = aggregate_predictions(predictions.assign(prediction="negative"))
    assert tweets["repost"].tolist() == [0, 0, 1, 2, 2, 3]
