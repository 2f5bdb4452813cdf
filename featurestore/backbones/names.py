"""The parts of a group's name: `BASE[@REVISION][@VARIANT]...`."""

import re
from dataclasses import dataclass

from featurestore.posts.cleaning import CLEANINGS
from featurestore.utils.paths import to_path

INT8_VARIANT = "int8"
TRANSFORMERS_VARIANT = "transformers"
SENTENCE_TRANSFORMERS_VARIANT = "sentence-transformers"
LIBRARY_VARIANTS = (TRANSFORMERS_VARIANT, SENTENCE_TRANSFORMERS_VARIANT)
TRANSFORMERS_PREPROCESSING = "own tokens, at most 512"
"""`Identity.preprocessing` of an `hf:` model that runs through transformers."""
_BUILT_IN_VARIANTS = (*CLEANINGS, *LIBRARY_VARIANTS, INT8_VARIANT)


@dataclass(frozen=True)
class GroupName:
    """A parsed group name.

    Attributes:
        base: The backbone's name, before the first `@`.
        revision: The branch, tag or commit of a hub model, or None for the default branch.
        variants: The other parts after an `@`: a cleaning, a library, `int8` or a user's label.
    """

    base: str
    revision: str | None
    variants: tuple[str, ...]


def parse_group_name(name: str, *, has_local_weights: bool = False) -> GroupName:
    """Split `name` at each `@`.

    For a hub model, the first part that is not a built-in variant is the revision. Local weights
    have no revision, so with `has_local_weights` that part is a label.
    """
    base, *variants = name.split("@")
    revision = None
    if _accepts_revision(base) and not has_local_weights:
        revision = next((part for part in variants if part not in _BUILT_IN_VARIANTS), None)
    if revision is not None:
        variants.remove(revision)
    return GroupName(base, revision or None, tuple(filter(None, variants)))


def format_variant_name(name: str, variant: str) -> str:
    """Return the name of the same backbone and revision as `name`, with the label `variant`."""
    parsed = parse_group_name(name)
    if _accepts_revision(parsed.base):
        return f"{parsed.base}@{parsed.revision or 'main'}@{variant}"
    return f"{parsed.base}@{variant}"


def is_commit_hash(revision: str) -> bool:
    """Return whether `revision` is a full Git commit hash."""
    return re.fullmatch(r"[0-9a-f]{40}", revision) is not None


def _accepts_revision(base: str) -> bool:
    prefix, _, model = base.partition(":")
    return prefix == "timm" or (prefix == "hf" and not to_path(model).is_dir())
