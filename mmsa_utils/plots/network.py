"""The architecture diagram (the paper's Figure 1), generated from a run's network."""

from typing import TYPE_CHECKING, NamedTuple

from matplotlib.axes import Axes
from matplotlib.colors import to_rgba
from matplotlib.figure import Figure
from matplotlib.patches import FancyArrowPatch, Rectangle

from featurestore import format_backbone_title
from featurestore.utils.arguments import validate_types
from featurestore.utils.errors import ArgumentError, truncate_value
from mmsa_utils.evaluation.results import Results
from mmsa_utils.fusion.recipes import Recipe
from mmsa_utils.plots import style

if TYPE_CHECKING:
    from mmsa_utils.fusion.network import FusionNetwork

_LABEL_COLUMN_TITLES = ("target", "text label", "image label")


class _Box(NamedTuple):
    """A node of the diagram, which has one row per backbone."""

    first_row: int
    row_count: int
    text: str
    modality: str


@validate_types
@style.apply_style
def architecture(
    results: Results,
    features: str | None = None,
    recipe: str | None = None,
    *,
    width: str = "double",
) -> Figure:
    """Draw the layers of one run's network.

    Args:
        results: The result of `compare` or `evaluate`.
        features: The run's backbones, such as "clip_image+roberta". By default, the largest set.
        recipe: The name of the run's recipe, if `results` has several.
        width: The journal column width: "single" (3.5 in) or "double" (7.2 in).

    Returns:
        A block diagram, which is horizontal at double width and vertical at single width.

    Raises:
        ArgumentError: No run matches, or the run is zero-shot, tuned or from a saved model.
    """
    run = results.run(features, recipe)
    if run.recipe.fusion == "zero_shot" or results.setting.model:
        raise ArgumentError("No network was trained for this run, so it has no architecture.")
    if run.tuned_params:
        raise ArgumentError("This run was tuned, so its networks differ by fold. Use plots.tuning.")
    backbones = sorted(run.backbones, key=lambda name: results.setting.backbones[name]["modality"])
    network = _create_network(results, backbones, run.recipe)
    is_horizontal = width == "double"
    stages = _build_stages(network, backbones, results.kind(run), is_horizontal)

    height = 0.15 + 0.55 * max(len(backbones), 2) if is_horizontal else 0.72 * len(stages)
    figure = style.create_figure(width, height, _format_caption(network, results.is_multilabel))
    axes = figure.subplots()
    font_size = 6.5 if is_horizontal or len(backbones) < 4 else 15 / len(backbones) + 1
    for stage_index, boxes in enumerate(stages):
        has_arrow = stage_index < len(stages) - 1
        for box in boxes:
            _draw_box(axes, box, stage_index, font_size, is_horizontal, has_arrow)
    if is_horizontal:
        axes.set(xlim=(0.08, len(stages) - 0.08), ylim=(len(backbones), 0))
    else:
        axes.set(xlim=(0, len(backbones)), ylim=(len(stages) - 0.08, 0.08))
    axes.set_axis_off()
    return figure


def _create_network(results: Results, backbones: list[str], recipe: Recipe) -> "FusionNetwork":
    from mmsa_utils.fusion.network import FusionNetwork, NetworkShape  # Imports torch.

    setting = results.setting
    shape = NetworkShape(
        dims=[setting.backbones[name]["dim"] for name in backbones],
        modalities=[setting.backbones[name]["modality"] for name in backbones],
        classes=2 if results.is_multilabel else len(setting.classes),
        own_labels=recipe.own_labels and setting.has_modality_labels,
    )
    return FusionNetwork(shape, recipe, 1, seed=0)


def _format_caption(network: "FusionNetwork", is_multilabel: bool) -> str:
    recipe = network.recipe
    parameter_count = sum(parameter.numel() for parameter in network.parameters())
    caption = f"Recipe {recipe.name}: {parameter_count:,} trained parameters on frozen backbones."
    if recipe.bags > 1:
        caption += f" The outputs of {recipe.bags} such networks are averaged."
    if is_multilabel:
        caption += " Each class has a separate binary classifier."
    return caption


