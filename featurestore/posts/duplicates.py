"""The one definition of a duplicate, for folds, test sets, models, agreement and the brief.

Two texts are duplicates if they are equal after normalization, or if one is a truncation of the
other. Two images are duplicates if their perceptual hashes differ in at most `MAX_IMAGE_DISTANCE`
bits. Neither relation is applied transitively: every text in a group is a prefix of one text, and
every image in a group is near one image.
"""

import re
from collections.abc import Iterable
from itertools import combinations, pairwise

import numpy as np
import pandas as pd
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from featurestore.posts.schema import FINGERPRINT_COLUMN, get_strings
from featurestore.posts.text_signatures import TextSignature

MAX_IMAGE_DISTANCE = 4
NO_GROUP = -1
_TWITTER_ID_LENGTH = 15
_PERCEPTUAL_HASH = re.compile(r"[0-9a-f]{16}")
# Two hashes within the distance are equal in at least two of these interleaved blocks of bits.
_BLOCK_COUNT = MAX_IMAGE_DISTANCE + 2
_BLOCK_MASKS = [
    sum(1 << bit for bit in range(start, 64, _BLOCK_COUNT)) for start in range(_BLOCK_COUNT)
]
_BUCKET_MASKS = np.array([a | b for a, b in combinations(_BLOCK_MASKS, 2)], np.uint64)
# Bounds the comparisons per hash, which keeps the time linear for thousands of similar images.
_MAX_BUCKET_NEIGHBORS = 32
# A perceptual hash sets 32 bits. Far fewer mean a flat image, which resembles any other flat one.
_MIN_SET_BITS = 24


def group_duplicates(posts: pd.DataFrame, is_second_set: np.ndarray | None = None) -> np.ndarray:
    """Group the rows that share a tweet id, a duplicate text or a duplicate image.

    Args:
        posts: Rows with `tweet_id`, and optionally `text`, `text_fingerprint` and `image_phash`.
        is_second_set: Marks the rows of another data set, whose short ids are its own numbering.

    Returns:
        Each row's group, numbered from 0 in order of first appearance.
    """
    ids = get_strings(posts, "tweet_id")
    if is_second_set is not None:
        is_short = np.array([len(tweet_id) < _TWITTER_ID_LENGTH for tweet_id in ids], bool)
        ids = np.where(is_second_set & is_short, "\n" + ids, ids)
    return _merge_groupings([_factorize(ids), group_texts(posts), group_images(posts)])


def group_texts(posts: pd.DataFrame) -> np.ndarray:
    """Group equal texts and their truncations.

    Args:
        posts: Rows with `text`, or with the `text_fingerprint` of an export.

    Returns:
        Each row's group, or `NO_GROUP` where the text has no content.
    """
    signatures, signature_indices = _compute_signatures(posts)
    fingerprints = [
        signature.original or signature.fingerprint for signature in _link_originals(signatures)
    ]
    return _factorize(fingerprints)[signature_indices]


def group_images(posts: pd.DataFrame) -> np.ndarray:
    """Group images whose perceptual hashes are near one central hash.

    Args:
        posts: Rows with `image_phash`. A value that is not 16 hex digits matches only itself.

    Returns:
        Each row's group, or `NO_GROUP` where there is no hash.
    """
    name_indices, names = pd.factorize(get_strings(posts, "image_phash"), sort=True)
    first, second = _find_near_pairs(_parse_image_hashes(names))
    edges = np.concatenate([first, second]), np.concatenate([second, first])
    graph = coo_array((np.ones(len(edges[0]), bool), edges), shape=(len(names),) * 2).tocsr()
    degrees = np.diff(graph.indptr)
    centers = np.arange(len(names))
    is_assigned = np.zeros(len(names), bool)
    for center in np.argsort(-degrees, kind="stable")[: np.count_nonzero(degrees)]:
        if not is_assigned[center]:
            neighbors = graph.indices[graph.indptr[center] : graph.indptr[center + 1]]
            centers[neighbors[~is_assigned[neighbors]]] = center
            is_assigned[neighbors] = is_assigned[center] = True
    return np.where(names == "", NO_GROUP, centers)[name_indices]


def serialize_text_signatures(posts: pd.DataFrame) -> list[str]:
    """Return each row's `text_fingerprint`, by which an export groups rows without their texts."""
    signatures, signature_indices = _compute_signatures(posts)
    serialized = [signature.serialize() for signature in _link_originals(signatures)]
    return [serialized[index] for index in signature_indices]


def compute_reference_hashes(
    posts: pd.DataFrame, modalities: Iterable[str] = ("text", "image")
) -> np.ndarray:
    """Reduce posts to the hashes with which `match_duplicates` recognizes their duplicates.

    Args:
        posts: Rows as for `group_duplicates`.
        modalities: Which of `text` and `image` to include.

    Returns:
        Sorted, distinct int64 values.
    """
    hashes: list[int] = []
    if "text" in modalities:
        for signature in _compute_signatures(posts)[0]:
            hashes.extend(signature.iter_stored_hashes())
    if "image" in modalities:
        hashes.extend(_parse_image_hashes(get_strings(posts, "image_phash")).tolist())
    values = np.array(hashes, np.uint64).view(np.int64)
    return np.unique(values[values != 0])


