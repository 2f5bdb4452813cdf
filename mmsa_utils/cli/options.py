"""Options that several subcommands have in common, and their parsing."""

import functools
import inspect
import json
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, BadParameter, Option

import featurestore

if TYPE_CHECKING:
    import pandas as pd

Store = Annotated[Path, Argument(help="Path of the store's .h5 file.")]
OutputDirectory = Annotated[Path, Option(metavar="DIR", help="Output directory.")]
OutputTable = Annotated[
    Path, Option(metavar="FILE", help="Output table: a .csv, .tsv or .parquet file.")
]
JsonOutput = Annotated[bool, Option("--json", help="Print the result as one JSON object.")]
Device = Annotated[str | None, Option(help="cpu, cuda or mps. Default: the fastest available.")]

Backbones = Annotated[
    str | None,
    Option(metavar="A,B", help="Backbone names, or a preset: default, paper, best or predict."),
]
Weights = Annotated[
    list[str] | None, Option(metavar="NAME=FILE", help="Local weights for a backbone. Repeatable.")
]
Cleaning = Annotated[str, Option(metavar="light|paper|paper_code", help="Text cleaning method.")]
Limit = Annotated[int | None, Option(min=1, metavar="N", help="Use only the first N rows.")]

Features = Annotated[
    list[str] | None,
    Option(
        metavar="A+B",
        help="A combination of backbones. Repeatable. Default: single backbones, pairs and all.",
    ),
]
Recipes = Annotated[
    list[str] | None,
    Option(
        metavar="NAME",
        help="Training recipe: best (default), paper, early, late, hybrid, gated, linear or "
        "zero_shot. Override settings in parentheses, as in best(hidden=32). Repeatable.",
    ),
]
Label = Annotated[str, Option(metavar="COLUMN", help="Target column.")]
Folds = Annotated[
    str,
    Option(
        metavar="N|DIR|COLUMN",
        help="Number of grouped folds, a directory of split files, or a column to split by.",
    ),
]
Pooling = Annotated[
    str,
    Option(
        metavar="rule|file",
        help="Which takes precedence if a file's pooled label contradicts the pooling rule.",
    ),
]
Seed = Annotated[int, Option(min=0, help="Random seed for the splits and the first training run.")]

Columns = Annotated[
    list[str] | None,
    Option(
        "--column",
        metavar="ROLE=NAME",
        help="Assign a role to a column or a JSON path, as in text=data.body. Repeatable.",
    ),
]
DayFirst = Annotated[
    bool | None,
    Option("--day-first/--month-first", help="Order of day and month in dates such as 01/02/2024."),
]


@dataclass(frozen=True)
class SourceOptions:
    """The SOURCE argument, and the options that `read_posts` takes."""

    source: Annotated[Path, Argument(help="A directory, archive, table or store of posts.")]
    images: Annotated[Path | None, Option(metavar="DIR", help="Directory of the images.")] = None
    encoding: Annotated[str | None, Option(help="Text encoding. Default: detected.")] = None
    columns: Columns = None
    label_map: Annotated[
        str, Option(metavar="OLD=NEW,...", help="Map label values, as in pos=positive.")
    ] = ""
    day_first: DayFirst = None
    prefix: Annotated[str, Option(help="Prefix to add to every tweet id.")] = ""
    source_name: Annotated[
        str | None, Option(help="Value of each row's source column. Default: the source's path.")
    ] = None

    def read_posts(self) -> "pd.DataFrame":
        """Read the source with these options."""
        return featurestore.read_posts(
            self.source,
            images=self.images,
            encoding=self.encoding,
            columns=parse_mapping(self.columns),
            label_map=parse_mapping(self.label_map.split(",") if self.label_map else None),
            day_first=self.day_first,
            prefix=self.prefix,
            source_name=self.source_name,
        )

    def resolve_source(self) -> "Path | pd.DataFrame":
        """Return the posts, or the path if no option is set, so that the callee owns the table."""
        return self.source if self == SourceOptions(self.source) else self.read_posts()


def expand_source_options(command: Callable[..., None]) -> Callable[..., None]:
    """Show Typer the fields of `SourceOptions` in place of the first parameter of `command`."""
    source_parameters = inspect.signature(SourceOptions).parameters
    _, *command_parameters = inspect.signature(command).parameters.values()

    @functools.wraps(command)
    def call_command(**arguments: Any) -> None:
        source_options = SourceOptions(**{name: arguments.pop(name) for name in source_parameters})
        command(source_options, **arguments)

    parameters = [
        parameter.replace(kind=parameter.KEYWORD_ONLY)
        for parameter in (*command_parameters, *source_parameters.values())
    ]
    call_command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    call_command.__annotations__ = {
        parameter.name: parameter.annotation for parameter in parameters
    }
    return call_command


def parse_mapping(items: list[str] | None) -> dict[str, str]:
    """Parse NAME=VALUE items, or raise `BadParameter` for an item without "="."""
    mapping = {}
    for item in items or []:
        name, separator, value = item.partition("=")
        if not separator:
            raise BadParameter(f"expected NAME=VALUE, got {item!r}.")
        mapping[name.strip()] = value.strip()
    return mapping


def print_json(content: dict[str, Any]) -> None:
    """Print `content` to stdout as one JSON object."""
    print(json.dumps(content, indent=2))
