import pandas as pd
import pytest
from helpers import MVSA, SHARED

from featurestore import DataError, read_posts
from mmsa_utils.folds.published import read_folds

POSTS = pd.DataFrame({"tweet_id": list("54321"), "image_label": "positive"})


def write_split(directory, **lines_by_split):
    for split, lines in lines_by_split.items():
        (directory / f"{split}_1.txt").write_text("\n".join(map(str, lines)))


def write_pair_list(directory, label_codes):
    lines = [f"{tweet_id},{label_codes}\n" for tweet_id in range(1, 6)]
    (directory / "valid_pairlist.txt").write_text("".join(lines))


def test_split_files_hold_tweet_ids_without_pair_list(tmp_path):
    write_split(tmp_path, train=[1, 2], val=[3], test=[4])
    [fold], _ = read_folds(tmp_path, POSTS)
    assert POSTS["tweet_id"][fold.test].tolist() == ["4"]


def test_split_files_hold_row_numbers_with_pair_list(tmp_path):
    write_split(tmp_path, train=[1, 2], val=[3], test=[4])
    write_pair_list(tmp_path, "1,1,1")
    [fold], _ = read_folds(tmp_path, POSTS)
    assert POSTS["tweet_id"][fold.test].tolist() == ["5"]


@pytest.mark.parametrize(
    ("test_row", "image_code", "message"),
    [(0, 1, "must be disjoint"), (9, 1, "expected a row number"), (4, 2, "another data set")],
)
def test_read_folds_rejects_invalid_splits(tmp_path, test_row, image_code, message):
    write_split(tmp_path, train=[0, 1], val=[2], test=[test_row])
    write_pair_list(tmp_path, f"0,0,{image_code}")
    with pytest.raises(DataError, match=message):
        read_folds(tmp_path, POSTS)


@pytest.mark.real_data
def test_read_folds_reads_published_mvsa_folds():
    folds, notes = read_folds(SHARED / "mvsa_single_folds", read_posts(MVSA))
    assert len(folds) == 10
    assert notes == []
    assert [len(rows) for rows in folds[0]] == [3607, 452, 452]