def match_duplicates(posts: pd.DataFrame, reference_hashes: np.ndarray) -> np.ndarray:
    """Find the rows whose text or image duplicates one in a reference set.

    The reference holds no text. A text that ends in an ellipsis therefore matches by its first 40,
    70 or 100 letters, whichever is the longest that fits.

    Args:
        posts: Rows as for `group_duplicates`.
        reference_hashes: The output of `compute_reference_hashes`.

    Returns:
        A boolean for each row.
    """
    reference = reference_hashes.view(np.uint64)
    reference_set = set(reference.tolist())
    signatures, signature_indices = _compute_signatures(posts)
    text_matches = np.array(
        [not reference_set.isdisjoint(signature.iter_query_hashes()) for signature in signatures],
        bool,
    )
    is_match = text_matches[signature_indices]
    image_hashes = _parse_image_hashes(get_strings(posts, "image_phash"))
    if image_hashes.any():
        hashes = np.union1d(image_hashes, reference)
        is_reference = np.isin(hashes, reference)
        first, second = _find_near_pairs(hashes)
        near = np.concatenate([first[is_reference[second]], second[is_reference[first]]])
        is_match |= np.isin(image_hashes, np.concatenate([reference, hashes[near]]))
    return is_match


def _compute_signatures(posts: pd.DataFrame) -> tuple[list[TextSignature], np.ndarray]:
    """Return the signature of each distinct text, and each row's index among them."""
    indices: dict[tuple[str, str], int] = {}
    cells = zip(get_strings(posts, "text"), get_strings(posts, FINGERPRINT_COLUMN), strict=True)
    signature_indices = np.array([indices.setdefault(pair, len(indices)) for pair in cells], int)
    signatures = [
        TextSignature.from_text(text) if text else TextSignature.deserialize(serialized)
        for text, serialized in indices
    ]
    return signatures, signature_indices


def _link_originals(signatures: list[TextSignature]) -> list[TextSignature]:
    """Set `original` to the fingerprint of the longest text that each text is a prefix of.

    A prefix of several different texts joins only one, so a shared header merges nothing.
    """
    # In this order a text is directly followed by one that starts with it, if there is any.
    # Among equal keys a complete text comes last, so it is the original of the truncated ones.
    ordered = sorted(
        (signature for signature in signatures if signature.key),
        key=lambda signature: (signature.key, not signature.is_truncated, signature.fingerprint),
    )
    parents = {
        signature.fingerprint: signature.original for signature in signatures if signature.original
    }
    for longer, shorter in pairwise(reversed(ordered)):
        is_prefix = shorter.can_be_prefix and longer.key.startswith(shorter.key)
        if is_prefix or shorter.key == longer.key:
            root = parents.setdefault(longer.fingerprint, longer.fingerprint)
            parents.setdefault(shorter.fingerprint, root)
    linked = []
    for signature in signatures:
        root = parents.get(signature.fingerprint, signature.fingerprint)
        linked.append(signature._replace(original="" if root == signature.fingerprint else root))
    return linked


def _parse_image_hashes(names: np.ndarray) -> np.ndarray:
    """Return uint64 values, with 0 for a missing or malformed hash."""
    values = [int(name, 16) if _PERCEPTUAL_HASH.fullmatch(name) else 0 for name in names]
    return np.array(values, np.uint64)


def _find_near_pairs(hashes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices of pairs within `MAX_IMAGE_DISTANCE`, by multi-index hashing."""
    indices = np.flatnonzero(np.bitwise_count(hashes) >= _MIN_SET_BITS)
    pairs = [np.empty((2, 0), int)]
    for mask_index, mask in enumerate(_BUCKET_MASKS):
        order = indices[np.argsort(hashes[indices] & mask, kind="stable")]
        ordered = hashes[order]
        for offset in range(1, _MAX_BUCKET_NEIGHBORS + 1):
            differences = ordered[:-offset] ^ ordered[offset:]
            same_bucket = np.flatnonzero(differences & mask == 0)
            if not len(same_bucket):
                break
            near = same_bucket[np.bitwise_count(differences[same_bucket]) <= MAX_IMAGE_DISTANCE]
            # A pair that also shares an earlier mask's bucket belongs to that mask.
            near = near[(differences[near, None] & _BUCKET_MASKS[:mask_index]).all(axis=1)]
            pairs.append(np.stack([order[near], order[near + offset]]))
    first, second = np.concatenate(pairs, axis=1)
    return first, second


def _factorize(values: Iterable[str]) -> np.ndarray:
    """Number equal strings equally, with `NO_GROUP` for an empty one."""
    return pd.factorize(np.array([value or None for value in values], object))[0]


def _merge_groupings(groupings: list[np.ndarray]) -> np.ndarray:
    """Return the connected components of rows that share a group in any of `groupings`."""
    row_count = len(groupings[0])
    sources = []
    targets = []
    for groups in groupings:
        rows = np.flatnonzero(groups != NO_GROUP)
        _, first_indices, inverse = np.unique(groups[rows], return_index=True, return_inverse=True)
        sources.append(rows)
        targets.append(rows[first_indices][inverse])
    edges = np.concatenate(sources), np.concatenate(targets)
    graph = coo_array((np.ones(len(edges[0]), bool), edges), shape=(row_count, row_count))
    return connected_components(graph, directed=False)[1]
