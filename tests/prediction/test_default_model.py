import os
import shutil

import pandas as pd
import pytest
from helpers import ROOT, SHARED, run_mmsa
from sklearn.metrics import roc_auc_score

from featurestore import (
    FeatureStore,
    LabelError,
    StoreError,
    export_store,
    extract,
    find_backbone,
    read_posts,
    run_extraction,
)
from featurestore.backbones.registry import REGISTRY
from featurestore.posts.languages import predict_language
from featurestore.utils import device
from mmsa_utils import Model, predict, predict_one, train
from mmsa_utils.prediction.model import DEFAULT_MODEL_PATH, HEAD_NAMES

TAGALOG_TEXT = "Tulong po, baha na dito sa amin at wala kaming makain"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (
            "Earthquake kills 300 in Nepal",
            {
                "prediction": "negative",
                "category": "casualties",
                "disaster_type": "earthquake",
                "places": "Nepal",
            },
        ),
        (
            "Alluvione in Sardegna, sedici morti e un disperso",
            {
                "language": "it",
                "prediction": "negative",
                "disaster_type": "flood",
                "places": "Sardegna",
            },
        ),
        (
            "Enkaz altındayız, lütfen yardım gönderin, bizi kurtarın",
            {"language": "tr", "category": "request", "needs": "rescue"},
        ),
        (
            "Relawan membagikan bantuan untuk korban banjir",
            {"language": "id", "prediction": "positive", "category": "aid"},
        ),
        (
            "火山が噴火し、住民が避難しています",
            {"language": "ja", "disaster_type": "volcano"},
        ),
        ("Üç gündür içme suyu yok, lütfen yardım edin", {"needs": "water"}),
        ("薬と医者が必要です", {"needs": "medical", "disaster_type": "unclear"}),
        ("The river water has reached the bridge", {"needs": None}),
        ("Great match last night, what a goal", {"prediction": "positive", "disaster_type": None}),
    ],
)
def test_unambiguous_posts_are_predicted_across_languages(text, expected):
    prediction = predict_one(text)
    assert {column: prediction[column] for column in expected} == expected


def test_help_request_is_more_urgent_than_complaint():
    request = predict_one("Six people stuck on a roof in Marikina, please send a boat")
    complaint = predict_one("This awful rain kept me awake all night")
    assert request["urgency"] > 0.5 > complaint["urgency"]


def test_unsupported_language_gets_no_text_prediction_and_is_counted(sample, capsys):
    image_path = read_posts(sample)["image_path"][0]
    posts = pd.DataFrame({"id": ["1", "2"], "text": TAGALOG_TEXT, "image": [image_path, None]})
    table = predict(posts)
    assert table[["text_prediction", "category", "urgency", "places"]].isna().all(axis=None)
    assert table["p_negative"][0] == table["image_p_negative"][0]
    assert pd.isna(table["prediction"][1])
    assert table["language"].tolist() == ["tl", "tl"]
    assert table["unread"].tolist() == ["text", "text"]
    assert "2 rows have a text in a language" in capsys.readouterr().err


@pytest.mark.parametrize(
    "text",
    [
        "SOS pls",
        "Flood in Kalutara",
        "Ratnapura Galle Matara flooded",
        "#Earthquake of M 4.6, Mindanao, Philippines",
    ],
)
def test_short_english_post_is_supported(text):
    assert not predict_language(text).is_unsupported(find_backbone("mpnet").languages)


def test_missing_embeddings_are_computed_without_modifying_the_store(tmp_path):
    path = shutil.copy(ROOT / "tests" / "formats" / "store-1.h5", tmp_path)
    assert predict(path)[["prediction", "image_prediction", "category"]].notna().all(axis=None)
    assert list(FeatureStore(path).backbones) == ["clip_image", "clip_text"]
    with pytest.raises(StoreError, match="no posts to embed"):
        predict(export_store(path, tmp_path / "export.h5"))


