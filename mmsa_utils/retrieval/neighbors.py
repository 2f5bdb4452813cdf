"""Grouping nearly equal unit vectors, without comparing every pair."""

from collections.abc import Iterator

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from mmsa_utils.fusion.prompts import l2_normalize

IndexPairs = tuple[np.ndarray, np.ndarray]
# Every pair is compared up to this number of vectors, or below this cosine threshold.
MAX_EXACT_COUNT = 5000
_MIN_APPROXIMATE_THRESHOLD = 0.95
_BLOCK_SIZE = 2048
_MAX_PENDING_EDGES = 2**21
_PROBED_CLUSTER_COUNT = 7
_KMEANS_ITERATION_COUNT = 2
_SAMPLES_PER_CLUSTER = 12


def group_near_duplicates(vectors: np.ndarray, threshold: float) -> np.ndarray:
    """Return each vector's connected component. A cosine of `threshold` or more is an edge."""
    groups = np.arange(len(vectors))
    edges = []
    edge_count = 0
    for left, right in iter_near_pairs(vectors, threshold):
        is_new = groups[left] != groups[right]
        edges.append(np.stack([left[is_new], right[is_new]]))
        edge_count += is_new.sum()
        # Thousands of copies of one image have millions of edges, so these are merged early.
        if edge_count > _MAX_PENDING_EDGES:
            groups = _merge_groups(groups, edges)
            edges = []
            edge_count = 0
    return _merge_groups(groups, edges) if edges else groups


def iter_near_pairs(vectors: np.ndarray, threshold: float) -> Iterator[IndexPairs]:
    """Yield the pairs with a cosine of `threshold` or more, approximately for many vectors.

    A pair can be repeated, and a vector can be paired with itself.
    """
    if len(vectors) <= MAX_EXACT_COUNT or threshold < _MIN_APPROXIMATE_THRESHOLD:
        return iter_all_pairs(vectors, threshold)
    return _iter_cluster_pairs(vectors, threshold)


def iter_all_pairs(vectors: np.ndarray, threshold: float) -> Iterator[IndexPairs]:
    """Yield every pair with a cosine of `threshold` or more, by comparing all vectors."""
    rows = np.arange(len(vectors))
    for start in range(0, len(rows), _BLOCK_SIZE):
        yield from _compare_rows(
            vectors, rows[start : start + _BLOCK_SIZE], rows[start:], threshold
        )


def _iter_cluster_pairs(vectors: np.ndarray, threshold: float) -> Iterator[IndexPairs]:
    """Compare each vector with the members of its nearest k-means clusters (an IVF index)."""
    centroids = _fit_centroids(vectors, round(3 * len(vectors) ** 0.5))
    nearest = _find_nearest_clusters(vectors, centroids, _PROBED_CLUSTER_COUNT)
    members = _split_by_cluster(nearest[:, 0], len(centroids))
    probes = _split_by_cluster(nearest.ravel(), len(centroids))
    for member_rows, probe_indices in zip(members, probes, strict=True):
        query_rows = probe_indices // _PROBED_CLUSTER_COUNT
        yield from _compare_rows(vectors, member_rows, query_rows, threshold)


def _compare_rows(
    vectors: np.ndarray, left_rows: np.ndarray, right_rows: np.ndarray, threshold: float
) -> Iterator[IndexPairs]:
    for left in _split_into_blocks(left_rows):
        left_vectors = vectors[left]
        for right in _split_into_blocks(right_rows):
            matches = np.flatnonzero(left_vectors @ vectors[right].T >= threshold)
            left_indices, right_indices = np.divmod(matches, len(right))
            yield left[left_indices], right[right_indices]


def _fit_centroids(vectors: np.ndarray, cluster_count: int) -> np.ndarray:
    order = np.random.default_rng(0).permutation(len(vectors))
    sample = vectors[order[: cluster_count * _SAMPLES_PER_CLUSTER]]
    rows = np.arange(len(sample))
    centroids = sample[:cluster_count]
    for _ in range(_KMEANS_ITERATION_COUNT):
        clusters = _find_nearest_clusters(sample, centroids, 1)[:, 0]
        ones = np.ones(len(rows), np.float32)
        membership = coo_array((ones, (clusters, rows)), (cluster_count, len(rows)))
        centroids = l2_normalize(membership @ sample)
    return centroids


def _find_nearest_clusters(vectors: np.ndarray, centroids: np.ndarray, count: int) -> np.ndarray:
    """Return the indices of each vector's `count` nearest centroids, the nearest first."""
    nearest = np.empty((len(vectors), count), np.int32)
    for block, output in zip(_split_into_blocks(vectors), _split_into_blocks(nearest), strict=True):
        cosines = block @ centroids.T
        for rank in range(count):
            output[:, rank] = cosines.argmax(axis=1)
            cosines[np.arange(len(block)), output[:, rank]] = -np.inf
    return nearest


def _split_by_cluster(clusters: np.ndarray, cluster_count: int) -> list[np.ndarray]:
    """Return for each cluster its indices in `clusters`."""
    ends = np.cumsum(np.bincount(clusters, minlength=cluster_count))
    return np.split(np.argsort(clusters), ends[:-1])


def _split_into_blocks(rows: np.ndarray) -> list[np.ndarray]:
    return [rows[start : start + _BLOCK_SIZE] for start in range(0, len(rows), _BLOCK_SIZE)]


def _merge_groups(groups: np.ndarray, edges: list[np.ndarray]) -> np.ndarray:
    left, right = groups[np.concatenate(edges, axis=1)]
    graph = coo_array((np.ones(len(left), bool), (left, right)), (len(groups), len(groups)))
    return connected_components(graph, directed=False)[1][groups]
