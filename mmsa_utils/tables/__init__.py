"""Tables of results for papers. Each is a DataFrame with its caption in `attrs["caption"]`."""

from mmsa_utils.evaluation.score_tables import (
    ablation,
    by_group,
    learning_curve,
    seeds,
    significance,
    tuning,
)
from mmsa_utils.tables.export import save
from mmsa_utils.tables.result_tables import multimodal, scores, unimodal

__all__ = [
    "ablation",
    "by_group",
    "learning_curve",
    "multimodal",
    "save",
    "scores",
    "seeds",
    "significance",
    "tuning",
    "unimodal",
]
