"""Converting the heads' probabilities to the columns that `predict` writes."""

from contextlib import suppress
from functools import cache, cached_property

import numpy as np
import pandas as pd

from featurestore import InputError, LabelError, find_backbone
from featurestore.posts.categories import NONE_CLASS
from featurestore.posts.languages import LanguagePrediction, predict_language
from featurestore.posts.schema import mask_missing
from featurestore.utils.errors import format_list
from mmsa_utils.fusion.blend import FUSED
from mmsa_utils.labels.pooling import CONFLICT, SENTIMENTS, pool_label_pair
from mmsa_utils.labels.target import decode_class_sets
from mmsa_utils.prediction.heads import Embeddings, Head, Probabilities
from mmsa_utils.prediction.model import MAIN_HEAD, PLACES_HEAD, Model
from mmsa_utils.prediction.places import format_place_names
from mmsa_utils.prediction.relevance import is_on_topic

_POSITIVE_CLASS_NAMES = ("yes", "true", "1", "urgent", "relevant", "informative")
# A relief poster or a prayer names no disaster type, and must not be assigned one.
_MIN_TYPE_VOTE_FRACTION = 0.35


class PostPredictions:
    """The output of every head of a model for some posts.

    Args:
        model: The model.
        embeddings: The posts' embeddings, and their place spans under the key `PLACES_HEAD`.
        texts: The posts' raw texts, with "" for a missing one.

    Attributes:
        is_unsupported: By head, whether each post's language is one that it does not support.
        probabilities: By head, the probabilities of each view. The places head has none.
    """

    def __init__(self, model: Model, embeddings: Embeddings, texts: list[str]) -> None:
        self.model = model
        self._embeddings = embeddings
        self._texts = texts
        self.is_unsupported = {
            name: self._find_unsupported_texts(head) for name, head in model.heads.items()
        }
        self.probabilities = {
            name: head.predict(self._select_embeddings(name), len(texts))
            for name, head in model.heads.items()
            if name != PLACES_HEAD
        }

    def to_table(self) -> pd.DataFrame:
        """Return a row for each post, with NaN where there is no prediction."""
        table = _create_main_columns(self.probabilities[MAIN_HEAD], self.model.head(MAIN_HEAD))
        names = ("image_relevance", "text_relevance")
        relevance = pd.DataFrame({name: self._get_positive_probabilities(name) for name in names})
        table["relevance"] = relevance.mean(axis=1).round(4)
        table = table.join(relevance)
        table["disaster_type"] = self._choose_disaster_types(table)
        if self.model.heads.keys() & {"category", "needs", "urgency", PLACES_HEAD}:
            needs = self._get_class_names("needs")
            table["language"] = [prediction.language for prediction in self._languages]
            table["category"] = self._get_class_names("category")
            table["needs"] = np.where(needs == NONE_CLASS, "", needs)
            table["urgency"] = self._get_positive_probabilities("urgency")
            table["places"] = self._get_place_names()
        return mask_missing(table)

    @cached_property
    def _languages(self) -> list[LanguagePrediction]:
        return list(map(cache(predict_language), self._texts))  # The cache skips repeated texts.

    def _find_unsupported_texts(self, head: Head) -> np.ndarray:
        has_text = self._embeddings.keys() & head.get_backbone_names("text")
        if has_text and (supported := _get_supported_languages(head)):
            return np.array([language.is_unsupported(supported) for language in self._languages])
        return np.zeros(len(self._texts), bool)

    def _select_embeddings(self, head_name: str) -> Embeddings:
        """Return the embeddings that a head reads, with NaN for texts that it does not support."""
        head = self.model.heads[head_name]
        is_unsupported = self.is_unsupported[head_name][:, None]
        embeddings = {
            key: self._embeddings[key] for key in head.backbones if key in self._embeddings
        }
        if is_unsupported.any():
            for name in embeddings.keys() & head.get_backbone_names("text"):
                embeddings[name] = np.where(is_unsupported, np.nan, embeddings[name])
        return embeddings

    def _get_positive_probabilities(self, head_name: str) -> np.ndarray:
        if head_name not in self.probabilities:
            return np.full(len(self._texts), np.nan)
        class_index = get_positive_class_index(self.model.heads[head_name].classes)
        return self.probabilities[head_name][FUSED][:, class_index].round(4)

    def _get_class_names(self, head_name: str) -> np.ndarray:
        if head_name not in self.probabilities:
            return np.full(len(self._texts), "", object)
        return _choose_classes(self.probabilities[head_name][FUSED], self.model.heads[head_name])[0]

    def _choose_disaster_types(self, table: pd.DataFrame) -> pd.Series:
        """Choose by a vote of the modalities, each weighted by its relevance."""
        votes = pd.DataFrame({"unclear": np.zeros(len(table))})
        for modality in ("image", "text"):
            name = f"{modality}_type"
            if name in self.probabilities:
                classes = self.model.heads[name].classes
                probabilities = pd.DataFrame(self.probabilities[name][FUSED], columns=classes)
                weighted = probabilities.mul(table[f"{modality}_relevance"].fillna(1), axis=0)
                votes = votes.add(weighted.fillna(0), fill_value=0)
        # A text that names no type must not outvote the image's type.
        type_votes = votes.assign(unclear=0.0)
        is_clear = type_votes.max(axis=1) >= _MIN_TYPE_VOTE_FRACTION * votes.sum(axis=1)
        types = type_votes.idxmax(axis=1).astype(object).where(is_clear, "unclear")
        return types.where(is_on_topic(table) & votes.any(axis=1), "")

    def _get_place_names(self) -> list[str]:
        if PLACES_HEAD not in self._embeddings:
            return [""] * len(self._texts)
        spans = self._embeddings[PLACES_HEAD]
        return [
            "" if self.is_unsupported[PLACES_HEAD][row] else format_place_names(text, spans[row])
            for row, text in enumerate(self._texts)
        ]


