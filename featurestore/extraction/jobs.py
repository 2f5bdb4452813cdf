"""Code that the image job and the text job share. A job opens no store, so Ray can run it."""

from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from featurestore.extraction.model_runner import ModelRunner
from featurestore.store.index import KeyIndex
from featurestore.utils.parallel import map_in_processes, prefetch_map

Job = Callable[[list[ModelRunner], Sequence[Any]], Iterator[Any]]
JobExecutor = Callable[[Job, list[ModelRunner], Sequence[Any]], Iterator[Any]]


def run_locally(job: Job, runners: list[ModelRunner], items: Sequence[Any]) -> Iterator[Any]:
    """Run `job` on this machine, and then free its models."""
    yield from job(runners, items)
    for runner in runners:
        runner.unload()


@dataclass(frozen=True)
class KnownInputs:
    """The content hashes whose results existed when the job began.

    Attributes:
        embedded: By group name, the inputs that have an embedding.
        with_phash: The images that have a perceptual hash.
    """

    embedded: Mapping[str, Sequence[KeyIndex]] = field(default_factory=dict)
    with_phash: Sequence[KeyIndex] = ()

    def select(self, names: list[str]) -> "KnownInputs":
        """Return a copy whose `embedded` has an entry for each of `names`, and no other."""
        return KnownInputs({name: self.embedded.get(name, ()) for name in names}, self.with_phash)

    def is_embedded(self, name: str, hashes: list[str] | np.ndarray) -> np.ndarray:
        """Return for each of `hashes` whether the group `name` has its embedding."""
        return _is_indexed(self.embedded.get(name, ()), hashes)

    def find_missing(self, hashes: list[str]) -> list[list[str] | None]:
        """Return for each image hash the groups that lack it, or None if it needs no decoding."""
        is_embedded = {name: self.is_embedded(name, hashes).tolist() for name in self.embedded}
        missing_groups: list[list[str] | None] = []
        for index, has_phash in enumerate(_is_indexed(self.with_phash, hashes).tolist()):
            names = [name for name, flags in is_embedded.items() if not flags[index]]
            missing_groups.append(None if has_phash and not names else names)
        return missing_groups


@dataclass(frozen=True)
class ChunkSettings:
    """How a job divides its items among worker processes or threads.

    Attributes:
        process_chunk_size: The number of items in one task of a worker process.
        thread_chunk_size: The same for a thread.
        max_threads: The maximum number of threads.
        prefetch_count: The number of chunks that one thread computes ahead. Processes compute two
            each, and together at least this many.
    """

    process_chunk_size: int
    thread_chunk_size: int
    max_threads: int
    prefetch_count: int


def map_chunks(
    function: Callable[[Sequence[Any]], Any],
    items: Sequence[Any],
    runners: list[ModelRunner],
    settings: ChunkSettings,
) -> Generator[Any, None, None]:
    """Yield `function(chunk)` for consecutive chunks of `items`, computed ahead of the consumer.

    Worker processes are used if the hardware of `runners` benefits from them. Threads are used
    otherwise, and as the fallback if the processes fail their check.
    """
    start = 0
    chunks = split_into_chunks(items, settings.process_chunk_size)
    if process_count := _get_process_count(runners, len(chunks)):
        prefetch_count = max(2 * process_count, settings.prefetch_count)
        with closing(map_in_processes(function, chunks, process_count, prefetch_count)) as results:
            for result in results:
                start += settings.process_chunk_size
                yield result
    chunks = split_into_chunks(items[start:], settings.thread_chunk_size)
    yield from prefetch_map(function, chunks, settings.prefetch_count, settings.max_threads)


def split_into_chunks(items: Sequence[Any], chunk_size: int) -> list[Sequence[Any]]:
    return [items[start : start + chunk_size] for start in range(0, len(items), chunk_size)]


def _get_process_count(runners: list[ModelRunner], chunk_count: int) -> int:
    if not runners:
        return 0
    prefers_threads = any(runner.prefers_threads for runner in runners)
    return runners[0].hardware.get_process_count(chunk_count, prefers_threads=prefers_threads)


def _is_indexed(indexes: Sequence[KeyIndex], hashes: list[str] | np.ndarray) -> np.ndarray:
    is_indexed = np.zeros(len(hashes), bool)
    for index in indexes:
        is_indexed |= index.find(hashes) >= 0
    return is_indexed
