"""Subcommands that collect posts and labels."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import featurestore
import mmsa_utils
from mmsa_utils.cli import options
from mmsa_utils.cli.messages import print_result
from mmsa_utils.cli.options import SourceOptions, expand_source_options, parse_mapping
from mmsa_utils.cli.sources import print_check_summary


def collect_posts(
    source: Annotated[str, Argument(help="x, bluesky, or an export file with image URLs.")],
    out: options.OutputDirectory,
    queries: Annotated[
        list[str] | None,
        Option(
            "--query",
            metavar="QUERY",
            help="Search query. Repeatable. Default: the paper's hashtags.",
        ),
    ] = None,
    limit: Annotated[
        int, Option(min=1, metavar="N", help="Stop a search when the output has N posts.")
    ] = 1000,
    contacts: Annotated[
        bool,
        Option("--contacts", help="Keep handles, phone numbers, e-mail addresses and URLs."),
    ] = False,
    keep_authors: Annotated[
        bool,
        Option("--keep-authors", help="As --contacts, and also keep authors and every column."),
    ] = False,
    keep_columns: Annotated[
        list[str] | None,
        Option("--keep-column", metavar="NAME", help="Keep this column of an export. Repeatable."),
    ] = None,
    columns: options.Columns = None,
    day_first: options.DayFirst = None,
    api_url: Annotated[
        str | None, Option(metavar="URL", help="Base URL of a Bluesky server or an X gateway.")
    ] = None,
    allow_hosts: Annotated[
        list[str] | None,
        Option(
            "--allow-host",
            metavar="HOST",
            help="Allow image downloads from this private host. Repeatable.",
        ),
    ] = None,
) -> None:
    """Download posts and their images to a directory. An interrupted job resumes."""
    summary = featurestore.collect(
        source,
        out,
        queries=queries,
        limit=limit,
        contacts=contacts,
        keep_authors=keep_authors,
        keep_columns=keep_columns or (),
        columns=parse_mapping(columns),
        day_first=day_first,
        api_url=api_url,
        allow_hosts=allow_hosts or (),
    )
    print_result(summary)


@expand_source_options
def label_texts(
    source_options: SourceOptions,
    out: options.OutputTable,
    text: Annotated[str, Option(metavar="textblob", help="Text labeling method.")] = "textblob",
) -> None:
    """Label unlabeled texts as the paper does, and pool them with the image labels."""
    posts = mmsa_utils.label(source_options.resolve_source(), out, text=text)
    print_check_summary(mmsa_utils.check(posts))


def add_labels(
    store: options.Store,
    files: Annotated[list[Path], Argument(help="Tables of ids and labels, one per annotator.")],
    label: Annotated[
        list[str] | None, Option(metavar="COLUMN", help="A custom target column. Repeatable.")
    ] = None,
    withdraw: Annotated[
        bool, Option("--withdraw", help="Withdraw these files' labels from the store.")
    ] = False,
) -> None:
    """Add labels to a store without extraction, and print the inter-annotator agreement."""
    mmsa_utils.add_labels(store, *files, label=label or (), withdraw=withdraw)
    agreement = mmsa_utils.agreement(*files, label=label or ())
    if len(agreement):
        print(agreement.round(3).to_string(index=False))
