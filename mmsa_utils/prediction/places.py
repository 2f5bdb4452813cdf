"""The head that tags place names: a small network on the first layers of a text encoder."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

import featurestore  # `TokenEncoder` is looked up on use, because it imports transformers.
from featurestore import SpanTagger, clean_text
from featurestore.posts.categories import SEPARATOR
from featurestore.utils.device import INT8
from featurestore.utils.hashing import hash_bytes
from featurestore.utils.log import create_progress_bar
from mmsa_utils.prediction.heads import Head

_LAYER_COUNT = 5
_MAX_PLACE_COUNT = 16
_OUTSIDE_TAG, _BEGIN_TAG, _INSIDE_TAG = range(3)
_PADDING_TAG = -100  # cross_entropy ignores this target.
_HIDDEN_DIM = 64
_EPOCH_COUNT = 4
_MIN_STEP_COUNT = 200
_BATCH_SIZE = 32
# A short name in capitals, such as US, is also a substring of many words.
_MAX_CASE_SENSITIVE_LENGTH = 4


@dataclass(frozen=True)
class _TaggerInput:
    text: str
    tokens: "featurestore.TokenizedText"

    def __len__(self) -> int:
        return len(self.tokens)


class PlacesHead(Head):
    """Tags the tokens of a text. It reads token states, which no store holds."""

    def fit(self, texts: list[str], places: list[list[str]], seed: int, device: str | None) -> None:
        """Train on raw `texts` and the names in each, which `places` lists."""
        [backbone] = self.backbones
        batches = _create_batches(_load_token_encoder(backbone, None, device, None), texts, places)
        step_count = max(_EPOCH_COUNT * len(batches), _MIN_STEP_COUNT)
        with torch.random.fork_rng([]):
            torch.default_generator.manual_seed(seed)
            network = _TaggerNetwork(batches[0][0].shape[2])
            optimizer = torch.optim.AdamW(network.parameters(), weight_decay=0.05)
            scheduler = torch.optim.lr_scheduler.OneCycleLR(optimizer, 3e-3, total_steps=step_count)
            for step in torch.randperm(step_count).tolist():
                states, tags = batches[step % len(batches)]
                optimizer.zero_grad()
                nn.functional.cross_entropy(network(states), tags).backward()
                optimizer.step()
                scheduler.step()
        self.tensors = network.state_dict()

    def create_tagger(
        self, weights: Mapping[str, str | Path], device: str | None, precision: str | None
    ) -> SpanTagger:
        """Return the tagger of this head, which loads the encoder only once it gets a text.

        A row of its output holds the start and end of up to 16 places, padded with zeros.
        """
        [backbone] = self.backbones
        encoder_arguments = (backbone, weights.get(backbone), device, precision)

        def tokenize_text(text: str) -> _TaggerInput:
            encoder = _load_token_encoder(*encoder_arguments)
            return _TaggerInput(text, encoder.tokenize(_split_hashtags(text)))

        def find_spans(inputs: list[_TaggerInput]) -> np.ndarray:
            return self._find_spans(_load_token_encoder(*encoder_arguments), inputs)

        parameters = b"".join(self.tensors[name].numpy().tobytes() for name in sorted(self.tensors))
        version = hash_bytes(parameters + (INT8.encode() if precision == INT8 else b""))
        return SpanTagger(version, tokenize_text, find_spans)

    def _find_spans(
        self, encoder: "featurestore.TokenEncoder", inputs: list[_TaggerInput]
    ) -> np.ndarray:
        spans = np.zeros((len(inputs), _MAX_PLACE_COUNT, 2), np.float32)
        batch_states = encoder.compute_states([item.tokens for item in inputs])
        for row, (item, states) in enumerate(zip(inputs, batch_states, strict=True)):
            with torch.no_grad():
                tags = self._network(states[None])[0].argmax(dim=0).tolist()
            text_spans = _decode_tags(item.text, tags, item.tokens.offsets)
            for index, span in enumerate(text_spans[:_MAX_PLACE_COUNT]):
                spans[row, index] = span
        return spans.reshape(len(inputs), -1)

    @cached_property
    def _network(self) -> nn.Module:
        with torch.device("meta"):
            network = _TaggerNetwork(self.tensors["narrow.weight"].shape[1])
        network.load_state_dict(self.tensors, assign=True)
        return network.eval()


def format_place_names(text: str, spans: np.ndarray) -> str:
    """Join the distinct names at `spans`, which is the tagger's output for the raw `text`."""
    if not spans[1] > 0:  # No span, or NaN for a post without a text.
        return ""
    cleaned_text = clean_text(text)
    names = (
        cleaned_text[int(start) : int(end)].lstrip(".,:- ")
        for start, end in spans.reshape(-1, 2)
        if end > 0
    )
    distinct_names = {name.casefold(): name.replace(SEPARATOR, " ") for name in names}
    return SEPARATOR.join(distinct_names.values())


