"""The jobs of a comparison: each combination with each recipe, or the variants of an ablation."""

from collections.abc import Sequence
from itertools import product
from typing import Any, NamedTuple

from featurestore import FeatureStore, format_backbone_title
from featurestore.utils.errors import ArgumentError, format_list
from mmsa_utils.folds.task import Task
from mmsa_utils.fusion.prompts import ZERO_SHOT_FAMILIES
from mmsa_utils.fusion.recipes import Recipe, find_recipe

Recipes = str | Recipe | Sequence[str | Recipe]

# A field of `Recipe`, the value that disables a component, and the component's name.
_Component = tuple[str, Any, str]
_TRAINING_COMPONENTS: tuple[_Component, ...] = (
    ("own_labels", False, "the text and image labels"),
    ("bags", 1, "bagging"),
    ("calibrate", False, "calibration"),
    ("balance", False, "class balancing"),
    ("standardise", False, "standardising"),
    ("input_dropout", 0.0, "input dropout"),
    ("dropout", 0.0, "hidden dropout"),
    ("weight_decay", 0.0, "weight decay"),
)


class Job(NamedTuple):
    """The specification of one run. `title` replaces the title derived from its backbones."""

    backbones: list[str]
    recipe: Recipe
    title: str = ""


def find_recipes(recipe: Recipes) -> list[Recipe]:
    """Resolve the `recipe` argument of `compare`."""
    requested = [recipe] if isinstance(recipe, str | Recipe) else recipe
    recipes = [find_recipe(item) for item in requested]
    names = [item.name for item in dict.fromkeys(recipes)]
    for name in names:
        if names.count(name) > 1:
            raise ArgumentError(
                f"`recipe` has two different recipes named {name!r}. Create variants with "
                "Recipe.vary, which gives each a distinct name."
            )
    return recipes


def build_jobs(combinations: list[list[str]], recipes: list[Recipe]) -> list[Job]:
    """Return a job for each combination with each recipe, without duplicates."""
    jobs = {}
    for backbones, recipe in product(combinations, recipes):
        if recipe.fusion == "zero_shot":  # It needs embeddings in a space shared with text.
            backbones = [name for name in backbones if name.partition("_")[0] in ZERO_SHOT_FAMILIES]
        if backbones:
            jobs["+".join(backbones), recipe.name] = Job(backbones, recipe)
    if not jobs:
        features = format_list(map("+".join, combinations))
        raise ArgumentError(
            f"The recipe 'zero_shot' needs a CLIP or SigLIP backbone in `features`, got {features}."
        )
    return list(jobs.values())


def build_backbone_ablations(job: Job) -> list[Job]:
    """Return a variant of `job` without each of its backbones, unless it has only one."""
    if len(job.backbones) < 2:
        return []
    return [
        Job(
            [name for name in job.backbones if name != removed_name],
            job.recipe,
            f"Without {format_backbone_title(removed_name)}",
        )
        for removed_name in job.backbones
    ]


def build_recipe_ablations(
    job: Job, store: FeatureStore, task: Task, keep_incomplete: bool
) -> list[Job]:
    """Return a variant of `job` without each component of its recipe.

    Components without an effect on the data are skipped, since each further test reduces the power
    of the others under Holm's correction.
    """
    recipe = job.recipe
    if recipe.fusion == "zero_shot":
        return []
    is_multimodal = len({store.backbones[name].modality for name in job.backbones}) > 1
    components: list[_Component] = []
    if recipe.fusion == "gated":
        components.append(("fusion", "hybrid", "the gate"))
    if recipe.fusion == "hybrid" and is_multimodal and not keep_incomplete:
        components.append(("fusion", "branches", "each modality's heads"))
        components.append(("fusion", "late", "the joint head"))
    components += _TRAINING_COMPONENTS
    is_inactive = {"own_labels": not task.has_modality_labels, "dropout": recipe.fusion == "linear"}
    return [
        Job(job.backbones, recipe.vary(**{field: disabled_value}), f"Without {name}")
        for field, disabled_value, name in components
        if getattr(recipe, field) != disabled_value and not is_inactive.get(field)
    ]
