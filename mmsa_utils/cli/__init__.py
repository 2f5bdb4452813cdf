"""The `mmsa` command. Each subcommand parses its options, calls one function and prints.

A subcommand's parameters have the names of that function's, which `messages.py` relies on.
"""

import io
import sys
from collections.abc import Callable, Sequence

import typer

from featurestore.utils.errors import InputError
from mmsa_utils.cli import collection, experiments, prediction, sources, stores
from mmsa_utils.cli.messages import CliParameter, convert_message, use_cli_parameters

_COMMANDS: dict[str, Callable[..., None]] = {
    "demo": experiments.run_demo,
    "run": experiments.run_pipeline,
    "doctor": sources.diagnose_environment,
    "check": sources.check_source,
    "extract": sources.extract_embeddings,
    "info": stores.show_info,
    "merge": stores.merge_stores,
    "subset": stores.subset_store,
    "export": stores.export_store,
    "drop": stores.drop_backbones,
    "remove": stores.remove_posts,
    "restore": stores.restore_posts,
    "evaluate": experiments.evaluate_store,
    "figures": experiments.write_figures,
    "finetune": sources.finetune_backbone,
    "train": prediction.train_model,
    "predict": prediction.predict_posts,
    "report": prediction.write_report,
    "search": prediction.search_images,
    "collect": collection.collect_posts,
    "label": collection.label_texts,
    "add-labels": collection.add_labels,
}
# The positional arguments that have another name in the Python function.
_ARGUMENT_ALIASES = {"extract": {"posts": "source"}, "drop": {"names": "backbones"}}

app = typer.Typer(
    help="Image and text sentiment analysis of disaster posts.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command_name, function in _COMMANDS.items():
    app.command(command_name)(function)


def get_cli_parameters(command_name: str) -> dict[str, CliParameter]:
    """Return a subcommand's arguments and options by Python name, or none if it is unknown."""
    command = typer.main.get_group(app).commands.get(command_name)
    parameters = {}
    for parameter in command.params if command else ():
        name = str(parameter.name)
        if parameter.param_type_name == "argument":
            parameters[name] = CliParameter(name.upper())
        else:
            parameters[name] = CliParameter(
                parameter.opts[0],
                negated_name=next(iter(parameter.secondary_opts), ""),
                is_repeatable=parameter.multiple,
            )
    for python_name, cli_name in _ARGUMENT_ALIASES.get(command_name, {}).items():
        parameters[python_name] = parameters[cli_name]
    return parameters


def main(arguments: Sequence[str] | None = None) -> None:
    """Run the `mmsa` command with `arguments`, which default to the process's, and exit."""
    arguments = sys.argv[1:] if arguments is None else arguments
    if isinstance(sys.stdout, io.TextIOWrapper):  # An ASCII console must not lose the results.
        sys.stdout.reconfigure(errors="backslashreplace")
    with use_cli_parameters(get_cli_parameters(arguments[0] if arguments else "")):
        try:
            app(arguments, prog_name="mmsa")
        except (InputError, OSError) as error:
            sys.exit(f"Error: {convert_message(str(error))}")
