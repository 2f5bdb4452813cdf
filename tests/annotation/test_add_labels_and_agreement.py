import math

import pandas as pd
import pytest
from helpers import run_mmsa

from featurestore import LabelError
from mmsa_utils import add_labels, agreement

SENTIMENT_BY_SYMBOL = {"+": "positive", "-": "negative", "0": "neutral"}


def write_label_file(path, symbols):
    labels = [SENTIMENT_BY_SYMBOL[symbol] for symbol in symbols]
    pd.DataFrame({"id": range(len(labels)), "label": labels}).to_csv(path, index=False)
    return path


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("id,label\nunknown,positive\n", "not in the store"),
        ("id,text,label\n1,other,positive\n", "another text"),
        ("id,text_label\n1,postive\n", "postive"),
        ("id,note\n1,hello\n", "no text_label"),
    ],
)
def test_add_labels_rejects_an_invalid_file(store, tmp_path, content, message):
    (tmp_path / "labels.csv").write_text(content)
    with pytest.raises(LabelError, match=message):
        add_labels(store.path, tmp_path / "labels.csv")


def test_add_labels_command_prints_agreement(store, tmp_path):
    paths = [write_label_file(tmp_path / f"{name}.csv", "+-0") for name in "ab"]
    assert "kappa" in run_mmsa("add-labels", store.path, *paths).stdout


def test_agreement_reports_cohens_kappa(tmp_path):
    first_path = write_label_file(tmp_path / "a.csv", "++-0-0++")
    second_path = write_label_file(tmp_path / "b.csv", "+--0-+++")
    [row] = agreement(first_path, second_path).to_dict("records")
    assert (row["first"], row["second"]) == ("a", "b")
    assert (row["rows"], row["agreement"]) == (8, 0.75)
    expected_agreement = (4 * 4 + 2 * 3 + 2 * 1) / 8**2
    assert row["kappa"] == pytest.approx((0.75 - expected_agreement) / (1 - expected_agreement))


@pytest.mark.filterwarnings("error::UserWarning", "error::RuntimeWarning")
def test_kappa_is_nan_for_a_single_class(tmp_path):
    paths = [write_label_file(tmp_path / f"{name}.csv", "++") for name in "ab"]
    [row] = agreement(*paths).to_dict("records")
    assert row["agreement"] == 1
    assert math.isnan(row["kappa"])


def test_agreement_counts_duplicate_texts_once(tmp_path):
    table = pd.DataFrame({"id": range(3), "text": ["one", "One!", "two"], "text_label": "neutral"})
    for name in "ab":
        table.to_csv(tmp_path / f"{name}.tsv", sep="\t", index=False)
    assert agreement(*tmp_path.glob("*.tsv"))["rows"].tolist() == [2]
