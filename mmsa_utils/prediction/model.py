"""A trained model: named heads in one safetensors file, which holds tensors and JSON, no code."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from featurestore import ArgumentError, BackboneError, Identity, get_backbone_name, identity_of
from featurestore.posts.display import render_table_html
from featurestore.posts.duplicates import match_duplicates
from featurestore.utils.arguments import validate_types
from featurestore.utils.log import logger
from featurestore.utils.paths import to_path
from mmsa_utils.fusion.blend import FUSED
from mmsa_utils.prediction.heads import AdaptedHead, CaptionHead, Head, NetworkHead, Tensors
from mmsa_utils.prediction.model_file import (
    create_corruption_error,
    read_model_file,
    write_model_file,
)
from mmsa_utils.prediction.places import PlacesHead

DEFAULT_MODEL_PATH = Path(__file__).with_name("default.safetensors")
MAIN_HEAD = "prediction"
PLACES_HEAD = "places"
TOPIC_HEADS = ("text_relevance", "image_relevance", "text_type", "image_type")
HEAD_NAMES = (MAIN_HEAD, *TOPIC_HEADS, "category", "needs", "urgency", PLACES_HEAD)
_HEAD_CLASS_BY_KIND = {
    "network": NetworkHead,
    "captions": CaptionHead,
    "places": PlacesHead,
    "adapted": AdaptedHead,
}
# Trained parameters stay far below this. One with a corrupt exponent does not.
_MAX_PARAMETER_MAGNITUDE = 1e9


@dataclass(repr=False)
class Model:
    """Named heads that `predict` runs. `train` and `Model.load` return one.

    Printing a model shows the model card of each head.

    Attributes:
        heads: The heads by name. The main head, "prediction", gives the column of that name.
    """

    heads: dict[str, Head]

    def __repr__(self) -> str:
        cards = {
            name: {"classes": head.classes, "backbones": list(head.backbones), **head.card}
            for name, head in self.heads.items()
        }
        content = cards[MAIN_HEAD] if list(cards) == [MAIN_HEAD] else cards
        return json.dumps(content, indent=2, ensure_ascii=False)

    def _repr_html_(self) -> str:
        rows = [
            (name, ", ".join(head.classes), ", ".join(head.backbones))
            for name, head in self.heads.items()
        ]
        table = pd.DataFrame(rows, columns=["head", "classes", "backbones"])
        return render_table_html(self.summary if MAIN_HEAD in self.heads else "", table)

    @property
    def classes(self) -> list[str]:
        """The class names of the main head."""
        return self.head(MAIN_HEAD).classes

    @property
    def card(self) -> dict[str, Any]:
        """The model card of the main head: its sources, labels, recipe and scores."""
        return self.head(MAIN_HEAD).card

    @property
    def backbones(self) -> dict[str, Identity]:
        """The identity of each backbone whose embeddings a head reads, by name."""
        heads = (head for head in self.heads.values() if not isinstance(head, PlacesHead))
        return {name: identity for head in heads for name, identity in head.backbones.items()}

    @property
    def summary(self) -> str:
        """The training sources and measured accuracy, which `predict` writes as `model`."""
        card = self.card
        if card.get("summary"):
            return card["summary"]
        accuracy = "It has not been scored."
        if scores := card.get("scores"):
            accuracy = (
                f"It was right on {scores['accuracy']:.0%} of held-out posts from its own training "
                f"data, with a macro F1 of {scores['f1_macro']:.0%}. "
                f"The labels were by: {card['label_origin']}."
            )
        return f"A model trained on {', '.join(card['sources'])}. {accuracy}"

    @property
    def has_training_hashes(self) -> bool:
        """Whether the model records its training posts. Format 1 has only its sources' names."""
        return "seen" in self.head(MAIN_HEAD).tensors

    @validate_types
    def head(self, name: str) -> Head:
        """Return one head.

        Args:
            name: The head's name, such as "prediction" or "urgency".

        Returns:
            The head, with its `classes`, `backbones` and `card`.

        Raises:
            ArgumentError: The model has no such head.
        """
        if name not in self.heads:
            raise ArgumentError(
                f"The model has no head {name!r}. Choose from {', '.join(self.heads)}."
            )
        return self.heads[name]

    @validate_types
    def trained_on(self, posts: pd.DataFrame) -> np.ndarray:
        """Find the rows whose text or image duplicates a training post of the main head.

        Args:
            posts: Rows of a store. A format 1 model compares only the name of their `source`.

        Returns:
            A boolean for each row.
        """
        if not self.has_training_hashes:
            return np.array([Path(path).name in self.card["sources"] for path in posts["source"]])
        return match_duplicates(posts, self.head(MAIN_HEAD).tensors["seen"].numpy())

    @validate_types
    def check_weights(self, name: str, weights: Mapping[str, str | Path]) -> Identity:
        """Check that a backbone on this machine is the one that the model was trained with.

        Args:
            name: A backbone that a head reads.
            weights: Local weight files by backbone name.

        Returns:
            The backbone's identity in the model.

        Raises:
            ArgumentError: No head reads the backbone.
            BackboneError: Its weights are unavailable, or its identity differs.
        """
        identities = [
            head.backbones[name] for head in self.heads.values() if name in head.backbones
        ]
        if not identities:
            raise ArgumentError(
                f"The model reads no backbone {name!r}. Choose from {', '.join(self.backbones)}."
            )
        expected = identities[0]
        backbone_name = get_backbone_name(name, expected, weights.get(name))
        actual = identity_of(backbone_name, weights=weights.get(name), cleaning=expected.cleaning)
        check_identity(name, expected, actual)
        return expected

    @validate_types
    def with_head(self, name: str, head: Head) -> "Model":
        """Return a copy of the model with one head added or replaced.

        Args:
            name: The head's name.
            head: A head of another model.

        Returns:
            The new model. This one is unchanged.

        Raises:
            BackboneError: Another head reads a backbone of the same name with another identity.
        """
        other_heads = [other for key, other in self.heads.items() if key != name]
        for other in other_heads:
            for backbone in other.backbones.keys() & head.backbones.keys():
                check_identity(backbone, other.backbones[backbone], head.backbones[backbone])
        return Model(self.heads | {name: head})

    @validate_types
    def save(self, path: str | Path) -> None:
        """Write the model to one safetensors file.

        Args:
            path: The file to write.

        Raises:
            FileError: The file cannot be written.
            OutputConflictError: `path` holds a file that is not an unedited model.
        """
        headers = {name: _serialize_head(head) for name, head in self.heads.items()}
        tensors = {
            f"{head_name}/{tensor_name}": tensor.contiguous()
            for head_name, head in self.heads.items()
            for tensor_name, tensor in head.tensors.items()
        }
        write_model_file(to_path(path), {"heads": headers}, tensors)

    @classmethod
    def load(cls, path: "str | Path | Model | None" = None) -> "Model":
        """Read a model from its file.

        Args:
            path: The file, or None for the default model. A `Model` is returned unchanged.

        Returns:
            The model.

        Raises:
            ArgumentError: There is no such file.
            CorruptFileError: The file is corrupt, or is not a model.
            FormatVersionError: A later release wrote the file.
        """
        return path if isinstance(path, Model) else _read_model(path)


