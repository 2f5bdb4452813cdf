"""Registration of a user's functions as a backbone."""

import inspect
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, Literal

import numpy as np
import xxhash

from featurestore.backbones.registry import BUILT_IN_NAMES, REGISTRY
from featurestore.backbones.spec import Backbone, Encoder
from featurestore.backbones.weights import VersionedWeights, WeightsInfo
from featurestore.utils.arguments import validate_types
from featurestore.utils.errors import ArgumentError, BackboneError
from featurestore.utils.hashing import hash_bytes

_MAX_REFERENCE_DEPTH = 6


@dataclass(frozen=True)
class _FunctionWeights(VersionedWeights):
    """A version, and a hash of the models, arrays and floats that some functions reference."""

    functions: tuple[Any, ...] = field(compare=False)

    def find(self, local_path: Path | None = None) -> WeightsInfo:
        digest = xxhash.xxh3_64()
        for array in _iter_referenced_arrays(self.functions, _MAX_REFERENCE_DEPTH):
            digest.update(array)
        return replace(super().find(local_path), state=digest.hexdigest())


@validate_types
def register_backbone(
    name: str,
    modality: Literal["image", "text"],
    embed: Callable[[list[Any]], Any],
    *,
    version: str | float,
    prepare: Callable[[Any], Any] | None = None,
) -> None:
    """Make a function available to `extract` as a backbone, in this process.

    The backbone's identity is `name`, `version` and the source code of the functions. A store
    rejects other weights under the same `version`.

    Args:
        name: The backbone's name: letters, digits, "_", "." and "-".
        modality: "image" or "text".
        embed: Takes a list of PIL images or cleaned texts, and returns an array or tensor with one
            row per input.
        version: Any label. Change it whenever the weights change.
        prepare: Converts each input before it is passed to `embed`. It runs in worker threads.

    Raises:
        ArgumentError: `name` is invalid or built in, or `modality` is unknown.
    """
    validate_custom_backbone(name, modality)

    def embed_batch(batch: list[Any]) -> dict[str, np.ndarray]:
        import torch

        with torch.no_grad():
            return {"vectors": to_embedding_matrix(embed(batch), len(batch), name)}

    # The name is hashed too, because two models may have the same wrapper, or no readable source.
    source = name + "".join(_get_source(function) for function in (embed, prepare) if function)
    encoder = Encoder(prepare or _return_unchanged, embed_batch)
    REGISTRY[name] = Backbone(
        name=name,
        title=name,
        modality=modality,
        weights=_FunctionWeights(str(version), f"user's {version}", (embed, prepare)),
        preprocessing=f"user's code {hash_bytes(source.encode())[:12]}",
        pooling="user's",
        license="user's",
        load=lambda _path, _runtime: encoder,
        precision_checked=True,
        user_defined=True,
    )


def validate_custom_backbone(name: str, modality: str) -> None:
    """Raise `ArgumentError` unless `name` and `modality` are valid for a user's backbone."""
    if name in BUILT_IN_NAMES:
        raise ArgumentError(f"{name!r} is a built-in backbone. Choose another `name`.")
    if not re.fullmatch(r"\w[\w.-]*", name):
        raise ArgumentError(f"`name` must consist of letters, digits, _, . and -, got {name!r}.")
    if modality not in ("image", "text"):
        raise ArgumentError(f"`modality` must be 'image' or 'text', got {modality!r}.")


def to_embedding_matrix(embeddings: Any, row_count: int, backbone_name: str) -> np.ndarray:
    """Convert an array, tensor or nested list to a float32 matrix.

    Raises:
        BackboneError: The result does not have `row_count` rows and at least one column.
    """
    if hasattr(embeddings, "detach"):
        embeddings = embeddings.detach().float().cpu().numpy()
    matrix = np.asarray(embeddings, dtype=np.float32)
    if matrix.ndim != 2 or len(matrix) != row_count or not matrix.shape[1]:
        raise BackboneError(
            f"The embeddings of {backbone_name!r} have shape {matrix.shape}, expected a matrix "
            f"with {row_count} rows, one per input."
        )
    return matrix


def _get_source(function: Callable[..., Any]) -> str:
    try:
        return inspect.getsource(function)
    except (OSError, TypeError):  # A model object, or a function typed at a prompt.
        return ""


def _iter_referenced_arrays(value: Any, max_depth: int) -> Iterator[Any]:
    """Yield the tensors, float arrays and floats that `value` references, as contiguous arrays."""
    torch = sys.modules.get("torch")
    if torch and isinstance(value, torch.Tensor):
        with suppress(RuntimeError, ValueError, TypeError):  # A lazy, sparse or quantized tensor.
            yield value.detach().cpu().reshape(-1).contiguous().view(torch.uint8).numpy()
    elif isinstance(value, np.ndarray | float) and np.asarray(value).dtype.kind == "f":
        yield np.ascontiguousarray(value)
    elif max_depth:
        for reference in _list_references(value):
            yield from _iter_referenced_arrays(reference, max_depth - 1)


def _list_references(value: Any) -> list[Any]:
    """List the values inside a torch module, tuple or function. Other objects are opaque."""
    torch = sys.modules.get("torch")
    if torch and isinstance(value, torch.nn.Module):
        return [*value.parameters(), *value.buffers()]
    if isinstance(value, tuple):
        return list(value)
    if isinstance(value, partial):
        return [value.func, *value.args, *value.keywords.values()]
    if inspect.ismethod(value):
        return [value.__self__]
    if inspect.isfunction(value):
        with suppress(ValueError):  # The closure has a variable that is not assigned yet.
            variables = inspect.getclosurevars(value)
            return [*variables.nonlocals.values(), *variables.globals.values(), value.__defaults__]
    return []


def _return_unchanged(value: Any) -> Any:
    return value
