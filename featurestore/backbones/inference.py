"""Running a torch model on a batch, with asynchronous copies to and from the GPU."""

from collections.abc import Callable
from itertools import chain
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike

from featurestore.backbones.spec import InputBatch
from featurestore.backbones.tokenization import Tokens
from featurestore.utils.device import Runtime

OutputArrays = dict[str, ArrayLike]


class PendingArray:
    """A CUDA tensor that is being copied to the host. `np.asarray` waits for the copy."""

    def __init__(self, tensor: torch.Tensor) -> None:
        self._host_tensor = tensor.to("cpu", non_blocking=True)
        # A blocking event sleeps instead of spinning, which leaves the core to the decoders.
        self._copy_event = torch.cuda.Event(blocking=True)
        self._copy_event.record(torch.cuda.current_stream(tensor.device))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        self._copy_event.synchronize()
        return np.array(self._host_tensor.numpy(), dtype)  # A copy frees the pinned memory.


def run_forward(
    forward: Callable[..., torch.Tensor], runtime: Runtime, *inputs: torch.Tensor
) -> OutputArrays:
    """Start `forward` on the device. On CUDA this returns before the result is ready."""
    with torch.inference_mode(), runtime.autocast():
        embeddings = forward(*(tensor.to(runtime.device) for tensor in inputs)).float()
    return {"vectors": PendingArray(embeddings) if embeddings.is_cuda else embeddings.cpu().numpy()}


def stack_on_device(inputs: list[np.ndarray], device: torch.device) -> torch.Tensor:
    """Stack arrays of one shape into a tensor on `device`, without waiting for the copy."""
    if isinstance(inputs, InputBatch) and inputs.tensor is not None:
        return inputs.tensor.to(device)
    if device.type == "cuda":  # Only a copy from pinned memory overlaps the GPU's work.
        dtype = getattr(torch, inputs[0].dtype.name)
        pinned = torch.empty((len(inputs), *inputs[0].shape), dtype=dtype, pin_memory=True)
        np.stack(inputs, out=pinned.numpy())
        tensor = pinned.to(device, non_blocking=True)
    else:
        tensor = torch.from_numpy(np.stack(inputs)).to(device)
    if isinstance(inputs, InputBatch):
        inputs.tensor = tensor
    return tensor


def create_array_embedder(
    forward: Callable[[torch.Tensor], torch.Tensor], runtime: Runtime
) -> Callable[[list[np.ndarray]], OutputArrays]:
    """Return a function that stacks arrays of one shape, and runs `forward` on them."""
    return lambda batch: run_forward(forward, runtime, stack_on_device(batch, runtime.device))


def create_token_embedder(
    forward: Callable[[torch.Tensor, torch.Tensor], torch.Tensor],
    runtime: Runtime,
    pad_token_id: int,
) -> Callable[[list[Tokens]], OutputArrays]:
    """Return a function that pads texts to the batch's longest, and runs `forward(ids, mask)`."""

    def embed_tokens(batch: list[Tokens]) -> OutputArrays:
        lengths = np.array([len(tokens.ids) for tokens in batch])
        mask = np.arange(lengths.max()) < lengths[:, None]
        ids = np.full(mask.shape, pad_token_id, np.int64)
        ids[mask] = np.fromiter(chain.from_iterable(tokens.ids for tokens in batch), np.int64)
        device_ids, device_mask = stack_on_device([ids, mask.astype(np.int64)], runtime.device)
        outputs = run_forward(forward, runtime, device_ids, device_mask.bool())
        return {**outputs, "truncated": np.array([tokens.is_truncated for tokens in batch])}

    return embed_tokens
