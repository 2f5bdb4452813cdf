"""Random label histories give the same labels in a store as in a dictionary-based model."""

import itertools
import random
from collections import Counter
from typing import NamedTuple

import pandas as pd
import pytest
from PIL import Image

from featurestore import (
    FeatureStore,
    extract,
    merge_stores,
    read_posts,
    remove_posts,
    restore_posts,
)
from featurestore.posts.ledger import resolve_labels
from mmsa_utils import add_labels

TARGETS = ["text_label", "image_label", "label"]
OPERATION_COUNTS = {"extract": 5, "add": 9, "withdraw": 3, "remove": 1, "merge": 2}
LABEL_OPERATIONS = {"add", "withdraw"}


class Step(NamedTuple):
    """One operation on one post of one store. An operation ignores the fields of the others."""

    operation: str
    store_index: int
    tweet_id: str
    annotator: str
    target: str
    value: str
    origin: str
    text: str
    image_number: int
    has_source_label: bool


class VoteKey(NamedTuple):
    tweet_id: str
    target: str
    content: object
    annotator: str
    is_machine: bool


class Vote(NamedTuple):
    """`rank` is (is by a person, was added to the store, is blind). "" is a withdrawal."""

    time: int
    value: str
    rank: tuple[bool, bool, bool]


class ReferenceLedger:
    """The expected state of a store: its posts, and each annotator's latest vote per content."""

    def __init__(self):
        self.posts = {}
        self.votes = {}

    def apply_step(self, step, other, time):
        if step.operation == "remove":
            del self.posts[step.tweet_id]
            self.votes = {
                key: vote for key, vote in self.votes.items() if key.tweet_id != step.tweet_id
            }
        elif step.operation == "merge":
            self.posts |= other.posts
            for key, vote in other.votes.items():
                self.votes[key] = max(vote, self.votes.get(key, vote))
        elif step.operation == "extract":
            self.posts[step.tweet_id] = (step.text, step.image_number)
            if step.has_source_label:
                self._withdraw_source_votes(self._create_key(step, "source"), time)
                self._record_vote(step, "source", time)
        else:
            self._record_vote(step, step.annotator, time)

    def resolve_label(self, tweet_id, target):
        subject = (tweet_id, target, self._get_content(tweet_id, target))
        votes = [vote for key, vote in self.votes.items() if key[:3] == subject and vote.value]
        votes = [vote for vote in votes if vote.rank[0]] or votes
        for rank in sorted({vote.rank for vote in votes}, reverse=True):
            counts = Counter(vote.value for vote in votes if vote.rank == rank).most_common()
            if len(counts) == 1 or counts[0][1] > counts[1][1]:
                return counts[0][0]
        return ""

    def _get_content(self, tweet_id, target):
        text, image = self.posts[tweet_id]
        return {"text_label": text, "image_label": image, "label": (text, image)}[target]

    def _create_key(self, step, annotator):
        content = self._get_content(step.tweet_id, step.target)
        return VoteKey(step.tweet_id, step.target, content, annotator, step.origin == "model")

    def _record_vote(self, step, annotator, time):
        key = self._create_key(step, annotator)
        value = "" if step.operation == "withdraw" else step.value
        rank = (step.origin != "model", step.operation != "extract", step.origin == "person")
        previous = self.votes.get(key, Vote(0, "", rank))
        if (previous.value, previous.rank) != (value, rank) and (value or previous.value):
            self.votes[key] = Vote(time, value, rank)

    def _withdraw_source_votes(self, kept_key, time):
        for key, vote in self.votes.items():
            is_source_vote = key[:2] == kept_key[:2] and key.annotator == "source"
            if is_source_vote and vote.value and key != kept_key:
                self.votes[key] = Vote(time, "", vote.rank)


def generate_step(rng, operation, store_index, tweet_id):
    return Step(
        operation,
        store_index,
        tweet_id,
        annotator=rng.choice(["ann", "bo", "cy"]),
        target=rng.choice(TARGETS),
        value=rng.choice(["negative", "neutral", "positive"]),
        origin=rng.choice(["person", "person", "person", "assisted", "model"]),
        text=rng.choice("ab"),
        image_number=rng.randrange(2),
        has_source_label=rng.random() < 0.6,
    )


