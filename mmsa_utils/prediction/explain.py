"""`explain`: the contribution of each word and modality to the prediction for one post."""

import html
import math
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import regex
from scipy.special import logit

from featurestore import ArgumentError, ImageInput, clean_text
from featurestore.posts.redaction import redact_segments, redact_text
from featurestore.utils.arguments import validate_types
from mmsa_utils.fusion.blend import FUSED
from mmsa_utils.prediction.columns import PostPredictions, get_positive_class_index
from mmsa_utils.prediction.heads import Embeddings, Probabilities
from mmsa_utils.prediction.model import MAIN_HEAD, PLACES_HEAD, Model
from mmsa_utils.prediction.single_post import convert_to_record, embed_inputs, load_model

MAX_WORDS = 300
_EPSILON = 1e-9
# A highlighted word has at least this fraction of the largest effect.
_MIN_RELATIVE_EFFECT = 0.3
_UNSPACED_SCRIPTS = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
# Scripts without spaces are split into segments of about the length of a word.
_WORD_PATTERN = regex.compile(
    r"(?:\p{Han}{1,2}|\p{Hiragana}+|[\p{Katakana}ー]+"
    rf"|(?:(?=[{_UNSPACED_SCRIPTS}])\X){{1,3}}|[^\s{_UNSPACED_SCRIPTS}]+)\s*"
)


