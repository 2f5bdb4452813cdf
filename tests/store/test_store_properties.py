"""Random sequences of operations give the same state in a store as in plain dictionaries."""

import copy
import itertools
import random
from collections import Counter

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from featurestore import (
    FeatureStore,
    add_vectors,
    drop_backbone,
    extract,
    merge_stores,
    read_posts,
    remove_posts,
    restore_posts,
    subset_store,
    verify_store,
)
from featurestore.store.io import row_gather

TWEET_IDS = [*map(str, range(12)), "é/☂", "9" * 30]
TEXTS = ["a", "aa", "ab", "地震 a", "b" * 300]
INPUT_BY_BACKBONE = {"colour": "red", "letters": "text", "custom": "text"}
OPERATION_COUNTS = {
    "extract_any_posts": 4,
    "edit_stored_posts": 3,
    "add_custom_vectors": 2,
    "remove_posts": 2,
    "restore_posts": 2,
    "replace_with_subset": 1,
    "drop_backbone": 1,
    "merge_store": 3,
}
LOGICAL_CLOCK = itertools.count()


def compute_embedding(name, post):
    if name == "colour":
        return [post["red"], 7, 9]
    return [len(post["text"]), post["text"].count("a")]


class MirroredStore:
    """Applies each random operation to a store and to dictionaries of its expected state.

    Attributes:
        posts: The text and the image's red level, by tweet id.
        embeddings: By backbone and tweet id.
        removals: The time of the latest entry and whether it is a removal, by tweet id.
    """

    def __init__(self, path, rng):
        self.path = path
        self.rng = rng
        self.posts = {}
        self.embeddings = {}
        self.removals = {}

    def extract_any_posts(self):
        self._extract_sample(TWEET_IDS)

    def edit_stored_posts(self):
        self._extract_sample(self.posts or TWEET_IDS)

    def add_custom_vectors(self):
        if tweet_ids := self._sample_items(self.posts):
            vectors = {
                tweet_id: [TWEET_IDS.index(tweet_id), len(self.posts[tweet_id]["text"])]
                for tweet_id in tweet_ids
            }
            add_vectors(self.path, "custom", tweet_ids, list(vectors.values()), modality="text")
            self.embeddings.setdefault("custom", {}).update(vectors)

    def remove_posts(self):
        tweet_ids = self._sample_items(TWEET_IDS)
        expected = [tweet_id for tweet_id in tweet_ids if tweet_id in self.posts]
        assert remove_posts(self.path, tweet_ids).removed == expected
        self._keep_posts(self.posts.keys() - tweet_ids)
        new_ids = set(tweet_ids) - self._get_removed_ids()
        self.removals |= dict.fromkeys(new_ids, (next(LOGICAL_CLOCK), True))

    def restore_posts(self):
        if tweet_ids := self._sample_items(sorted(self._get_removed_ids())):
            restore_posts(self.path, tweet_ids)
            self.removals |= dict.fromkeys(tweet_ids, (next(LOGICAL_CLOCK), False))

    def replace_with_subset(self):
        if tweet_ids := self._sample_items(self.posts):
            subset = subset_store(self.path, self.path.with_suffix(".subset"), ids=tweet_ids)
            subset.path.replace(self.path)
            self._keep_posts(tweet_ids)

    def drop_backbone(self):
        if self.embeddings:
            name = self.rng.choice(list(self.embeddings))
            drop_backbone(self.path, name)
            del self.embeddings[name]

    def merge_store(self, other):
        merge_stores(self.path, other.path, out=self.path)
        self._update_posts(other.posts)
        for name, vectors in other.embeddings.items():
            self.embeddings.setdefault(name, {}).update(vectors)
        for tweet_id, entry in other.removals.items():
            self.removals[tweet_id] = max(entry, self.removals.get(tweet_id, entry))
        self._keep_posts(self.posts.keys() - self._get_removed_ids())

    def take_snapshot(self):
        """Return the opened store, and copies of its expected posts and embeddings."""
        verify_store(self.path)
        return FeatureStore(self.path), copy.deepcopy(self.posts), copy.deepcopy(self.embeddings)

    def _get_removed_ids(self):
        return {tweet_id for tweet_id, (_, is_removed) in self.removals.items() if is_removed}

    def _sample_items(self, items):
        return self.rng.sample(list(items), min(len(items), self.rng.randint(1, 5)))

    def _extract_sample(self, candidate_ids):
        incoming = {
            tweet_id: {"text": self.rng.choice(TEXTS), "red": self.rng.randrange(4)}
            for tweet_id in self._sample_items(candidate_ids)
        }
        names = self.rng.choice([["colour"], ["letters"], ["colour", "letters"]])
        table = pd.DataFrame(incoming).T.rename_axis("id").reset_index()
        table["image"] = [str(self.path.with_name(f"{red}.png")) for red in table.pop("red")]
        extract(read_posts(table, source_name="test"), self.path, names)
        for tweet_id in self._get_removed_ids():
            incoming.pop(tweet_id, None)
        self._update_posts(incoming)
        for name in names:
            self.embeddings.setdefault(name, {}).update(
                {tweet_id: compute_embedding(name, post) for tweet_id, post in incoming.items()}
            )

    def _update_posts(self, incoming):
        """A changed input loses its embeddings, unless a model has embedded the new one before."""
        for name, vectors in self.embeddings.items():
            field = INPUT_BY_BACKBONE[name]
            vector_by_input = {
                self.posts[tweet_id][field]: vector for tweet_id, vector in vectors.items()
            }
            for tweet_id, post in incoming.items():
                if self.posts.get(tweet_id, {}).get(field) != post[field]:
                    vectors.pop(tweet_id, None)
                if name != "custom" and post[field] in vector_by_input:
                    vectors[tweet_id] = vector_by_input[post[field]]
        self.posts |= incoming

    def _keep_posts(self, tweet_ids):
        for table in (self.posts, *self.embeddings.values()):
            for tweet_id in table.keys() - tweet_ids:
                del table[tweet_id]


