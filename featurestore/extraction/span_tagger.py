"""Running a model that finds spans in texts, such as place names, beside the backbones.

A store caches the spans in a group of their own, so that a rerun tags only new texts. That group
holds character offsets, not features, and nothing trains on it.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from featurestore.backbones.spec import Encoder, Identity
from featurestore.extraction.hardware import Hardware
from featurestore.extraction.model_runner import ModelRunner
from featurestore.posts.schema import PLACE_TAGS_PREFIX
from featurestore.store.format import GroupInfo
from featurestore.utils.hashing import hash_bytes

if TYPE_CHECKING:
    from featurestore.utils.device import Runtime


@dataclass(frozen=True)
class SpanTagger:
    """A model that finds character spans in texts with the light cleaning.

    Attributes:
        version: A hash of everything that determines the spans.
        tokenize: Converts one text to the model's input, whose `len` is its token count.
        find_spans: Returns a float32 row of start and end offsets for each tokenized text.
    """

    version: str
    tokenize: Callable[[str], Any]
    find_spans: Callable[[list[Any]], np.ndarray]

    @property
    def group_name(self) -> str:
        """The name of the group that caches the spans in a store."""
        return f"{PLACE_TAGS_PREFIX}{self.version[:8]}"


class TaggerRunner(ModelRunner):
    """Runs a `SpanTagger`, which chooses its own device and precision."""

    prefers_threads = True  # `tokenize` holds the model.

    def __init__(self, tagger: SpanTagger, hardware: Hardware) -> None:
        super().__init__(_create_group_info(tagger), hardware)
        self._tagger = tagger

    def _create_encoder(self, runtime: "Runtime") -> Encoder:
        tagger = self._tagger
        return Encoder(tagger.tokenize, lambda inputs: {"vectors": tagger.find_spans(inputs)})


def _create_group_info(tagger: SpanTagger) -> GroupInfo:
    # These strings are in existing stores. A group with another identity could not be continued.
    identity = Identity(
        modality="text",
        weights_sha256=hash_bytes(tagger.version.encode()),
        preprocessing=f"user's code {hash_bytes(tagger.group_name.encode())[:12]}",
        pooling="user's",
        cleaning="light",
    )
    return GroupInfo(tagger.group_name, identity, f"user's {tagger.version}")
