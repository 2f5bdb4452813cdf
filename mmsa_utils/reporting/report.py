"""The situation brief: one HTML file that opens offline.

The page embeds every post, and computes the statistics for the reader's selection in the browser.
"""

from pathlib import Path

from featurestore import Source
from featurestore.utils.arguments import validate_types
from featurestore.utils.errors import ArgumentError, DataError
from featurestore.utils.outputs import check_output
from featurestore.utils.paths import to_path
from mmsa_utils.reporting.aggregation import Predictions, aggregate_predictions
from mmsa_utils.reporting.page import BRIEF_OUTPUT, write_page
from mmsa_utils.reporting.page_data import build_page_data
from mmsa_utils.reporting.periods import validate_time_zone

MAX_POST_COUNT = 500_000


@validate_types
def report(
    predictions: Predictions,
    out: str | Path,
    *,
    labels: Source | None = None,
    title: str = "Situation brief",
    anonymous: bool = False,
    contacts: bool = False,
    time_zone: str = "UTC",
    day_first: bool | None = None,
) -> Path:
    """Write the situation brief.

    Args:
        predictions: The result of `predict`, or its file.
        out: The HTML file to write.
        labels: A random sample with blind labels, to correct for the model's errors.
        title: The page's heading.
        anonymous: Omit every text, image and id, and rarely named places, for publication.
        contacts: Include handles, phone numbers, e-mail addresses and unblurred sensitive images,
            for responders. By default they are not in the file.
        time_zone: The page's initial IANA time zone.
        day_first: Whether the day comes first in dates such as 01/02/2024.

    Returns:
        The path of the page.

    Raises:
        ArgumentError: `out` or `time_zone` is invalid, or both `anonymous` and `contacts` are set.
        DataError: `predictions` is malformed, or has more than 500,000 posts.
        LabelError: `labels` has too few blind labels, or a class that the model lacks.
        OutputConflictError: `out` exists and is not an unedited brief.
    """
    output_path = to_path(out)
    if output_path.suffix.lower() not in (".html", ".htm"):
        raise ArgumentError(f"`out` must end in .html, got {str(output_path)!r}.")
    if anonymous and contacts:
        raise ArgumentError(
            "`anonymous=True` omits the texts, and `contacts=True` includes their contact details. "
            "Pass only one of them."
        )
    check_output(output_path, BRIEF_OUTPUT)
    validate_time_zone(time_zone)
    posts, classes = aggregate_predictions(predictions, day_first)
    if len(posts) > MAX_POST_COUNT:
        raise DataError(
            f"`predictions` has {len(posts):,} posts, over the limit of {MAX_POST_COUNT:,} for a "
            "brief. Write one brief per event or month."
        )
    data = build_page_data(
        posts,
        classes,
        labels=labels,
        title=title,
        anonymous=anonymous,
        contacts=contacts,
        time_zone=time_zone,
    )
    write_page(data, output_path)
    return output_path