def assert_store_matches(store, posts, embeddings):
    actual = store.raw_posts
    assert actual["tweet_id"].tolist() == list(posts)
    assert actual["text"].tolist() == [post["text"] for post in posts.values()]
    image_paths = [str(store.path.with_name(f"{post['red']}.png")) for post in posts.values()]
    assert actual["image_path"].tolist() == image_paths
    assert list(store.backbones) == list(embeddings)
    for name, vectors in embeddings.items():
        assert store.present(name).tolist() == [tweet_id in vectors for tweet_id in posts]
        assert store.load(name, list(vectors)).tolist() == list(vectors.values())
        assert np.isnan(store.load(name, posts.keys() - vectors.keys(), missing="nan")).all()


@pytest.mark.parametrize(("seed", "block_bytes"), [(0, 40), (1, 2**20), (2, 40), (3, 2**20)])
def test_store_matches_dictionaries(seed, block_bytes, fake_backbones, tmp_path, monkeypatch):
    monkeypatch.setattr(row_gather, "BLOCK_BYTES", block_bytes)
    for red in range(4):
        Image.new("RGB", (8, 8), (red, 7, 9)).save(tmp_path / f"{red}.png")
    rng = random.Random(seed)
    mirrors = [MirroredStore(tmp_path / name, rng) for name in ("a.h5", "b.h5")]
    for mirror in mirrors:
        mirror.extract_any_posts()
    operations = list(Counter(OPERATION_COUNTS).elements())
    rng.shuffle(operations)
    for operation in operations:
        mirror, other = rng.sample(mirrors, 2)
        previous_snapshot = mirror.take_snapshot()
        if operation == "merge_store":
            mirror.merge_store(other)
        else:
            getattr(mirror, operation)()
        assert_store_matches(*mirror.take_snapshot())
        assert_store_matches(*previous_snapshot)