def generate_history(rng):
    """Return steps that fill two stores, and then apply `OPERATION_COUNTS` in random order."""
    slots = list(itertools.product(range(2), "12"))
    steps = [generate_step(rng, "extract", *slot) for slot in slots]
    operations = list(Counter(OPERATION_COUNTS).elements())
    rng.shuffle(operations)
    for operation in operations:
        step = generate_step(rng, operation, *rng.choice(slots))
        added_steps = [earlier for earlier in steps if earlier.operation == "add"]
        if operation in LABEL_OPERATIONS and added_steps:
            # Revisit an earlier label: withdraw it, or often add a competing vote.
            earlier = rng.choice(added_steps)
            if operation == "withdraw":
                step = earlier._replace(operation="withdraw")
            elif rng.random() < 0.6:
                step = step._replace(
                    store_index=earlier.store_index,
                    tweet_id=earlier.tweet_id,
                    target=earlier.target,
                )
        steps.append(step)
        if operation == "remove":  # Later steps need the post.
            steps.append(generate_step(rng, "extract", step.store_index, step.tweet_id))
    return steps


def can_commute(first, second):
    operations = {first.operation, second.operation}
    if "merge" in operations:
        return False
    has_two_annotators = operations <= LABEL_OPERATIONS and first.annotator != second.annotator
    return first.tweet_id != second.tweet_id or has_two_annotators


def shuffle_commuting_steps(steps, rng):
    steps = list(steps)
    for _, index in itertools.product(range(30), range(len(steps) - 1)):
        if rng.random() < 0.5 and can_commute(steps[index], steps[index + 1]):
            steps[index], steps[index + 1] = steps[index + 1], steps[index]
    return steps


def run_step(step, store_paths):
    path = store_paths[step.store_index]
    label = {step.target: step.value, f"{step.target}_origin": step.origin}
    if step.operation == "extract":
        image_path = str(path.with_name(f"{step.image_number}.png"))
        post = {"id": step.tweet_id, "text": step.text, "image": image_path}
        table = pd.DataFrame([post | label if step.has_source_label else post])
        extract(read_posts(table, source_name="test"), path, ["letters"])
    elif step.operation == "remove":
        remove_posts(path, [step.tweet_id])
        restore_posts(path, [step.tweet_id])  # This restores none of its labels.
    elif step.operation == "merge":
        merge_stores(path, store_paths[1 - step.store_index], out=path)
    else:
        labels_path = path.with_name(f"{step.annotator}.csv")
        pd.DataFrame([{"id": step.tweet_id, **label}]).to_csv(labels_path, index=False)
        add_labels(path, labels_path, withdraw=step.operation == "withdraw")


def assert_matches_reference(path, reference):
    posts = FeatureStore(path).raw_posts
    labels = posts.reindex(columns=TARGETS, fill_value="").to_numpy().tolist()
    expected = {
        tweet_id: [reference.resolve_label(tweet_id, target) for target in TARGETS]
        for tweet_id in reference.posts
    }
    assert dict(zip(posts["tweet_id"], labels, strict=True)) == expected


def assert_record_order_is_irrelevant(path):
    store = FeatureStore(path)
    shuffled_ledger = store.ledger.sample(frac=1, random_state=0, ignore_index=True)
    actual = resolve_labels(shuffled_ledger, store.raw_posts, TARGETS)[TARGETS]
    assert actual.to_dict() == store.raw_posts.reindex(columns=TARGETS, fill_value="").to_dict()


@pytest.mark.parametrize("seed", range(2))
def test_labels_match_reference_in_any_order_of_commuting_steps(seed, fake_backbones, tmp_path):
    for number in range(2):
        Image.new("RGB", (8, 8), (number, 7, 9)).save(tmp_path / f"{number}.png")
    rng = random.Random(seed)
    steps = generate_history(rng)
    references = [ReferenceLedger(), ReferenceLedger()]
    paths = [tmp_path / "a.h5", tmp_path / "b.h5"]
    for time, step in enumerate(steps, start=1):
        reference = references[step.store_index]
        reference.apply_step(step, references[1 - step.store_index], time)
        run_step(step, paths)
        assert_matches_reference(paths[step.store_index], reference)
        assert_record_order_is_irrelevant(paths[step.store_index])

    shuffled_steps = shuffle_commuting_steps(steps, rng)
    assert shuffled_steps != steps
    shuffled_paths = [tmp_path / "c.h5", tmp_path / "d.h5"]
    for step in shuffled_steps:
        run_step(step, shuffled_paths)
    for path, reference in zip(shuffled_paths, references, strict=True):
        assert_matches_reference(path, reference)
        assert_record_order_is_irrelevant(path)
