"""The layouts of published data sets, from synthetic files and from real downloads."""

import pytest
from helpers import MVSA, SHARED
from reader_helpers import TWEET_ID, get_rows, read_content, write_files

from featurestore import DataError, LabelError, read_posts
from mmsa_utils import check

CRISISMMD_TSV = (
    "tweet_id\timage_id\ttext_info\timage_info\ttweet_text\timage_path\n"
    f"{TWEET_ID}\t{TWEET_ID}_2\tinformative\tnan\tHelp now\tdata_image/flood/a.jpg\n"
)


def write_pairs(image_directory, text_directory, text_by_id):
    write_files(image_directory, {f"{tweet_id}.jpg": "" for tweet_id in text_by_id})
    write_files(text_directory, {f"{tweet_id}.txt": text for tweet_id, text in text_by_id.items()})


def test_mvsa_single_decodes_valid_utf8_as_gb18030(tmp_path):
    write_pairs(tmp_path / "data", tmp_path / "data", {"1": "(笑)\n".encode("gb18030")})
    write_files(tmp_path, {"labelResultAll.txt": "ID\ttext,image\r\n1\tneutral,positive\r\n"})
    rows = get_rows(read_posts(tmp_path), "text", "text_label", "image_label")
    assert rows == [["(笑)", "neutral", "positive"]]


def test_mvsa_multiple_uses_majority_vote(tmp_path):
    write_pairs(tmp_path / "data", tmp_path / "data", {"1": "café", "2": "b"})
    (tmp_path / "labelResultAll.txt").write_text(
        "ID\ttext,image\ttext,image\ttext,image\n"
        "1\tpositive,neutral\tnegative,neutral\tnegative,positive\n"
        "2\tpositive,neutral\tnegative,neutral\tneutral,neutral\n"
    )
    posts = read_posts(tmp_path)
    assert get_rows(posts, "text", "text_label") == [["café", "negative"], ["b", "-"]]
    assert check(posts)["labels"]["label"] == {"negative": 1}
    assert "disagree" in posts.attrs["problems"][0]


def test_semlnn_decodes_label_codes(tmp_path):
    write_pairs(tmp_path / "images", tmp_path / "texts", {"4": "four", "9": "nine"})
    (tmp_path / "valid_pairlist.txt").write_text("4,1,0,1\n9,0,1,1\n")
    posts = read_posts(tmp_path)
    assert get_rows(posts, "text", "label", "text_label")[0] == ["four", "positive", "neutral"]
    assert check(posts)["labels"]["label"] == {"positive": 2}
    assert check(posts, pooling="file")["labels"]["label"] == {"neutral": 1, "positive": 1}


@pytest.mark.parametrize(
    ("name", "content"),
    [("valid_pairlist.txt", "1,1,0,1\n2,1,3,1\n"), ("labelResultAll.txt", "ID\n2\tneutral\n")],
)
def test_error_names_invalid_label_line(tmp_path, name, content):
    with pytest.raises(DataError, match="line 2"):
        read_posts(write_files(tmp_path, {name: content}))


def test_tweeteval_joins_texts_and_labels_by_line(tmp_path):
    label_map = {"0": "negative", "1": "neutral", "2": "positive"}
    texts = "one\u2028post\r\nanother\r\n".encode("utf-8-sig")
    directory = write_files(
        tmp_path / "english", {"train_text.txt": texts, "train_labels.txt": "2\r0"}
    )
    for source in (tmp_path, directory):
        posts = read_posts(source, label_map=label_map)
        assert get_rows(posts, "tweet_id", "text", "label", "split") == [
            ["english-train-1", "one\u2028post", "positive", "train"],
            ["english-train-2", "another", "negative", "train"],
        ]
    with pytest.raises(LabelError, match="contains numbers"):
        read_posts(directory)
    (directory / "train_labels.txt").write_text("2")
    with pytest.raises(DataError, match="has 2 lines"):
        read_posts(directory, label_map=label_map)


def test_crisislex_event_is_parsed_from_file_name(tmp_path):
    for tweet_id, event in enumerate(("2013_Flood", "2012_Fire")):
        name = f"{event}/{event}-tweets_labeled.csv"
        write_files(tmp_path, {name: f"Tweet ID, Tweet Text\n{tweet_id},Water at {event}\n"})
    assert read_posts(tmp_path)["event"].tolist() == ["2012_Fire", "2013_Flood"]
    assert read_posts(tmp_path / name)["event"].tolist() == ["2012_Fire"]


@pytest.mark.parametrize(
    "content",
    [
        CRISISMMD_TSV,
        CRISISMMD_TSV.replace("\t", ";"),
        "Title\n" + CRISISMMD_TSV.replace("tweet_id", "Tweet ID"),
        CRISISMMD_TSV.replace("Help ", "Help\r"),
    ],
    ids=["original", "semicolons", "title", "carriage return"],
)
def test_crisismmd_variant_matches_original(tmp_path, content):
    posts = read_content(tmp_path, content, "flood_final_data.tsv")
    rows = get_rows(posts, "tweet_id", "image_index", "text", "image_info", "event")
    assert rows == [[TWEET_ID, 2, "Help now", "-", "flood"]]


