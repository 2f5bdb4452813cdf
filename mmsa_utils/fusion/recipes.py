"""Recipes: the hyperparameters of a fusion network and of its training."""

import re
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from typing import Any

from featurestore.utils.arguments import validate_types
from featurestore.utils.errors import ArgumentError

FUSION_METHODS = ("branches", "early", "late", "hybrid", "gated", "linear", "zero_shot")
_SCHEDULES = ("plateau", "one_cycle")
_BOOLEAN_VALUES = {"true": True, "yes": True, "false": False, "no": False}
_MIN_VALUES = {"hidden": 1, "epochs": 1, "bags": 1, "batch_size": 2}


# Results and model files store the field names.
@dataclass(frozen=True)
class Recipe:
    """The hyperparameters of a fusion network and of its training. The defaults are the paper's.

    Args:
        name: The name in tables and figures.
        fusion: How the backbones are combined: "branches", "early", "late", "hybrid", "gated",
            "linear" or "zero_shot".
        hidden: The number of hidden units per backbone.
        dropout: The dropout rate of the hidden layer.
        input_dropout: The dropout rate of the embeddings.
        standardise: Scale each feature to zero mean and unit variance on the training rows.
        own_labels: Also train auxiliary heads on the text labels and the image labels.
        schedule: The learning rate schedule: "plateau" or "one_cycle".
        learning_rate: The initial rate of "plateau", or the peak rate of "one_cycle".
        weight_decay: The weight decay of AdamW.
        batch_size: The maximum number of rows in a training step.
        epochs: The number of passes over the training rows.
        min_steps: The minimum number of training steps. A small data set reaches it with smaller
            batches, and then with more epochs.
        patience: With "plateau", the number of epochs without a lower validation loss that are
            allowed before the learning rate is divided by 10.
        stop_at_cut: With "plateau", stop a fold after this many reductions. 0 never stops early.
        bags: The number of networks that are averaged. Each validates on different rows.
        calibrate: Fit the weights of the heads and a bias per class on the validation rows.
        balance: Weight rare classes higher in predictions, if that improves validation scores.

    Raises:
        ArgumentError: A hyperparameter has the wrong type or is out of range.
    """

    name: str
    fusion: str = "branches"
    hidden: int = 128
    dropout: float = 0.5
    input_dropout: float = 0.0
    standardise: bool = False
    own_labels: bool = False
    schedule: str = "plateau"
    learning_rate: float = 2e-5
    weight_decay: float = 0.0
    batch_size: int = 32
    epochs: int = 100
    min_steps: int = 0
    patience: int = 5
    stop_at_cut: int = 0
    bags: int = 1
    calibrate: bool = False
    balance: bool = False

    def __post_init__(self) -> None:
        constraints = [
            ("fusion", self.fusion in FUSION_METHODS, f"one of {', '.join(FUSION_METHODS)}"),
            ("schedule", self.schedule in _SCHEDULES, " or ".join(_SCHEDULES)),
            ("dropout", 0 <= self.dropout < 1, "in [0, 1)"),
            ("input_dropout", 0 <= self.input_dropout < 1, "in [0, 1)"),
            ("learning_rate", self.learning_rate > 0, "greater than 0"),
        ]
        for parameter, minimum in _MIN_VALUES.items():
            is_valid = getattr(self, parameter) >= minimum
            constraints.append((parameter, is_valid, f"at least {minimum}"))
        for parameter, is_valid, expected in constraints:
            if not is_valid:
                raise ArgumentError(
                    f"In the recipe {self.name!r}, `{parameter}` must be {expected}, "
                    f"got {getattr(self, parameter)!r}."
                )

    @validate_types
    def vary(self, name: str | None = None, **settings: Any) -> "Recipe":
        """Return a copy with some hyperparameters changed.

        Args:
            name: The name of the copy. By default it lists the changes, as in "best(hidden=32)".
            **settings: New values for any parameters of `Recipe`.

        Returns:
            The new recipe.

        Raises:
            ArgumentError: A hyperparameter is unknown, has the wrong type or is out of range.
        """
        if unknown_names := settings.keys() - Recipe.__annotations__.keys():
            raise ArgumentError(
                f"A recipe has no parameter {min(unknown_names)!r}. "
                f"Choose from {', '.join(Recipe.__annotations__)}."
            )
        changes = ", ".join(f"{key}={value}" for key, value in settings.items())
        return replace(self, name=name or f"{self.name}({changes})", **settings)

    @property
    def has_sides(self) -> bool:
        """Whether each modality has separate heads, and so can predict without the other."""
        return self.fusion in ("late", "hybrid", "gated")


# A decorator cannot reach the constructor that `dataclass` generates.
Recipe.__init__ = validate_types(Recipe.__init__)  # type: ignore[method-assign]

_BEST = Recipe(
    "best",
    fusion="hybrid",
    input_dropout=0.4,
    standardise=True,
    own_labels=True,
    schedule="one_cycle",
    learning_rate=2e-3,
    weight_decay=0.05,
    batch_size=128,
    epochs=5,
    min_steps=100,
    bags=5,
    calibrate=True,
    balance=True,
)
RECIPES = {
    "best": _BEST,
    "paper": Recipe("paper", stop_at_cut=2),
    "small": _BEST.vary("small", hidden=32, bags=3),  # For the bundled model.
    # For comparing fusion methods: the hyperparameters of `best`, without auxiliary heads.
    **{
        fusion: _BEST.vary(fusion, fusion=fusion, own_labels=False)
        for fusion in ("early", "late", "hybrid", "gated", "linear")
    },
    "zero_shot": Recipe("zero_shot", fusion="zero_shot"),
}
DEFAULT_RECIPE = "best"


def find_recipe(recipe: str | Recipe) -> Recipe:
    """Look up a recipe by name. The name may have overrides: "best(hidden=32, balance=False)"."""
    if isinstance(recipe, Recipe):
        return recipe
    base_name, parenthesis, override_list = recipe.partition("(")
    if base_name not in RECIPES:
        raise ArgumentError(f"There is no recipe {base_name!r}. Choose from {', '.join(RECIPES)}.")
    if not parenthesis:
        return RECIPES[base_name]
    overrides: dict[str, Any] = {}
    for assignment in re.findall(r"[^(),]+", override_list):
        key, _, value = (token.strip() for token in assignment.partition("="))
        field_type = Recipe.__annotations__.get(key, str)
        try:
            if field_type is bool:
                overrides[key] = _BOOLEAN_VALUES[value.lower()]
            else:
                overrides[key] = field_type(value)
        except (KeyError, ValueError):
            raise ArgumentError(
                f"In the recipe {recipe!r}, `{key}` must be {field_type.__name__}, got {value!r}."
            ) from None
    return RECIPES[base_name].vary(**overrides)


def format_recipe(recipe: Recipe) -> str:
    """Return a name that `find_recipe` resolves to the hyperparameters of `recipe`."""
    with suppress(ArgumentError):
        if find_recipe(recipe.name) == recipe:
            return recipe.name
    settings = asdict(recipe)
    del settings["name"]
    overrides_by_base = {
        name: {key: value for key, value in settings.items() if value != getattr(base, key)}
        for name, base in RECIPES.items()
    }
    base_name = min(overrides_by_base, key=lambda name: len(overrides_by_base[name]))
    overrides = overrides_by_base[base_name]
    return RECIPES[base_name].vary(**overrides).name if overrides else base_name
