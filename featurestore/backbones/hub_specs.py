"""Backbones for the names `hf:NAME`, `timm:NAME`, `open_clip_image:NAME` and `open_clip_text:NAME`.

The `preprocessing` and `pooling` strings are stored in each group's identity. Never reword them.
"""

from collections.abc import Collection
from dataclasses import replace
from pathlib import Path
from typing import Literal

from featurestore.backbones.library_weights import (
    OpenClipWeights,
    RepositoryWeights,
    SentenceTransformerWeights,
    TimmWeights,
    add_default_timm_tag,
)
from featurestore.backbones.names import (
    SENTENCE_TRANSFORMERS_VARIANT,
    TRANSFORMERS_PREPROCESSING,
    TRANSFORMERS_VARIANT,
)
from featurestore.backbones.spec import Backbone, create_lazy_loader

HUB_PREFIXES = ("hf", "timm", "open_clip_image", "open_clip_text")
_UNKNOWN_LICENSE = "see its model card"


def create_hub_backbone(name: str, revision: str | None = None) -> Backbone:
    """Return the backbone for `name`, which is one of `HUB_PREFIXES`, a colon and a model."""
    prefix, _, model_name = name.partition(":")
    if prefix == "hf":
        return _create_transformers_backbone(name, model_name, revision)
    if prefix == "timm":
        return _create_timm_backbone(name, add_default_timm_tag(model_name), revision)
    return _create_open_clip_backbone(
        name, model_name, "image" if prefix == "open_clip_image" else "text"
    )


def select_library(
    backbone: Backbone, local_path: Path | None, variants: Collection[str]
) -> Backbone:
    """Return the sentence-transformers form of an `hf:` backbone that has a `modules.json`.

    Args:
        backbone: Any backbone. It is returned unchanged if that library does not apply.
        local_path: The user's copy of the weights. Without it, the repository is downloaded.
        variants: The variants in the group's name. One that names a library selects it.
    """
    if not isinstance(backbone.weights, RepositoryWeights) or TRANSFORMERS_VARIANT in variants:
        return backbone
    weights = SentenceTransformerWeights(backbone.weights)
    if SENTENCE_TRANSFORMERS_VARIANT not in variants:
        modules_path, _ = weights.locate_modules(local_path)
        if not modules_path.is_file():
            return backbone
    return replace(
        backbone,
        weights=weights,
        preprocessing="the repository's tokenizer, length and default prompt",
        pooling="the repository's sentence-transformers modules",
        load=create_lazy_loader("sentence_encoder"),
    )


def _create_transformers_backbone(name: str, repo: str, revision: str | None) -> Backbone:
    return Backbone(
        name=name,
        title=repo,
        modality="text",
        weights=RepositoryWeights(repo, revision),
        preprocessing=TRANSFORMERS_PREPROCESSING,
        pooling="last layer, pooled as the repository says, or else mean over tokens",
        license=_UNKNOWN_LICENSE,
        load=create_lazy_loader("hub_text", "load_repository_encoder"),
    )


def _create_timm_backbone(name: str, model_name: str, revision: str | None) -> Backbone:
    return Backbone(
        name=name,
        title=model_name,
        modality="image",
        weights=TimmWeights(model_name, revision),
        preprocessing=f"timm's for {model_name}",
        pooling="timm's",
        license=_UNKNOWN_LICENSE,
        load=create_lazy_loader("hub_vision", "load_timm_encoder", model_name=model_name),
    )


def _create_open_clip_backbone(
    name: str, model_name: str, modality: Literal["image", "text"]
) -> Backbone:
    architecture, _, tag = model_name.partition("/")
    return Backbone(
        name=name,
        title=model_name,
        modality=modality,
        weights=OpenClipWeights(architecture, tag),
        preprocessing=f"open_clip's for {model_name}",
        pooling="projected",
        license=_UNKNOWN_LICENSE,
        load=create_lazy_loader(
            "hub_vision", f"load_open_clip_{modality}_encoder", architecture=architecture, tag=tag
        ),
    )
