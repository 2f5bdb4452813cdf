"""Resolving backbone names to groups, and locating their weights before any work starts."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import pandas as pd

from featurestore.backbones.hub_specs import select_library
from featurestore.backbones.names import (
    INT8_VARIANT,
    LIBRARY_VARIANTS,
    SENTENCE_TRANSFORMERS_VARIANT,
    TRANSFORMERS_PREPROCESSING,
    TRANSFORMERS_VARIANT,
    is_commit_hash,
    parse_group_name,
)
from featurestore.backbones.registry import BACKBONE_SETS, find_backbone
from featurestore.backbones.repository import hash_configuration
from featurestore.backbones.spec import Backbone, Identity
from featurestore.backbones.weights import WeightsUnavailableError
from featurestore.posts.cleaning import CLEANINGS, validate_cleaning
from featurestore.posts.languages import (
    NON_ENGLISH_THRESHOLD,
    compute_non_english_fraction,
    validate_paper_cleaning,
)
from featurestore.store.format import GroupInfo
from featurestore.utils.errors import ArgumentError, BackboneError
from featurestore.utils.log import logger
from featurestore.utils.paths import to_path

_LANGUAGE_SAMPLE_SIZE = 2000


@dataclass(frozen=True)
class PlannedGroup:
    """A group to compute.

    Attributes:
        backbone: The backbone that computes it.
        weights_path: The weights on this machine. Its name is "" if the backbone has no file.
        info: The group's name and identity.
        user_weights_path: The user's local weights, or None for the published ones.
    """

    backbone: Backbone
    weights_path: Path
    info: GroupInfo
    user_weights_path: Path | None


@dataclass
class ExtractionPlan:
    """The groups of a run.

    Attributes:
        groups: The groups to compute, by name.
        unavailable: For each member of a set whose weights are unavailable, the cause and the fix.
    """

    groups: dict[str, PlannedGroup] = field(default_factory=dict)
    unavailable: dict[str, str] = field(default_factory=dict)


def plan_groups(
    posts: pd.DataFrame,
    names: str | Sequence[str] | None,
    weights: Mapping[str, str | Path],
    cleaning: str,
    stored_groups: Mapping[str, GroupInfo] | None = None,
) -> ExtractionPlan:
    """Plan a group for each backbone in `names` whose modality occurs in `posts`."""
    validate_cleaning(cleaning)
    texts = posts["text"][posts["text"] != ""].drop_duplicates()
    texts = texts.sample(min(len(texts), _LANGUAGE_SAMPLE_SIZE), random_state=0).tolist()
    has_input = {"text": bool(texts), "image": (posts["image_path"] != "").any()}
    is_explicit = _expand_sets(names or _choose_default_names(texts, weights))
    if unused_names := weights.keys() - is_explicit.keys():
        raise ArgumentError(
            f"`weights` names {min(unused_names)!r}, which is not among the selected backbones "
            f"({', '.join(is_explicit)}). Add it to `backbones`."
        )

    plan = ExtractionPlan()
    for name, backbone in {name: find_backbone(name) for name in is_explicit}.items():
        if not has_input[backbone.modality]:
            logger.warning(f"No post has {backbone.modality} input, so {name} is skipped.")
            continue
        try:
            groups = _plan_with_stored(name, weights.get(name), cleaning, stored_groups or {})
        except WeightsUnavailableError as error:
            if (is_explicit[name] and names) or name in weights:
                raise
            plan.unavailable[name] = str(error).removeprefix(f"{name}: ")
        else:
            plan.groups |= {group.info.name: group for group in groups}
    if not plan.groups:
        causes = "".join(f"\n{name}: {reason}" for name, reason in plan.unavailable.items())
        raise BackboneError(f"None of {', '.join(is_explicit)} can run on these posts.{causes}")
    if any(group.info.identity.cleaning.startswith("paper") for group in plan.groups.values()):
        validate_paper_cleaning(texts)
    return plan


def plan_group(name: str, weights: str | Path | None, cleaning: str) -> PlannedGroup:
    """Locate the weights of the backbone `name`, and compute its group's name and identity."""
    backbone = find_backbone(name)
    user_path = None if weights is None else to_path(weights)
    parsed = parse_group_name(name, has_local_weights=user_path is not None)
    variants = [variant for variant in parsed.variants if variant not in LIBRARY_VARIANTS]
    if user_path is None and any(map(is_commit_hash, variants)):
        raise BackboneError(f"{name!r} names a revision, which only hf:REPO and timm:NAME accept.")
    try:
        backbone = select_library(backbone, user_path, parsed.variants)
        located = backbone.weights.find(user_path)
    except WeightsUnavailableError as error:
        raise WeightsUnavailableError(
            f"{name}: {error}. {backbone.hint.format(name=name)}"
        ) from error
    if INT8_VARIANT in variants:
        backbone = backbone.to_int8()
    if backbone.modality == "image":
        cleaning = ""
    elif named_cleanings := [variant for variant in variants if variant in CLEANINGS]:
        cleaning = named_cleanings[0]
    elif not variants and cleaning != "light":
        name = f"{name}@{cleaning}"
    identity = Identity(
        modality=backbone.modality,
        weights_sha256=located.sha256,
        preprocessing=backbone.preprocessing,
        pooling=backbone.pooling,
        cleaning=cleaning,
        configuration=located.configuration,
    )
    state = located.state
    if user_path and not located.configuration and (located.path.parent / "config.json").exists():
        state = hash_configuration(located.path.parent)
    info = GroupInfo(name, identity, located.origin, state=state)
    return PlannedGroup(backbone, located.path, info, user_path.absolute() if user_path else None)


