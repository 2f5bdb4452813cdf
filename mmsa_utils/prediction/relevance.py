"""The relevance threshold. It is a separate module so that a report does not import torch."""

import pandas as pd

# The mean of both modalities reaches this if one of them is clearly relevant.
_MIN_RELEVANCE = 0.4


def is_on_topic(predictions: pd.DataFrame) -> pd.Series:
    """Return whether each post is about a disaster. A post without a `relevance` counts as one."""
    return ~(predictions["relevance"] < _MIN_RELEVANCE)
