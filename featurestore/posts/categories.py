"""Normalization of hand-typed labels and categories, such as "Water", "water " and "NA"."""

import re
import unicodedata
from collections import defaultdict

import numpy as np

from featurestore.posts.schema import MISSING_VALUE_STRINGS

SEPARATOR = ";"
"""Separates the classes of a multilabel value."""
NONE_CLASS = "none"
"""An ordinary class, as in "no damage". In a multilabel column, it is the empty set."""
# How pandas writes a list of strings to a CSV file.
_LIST_LITERAL = re.compile(r"\s*\[\s*(['\"].*['\"])?\s*]\s*", re.DOTALL)
_QUOTED_ITEM = re.compile(r"['\"]([^'\"]+)['\"]")


def normalize_category(value: str) -> str:
    """Return a key that is equal for all spellings of a category, and "" for a missing value."""
    text = unicodedata.normalize("NFKC", value).replace("İ", "i").lower()
    if _LIST_LITERAL.fullmatch(text):
        text = SEPARATOR.join(_QUOTED_ITEM.findall(text)) or NONE_CLASS
    classes = {" ".join(part.split()) for part in text.split(SEPARATOR)}
    return SEPARATOR.join(
        sorted(name for name in classes if name == NONE_CLASS or name not in MISSING_VALUE_STRINGS)
    )


def unify_spellings(values: np.ndarray) -> np.ndarray:
    """Normalize `values`, but keep the letter case of a category that has only one spelling."""
    strings = [str(value) for value in values]
    spellings_by_key = defaultdict(list)
    for value in set(strings):
        spellings_by_key[normalize_category(value)].append(value)
    replacements = {
        value: value if len(spellings) == 1 and value.lower() == key else key
        for key, spellings in spellings_by_key.items()
        for value in spellings
    }
    return np.array([replacements[value] for value in strings], dtype=object)
