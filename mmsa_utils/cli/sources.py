"""Subcommands that check a source, and that run or fine-tune backbones."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Exit, Option

import featurestore
import mmsa_utils
from mmsa_utils.cli import options
from mmsa_utils.cli.messages import convert_message, print_result
from mmsa_utils.cli.options import SourceOptions, expand_source_options, parse_mapping, print_json


def diagnose_environment(
    backbones: options.Backbones = None,
    weights: options.Weights = None,
    device: options.Device = None,
    source: Annotated[
        Path | None,
        Option(help="Benchmark reading and decoding on this source instead of synthetic posts."),
    ] = None,
) -> None:
    """Test extraction on this machine, and report which stage is the bottleneck."""
    diagnosis = mmsa_utils.doctor(
        backbones, weights=parse_mapping(weights), device=device, source=source
    )
    print_result(diagnosis)
    if not diagnosis.works:
        raise Exit(1)


@expand_source_options
def check_source(
    source_options: SourceOptions,
    pooling: options.Pooling = "rule",
    json_output: options.JsonOutput = False,
) -> None:
    """Summarize a source's rows, images, labels and problems, without loading a model."""
    summary = mmsa_utils.check(source_options.resolve_source(), pooling=pooling)
    print_check_summary(summary, json_output=json_output)


def print_check_summary(summary: dict[str, Any], *, json_output: bool = False) -> None:
    """Print the result of `mmsa_utils.check`."""
    # Only the problems are converted: the sample row is the user's text.
    summary = {**summary, "problems": [convert_message(text) for text in summary["problems"]]}
    if json_output:
        print_json(summary)
    else:
        print(mmsa_utils.describe(summary))


@expand_source_options
def extract_embeddings(
    source_options: SourceOptions,
    store: Annotated[Path, Option(metavar="FILE", help="The store to create or update.")],
    backbones: options.Backbones = None,
    weights: options.Weights = None,
    cleaning: options.Cleaning = "light",
    limit: options.Limit = None,
    device: options.Device = None,
    precision: Annotated[
        str | None, Option(help="fp32, fp16 or bf16. Default: depends on the device.")
    ] = None,
    replace: Annotated[
        bool,
        Option("--replace", help="Replace stored embeddings whose weights or settings differ."),
    ] = False,
    ray: Annotated[
        str | None,
        Option(metavar="ADDRESS", help="Run on a Ray cluster: auto, local or HOST:PORT."),
    ] = None,
    workers: Annotated[
        int | None,
        Option(
            metavar="N",
            help="Processes that decode images and tokenize texts; 0 uses threads. "
            "Default: one per core with a GPU, and 0 on a CPU.",
        ),
    ] = None,
) -> None:
    """Compute the embeddings that are missing from a store. An interrupted job resumes."""
    summary = featurestore.extract(
        source_options.resolve_source(),
        store,
        backbones,
        weights=parse_mapping(weights),
        cleaning=cleaning,
        limit=limit,
        device=device,
        precision=precision,
        replace=replace,
        ray=ray,
        workers=workers,
    )
    print_result(summary)


def finetune_backbone(
    folder: Annotated[
        Path,
        Argument(help="A directory with a subdirectory per emotion, or train/ and val/ of those."),
    ],
    out: Annotated[Path, Option(metavar="FILE", help="Output .pt weights file.")],
    epochs: Annotated[int, Option(metavar="N", help="Number of training epochs.")] = 6,
    batch_size: Annotated[int, Option(metavar="N", help="Images per training batch.")] = 16,
    seed: options.Seed = 0,
    weights: Annotated[
        Path | None, Option(help="Local ImageNet ResNet-50 weights to initialize from.")
    ] = None,
    device: options.Device = None,
) -> None:
    """Fine-tune ResNet-50 on emotion classes, for --weights affect=FILE."""
    summary = mmsa_utils.finetune(
        folder, out, epochs=epochs, batch_size=batch_size, seed=seed, weights=weights, device=device
    )
    print_result(summary)
