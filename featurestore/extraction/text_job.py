"""Embedding raw texts. Workers clean and tokenize, and this process runs the models."""

from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from featurestore.extraction.jobs import ChunkSettings, map_chunks
from featurestore.extraction.model_runner import EmbeddedBatch, InputKey, ModelRunner
from featurestore.posts.cleaning import clean_text

# Texts are deduplicated and sorted by length within a window, so that memory stays bounded.
_CHUNK_SIZE = 1024
_CHUNKS_PER_WINDOW = 16
# One thread, because cleaning holds the GIL and tokenizers have their own threads.
_TEXT_CHUNKS = ChunkSettings(
    _CHUNK_SIZE, _CHUNK_SIZE, max_threads=1, prefetch_count=_CHUNKS_PER_WINDOW
)


class TextItem(NamedTuple):
    """A distinct raw text, and the names of the `groups` that lack its embedding."""

    key: InputKey
    text: str
    groups: tuple[str, ...]


class PreparedTexts(NamedTuple):
    """One backbone's part of a chunk, with an entry in each list for each text that it lacks."""

    indices: list[int]
    cleaned_texts: list[str]
    inputs: list[Any]


@dataclass(frozen=True)
class _TextLoader:
    cleanings: dict[str, str]
    tokenizers: dict[str, Callable[[list[str]], list[Any]]]

    def __call__(self, items: Sequence[TextItem]) -> dict[str, PreparedTexts]:
        cleaned_by_cleaning = {
            cleaning: [clean_text(item.text, cleaning) for item in items]
            for cleaning in set(self.cleanings.values())
        }
        prepared = {}
        for name, tokenize in self.tokenizers.items():
            indices = [index for index, item in enumerate(items) if name in item.groups]
            texts = [cleaned_by_cleaning[self.cleanings[name]][index] for index in indices]
            prepared[name] = PreparedTexts(indices, texts, tokenize(texts) if texts else [])
        return prepared


def embed_texts(runners: list[ModelRunner], items: Sequence[TextItem]) -> Iterator[EmbeddedBatch]:
    """Yield the items' embeddings. Within a window, equal cleaned texts are embedded once."""
    windows = {runner: _Window(runner) for runner in runners}
    with closing(load_texts(runners, items)) as chunks:
        for chunk_index, chunk in enumerate(chunks):
            chunk_items = items[chunk_index * _CHUNK_SIZE : (chunk_index + 1) * _CHUNK_SIZE]
            for runner, window in windows.items():
                window.add(chunk_items, chunk[runner.name])
                if (chunk_index + 1) % _CHUNKS_PER_WINDOW == 0:
                    yield from window.submit()
    for runner, window in windows.items():
        yield from window.submit()
        yield from runner.flush()


def load_texts(
    runners: list[ModelRunner], items: Sequence[TextItem]
) -> Generator[dict[str, PreparedTexts], None, None]:
    """Yield each chunk's prepared texts by backbone. Backbones with one cleaning share it."""
    loader = _TextLoader(
        {runner.name: runner.info.identity.cleaning for runner in runners},
        {runner.name: runner.encoder.get_batch_preparer() for runner in runners},
    )
    return map_chunks(loader, items, runners, _TEXT_CHUNKS)


class _Window:
    """One backbone's distinct inputs that have not been submitted yet."""

    def __init__(self, runner: ModelRunner) -> None:
        self._runner = runner
        self._keys_by_text: dict[str, list[InputKey]] = {}
        self._inputs: list[Any] = []

    def add(self, items: Sequence[TextItem], prepared: PreparedTexts) -> None:
        for index, text, model_input in zip(*prepared, strict=True):
            keys = self._keys_by_text.setdefault(text, [])
            if not keys:
                self._inputs.append(model_input)
            keys.append(items[index].key)

    def submit(self) -> Iterator[EmbeddedBatch]:
        keys = list(self._keys_by_text.values())
        inputs = self._inputs
        self._keys_by_text = {}
        self._inputs = []
        for indices in split_by_length(inputs, self._runner.batch_size):
            batch_keys = [keys[index] for index in indices]
            yield from self._runner.submit(batch_keys, [inputs[index] for index in indices])


def split_by_length(inputs: list[Any], token_budget: int) -> Iterator[list[int]]:
    """Yield batches of indices, longest first, each of about `token_budget` padded tokens."""
    lengths = np.fromiter(map(len, inputs), int)
    order = np.argsort(-lengths, kind="stable").tolist()
    start = 0
    while start < len(order):
        batch_size = max(1, token_budget // max(int(lengths[order[start]]), 1))
        yield order[start : start + batch_size]
        start += batch_size
