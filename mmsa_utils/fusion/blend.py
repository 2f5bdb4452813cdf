"""Combination of a network's output heads into one calibrated probability per class.

A view is the input that a prediction uses: `FUSED` for all modalities, or one modality. A component
is one estimate of a view's label: a head's output, or a text and an image head after pooling.
"""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize
from scipy.special import softmax

from mmsa_utils.fusion.dataset import MODALITY_COLUMNS, TARGET_COLUMN
from mmsa_utils.fusion.network import JOINT, HeadSpec
from mmsa_utils.labels.pooling import SENTIMENTS, pool_label_pair
from mmsa_utils.metrics import compute_confusion_matrix, compute_scores

FUSED = "fused"
# [text label, image label, pooled label] indicator of the pooling rule. A conflict is all zeros.
_POOLING_TENSOR = np.array(
    [
        [[pool_label_pair(text, image) == pooled for pooled in SENTIMENTS] for image in SENTIMENTS]
        for text in SENTIMENTS
    ]
)
# The L2 penalty toward the uniform blend, in units of validation rows.
_PRIOR_STRENGTH = 4.0
_BALANCE_EXPONENTS = (0, 0.125, 0.25, 0.375, 0.5)


@dataclass(frozen=True)
class Blend:
    """A weight per component and a bias per class. With one component, temperature scaling."""

    weights: np.ndarray
    bias: np.ndarray

    def __call__(self, components: np.ndarray) -> np.ndarray:
        """Map [rows, components, classes] log-probabilities to [rows, classes] probabilities."""
        return softmax(np.einsum("noc,o->nc", components, self.weights) + self.bias, axis=1)

    def to_lists(self) -> list[list[float]]:
        return [self.weights.tolist(), self.bias.tolist()]

    @classmethod
    def from_lists(cls, lists: list[list[float]]) -> "Blend":
        return cls(*map(np.array, lists))

    @classmethod
    def create_uniform(cls, components: np.ndarray) -> "Blend":
        _, component_count, class_count = components.shape
        return cls(np.full(component_count, 1 / component_count), np.zeros(class_count))

    @classmethod
    def fit(cls, components: np.ndarray, y_true: np.ndarray) -> "Blend":
        """Maximize the penalized likelihood on held-out rows. A negative `y_true` is ignored."""
        is_labeled = y_true >= 0
        components = components[is_labeled].astype(float)
        one_hot = np.eye(components.shape[2])[y_true[is_labeled]]
        uniform = cls.create_uniform(components)
        weight_count = len(uniform.weights)
        prior = np.concatenate([uniform.weights, uniform.bias])

        def compute_loss_and_gradient(parameters: np.ndarray) -> tuple[float, np.ndarray]:
            probabilities = cls(parameters[:weight_count], parameters[weight_count:])(components)
            residuals = probabilities - one_hot
            deviation = parameters - prior
            loss = -np.log(probabilities[one_hot > 0] + 1e-300).sum()
            gradient = np.concatenate(
                [np.einsum("noc,nc->o", components, residuals), residuals.sum(axis=0)]
            )
            penalty = _PRIOR_STRENGTH / 2 * deviation @ deviation
            return loss + penalty, gradient + _PRIOR_STRENGTH * deviation

        # On pure noise, held-out outputs correlate negatively with the labels. A negative weight
        # would exploit that artifact.
        bounds = [(0, None)] * weight_count + [(None, None)] * len(uniform.bias)
        solution = minimize(
            compute_loss_and_gradient, prior, jac=True, method="L-BFGS-B", bounds=bounds
        ).x
        return cls(solution[:weight_count], solution[weight_count:])


def get_view_label_columns(heads: list[HeadSpec]) -> dict[str, int]:
    """Map each view that `heads` support to the label column that it predicts."""
    # A modality's last head wins, and it predicts that modality's label if the network uses one.
    modality_columns = {source: column for source, column in heads if source != JOINT}
    return {FUSED: TARGET_COLUMN, **modality_columns}


def compute_components(outputs: np.ndarray, heads: list[HeadSpec], view: str) -> np.ndarray:
    """Convert [rows, heads, classes] log-probabilities to `view`'s [rows, components, classes]."""
    head_outputs = dict(zip(heads, outputs.transpose(1, 0, 2), strict=True))
    if view != FUSED:
        return head_outputs[view, get_view_label_columns(heads)[view]][:, None]
    components = [output for (_, column), output in head_outputs.items() if column == TARGET_COLUMN]
    for text_source, image_source in ((JOINT, JOINT), ("text", "image")):
        text_head = (text_source, MODALITY_COLUMNS["text"])
        image_head = (image_source, MODALITY_COLUMNS["image"])
        if text_head in head_outputs and image_head in head_outputs:
            components.append(_pool_outputs(head_outputs[text_head], head_outputs[image_head]))
    return np.stack(components, axis=1)


def _pool_outputs(text_output: np.ndarray, image_output: np.ndarray) -> np.ndarray:
    """Apply the pooling rule to two independent distributions, given as log-probabilities."""
    pooled = np.einsum("nt,ni,tip->np", np.exp(text_output), np.exp(image_output), _POOLING_TENSOR)
    pooled += 1e-12
    return np.log(pooled / pooled.sum(axis=1, keepdims=True))


def select_class_weights(probabilities: np.ndarray, y_true: np.ndarray) -> np.ndarray:
    """Return the power of the inverse class frequency that maximizes the sum of all metrics."""
    class_count = probabilities.shape[1]
    inverse_frequencies = 1 / (np.bincount(y_true, minlength=class_count) + 1)
    candidates = [inverse_frequencies**exponent for exponent in _BALANCE_EXPONENTS]
    matrices = [
        compute_confusion_matrix(y_true, (probabilities * weights).argmax(axis=1), class_count)
        for weights in candidates
    ]
    metric_values = compute_scores(np.stack(matrices))
    return candidates[np.sum(list(metric_values.values()), axis=0).argmax()]
