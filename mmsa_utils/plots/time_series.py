"""The figure of tweet volume and class fractions over time."""

import pandas as pd
from matplotlib import dates
from matplotlib.figure import Figure

from featurestore.utils.arguments import validate_types
from featurestore.utils.errors import truncate_value
from mmsa_utils.labels.colors import get_class_colors
from mmsa_utils.plots import style

_PERIOD_DAYS = {"hour": 1 / 24, "6 hours": 1 / 4, "day": 1, "week": 7, "month": 30.4, "year": 365}


@validate_types
@style.apply_style
def timeline(table: pd.DataFrame, *, width: str = "double") -> Figure:
    """Plot the number of tweets and the fraction of each class in each period.

    Args:
        table: The result of `mmsa_utils.timeline`.
        width: The journal column width: "single" (3.5 in) or "double" (7.2 in).

    Returns:
        A stacked bar chart of the counts, above each class's percentage and 95% interval.
    """
    classes = list(table["class"].unique())
    period = table.attrs["period"]
    period_days = _PERIOD_DAYS[period]
    caption = table.attrs["note"]
    if table.attrs["synthetic"]:
        caption = f"Synthetic sample. {caption}"
    figure = style.create_figure(width, 1.5 + 0.8 * len(classes), caption)
    count_axes, *class_axes = figure.subplots(
        len(classes) + 1, sharex=True, height_ratios=[1.5] + [1] * len(classes)
    )
    stack_heights = 0
    for axes, name, color in zip(class_axes, classes, get_class_colors(classes), strict=True):
        rows = table[table["class"] == name]
        x = dates.date2num(rows["start"]) + period_days / 2
        count_axes.bar(x, rows["tweets"], 0.85 * period_days, bottom=stack_heights, color=color)
        stack_heights += rows["tweets"].to_numpy()
        low, percentage, high = (100 * rows[column] for column in ("low", "share", "high"))
        axes.bar(x, high - low, period_days, bottom=low, color=color, alpha=0.2)
        axes.plot(x, percentage, "o", color=color, ms=2.5, clip_on=False)
        label = f"{truncate_value(name.capitalize(), 12)}\n(%)"
        axes.set(ylim=(0, 100), yticks=[0, 50, 100], ylabel=label)
    count_axes.set_ylabel(f"Tweets\nper {period}")
    locator = dates.AutoDateLocator(minticks=3, maxticks=9 if width == "double" else 6)
    formatter = dates.ConciseDateFormatter(locator)
    class_axes[-1].xaxis.set(major_locator=locator, major_formatter=formatter)
    class_axes[-1].set_xlabel(f"Date ({table.attrs['time_zone']})")
    figure.align_ylabels()
    return figure