def _build_stages(
    network: "FusionNetwork", backbones: list[str], run_modality: str, is_horizontal: bool
) -> list[list[_Box]]:
    """Return the boxes of each stage, from the embeddings to the probabilities."""
    recipe = network.recipe

    def create_backbone_boxes(texts: list[str]) -> list[_Box]:
        pairs = zip(texts, network.shape.modalities, strict=True)
        return [_Box(row, 1, text, modality) for row, (text, modality) in enumerate(pairs)]

    def create_shared_box(text: str) -> _Box:
        return _Box(0, len(backbones), text, run_modality)

    input_texts = [
        f"{style.wrap_text(truncate_value(format_backbone_title(name), 26), 14)}\n{dim:,} values"
        for name, dim in zip(backbones, network.shape.dims, strict=True)
    ]
    branch_texts = [
        f"Linear {_format_layer_size(network, f'branches.{index}')}\nBatchNorm, ReLU\n"
        f"Dropout {recipe.dropout:g}"
        for index in range(len(network.branches))
    ]
    stages = [
        create_backbone_boxes(input_texts),
        create_backbone_boxes([_describe_preprocessing(recipe)] * len(backbones)),
    ]
    if recipe.fusion == "early":
        stages.append([create_shared_box(f"Concatenate\n{branch_texts[0]}")])
    elif branch_texts:
        stages.append(create_backbone_boxes(branch_texts))
    stages.append([create_shared_box(_describe_heads(network, is_horizontal))])
    stages.append([create_shared_box(_describe_output(network))])
    return stages


def _describe_preprocessing(recipe: Recipe) -> str:
    lines = ["L2 norm"]
    if recipe.standardise:
        lines.append("Standardise")
    if recipe.input_dropout:
        lines.append(f"Dropout {recipe.input_dropout:g}")
    return "\n".join(lines)


def _describe_heads(network: "FusionNetwork", is_horizontal: bool) -> str:
    """The box is narrow and tall in a horizontal diagram, and wide and flat in a vertical one."""
    fusion = network.recipe.fusion
    backbone_count = len(network.shape.dims)
    paragraphs = []
    if fusion != "early" and backbone_count > 1:
        paragraphs.append("Concatenate\nSigmoid gate" if fusion == "gated" else "Concatenate")
    for source in network.outputs:
        size = _format_layer_size(network, f"outputs.{source}")
        if len(network.heads) == 1:
            paragraphs.append(f"Linear {size}")
            continue
        targets = [_LABEL_COLUMN_TITLES[column] for name, column in network.heads if name == source]
        title = "all" if source == "joint" else source
        target_list = ", ".join(targets)
        if is_horizontal:
            paragraphs.append(f"From {title}: {size}\n({style.wrap_text(target_list, 20)})")
        else:
            paragraphs.append(f"From {title}: {size} ({target_list})")
    return ("\n\n" if is_horizontal and backbone_count > 3 else "\n").join(paragraphs)


def _describe_output(network: "FusionNetwork") -> str:
    lines = []
    if network.shape.own_labels:
        lines.append("Pooling rule")
    if len(network.heads) > 1:
        lines.append("Blend of heads")
    if network.recipe.calibrate:
        lines.append("Calibration")
    return "\n".join([*lines, f"Softmax, {network.shape.classes} classes"])


def _format_layer_size(network: "FusionNetwork", layer_name: str) -> str:
    _, out_features, in_features = network.get_parameter(f"{layer_name}.weight").shape
    return f"{in_features:,} → {out_features:,}"


def _draw_box(
    axes: Axes, box: _Box, stage_index: int, font_size: float, is_horizontal: bool, has_arrow: bool
) -> None:
    def convert_to_xy(stage: float, row: float) -> tuple[float, float]:
        return (stage, row) if is_horizontal else (row, stage)

    color = style.MODALITY_COLORS[box.modality]
    corner = convert_to_xy(stage_index + 0.09, box.first_row + 0.07)
    size = convert_to_xy(0.82, box.row_count - 0.14)
    axes.add_patch(Rectangle(corner, *size, fc=to_rgba(color, 0.12), ec=color, lw=0.9))
    center_row = box.first_row + box.row_count / 2
    center = convert_to_xy(stage_index + 0.5, center_row)
    axes.text(*center, box.text, ha="center", va="center", size=font_size, in_layout=False)
    if has_arrow:
        arrow = FancyArrowPatch(
            convert_to_xy(stage_index + 0.91, center_row),
            convert_to_xy(stage_index + 1.09, center_row),
            arrowstyle="-|>",
            mutation_scale=7,
            shrinkA=0,
            shrinkB=0,
            color=style.SECONDARY_COLOR,
            lw=0.7,
        )
        axes.add_artist(arrow)
