"""Subcommands that train a model, apply it to posts, and search them."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import featurestore
import mmsa_utils
from mmsa_utils.cli import options
from mmsa_utils.cli.messages import print_result
from mmsa_utils.cli.options import SourceOptions, expand_source_options, parse_mapping


def train_model(
    store: options.Store,
    out: Annotated[Path, Option(metavar="MODEL", help="Output model file.")],
    features: Annotated[str, Option(metavar="A+B", help="Combination of backbones.")] = "all",
    recipe: Annotated[str, Option(metavar="NAME", help="Training recipe.")] = "best",
    label: options.Label = "label",
    pooling: options.Pooling = "rule",
    head: Annotated[
        str | None, Option(metavar="NAME", help="Replace this head of a model, such as urgency.")
    ] = None,
    base: Annotated[
        Path | None,
        Option(metavar="MODEL", help="The model that --head modifies. Default: the bundled model."),
    ] = None,
    seed: options.Seed = 0,
    device: options.Device = None,
) -> None:
    """Train on all of a store's labels, save the model, and print its model card."""
    model = mmsa_utils.train(
        store,
        out,
        features=features,
        recipe=recipe,
        label=label,
        pooling=pooling,
        head=head,
        base=base,
        seed=seed,
        device=device,
    )
    print_result(model)


@expand_source_options
def predict_posts(
    source_options: SourceOptions,
    out: options.OutputTable,
    model: Annotated[Path | None, Option(help="Model file. Default: the bundled model.")] = None,
    store: Annotated[
        Path | None,
        Option(metavar="FILE", help="Save embeddings here, so that a rerun embeds only new posts."),
    ] = None,
    weights: options.Weights = None,
    device: options.Device = None,
    precision: Annotated[
        str | None, Option(help="fp32, fp16, bf16 or int8. Default: depends on the device.")
    ] = None,
) -> None:
    """Predict sentiment, relevance, disaster type, category, needs, urgency and places."""
    path = source_options.source
    # A store is passed as it is, so that its embeddings are used and its posts are read in chunks.
    is_store = featurestore.is_store(path)
    posts = featurestore.FeatureStore(path) if is_store else source_options.read_posts()
    mmsa_utils.predict(
        posts,
        out,
        model=model,
        store=store,
        weights=parse_mapping(weights),
        device=device,
        precision=precision,
    )
    if store:  # The count is unknown, because posts that were removed from `store` are skipped.
        print(f"The predictions are in {out}")
    else:
        print(f"{len(posts):,} predictions are in {out}")


def write_report(
    predictions: Annotated[Path, Argument(help="An output file of mmsa predict.")],
    out: Annotated[Path, Option(metavar="FILE.html", help="Output HTML file.")],
    labels: Annotated[
        Path | None,
        Option(help="A labeled random sample, used to correct the estimated fractions."),
    ] = None,
    title: Annotated[str, Option(help="Title of the page.")] = "Situation brief",
    anonymous: Annotated[
        bool, Option("--anonymous", help="Omit texts, images, ids and rare place names.")
    ] = False,
    contacts: Annotated[
        bool,
        Option("--contacts", help="Include handles, phone numbers and e-mail addresses."),
    ] = False,
    time_zone: Annotated[
        str, Option(metavar="ZONE", help="Initial time zone of the page, such as Asia/Manila.")
    ] = "UTC",
    day_first: options.DayFirst = None,
) -> None:
    """Write a situation brief: needs, places, trends and the most urgent posts."""
    report_path = mmsa_utils.report(
        predictions,
        out,
        labels=labels,
        title=title,
        anonymous=anonymous,
        contacts=contacts,
        time_zone=time_zone,
        day_first=day_first,
    )
    print(f"The report is in {report_path}")


def search_images(
    store: options.Store,
    text: Annotated[str | None, Argument(help="Text query that describes the images.")] = None,
    image: Annotated[Path | None, Option(help="Query image, instead of a text query.")] = None,
    top: Annotated[int, Option(metavar="N", help="Number of results.")] = 20,
) -> None:
    """Find the posts whose images are most similar to a text or an image."""
    matches = mmsa_utils.search(store, text, image=image, top=top)
    print(matches.drop(columns="text").round(3).to_string(index=False))
