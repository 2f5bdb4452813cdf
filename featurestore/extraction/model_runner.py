"""Running one model on batches: lazy loading, precision checks and out-of-memory recovery."""

import socket
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import compress
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from featurestore.backbones.spec import Encoder
from featurestore.extraction.hardware import Hardware
from featurestore.extraction.plan import PlannedGroup
from featurestore.store.format import GroupInfo
from featurestore.utils.errors import BackboneError, DeviceError
from featurestore.utils.log import logger

if TYPE_CHECKING:
    from featurestore.utils.device import Runtime

# A CPU is fastest while a batch fits its caches. Texts are counted in tokens.
_CPU_BATCH_SIZES = {"image": 8, "text": 768}
_GPU_BATCH_SIZES = {"image": 128, "text": 16384}
_MAX_PENDING_BATCHES = 2
_CHECKED_INPUT_COUNT = 8
# Stricter than the documented 0.999, because only a few inputs are compared.
_MIN_COSINE = 0.9997


class InputKey(NamedTuple):
    """An input's content hash, and a post that has it, whose removal erases the checkpoint."""

    hash: str
    tweet_id: str


@dataclass(frozen=True)
class EmbeddedBatch:
    """One batch's result.

    Attributes:
        group: The name of the group that the embeddings belong to.
        keys: The inputs that have an embedding.
        arrays: "vectors" and any extras, such as "truncated", with a row for each of `keys`.
        input_count: The number of distinct model inputs behind `keys`.
        non_finite_keys: The inputs for which the model returned NaN or infinity.
        runtime: The device, precision and image decoder.
        weights: The origin of the weights.
    """

    group: str
    keys: list[InputKey]
    arrays: dict[str, np.ndarray]
    input_count: int
    non_finite_keys: list[InputKey]
    runtime: str
    weights: str


@dataclass(frozen=True)
class _PendingBatch:
    keys: list[list[InputKey]]
    inputs: list[Any]
    outputs: list[Mapping[str, ArrayLike]]
    runtime: "Runtime"


class ModelRunner(ABC):
    """Computes one group's batches, in this process or in a Ray actor.

    Attributes:
        prefers_threads: Whether the model's `prepare` may not work in a worker process.
        notice: A message to log when a store first gets this group.
    """

    prefers_threads = False
    notice = ""

    def __init__(self, info: GroupInfo, hardware: Hardware) -> None:
        self.info = info
        self.name = info.name
        self.modality = info.modality
        self.hardware = hardware
        self._encoder: Encoder | None = None
        self._fp32_runtime: Runtime | None = None
        self._max_input_count = 2**31
        self._pending: deque[_PendingBatch] = deque()

    @property
    def runtime(self) -> "Runtime":
        return self._fp32_runtime or self.hardware.runtime

    @property
    def encoder(self) -> Encoder:
        """The model, which is loaded on first use."""
        import torch

        if self._encoder is None:
            try:
                self._encoder = self._create_encoder(self.runtime)
            except torch.OutOfMemoryError:
                raise self._create_memory_error() from None
        return self._encoder

    @property
    def batch_size(self) -> int:
        is_cpu = self.runtime.device.type == "cpu"
        return (_CPU_BATCH_SIZES if is_cpu else _GPU_BATCH_SIZES)[self.modality]

    def unload(self) -> None:
        self._encoder = None

    def submit(self, keys: list[list[InputKey]], inputs: list[Any]) -> Iterator[EmbeddedBatch]:
        """Start a batch, and yield the batches that are due. CUDA runs a few batches behind.

        Args:
            keys: For each input, the keys that receive its embedding.
            inputs: Results of the encoder's `prepare`.
        """
        batch = self._start_batch(keys, inputs)
        self._check_precision(batch)
        self._pending.append(batch)
        yield from self.flush(_MAX_PENDING_BATCHES if self.runtime.device.type == "cuda" else 0)

    def flush(self, remaining_count: int = 0) -> Iterator[EmbeddedBatch]:
        """Wait for the submitted batches, except the last `remaining_count`, and yield them."""
        while len(self._pending) > remaining_count:
            yield self._finish_batch(self._pending.popleft())

    def _finish_batch(self, batch: _PendingBatch) -> EmbeddedBatch:
        arrays = _concatenate_outputs(batch.outputs)
        if _is_half_precision(self.runtime) and not np.isfinite(arrays["vectors"]).all():
            self._switch_to_fp32("overflows")
        if batch.runtime != self.runtime:
            arrays = _concatenate_outputs(self._start_batch(batch.keys, batch.inputs).outputs)
        is_finite = np.isfinite(arrays["vectors"]).all(axis=1)
        all_keys = [key for keys in batch.keys for key in keys]
        input_indices = np.repeat(np.arange(len(batch.keys)), list(map(len, batch.keys)))
        has_result = is_finite[input_indices]
        architecture = self.encoder.architecture
        return EmbeddedBatch(
            self.name,
            list(compress(all_keys, has_result.tolist())),
            {name: array[input_indices[has_result]] for name, array in arrays.items()},
            input_count=int(is_finite.sum()),
            non_finite_keys=list(compress(all_keys, (~has_result).tolist())),
            runtime=f"{self.runtime}{', Pillow' if self.modality == 'image' else ''}",
            weights=self.info.weights + (f" ({architecture})" if architecture else ""),
        )

    @abstractmethod
    def _create_encoder(self, runtime: "Runtime") -> Encoder: ...

    def _check_precision(self, batch: _PendingBatch) -> None:  # noqa: B027
        """Validate a batch that has just started. Only a backbone has a reference to compare."""

    def _switch_to_fp32(self, reason: str) -> None:
        logger.warning(f"{self.name} runs in fp32, because {self.runtime.precision} {reason}.")
        self._fp32_runtime = replace(self.runtime, precision="fp32")
        self.unload()

    def _create_memory_error(self) -> DeviceError:
        return DeviceError(
            f"{self.name} does not fit in the GPU's free memory. Stop other jobs on the GPU, "
            'extract fewer backbones at a time, or pass `device="cpu"`.'
        )

    def _start_batch(self, keys: list[list[InputKey]], inputs: list[Any]) -> _PendingBatch:
        """Start the model on `inputs`, in smaller slices if the GPU runs out of memory."""
        import torch

        outputs = []
        start = 0
        while start < len(inputs):
            fits = len(inputs) <= self._max_input_count
            batch = inputs if fits else inputs[start : start + self._max_input_count]
            try:
                outputs.append(self.encoder.forward(batch))
                start += len(batch)
            except torch.OutOfMemoryError:
                if len(batch) == 1:
                    raise self._create_memory_error() from None
                self._max_input_count = len(batch) // 2
                logger.warning(
                    f"Out of memory: {self.name} continues in batches of {len(batch) // 2}."
                )
        return _PendingBatch(keys, inputs, outputs, self.runtime)


