"""Publication figures. Each function returns a matplotlib Figure of a journal column's `width`."""

from mmsa_utils.plots.data import disaster_types, embedding_map, label_agreement, sentiment
from mmsa_utils.plots.diagnostics import calibration, class_scores, confusion, training_curves
from mmsa_utils.plots.experiments import ablation, by_group, seeds, tuning
from mmsa_utils.plots.network import architecture
from mmsa_utils.plots.posts import examples, gallery
from mmsa_utils.plots.scores import comparison, heatmap, learning_curve
from mmsa_utils.plots.style import save
from mmsa_utils.plots.time_series import timeline

__all__ = [
    "ablation",
    "architecture",
    "by_group",
    "calibration",
    "class_scores",
    "comparison",
    "confusion",
    "disaster_types",
    "embedding_map",
    "examples",
    "gallery",
    "heatmap",
    "label_agreement",
    "learning_curve",
    "save",
    "seeds",
    "sentiment",
    "timeline",
    "training_curves",
    "tuning",
]