def test_rerun_with_store_embeds_and_tags_only_new_posts(sample, path, monkeypatch):
    results = []

    def record_extraction(*arguments):
        results.append(run_extraction(*arguments))
        return results[-1]

    monkeypatch.setattr("mmsa_utils.prediction.embedding.run_extraction", record_extraction)
    posts = read_posts(sample).drop_duplicates("text")
    first = predict(posts.head(4), store=path)
    second = predict(posts.head(6), store=path)
    # The fourth group holds the spans of the places head.
    assert list(results[1].embedded.values()) == [2, 2, 2, 2]
    assert not any(name.startswith("places") for name in REGISTRY)
    assert second["places"].head(4).equals(first["places"])
    model = train(path, recipe="paper(epochs=1)", score=False)
    assert model.backbones.keys() == {"clip_image", "mpnet", "ngrams"}


def test_weights_and_device_are_passed_to_every_model(sample, monkeypatch):
    weights = {name: find_backbone(name).weights.find().path for name in ("clip_image", "mpnet")}
    requested_devices = set()
    choose_device = device.choose_device

    def record_device(name):
        requested_devices.add(name)
        return choose_device(name)

    monkeypatch.setattr(device, "choose_device", record_device)
    monkeypatch.setattr("featurestore.backbones.weights.fetch_hub_file", None)
    table = predict(read_posts(sample).head(2), weights=weights, device="cpu")
    assert table[["image_relevance", "text_relevance", "urgency"]].notna().all(axis=None)
    assert requested_devices == {"cpu"}


def test_train_replaces_heads_of_default_model(sample, path, tmp_path):
    posts = read_posts(sample).head(80)
    posts["urgent"] = posts["text_label"].eq("positive").map({True: "Yes", False: "no"})
    posts["location"] = posts["event"]
    extract(posts, path, ["mpnet"])
    model_path = tmp_path / "model.safetensors"
    options = ["--label", "urgent", "--head", "urgency", "--recipe", "small(bags=1)"]
    process = run_mmsa("train", path, *options, "--out", model_path)
    assert process.returncode == 0, process.stderr
    model = train(path, model_path, label="location", head="places", base=model_path)
    assert model.heads.keys() == set(HEAD_NAMES)
    text = "Everyone has been found safe, thank you all! #landslide"
    prediction = predict_one(text, model=model_path)
    assert prediction["urgency"] > 0.5
    assert prediction["places"] == "landslide"
    with pytest.raises(LabelError, match="two classes"):
        train(path, label="event", head="urgency")


def test_model_cards_give_data_license_and_scores():
    model = Model.load()
    assert model.heads.keys() == set(HEAD_NAMES)
    assert all(head.card["data"] and head.card["licence"] for head in model.heads.values())
    assert len(model.card["held_out"]["sentiment, macro F1"]["languages"]) == 8
    assert DEFAULT_MODEL_PATH.stat().st_size < 9_500_000  # The rest of the package takes 0.4 MB.


@pytest.mark.real_data
def test_crisismmd_relevance_is_accurate_and_can_be_reported(tmp_path):
    # Every sixteenth row gives only 17 positives, so that AUC has a much larger sampling error.
    row_step, min_auc = (1, 0.96) if "MMSA_TEST_FULL_DATA" in os.environ else (16, 0.9)
    posts = read_posts(SHARED / "CrisisMMD").sort_values("tweet_id")
    # The latest row is always included, so that a subset spans the same dates.
    posts = pd.concat([posts[:-1:row_step], posts[-1:]], ignore_index=True)
    output_path = tmp_path / "predictions.csv"
    predict(posts, output_path)
    table = pd.read_csv(output_path, dtype={"tweet_id": str})
    assert table["tweet_id"].tolist() == posts["tweet_id"].tolist()
    assert roc_auc_score(posts["image_info"] == "informative", table["image_relevance"]) >= min_auc
    assert table["created_at"].min().startswith("2017-05-31")
    assert table["created_at"].max().startswith("2017-07-03")
    assert run_mmsa("report", output_path, "--out", tmp_path / "report.html").returncode == 0
