import numpy as np
import pytest

from mmsa_utils.fusion.prompts import l2_normalize
from mmsa_utils.retrieval import neighbors
from mmsa_utils.retrieval.neighbors import MAX_EXACT_COUNT, group_near_duplicates


def generate_vector_pairs(count, cosine):
    """Return unit vectors, of which each in the second half has `cosine` to one in the first."""
    rng = np.random.default_rng(0)
    originals, noise = l2_normalize(rng.normal(size=(2, count // 2, 128)))
    orthogonal = l2_normalize(noise - np.vecdot(noise, originals)[:, None] * originals)
    copies = cosine * originals + (1 - cosine**2) ** 0.5 * orthogonal
    return np.concatenate([originals, copies]).astype(np.float32)


@pytest.mark.parametrize(
    ("count", "threshold", "min_recall"),
    [(MAX_EXACT_COUNT, 0.95, 1), (2 * MAX_EXACT_COUNT, 0.95, 0.99), (MAX_EXACT_COUNT + 2, 0.6, 1)],
)
def test_only_pairs_above_threshold_are_grouped(count, threshold, min_recall):
    groups = group_near_duplicates(generate_vector_pairs(count, threshold + 0.001), threshold)
    is_grouped = np.equal(*np.split(groups, 2))
    assert is_grouped.mean() >= min_recall
    assert len(set(groups)) == count - is_grouped.sum()


def test_many_identical_vectors_form_one_group(monkeypatch):
    monkeypatch.setattr(neighbors, "MAX_EXACT_COUNT", 100)
    monkeypatch.setattr(neighbors, "_MAX_PENDING_EDGES", 1000)
    vectors = generate_vector_pairs(1000, 0.5)
    vectors[100:700] = vectors[0]
    groups = group_near_duplicates(vectors, 0.95)
    assert np.flatnonzero(groups == groups[0]).tolist() == [0, *range(100, 700)]
    assert len(set(groups)) == 400


def test_empty_input_has_no_groups():
    assert group_near_duplicates(np.empty((0, 8), np.float32), 0.95).tolist() == []
