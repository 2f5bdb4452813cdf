"""The common style of all figures, and saving them. Global matplotlib settings are not changed."""

import functools
import io
import textwrap
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, ParamSpec

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.colors import Normalize
from matplotlib.figure import Figure

from featurestore.utils.arguments import validate_types
from featurestore.utils.atomic_write import wrap_os_errors
from featurestore.utils.errors import ArgumentError, truncate_value
from featurestore.utils.outputs import OutputKind, is_unmodified_since, write_outputs
from featurestore.utils.paths import to_path

FORMATS = ("pdf", "svg", "png")
TEXT_COLOR = "#222222"
SECONDARY_COLOR = "#666666"
# From Okabe and Ito's color-blind-safe palette.
MODALITY_COLORS = {"image": "#E69F00", "text": "#009E73", "multimodal": "#332288"}
MODALITY_MARKERS = {"image": "s", "text": "^", "multimodal": "o"}
PRIMARY_COLOR = MODALITY_COLORS["multimodal"]
ACCENT_COLOR = MODALITY_COLORS["image"]
REFERENCE_LINE: dict[str, Any] = {"color": SECONDARY_COLOR, "linestyle": "--", "linewidth": 0.8}

_COLUMN_WIDTH_INCHES = {"single": 3.5, "double": 7.2}
_RC_PARAMS: dict[Any, Any] = {
    "font.family": "DejaVu Sans",
    "font.size": 8,
    "axes.titlesize": 8,
    "axes.labelsize": 8,
    "xtick.labelsize": 7,
    "ytick.labelsize": 7,
    "legend.fontsize": 7,
    "legend.frameon": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.linewidth": 0.6,
    "axes.axisbelow": True,
    "xtick.major.width": 0.6,
    "ytick.major.width": 0.6,
    "grid.color": "#e4e4e4",
    "grid.linewidth": 0.5,
    "text.color": TEXT_COLOR,
    "text.parse_math": False,  # A "$" in a user's label is literal.
    "text.hinting": "no_hinting",  # Text has the same width in PNG and PDF.
    "pdf.fonttype": 42,  # Journals reject the default Type 3 fonts.
    "ps.fonttype": 42,
    "svg.hashsalt": "mmsa",
    "savefig.dpi": 300,
}
# Without a timestamp, equal figures have equal bytes.
_METADATA_BY_FORMAT: dict[str, Any] = {"pdf": {"CreationDate": None}, "svg": {"Date": None}}
_Parameters = ParamSpec("_Parameters")


class PaperFigure(Figure):
    """A figure that applies the style whenever it is rendered, and displays in a notebook."""

    def draw(self, renderer: Any) -> None:
        with matplotlib.rc_context(_RC_PARAMS):
            super().draw(renderer)

    def savefig(self, *args: Any, **kwargs: Any) -> None:
        with matplotlib.rc_context(_RC_PARAMS):
            super().savefig(*args, **kwargs)

    def _repr_png_(self) -> tuple[bytes, dict[str, int]]:
        buffer = io.BytesIO()
        self.savefig(buffer, format="png", dpi=220)
        return buffer.getvalue(), {"width": round(110 * self.get_figwidth())}


def apply_style(plot: Callable[_Parameters, Figure]) -> Callable[_Parameters, Figure]:
    """Decorate a plotting function so that it runs with the common style."""

    @functools.wraps(plot)
    def call_with_style(*args: _Parameters.args, **kwargs: _Parameters.kwargs) -> Figure:
        with matplotlib.rc_context(_RC_PARAMS):
            return plot(*args, **kwargs)

    return call_with_style


def get_width_inches(width: str) -> float:
    validate_width(width)
    return _COLUMN_WIDTH_INCHES[width]


def validate_width(width: str) -> None:
    if width not in _COLUMN_WIDTH_INCHES:
        raise ArgumentError(f"`width` must be 'single' or 'double', got {width!r}.")


def validate_formats(formats: Sequence[str]) -> None:
    if unknown_formats := set(formats) - set(FORMATS):
        raise ArgumentError(
            f"`formats` must be a list of {', '.join(FORMATS)}, got {min(unknown_formats)!r}."
        )


