"""The specification of a backbone, and the identity of its embeddings.

This module does not import torch: a model is loaded only when a row needs it.
"""

from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, replace
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from featurestore.backbones.weights import Weights
from featurestore.utils.arguments import validate_types
from featurestore.utils.errors import BackboneError

if TYPE_CHECKING:
    from featurestore.utils.device import Runtime

INT8_BACKBONES = ("clip_image", "mpnet")
"""The backbones for which benchmarks/int8.py measures the effect of int8 on predictions."""


@dataclass(frozen=True)
class Identity:
    """The settings that determine a group's embeddings. Groups with equal identities can be mixed.

    Attributes:
        modality: "image" or "text".
        weights_sha256: Hash of the weights files.
        preprocessing: Description of the resizing or the tokenization.
        pooling: Description of how the model's states become one embedding.
        cleaning: The text cleaning, or "" for an image backbone.
        configuration: Hash of a hub model's settings and tokenizer. Stores of format 1 have an
            empty one, which matches any value.
    """

    modality: str
    weights_sha256: str
    preprocessing: str
    pooling: str
    cleaning: str
    configuration: str = ""

    def differences(self, other: "Identity") -> list[str]:
        """List the fields in which two identities differ.

        Args:
            other: The identity to compare with.

        Returns:
            The names of the fields, in their order of declaration.
        """
        values = asdict(self)
        if not (self.configuration and other.configuration):
            del values["configuration"]
        return [name for name, value in values.items() if value != getattr(other, name)]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Identity) and not self.differences(other)

    def __hash__(self) -> int:
        return hash(self.weights_sha256)


Identity.__init__ = validate_types(Identity.__init__)  # type: ignore[method-assign]


class InputBatch(list):
    """Prepared inputs that several backbones read, so that they are copied to the GPU once."""

    tensor: Any = None
    """The stacked inputs on the device, once a backbone has copied them there."""


@dataclass(frozen=True)
class Encoder:
    """A loaded model.

    Attributes:
        prepare: Converts one RGB image or one cleaned text to the model's input. It runs in a
            worker thread or process, so it must not reference the model or use the GPU. Texts are
            batched by the `len` of its result.
        forward: Takes a list of prepared inputs, and returns `vectors` and any other arrays with a
            value per input. A GPU may still be computing them: `np.asarray` waits for it.
        architecture: Recorded with the weights, if a backbone accepts more than one.
        prepare_batch: A faster equivalent of `prepare` for a list of texts.
    """

    prepare: Callable[[Any], Any]
    forward: Callable[[list[Any]], Mapping[str, ArrayLike]]
    architecture: str = ""
    prepare_batch: Callable[[list[str]], list[Any]] | None = None

    def get_batch_preparer(self) -> Callable[[list[str]], list[Any]]:
        """Return a function that prepares a list of texts, and does not reference the model."""
        prepare = self.prepare
        return self.prepare_batch or (lambda texts: [prepare(text) for text in texts])

    def embed(self, inputs: list[Any]) -> dict[str, np.ndarray]:
        """Run `forward` on prepared inputs, and wait for its arrays."""
        return {name: np.asarray(array) for name, array in self.forward(inputs).items()}


@dataclass(frozen=True)
class Backbone:
    """A registry entry.

    `preprocessing` and `pooling` are part of a group's `Identity`. If either string is reworded,
    every existing store rejects further rows for that group.

    Attributes:
        name: The name that `extract` accepts.
        title: The name in tables and figures.
        modality: "image" or "text".
        weights: Where the weights come from.
        preprocessing: Description of the resizing or the tokenization.
        pooling: Description of how the model's states become one embedding.
        license: The license of the weights.
        load: Builds the encoder from the path of the weights and a runtime.
        precision_checked: Whether tests compare its bf16 output with fp32. If not, a run on a GPU
            compares one batch.
        languages: ISO 639 codes of the languages on which a multilingual model was trained.
        notice: A message that is logged when the backbone runs.
        hint: How to supply weights that cannot be downloaded. A format string with `{name}`.
        int8: Whether the linear layers run in int8.
        user_defined: Whether `prepare` is a user's function, which may use the GPU or keep state.
    """

    name: str
    title: str
    modality: Literal["image", "text"]
    weights: Weights
    preprocessing: str
    pooling: str
    license: str
    load: Callable[[Path, "Runtime"], Encoder]
    precision_checked: bool = False
    languages: tuple[str, ...] = ()
    notice: str = ""
    hint: str = "Pass a local copy with `weights={{{name!r}: FILE}}`."
    int8: bool = False
    user_defined: bool = False

    def to_int8(self) -> "Backbone":
        """Return the variant `NAME@int8`.

        It has another identity, because its cosine similarity to fp32 is below 0.999.

        Raises:
            BackboneError: The backbone is not in `INT8_BACKBONES`.
        """
        if self.name not in INT8_BACKBONES:
            raise BackboneError(
                f"Only {' and '.join(INT8_BACKBONES)} run in int8, not {self.name!r}. "
                "Remove @int8 from its name."
            )
        return replace(self, pooling=f"{self.pooling}; linear layers in int8", int8=True)


def create_lazy_loader(
    module_name: str, function_name: str = "load_encoder", **options: Any
) -> Callable[[Path, "Runtime"], Encoder]:
    """Return a loader that imports its module in `models`, and thus torch, only when called."""

    def load_encoder(path: Path, runtime: "Runtime") -> Encoder:
        module = import_module(f"featurestore.backbones.models.{module_name}")
        return getattr(module, function_name)(path, runtime, **options)

    return load_encoder