@pytest.mark.parametrize(
    "content",
    ["", CRISISMMD_TSV.split("\n")[0], CRISISMMD_TSV.replace("Help ", "Help\n")],
    ids=["empty", "header only", "split line"],
)
def test_error_names_invalid_crisismmd_file(tmp_path, content):
    with pytest.raises(DataError, match="flood_final_data"):
        read_content(tmp_path, content, "flood_final_data.tsv")


def test_crisismmd_agreed_split_reindexes_shared_image_and_merges_classes(tmp_path):
    lines = [
        "event_name tweet_id image_id tweet_text image label label_text label_image",
        "fire 7 5_0 smoke a/5_0.jpg vehicle_damage vehicle_damage vehicle_damage",
        "fire 7 7_0 smoke a/7_0.jpg affected_individuals injured_or_dead_people "
        "affected_individuals",
    ]
    content = "\n".join([*lines, ""]).replace(" ", "\t")
    write_files(tmp_path, {"task_humanitarian_text_img_agreed_lab_train.tsv": content})
    assert get_rows(read_posts(tmp_path), "image_index", "agreed_human") == [
        [1, "infrastructure_and_utility_damage"],
        [0, "affected_individuals"],
    ]


@pytest.mark.real_data
def test_real_mvsa_single_has_published_counts():
    posts = read_posts(MVSA)
    summary = check(posts)
    assert (summary["rows"], summary["tweets"], summary["with_image"]) == (4869, 4869, 4869)
    assert summary["labels"] == {
        "text_label": {"positive": 1731, "neutral": 1921, "negative": 1217},
        "image_label": {"positive": 2708, "neutral": 938, "negative": 1223},
        "label": {"positive": 2683, "neutral": 470, "negative": 1358},
    }
    assert (summary["conflicts"], summary["problems"]) == (358, [])
    assert "笑" in posts.set_index("tweet_id")["text"]["4499"]


@pytest.mark.real_data
def test_real_paper_labels_violate_pooling_rule():
    posts = read_posts(SHARED / "paper_labels")
    summary = check(posts)
    assert summary["labels"]["label"] == {"positive": 161, "neutral": 91, "negative": 580}
    assert summary["conflicts"] == 168
    assert summary["label_origins"]["text_label"] == {"textblob": 1000}
    assert any(problem.startswith("269 ") for problem in summary["problems"])
    assert check(posts, pooling="file")["labels"]["label"]["negative"] == 748


@pytest.mark.real_data
def test_real_crisismmd_matches_its_annotation_file():
    directory = SHARED / "CrisisMMD"
    posts = read_posts(directory)
    summary = check(posts)
    assert (summary["rows"], summary["tweets"], summary["with_image"]) == (1022, 830, 1022)
    assert summary["labels"]["image_info"] == {"informative": 252, "not_informative": 770}
    assert "label" not in summary["labels"]
    assert "no row, skipped (3)" in summary["problems"][0]
    lines = next(directory.glob("annotations/*")).read_bytes().split(b"\n")[1:-1]
    image_ids = posts["tweet_id"] + "_" + posts["image_index"].astype(str)
    assert image_ids.tolist() == [line.split(b"\t")[1].decode() for line in lines]
    assert posts["agreed_info"].notna().equals(posts["text_info"] == posts["image_info"])
    assert posts["image_damage"].notna().sum() == 96
    assert posts["split_info"].value_counts().to_dict() == {"dev": 110, "test": 107}
    assert set(posts["event"]) == {"srilanka_floods"}


@pytest.mark.real_data
def test_real_crisismmd_agreed_splits_are_fully_labeled():
    posts = read_posts(SHARED / "CrisisMMD_agreed")
    for task, expected_counts in (("info", [9601, 1573, 1534]), ("human", [6126, 998, 955])):
        counts = posts.groupby(f"split_agreed_{task}")[f"agreed_{task}"].count()
        assert counts[["train", "dev", "test"]].tolist() == expected_counts


@pytest.mark.real_data
@pytest.mark.parametrize(
    ("name", "row_count"),
    [
        ("flood_posts", 385),
        ("CrisisMMD/crisismmd_datasplit_all/task_informative_text_img_dev.tsv", 2237),
        ("api_samples/bluesky", 119),
        ("api_samples/twitter_v1", 34),
        ("api_samples/twitter_v2_raw", 11),
        ("api_samples/twitter_v2_twarc/brexit.jsonl", 100),
        ("api_samples/twitter_v2_twarc/flat.jsonl", 100),
        ("api_samples/twitter_v2_twarc/streaming_output_with_error.jsonl", 7),
    ],
)
def test_real_unlabeled_source_has_expected_rows(name, row_count):
    posts = read_posts(SHARED / name)
    assert len(posts) == posts["tweet_id"].nunique() == row_count
    assert "label" not in posts
    if name.startswith("api"):
        assert posts["created_at"].notna().all()
        assert not posts["text"].str.match(r"RT @.*…$").any()