def create_figure(width: str, height_inches: float, caption: str = "") -> Figure:
    """Return an empty figure of a column's `width`, with `caption` below `height_inches`."""
    width_inches = get_width_inches(width)
    lines = textwrap.wrap(caption, int(21 * width_inches))
    figure = PaperFigure((width_inches, height_inches + 0.11 * len(lines)), layout="constrained")
    FigureCanvasAgg(figure)
    if lines:
        figure.supxlabel("\n".join(lines), x=0.008, ha="left", fontsize=6, color=SECONDARY_COLOR)
    return figure


def draw_heatmap(
    axes: Axes,
    values: np.ndarray,
    cell_texts: Sequence[Sequence[str]],
    row_labels: Sequence[str],
    column_labels: Sequence[str],
    value_range: tuple[float, float],
) -> None:
    """Draw `values` as colored cells, each with its entry of `cell_texts`."""
    import seaborn  # Slow to import, and most figures do not need it.

    cell_inches = axes.figure.bbox.width / axes.figure.dpi / len(column_labels)
    seaborn.heatmap(
        values,
        annot=cell_texts,
        fmt="",
        annot_kws={"size": 7 if cell_inches >= 0.5 else 5},
        cmap=seaborn.blend_palette(["#f4f3f9", PRIMARY_COLOR], as_cmap=True),
        norm=Normalize(*value_range),
        cbar=False,
        linewidths=0.8,
        ax=axes,
    )
    axes.tick_params(labelrotation=0)
    max_line_length = int(12 * cell_inches)
    text_options: dict[str, Any] = {}
    if max(map(len, " ".join(column_labels).split())) > max_line_length:
        text_options = {"rotation": 45, "ha": "right", "rotation_mode": "anchor"}
    else:
        column_labels = [wrap_text(label, max_line_length) for label in column_labels]
    x_labels = [truncate_value(label, 36) for label in column_labels]
    y_labels = [wrap_text(truncate_value(label, 36), 18) for label in row_labels]
    axes.set_xticks(np.arange(len(x_labels)) + 0.5, x_labels, **text_options)
    axes.set_yticks(np.arange(len(y_labels)) + 0.5, y_labels)
    axes.tick_params(length=0)


def move_legend_to_top(
    figure: Figure, axes: Axes, labels: Sequence[str], column_count: int
) -> None:
    """Replace the legend that seaborn drew in `axes` with one above the figure."""
    handles, _ = axes.get_legend_handles_labels()
    figure.legend(handles, labels, loc="outside upper center", ncols=column_count)
    axes.legend().remove()


def format_class_name(name: str, max_length: int = 36) -> str:
    """Convert a name such as "rescue_needed" to the label "Rescue needed"."""
    return truncate_value(name.replace("_", " ").capitalize(), max_length)


def wrap_text(text: str, line_length: int) -> str:
    return "\n".join(textwrap.wrap(text, line_length, break_on_hyphens=False))


@validate_types
def save(figure: Figure, path: str | Path, formats: Sequence[str] = FORMATS) -> None:
    """Write a figure once per format.

    Args:
        figure: The figure to write.
        path: The destination, without a suffix.
        formats: The suffixes to add to `path`.

    Raises:
        OutputConflictError: A destination is an edited file, or was not written by this package.
        FileError: A write failed.
    """
    path = to_path(path)
    with write_outputs(path.parent, OutputKind("results", is_saved_figure)) as temp_directory:
        for suffix in formats:
            temp_path = temp_directory / f"{path.name}.{suffix}"
            with wrap_os_errors("write", temp_path):
                figure.savefig(temp_path, metadata=_METADATA_BY_FORMAT.get(suffix))


def is_saved_figure(path: Path) -> bool:
    """Return whether `path` has the metadata that `save` writes. Graphics editors replace it."""
    content = path.read_bytes()
    if b"Matplotlib" not in content:
        return False
    if path.suffix == ".pdf":
        return b"/CreationDate" not in content and content.count(b"%%EOF") == 1
    if path.suffix == ".svg":  # A text editor keeps the metadata.
        png_path = path.with_suffix(".png")
        is_unmodified = not png_path.exists() or is_unmodified_since(path, png_path)
        return is_unmodified and b"<dc:date>" not in content
    pixels_per_meter = round(_RC_PARAMS["savefig.dpi"] / 0.0254)
    return b"pHYs" + pixels_per_meter.to_bytes(4, "big") in content