def _choose_default_names(texts: list[str], weights: Mapping[str, object]) -> list[str]:
    set_name = (
        "paper" if weights.keys() - {*BACKBONE_SETS["default"], "multilingual"} else "default"
    )
    fraction = compute_non_english_fraction(texts)
    if fraction < NON_ENGLISH_THRESHOLD:
        return [set_name]
    logger.info(
        f"{fraction:.0%} of the texts are not in English, so the multilingual backbone is added."
    )
    return [set_name, "multilingual"]


def _expand_sets(names: str | Sequence[str]) -> dict[str, bool]:
    """Return for each selected backbone whether it was named directly, not only through a set."""
    if isinstance(names, str):
        names = names.split(",")
    is_explicit: dict[str, bool] = {}
    for name in filter(None, map(str.strip, names)):
        for member in BACKBONE_SETS.get(name, [name]):
            is_explicit[member] = is_explicit.get(member, False) or name not in BACKBONE_SETS
    return is_explicit


def _plan_with_stored(
    name: str, weights: str | Path | None, cleaning: str, stored_groups: Mapping[str, GroupInfo]
) -> list[PlannedGroup]:
    """Plan `name`, and continue a stored group that ran the same model through transformers."""
    group = plan_group(name, weights, cleaning)
    group_name = group.info.name
    default_name = "@".join(part for part in group_name.split("@") if part != TRANSFORMERS_VARIANT)
    stored = stored_groups.get(default_name)
    if stored is None or stored.identity.preprocessing != TRANSFORMERS_PREPROCESSING:
        return [group]
    if stored.identity == group.info.identity:
        return [_rename_group(group, default_name)]
    if group.info.identity.preprocessing == TRANSFORMERS_PREPROCESSING:
        return [group]
    new_name = f"{group_name}@{SENTENCE_TRANSFORMERS_VARIANT}"
    logger.info(
        f"The stored {group_name} ran through transformers, without the repository's length limit "
        f"and additional modules. It is continued, and {new_name} is added with them."
    )
    continued_group = plan_group(f"{name}@{TRANSFORMERS_VARIANT}", weights, cleaning)
    return [_rename_group(continued_group, group_name), _rename_group(group, new_name)]


def _rename_group(group: PlannedGroup, name: str) -> PlannedGroup:
    return replace(group, info=replace(group.info, name=name))