class BackboneRunner(ModelRunner):
    """Runs a backbone, and checks its half-precision embeddings against fp32."""

    def __init__(self, group: PlannedGroup, hardware: Hardware) -> None:
        super().__init__(group.info, hardware)
        self.group = group
        self.prefers_threads = group.backbone.user_defined
        self.notice = group.backbone.notice
        self._is_precision_checked = False

    @property
    def runtime(self) -> "Runtime":
        from featurestore.utils.device import create_int8_runtime

        return create_int8_runtime() if self.group.backbone.int8 else super().runtime

    def find_local_weights(self) -> None:
        """Locate the weights on this machine, if another machine planned the job."""
        weights = self.group.backbone.weights.find(self.group.user_weights_path)
        if weights.sha256 != self.info.identity.weights_sha256:
            raise BackboneError(
                f"{socket.gethostname()} has different weights for {self.name}, in "
                f"{weights.path}. Copy the same file to every machine."
            )
        self.group = replace(self.group, weights_path=weights.path)

    def load_reference(self) -> Encoder:
        """Load the model in fp32 on the CPU, which is exact and uses no GPU memory."""
        from featurestore.utils.device import choose_runtime

        return self._create_encoder(choose_runtime("cpu", "fp32"))

    def _create_encoder(self, runtime: "Runtime") -> Encoder:
        return self.group.backbone.load(self.group.weights_path, runtime)

    def _check_precision(self, batch: _PendingBatch) -> None:
        """Switch to fp32 if half precision changes this model's embeddings."""
        is_tested = self.group.backbone.precision_checked and not self.group.user_weights_path
        is_trusted = is_tested and self.runtime.device.type == "cpu"
        if self._is_precision_checked or is_trusted or not _is_half_precision(self.runtime):
            return
        actual = _concatenate_outputs(batch.outputs)["vectors"]
        # A row of zeros is an image without a face, which has nothing to compare.
        indices = np.flatnonzero(actual.any(axis=1))[:_CHECKED_INPUT_COUNT]
        if not len(indices):
            return
        self._is_precision_checked = True
        expected = self.load_reference().embed([batch.inputs[index] for index in indices])
        if get_min_cosine(actual[indices], expected["vectors"]) < _MIN_COSINE:
            self._switch_to_fp32("changes its embeddings")


def _is_half_precision(runtime: "Runtime") -> bool:
    return runtime.precision in ("fp16", "bf16")


def _concatenate_outputs(outputs: list[Mapping[str, ArrayLike]]) -> dict[str, np.ndarray]:
    return {
        name: np.concatenate([np.asarray(output[name]) for output in outputs])
        for name in outputs[0]
    }


def get_min_cosine(actual: np.ndarray, expected: np.ndarray) -> float:
    """Return the lowest cosine of paired rows. Two zero rows give 1, and a non-finite row 0."""
    with np.errstate(all="ignore"):
        norms = np.linalg.norm(actual, axis=1) * np.linalg.norm(expected, axis=1)
        cosines = np.nan_to_num((actual * expected).sum(axis=1) / norms, posinf=0, neginf=0)
    return float(np.where(actual.any(axis=1) | expected.any(axis=1), cosines, 1).min())