@dataclass(frozen=True)
class Explanation:
    """The result of `explain`. A notebook shows it as the text with highlighted words.

    Attributes:
        prediction: The result of `predict_one` for the post.
        class_name: The explained class, or the place names for the places head.
        probability: The probability of that class, or None for the places head.
        segments: The words, each with its trailing space. Contact details are redacted.
        effects: For each segment, the decrease of the class's log-odds when it is removed.
        contributions: Each modality's fraction of the prediction. They sum to 1.
        head: The head's name if it is binary, and otherwise "".
    """

    prediction: dict[str, Any]
    class_name: str
    probability: float | None
    segments: list[str]
    effects: np.ndarray
    contributions: dict[str, float]
    head: str = ""

    @property
    def words(self) -> list[str]:
        """The segments without their spaces."""
        return [segment.strip() for segment in self.segments]

    @property
    def highlighted(self) -> np.ndarray:
        """A mask of the segments with the largest effects, which are at most a quarter of all."""
        max_count = max(1, len(self.segments) // 4)
        min_effect = np.sort(self.effects)[-max_count:].min(initial=np.inf)
        is_large = self.effects > _MIN_RELATIVE_EFFECT * self.effects.max(initial=0)
        return (self.effects >= min_effect) & is_large

    def _repr_html_(self) -> str:
        text = "".join(
            f"<mark>{html.escape(segment)}</mark>" if is_highlighted else html.escape(segment)
            for segment, is_highlighted in zip(self.segments, self.highlighted, strict=True)
        )
        title = f"{self.head}: {self.class_name}" if self.head else self.class_name
        caption = f"<b>{html.escape(title)}</b>"
        if self.probability is not None:
            caption += f", with a probability of {self.probability:.0%}"
        contributions = ", ".join(f"{key} {value:.0%}" for key, value in self.contributions.items())
        return (
            f'<div class="tex2jax_ignore mathjax_ignore"><p dir="auto">{text}</p>'
            f"<p>{caption}. Contributions: {contributions}.</p></div>"
        )


@validate_types
def explain(
    text: str | None = None,
    image: ImageInput | None = None,
    *,
    head: str = MAIN_HEAD,
    model: Model | str | Path | None = None,
    weights: Mapping[str, str | Path] | None = None,
    device: str | None = None,
) -> Explanation:
    """Predict one post, and again with each word removed.

    Args:
        text: The post's text. Beyond 300 words, adjacent words are removed together.
        image: The post's image, as a path or a PIL image.
        head: A column of `predict`. For "urgency" and "relevance" the positive class is
            explained, whatever its probability. For other heads it is the most probable class.
        model: A model or its file. Defaults to the bundled model.
        weights: Local weight files by backbone name.
        device: The device to embed on. Defaults to the fastest one that works.

    Returns:
        The post's `prediction`, the explained `class_name` and its `probability`, the `words` with
        their `effects` and the mask `highlighted`, and the `contributions` of the modalities.

    Raises:
        ArgumentError: The model has no such head, or the head cannot read this input.
        BackboneError: A backbone is unavailable, or differs from the one that the model expects.
        DataError: The text is too long, or the image cannot be read.
    """
    loaded_model = load_model(model)
    image_embeddings = embed_inputs(loaded_model, [], image, weights or {}, device)
    return explain_with_embeddings(
        loaded_model, text or "", image_embeddings, head, weights, device
    )


def explain_with_embeddings(
    model: Model,
    text: str,
    image_embeddings: Embeddings,
    head: str = MAIN_HEAD,
    weights: Mapping[str, str | Path] | None = None,
    device: str | None = None,
) -> Explanation:
    """Run `explain` with the image given as a one-row matrix for each image backbone."""
    texts = [text] if text.strip() else []
    name = _resolve_head_name(head, "text" if texts else "image")
    classes = model.head(name).classes
    segments = _split_text(text)
    embeddings = {**image_embeddings, **embed_inputs(model, texts, None, weights or {}, device)}
    predictions = PostPredictions(model, embeddings, [text])
    record = convert_to_record(predictions)
    if name == PLACES_HEAD and not predictions.is_unsupported[name][0]:
        return _explain_places(record, segments, embeddings.get(PLACES_HEAD, np.zeros(2)))
    if name == PLACES_HEAD or np.isnan(predictions.probabilities[name][FUSED][0, 0]):
        raise ArgumentError(
            f"The head {name!r} has no prediction to explain: it does not read this modality or "
            "this language. Pass another input or another `head`."
        )
    probabilities = predictions.probabilities[name]
    # The column of a binary head holds the positive class's probability, so that is explained.
    is_binary = name.endswith(("relevance", "urgency"))
    class_index = int(probabilities[FUSED][0].argmax())
    if is_binary:
        class_index = get_positive_class_index(classes)
    probability = float(probabilities[FUSED][0, class_index])
    effects = np.zeros(len(segments))
    if segments and not np.isnan(probabilities["text"][0, 0]):
        ablated = _predict_ablations(model, name, segments, image_embeddings, weights or {}, device)
        log_odds = logit(
            np.append(probability, ablated[:, class_index]).clip(_EPSILON, 1 - _EPSILON)
        )
        effects = log_odds[0] - log_odds[1:]
    return Explanation(
        prediction=record,
        class_name=classes[class_index],
        probability=probability,
        segments=redact_segments(segments),
        effects=effects,
        contributions=_compute_contributions(probabilities, class_index),
        head=head if is_binary else "",
    )


def _resolve_head_name(column: str, modality: str) -> str:
    aliases = {
        "sentiment": MAIN_HEAD,
        "relevance": f"{modality}_relevance",
        "disaster_type": f"{modality}_type",
    }
    return aliases.get(column, column)


def _explain_places(record: dict[str, Any], segments: list[str], spans: np.ndarray) -> Explanation:
    """Give the effect 1 to each segment that overlaps a place name, and 0 to the others."""
    span_starts, span_ends = spans.reshape(-1, 2).T
    effects = np.zeros(len(segments))
    start = 0
    for index, segment in enumerate(segments):
        end = start + len(segment)
        effects[index] = ((span_starts < end) & (span_ends > start)).any()
        start = end
    place_names = redact_text(record["places"] or "no place")
    return Explanation(record, place_names, None, redact_segments(segments), effects, {"text": 1})


def _predict_ablations(
    model: Model,
    head_name: str,
    segments: list[str],
    image_embeddings: Embeddings,
    weights: Mapping[str, str | Path],
    device: str | None,
) -> np.ndarray:
    """Return a row of fused probabilities for the text without each of its `segments`."""
    head = model.head(head_name)
    row_count = len(segments)
    texts = ["".join(segments[:index] + segments[index + 1 :]) for index in range(row_count)]
    embeddings = {
        name: matrix.repeat(row_count, axis=0) for name, matrix in image_embeddings.items()
    }
    embeddings |= embed_inputs(Model({head_name: head}), texts, None, weights, device)
    return head.predict(embeddings, row_count)[FUSED].astype(float)


def _compute_contributions(probabilities: Probabilities, class_index: int) -> dict[str, float]:
    """Return the modalities' normalized Shapley values, from a uniform prior to the fused view."""
    unimodal = {view: float(probabilities[view][0, class_index]) for view in ("text", "image")}
    unimodal = {modality: value for modality, value in unimodal.items() if not np.isnan(value)}
    prior = 1 / probabilities[FUSED].shape[1]
    fused = float(probabilities[FUSED][0, class_index])
    unimodal_sum = sum(unimodal.values())
    # A modality that lowers the probability contributes nothing.
    shapley_values = {
        modality: max(value - prior + fused - (unimodal_sum - value), _EPSILON)
        for modality, value in unimodal.items()
    }
    total = sum(shapley_values.values())
    return {modality: value / total for modality, value in shapley_values.items()}


def _split_text(text: str) -> list[str]:
    """Split into words, or into at most `MAX_WORDS` segments of adjacent words."""
    words = _WORD_PATTERN.findall(clean_text(text))
    step = max(1, math.ceil(len(words) / MAX_WORDS))
    return ["".join(words[start : start + step]) for start in range(0, len(words), step)]
