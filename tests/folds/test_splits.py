import numpy as np
import pytest

from featurestore import LabelError
from mmsa_utils.folds.splits import create_grouped_folds


def assert_groups_are_disjoint(fold, groups):
    assert sum(len(set(groups[rows])) for rows in fold) == len(set(groups))


def test_ten_folds_are_stratified_8_1_1_and_split_no_group():
    rng = np.random.default_rng(1)
    codes = rng.choice(3, 1000, p=[0.1, 0.6, 0.3])
    groups = rng.integers(900, size=1000)
    folds = create_grouped_folds(codes, groups, 10, seed=0)
    assert sorted(np.concatenate([fold.test for fold in folds])) == list(range(1000))
    for fold in folds:
        assert [len(rows) for rows in fold] == pytest.approx([800, 100, 100], abs=4)
        assert np.bincount(codes[fold.test]) == pytest.approx(np.bincount(codes) / 10, abs=2)
        assert_groups_are_disjoint(fold, groups)


@pytest.mark.parametrize("fold_count", [2, 3, 5, 7, 10, 25])
def test_validation_is_a_tenth_for_any_fold_count(fold_count):
    rng = np.random.default_rng(0)
    codes = rng.integers(3, size=500)
    groups = rng.integers(450, size=500)
    for fold in create_grouped_folds(codes, groups, fold_count, seed=0):
        assert len(fold.val) == pytest.approx(50, abs=4)
        assert sorted(np.concatenate(fold)) == list(range(500))
        assert_groups_are_disjoint(fold, groups)


def test_fold_count_above_group_count_is_rejected():
    with pytest.raises(LabelError, match="at least 10 distinct labeled posts, got 4"):
        create_grouped_folds(np.array([0, 1, 0, 1]), np.arange(4), 10, seed=0)
