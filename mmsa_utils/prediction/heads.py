"""The heads that classify a post from its embeddings."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from scipy.special import log_softmax, softmax

from featurestore import Identity
from mmsa_utils.fusion.blend import FUSED, Blend
from mmsa_utils.fusion.dataset import FusionDataset
from mmsa_utils.fusion.ensemble import Ensemble
from mmsa_utils.fusion.network import FusionNetwork, NetworkShape
from mmsa_utils.fusion.prompts import LOGIT_SCALE, l2_normalize
from mmsa_utils.fusion.recipes import Recipe

Probabilities = dict[str, np.ndarray]
"""A [rows, classes] matrix for the views "fused", "text" and "image", NaN without an input."""
Embeddings = Mapping[str, np.ndarray]
"""A [rows, dim] matrix by backbone name, NaN where a row has no embedding."""
Tensors = dict[str, torch.Tensor]

_EPSILON = 1e-9


@dataclass(repr=False)
class Head:
    """A small model that predicts one target.

    Attributes:
        classes: The class names, in the order of the probabilities.
        backbones: The identity of each backbone that the head reads, by name.
        card: The model card: training data, labels and scores.
        metadata: The settings of this kind of head. Its keys are stored in the model's file.
        tensors: The parameters.
    """

    classes: list[str]
    backbones: dict[str, Identity]
    card: dict[str, Any]
    metadata: dict[str, Any]
    tensors: Tensors

    @property
    def is_multilabel(self) -> bool:
        """Whether a post can have more than one class."""
        return bool(self.metadata.get("several"))

    def get_backbone_names(self, view: str) -> list[str]:
        """Return the backbones of the modality `view`, or all backbones for the fused view."""
        return [
            name for name, identity in self.backbones.items() if view in (FUSED, identity.modality)
        ]

    def predict(self, embeddings: Embeddings, row_count: int) -> Probabilities:
        """Return the probabilities of each view. A backbone may be missing from `embeddings`."""
        missing = np.full((row_count, len(self.classes)), np.nan)
        probabilities = dict.fromkeys((FUSED, "text", "image"), missing)
        if self.backbones.keys() & embeddings.keys():
            probabilities |= self._predict_views(embeddings, row_count)
        modalities = {identity.modality for identity in self.backbones.values()}
        if len(modalities) == 1:
            probabilities[modalities.pop()] = probabilities[FUSED]
        for modality, other_modality in (("text", "image"), ("image", "text")):
            is_unimodal = np.isnan(probabilities[other_modality][:, :1])
            probabilities[FUSED] = np.where(
                is_unimodal, probabilities[modality], probabilities[FUSED]
            )
        return probabilities

    def _predict_views(self, embeddings: Embeddings, row_count: int) -> Probabilities:
        raise NotImplementedError


class NetworkHead(Head):
    """An ensemble for the fused view, and one for each modality that it cannot predict alone.

    A multilabel head has, for each of these views, one binary ensemble per class.
    """

    def add_ensembles(self, view: str, ensembles: list[Ensemble]) -> None:
        """Copy the settings and parameters of the trained `ensembles` of `view` into this head."""
        for ensemble_index, ensemble in enumerate(ensembles):
            key = f"{view}/{ensemble_index}"
            self.metadata.setdefault("ensembles", {})[key] = {
                "shape": asdict(ensemble.networks[0].shape),
                "recipe": asdict(ensemble.networks[0].recipe),
                "blends": {name: blend.to_lists() for name, blend in ensemble.blends[0].items()},
            }
            if view == FUSED and self.is_multilabel:
                # Above this probability, the weighted positive class beats the negative one.
                negative_weight, positive_weight = ensemble.class_weights[0].tolist()
                threshold = negative_weight / (negative_weight + positive_weight)
                self.metadata.setdefault("thresholds", []).append(threshold)
            for bag_index, network in enumerate(ensemble.networks):
                for name, tensor in network.state_dict().items():
                    self.tensors[f"{key}/{bag_index}/{name}"] = tensor.cpu()

    @cached_property
    def _ensembles_by_view(self) -> dict[str, list[Ensemble]]:
        ensembles: dict[str, list[Ensemble]] = {}
        for key, settings in self.metadata["ensembles"].items():
            view = key.partition("/")[0]
            ensembles.setdefault(view, []).append(_build_ensemble(key, settings, self.tensors))
        return ensembles

    def _predict_views(self, embeddings: Embeddings, row_count: int) -> Probabilities:
        probabilities: Probabilities = {}
        for view, ensembles in self._ensembles_by_view.items():
            dims = ensembles[0].networks[0].shape.dims
            matrices = [
                embeddings[name] if name in embeddings else np.full((row_count, dim), np.nan)
                for name, dim in zip(self.get_backbone_names(view), dims, strict=True)
            ]
            dataset = FusionDataset.from_arrays(matrices, None, torch.device("cpu"))
            rows = np.arange(row_count)
            outputs = [ensemble.predict(dataset, [rows])[0] for ensemble in ensembles]
            output = outputs[0]
            if self.is_multilabel:
                output = {
                    key: np.stack([binary[key][:, 1] for binary in outputs], 1) for key in output
                }
            output[FUSED][~dataset.present.any(dim=1).numpy()] = np.nan
            probabilities |= output if view == FUSED else {view: output[FUSED]}
        return probabilities


class AdaptedHead(NetworkHead):
    """The head of version 0.1.0's default model, which blends a network with linear probes.

    It is only loaded, never trained. `metadata["adaptation"]` holds "probes", a [classes, dim + 1]
    matrix by modality and backbone with the bias last, and "blends", by view with the fused last.
    """

    def _predict_views(self, embeddings: Embeddings, row_count: int) -> Probabilities:
        probabilities = super()._predict_views(embeddings, row_count)
        probes = self.metadata["adaptation"]["probes"]
        for view, blend in self.metadata["adaptation"]["blends"].items():
            input_views = [view, *probes] if view == FUSED else [view]
            log_probabilities = [np.log(probabilities[name] + _EPSILON) for name in input_views]
            for backbone, rows in probes.get(view, {}).items():
                probe = np.array(rows)
                matrix = embeddings.get(backbone, np.full((row_count, probe.shape[1] - 1), np.nan))
                logits = l2_normalize(matrix) @ probe[:, :-1].T + probe[:, -1]
                log_probabilities.append(log_softmax(logits, axis=1))
            probabilities[view] = Blend.from_lists(blend)(np.stack(log_probabilities, axis=1))
        return probabilities


class CaptionHead(Head):
    """Classifies images by their similarity to labeled captions, so it needs no labeled images."""

    def _predict_views(self, embeddings: Embeddings, row_count: int) -> Probabilities:
        [name] = self.backbones
        captions = l2_normalize(self.tensors["captions"].numpy())
        caption_weights = softmax(LOGIT_SCALE * l2_normalize(embeddings[name]) @ captions.T, axis=1)
        caption_classes = np.eye(len(self.classes))[self.tensors["codes"].numpy()]
        return {FUSED: caption_weights @ caption_classes}


def _build_ensemble(key: str, settings: dict[str, Any], tensors: Tensors) -> Ensemble:
    shape = NetworkShape(**settings["shape"])
    recipe = Recipe(**settings["recipe"])
    networks = [FusionNetwork(shape, recipe, 1, seed=0) for _ in range(recipe.bags)]
    for bag_index, network in enumerate(networks):
        network.load_state_dict(
            {name: tensors[f"{key}/{bag_index}/{name}"] for name in network.state_dict()}
        )
    blends = {name: Blend.from_lists(lists) for name, lists in settings["blends"].items()}
    return Ensemble(networks, [blends], [np.ones(shape.classes)])