def get_positive_class_index(classes: list[str]) -> int:
    """Return the index of the positive class of a binary head.

    Raises:
        LabelError: `classes` is not one positive and one other class.
    """
    indices = [index for index, name in enumerate(classes) if name.lower() in _POSITIVE_CLASS_NAMES]
    if len(classes) != 2 or len(indices) != 1:
        raise LabelError(
            f"This head needs two classes, of which one is {' or '.join(_POSITIVE_CLASS_NAMES)}, "
            f"got {format_list(classes)}. Set `label` to such a column."
        )
    return indices[0]


def _choose_classes(probabilities: np.ndarray, head: Head) -> tuple[np.ndarray, np.ndarray]:
    """Return the class names and their confidence, which is the lowest over multiple labels."""
    if head.is_multilabel:
        is_predicted = probabilities > head.metadata["thresholds"]
        names = decode_class_sets(head.classes, is_predicted)
        confidence = np.where(is_predicted, probabilities, 1 - probabilities).min(axis=1)
    else:
        names = np.array(head.classes, object)[np.nan_to_num(probabilities).argmax(axis=1)]
        confidence = probabilities.max(axis=1)
    return np.where(np.isnan(confidence), "", names), confidence


def _get_supported_languages(head: Head) -> frozenset[str]:
    """Return the languages of a head's backbones and training posts, or none if it has no limit."""
    if "languages" not in head.metadata:  # A format 1 model predicts in every language.
        return frozenset()
    languages: set[str] = set()
    for name in head.get_backbone_names("text"):
        with suppress(InputError):  # A user's precomputed embeddings have no backbone.
            languages.update(find_backbone(name).languages)
    if not languages:
        return frozenset()
    return frozenset(languages.union(head.metadata["languages"]))


def _create_main_columns(probabilities: Probabilities, head: Head) -> pd.DataFrame:
    """Return the class and the probabilities of the fused, text and image views, and `conflict`."""
    columns = {}
    for view in (FUSED, "text", "image"):
        prefix = "" if view == FUSED else f"{view}_"
        columns[f"{prefix}prediction"], confidence = _choose_classes(probabilities[view], head)
        if view == FUSED:
            columns["confidence"] = confidence.round(4)
        for name, values in zip(head.classes, probabilities[view].T, strict=True):
            columns[f"{prefix}p_{name}"] = values.round(4)
    is_sentiment = set(head.classes) <= set(SENTIMENTS)
    pairs = zip(columns["text_prediction"], columns["image_prediction"], strict=True)
    columns["conflict"] = np.array([_is_conflict(*pair, is_sentiment) for pair in pairs])
    return pd.DataFrame(columns)


def _is_conflict(text_class: str, image_class: str, is_sentiment: bool) -> bool:
    if not (text_class and image_class):
        return False
    return (
        pool_label_pair(text_class, image_class) == CONFLICT
        if is_sentiment
        else text_class != image_class
    )
