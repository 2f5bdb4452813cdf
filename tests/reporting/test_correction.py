import numpy as np
import pandas as pd
import pytest

from featurestore import LabelError
from mmsa_utils import timeline
from mmsa_utils.reporting.correction import fit_correction

CLASSES = np.array(["negative", "neutral", "positive"])
# Rows are true classes. The model predicts too many positives.
CONFUSION = np.array([[0.6, 0.1, 0.3], [0.1, 0.5, 0.4], [0.05, 0.05, 0.9]])
SIMULATION_COUNT = 200


def simulate_event(rng, *, has_reposts=False, fractions=(0.46, 0.2, 0.34), group_count=600):
    """Return predictions and `y_true`. Repost counts follow a Zipf distribution."""
    y_true = rng.choice(3, group_count, p=fractions)
    y_pred = (rng.random(group_count)[:, None] > CONFUSION[y_true].cumsum(axis=1)).sum(axis=1)
    group_sizes = rng.zipf(1.8, group_count).clip(max=500) if has_reposts else 1
    groups = np.repeat(np.arange(group_count), group_sizes)
    return pd.DataFrame(
        {
            "tweet_id": np.arange(len(groups)).astype(str),
            "text": [f"post {group}" for group in groups],
            "prediction": CLASSES[y_pred[groups]],
            "y_true": y_true[groups],
            "repost": groups,
        }
    ).assign(on_topic=True, trained_on=False, created_at="2024-01-01")


def label_groups(posts, groups):
    rows = posts[posts["repost"].isin(groups)]
    return rows[["tweet_id"]].assign(label=CLASSES[rows["y_true"]])


@pytest.mark.parametrize(
    ("has_reposts", "sampling_unit", "max_width"),
    [(True, "post", 0.2), (True, "group", 0.7), (False, "group", 0.2)],
)
def test_corrected_intervals_have_at_least_93_percent_coverage(
    has_reposts, sampling_unit, max_width
):
    rng = np.random.default_rng(0)
    is_covered, widths = [], []
    for _ in range(SIMULATION_COUNT):
        posts = simulate_event(rng, has_reposts=has_reposts)
        population = posts["repost"] if sampling_unit == "post" else posts["repost"].unique()
        sampled_groups = pd.unique(rng.permutation(population))[:100]
        y_true = np.where(posts["repost"].isin(sampled_groups), posts["y_true"], -1)
        _, low, high = fit_correction(posts, list(CLASSES), y_true).estimate_fractions(posts).T
        true_fractions = np.bincount(posts["y_true"], minlength=3) / len(posts)
        is_covered.append((low <= true_fractions) & (true_fractions <= high))
        widths.append(high - low)
    coverage = np.mean(is_covered, axis=0)
    print(f"coverage={coverage}, median width={np.median(widths):.3f}")
    assert (coverage >= 0.93).all()
    assert np.median(widths) < max_width


def test_labeled_sample_corrects_a_biased_model():
    rng = np.random.default_rng(0)
    period_fractions = [[0.8, 0.1, 0.1], [0.3, 0.2, 0.5]]
    y_true = np.concatenate([rng.choice(3, 5000, p=fractions) for fractions in period_fractions])
    y_pred = np.where(rng.random(10_000) < 0.3, 2, y_true)
    posts = pd.DataFrame({"tweet_id": range(10_000), "prediction": CLASSES[y_pred]})
    posts["created_at"] = np.repeat(["2024-01-01", "2024-01-20"], 5000)
    labels = posts[["tweet_id"]].assign(label=CLASSES[y_true]).sample(400, random_state=0)
    assert timeline(posts)["high"][0] < 0.6
    corrected_fractions = timeline(posts, labels=labels)["share"].to_numpy()
    assert corrected_fractions == pytest.approx(np.ravel(period_fractions), abs=0.05)
    with pytest.raises(LabelError, match="blind"):
        timeline(posts, labels=labels.assign(label_origin="assisted"))


def test_repost_group_is_one_observation_in_the_sample():
    posts = simulate_event(np.random.default_rng(1), group_count=3000)
    misclassified = posts[(posts["y_true"] == 2) & (posts["prediction"] == "negative")].head(1)
    reposts = misclassified.loc[misclassified.index.repeat(300)]
    reposts = reposts.assign(tweet_id=[f"r{index}" for index in range(300)])
    posts = pd.concat([posts, reposts], ignore_index=True)
    labels = label_groups(posts, [*range(200), *misclassified["repost"]])
    fraction = timeline(posts, labels=labels)["share"][0]
    assert fraction == pytest.approx((posts["y_true"] == 0).mean(), abs=0.06)


def test_training_posts_are_excluded_from_the_sample():
    posts = simulate_event(np.random.default_rng(2))
    posts["trained_on"] = posts["repost"] < 100
    expected = timeline(posts, labels=label_groups(posts, range(100, 200)))
    assert timeline(posts, labels=label_groups(posts, range(200))).equals(expected)
    with pytest.raises(LabelError, match="did not train on"):
        timeline(posts, labels=label_groups(posts, range(100)))


def test_class_missing_from_the_sample_does_not_widen_the_intervals():
    posts = simulate_event(np.random.default_rng(3), fractions=(0.6, 0, 0.4), group_count=3000)
    table = timeline(posts, labels=label_groups(posts, range(150)))
    assert (table["high"] - table["low"]).max() < 0.17
    assert table["share"].to_numpy() == pytest.approx([0.6, 0, 0.4], abs=0.07)


def test_text_labels_are_used_without_pooled_labels():
    posts = simulate_event(np.random.default_rng(4)).assign(image_path="a.jpg")
    labels = label_groups(posts, range(100)).rename(columns={"label": "text_label"})
    labels = labels.assign(text=posts["text"], image_path="a.jpg")
    assert "100 distinct tweets with text labels" in timeline(posts, labels=labels).attrs["note"]


def test_on_topic_sample_does_not_correct_off_topic_posts():
    on_topic = simulate_event(np.random.default_rng(5), group_count=1000).assign(relevance=1)
    off_topic = on_topic.assign(
        tweet_id="o" + on_topic["tweet_id"],
        text="o" + on_topic["text"],
        relevance=0,
        prediction="positive",
    )
    posts = pd.concat([on_topic, off_topic], ignore_index=True)
    labels = label_groups(on_topic, range(100))
    on_topic_fraction = timeline(posts, labels=labels)["share"][0]
    overall_fraction = timeline(posts, labels=labels, off_topic=True)["share"][0]
    assert overall_fraction == pytest.approx(on_topic_fraction / 2, abs=0.005)