class _TaggerNetwork(nn.Module):
    def __init__(self, input_dim: int) -> None:
        super().__init__()
        # These attribute names are the tensors' names in saved models.
        self.dropout = nn.Dropout(0.3)
        self.narrow = nn.Linear(input_dim, _HIDDEN_DIM)
        self.around = nn.Conv1d(_HIDDEN_DIM, _HIDDEN_DIM, 5, padding="same")
        self.tag = nn.Conv1d(_HIDDEN_DIM, 3, 3, padding="same")

    def forward(self, states: Tensor) -> Tensor:
        """Map states of shape [texts, tokens, dim] to logits of shape [texts, tags, tokens]."""
        hidden = self.narrow(self.dropout(states.float())).relu()
        return self.tag(self.around(hidden.mT).relu())


@lru_cache(maxsize=1)
def _load_token_encoder(
    backbone: str, weights: str | Path | None, device: str | None, precision: str | None
) -> "featurestore.TokenEncoder":
    return featurestore.TokenEncoder(backbone, _LAYER_COUNT, weights, device, precision)


def _create_batches(
    encoder: "featurestore.TokenEncoder", texts: list[str], places: list[list[str]]
) -> list[tuple[Tensor, Tensor]]:
    """Return padded token states and their tags, in batches of texts of similar length."""
    texts = [_split_hashtags(clean_text(text)) for text in texts]
    tokenized_texts = [encoder.tokenize(text) for text in texts]
    order = np.argsort([len(tokens) for tokens in tokenized_texts], kind="stable")
    batches = []
    with create_progress_bar("encoding tokens", len(texts), "texts") as bar:
        for rows in np.split(order, range(_BATCH_SIZE, len(order), _BATCH_SIZE)):
            states = encoder.compute_states([tokenized_texts[row] for row in rows])
            tags = [
                _encode_tags(texts[row], places[row], tokenized_texts[row].offsets) for row in rows
            ]
            padded_states = pad_sequence(states, batch_first=True)
            padded_tags = pad_sequence(tags, batch_first=True, padding_value=_PADDING_TAG)
            batches.append((padded_states, padded_tags))
            bar.update(len(rows))
    return batches


def _split_hashtags(text: str) -> str:
    """Replace `#` and `_` with spaces, which leaves every offset unchanged."""
    return re.sub("[#_]", " ", text)


def _encode_tags(text: str, places: list[str], offsets: list[tuple[int, int]]) -> Tensor:
    """Return each token's tag, from the occurrences of `places` in `text`."""
    character_tags = np.full(len(text), _OUTSIDE_TAG)
    for place in sorted(filter(None, map(_split_hashtags, places)), key=len):
        flags = re.IGNORECASE if len(place) > _MAX_CASE_SENSITIVE_LENGTH else 0
        for match in re.finditer(re.escape(place), text, flags):
            character_tags[match.start() : match.end()] = _INSIDE_TAG
            character_tags[match.start()] = _BEGIN_TAG
    tags_by_token = (character_tags[start:end] for start, end in offsets)
    return torch.tensor(
        [_BEGIN_TAG if _BEGIN_TAG in tags else tags.max(initial=0) for tags in tags_by_token]
    )


def _decode_tags(text: str, tags: list[int], offsets: list[tuple[int, int]]) -> list[list[int]]:
    """Return the start and end of each tagged name that has at least two letters."""
    spans: list[list[int]] = []
    for tag, previous_tag, (start, end) in zip(tags, [_OUTSIDE_TAG, *tags], offsets, strict=False):
        token = text[start:end].lstrip(" #_")
        if tag == _OUTSIDE_TAG or not token:
            continue
        start, end = _expand_to_word(text, end - len(token), end)
        is_continuation = tag == _INSIDE_TAG and previous_tag != _OUTSIDE_TAG
        if spans and (start < spans[-1][1] or is_continuation):
            spans[-1][1] = max(end, spans[-1][1])
        else:
            spans.append([start, end])
    return [span for span in spans if sum(map(str.isalpha, text[slice(*span)])) > 1]


def _expand_to_word(text: str, start: int, end: int) -> tuple[int, int]:
    """Expand a token's span to its word. In a hashtag, only a change of case separates words."""
    word = text[:start].rpartition(" ")[2] + text[start:].partition(" ")[0]
    if word.startswith("#") and (word.islower() or word.isupper()):
        return start, end
    continues_word = str.isupper if word.isupper() else str.islower
    while start and continues_word(text[start]) and text[start - 1].isalpha():
        start -= 1
    while continues_word(text[end : end + 1]):
        end += 1
    return start, end