def check_identity(name: str, expected: Identity, actual: Identity) -> None:
    """Raise `BackboneError` unless the backbone `name` has the identity that a model expects."""
    if differences := expected.differences(actual):
        raise BackboneError(
            f"The model's {name} differs from this one in {', '.join(differences)}. "
            "Extract with the same weights and cleaning, or train a model on these embeddings."
        )


@validate_types
def _read_model(path: str | Path | None) -> Model:
    path = to_path(path or DEFAULT_MODEL_PATH)
    header, tensors = read_model_file(path)
    if header["version"] == 1:
        return _build_format_1_model(path, header, tensors)
    heads = {}
    for name, head_header in header["heads"].items():
        prefix = f"{name}/"
        head_tensors = {
            key.removeprefix(prefix): tensor
            for key, tensor in tensors.items()
            if key.startswith(prefix)
        }
        heads[name] = _deserialize_head(head_header, head_tensors)
    return Model(heads)


def _build_format_1_model(path: Path, header: dict[str, Any], tensors: Tensors) -> Model:
    """Build the single head of format 1. It has no checksum, so it is tested on one input."""
    header = {key: value for key, value in header.items() if key != "version" and value is not None}
    header["kind"] = "adapted" if "adaptation" in header else "network"
    try:
        head = _deserialize_head(header, tensors)
        model = Model({MAIN_HEAD: head})
        dims = zip(head.backbones, header["ensembles"][FUSED]["shape"]["dims"], strict=True)
        embeddings = {name: np.ones((1, dim), np.float32) for name, dim in dims}
        output_shape = head.predict(embeddings, 1)[FUSED].shape
        is_valid = output_shape == (1, len(head.classes)) and bool(model.summary)
    except Exception as error:  # A corrupt name or number can raise any exception.
        raise create_corruption_error(path) from error
    is_bounded = all((tensor.abs() < _MAX_PARAMETER_MAGNITUDE).all() for tensor in tensors.values())
    if not (is_valid and is_bounded):
        raise create_corruption_error(path)
    logger.warning(
        f"{path} has format 1, without a checksum. Model.load(FILE).save(FILE) adds one."
    )
    return model


def _serialize_head(head: Head) -> dict[str, Any]:
    kind_by_class = {head_class: kind for kind, head_class in _HEAD_CLASS_BY_KIND.items()}
    return {
        "kind": kind_by_class[type(head)],
        "classes": head.classes,
        "backbones": {name: asdict(identity) for name, identity in head.backbones.items()},
        "card": head.card,
        **head.metadata,
    }


def _deserialize_head(header: dict[str, Any], tensors: Tensors) -> Head:
    metadata = dict(header)
    head_class = _HEAD_CLASS_BY_KIND[metadata.pop("kind")]
    backbones = {name: Identity(**fields) for name, fields in metadata.pop("backbones").items()}
    return head_class(metadata.pop("classes"), backbones, metadata.pop("card"), metadata, tensors)
