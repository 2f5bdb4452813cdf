"""Conversion of the Python parameter names in a message to command-line syntax."""

import ast
import logging
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass

from featurestore.utils.log import console_handler

_PARAMETER = re.compile(r"`(?P<name>[a-z_]+)(?:=(?P<value>[^`]+))?`")
_SHELL_METACHARACTER = re.compile(r"[\s()<>|&;*?#']")


@dataclass(frozen=True)
class CliParameter:
    """How the command line spells one parameter.

    Attributes:
        name: The option, such as --label, or the positional argument, such as STORE.
        negated_name: The flag that sets it to False, such as --no-posts, if there is one.
        is_repeatable: Several values repeat the option. Otherwise commas separate them.
    """

    name: str
    negated_name: str = ""
    is_repeatable: bool = False


# Not a context variable, because worker threads log too.
_active_parameters: dict[str, CliParameter] = {}


@contextmanager
def use_cli_parameters(parameters: Mapping[str, CliParameter]) -> Iterator[None]:
    """Make `convert_message` and the console's log messages use `parameters` in the block."""
    previous_formatter = console_handler.formatter
    _active_parameters.update(parameters)
    console_handler.setFormatter(_CliFormatter())
    try:
        yield
    finally:
        console_handler.setFormatter(previous_formatter)
        _active_parameters.clear()


def convert_message(message: str) -> str:
    """Replace each parameter in backticks with the running subcommand's syntax for it.

    `label` becomes --label, `store` becomes STORE, `replace=True` becomes --replace, `posts=False`
    becomes --no-posts, `pooling="file"` becomes --pooling file, and `columns={"text": NAME}`
    becomes --column text=NAME. A parameter that the subcommand lacks is left unchanged.
    """
    return _PARAMETER.sub(_convert_match, message)


def print_result(result: object) -> None:
    """Print `result` to stdout, with the parameters in its notes converted."""
    print(convert_message(str(result)))


class _CliFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return convert_message(super().format(record))


def _convert_match(match: re.Match[str]) -> str:
    parameter = _active_parameters.get(match["name"])
    value = match["value"]
    if parameter is None:
        return match[0]
    if value is None:
        return "/".join(filter(None, [parameter.name, parameter.negated_name]))
    if value == "True":
        return parameter.name
    if value == "False" and parameter.negated_name:
        return parameter.negated_name
    if value in ("False", "None"):
        return f"no {parameter.name}"
    items = _split_value(value)
    if not parameter.is_repeatable:
        items = [",".join(items)]
    return " ".join(f"{parameter.name} {_quote_argument(item)}" for item in items)


def _split_value(expression: str) -> list[str]:
    """Return the items of a Python list, the KEY=VALUE items of a dictionary, or the one value."""
    try:
        node = ast.parse(expression, mode="eval").body
    except (SyntaxError, ValueError):  # A placeholder need not be valid Python.
        return [expression]
    if isinstance(node, ast.Dict):
        pairs = zip(node.keys, node.values, strict=True)
        return [f"{_format_node(key)}={_format_node(value)}" for key, value in pairs if key]
    if isinstance(node, ast.List | ast.Tuple) and node.elts:
        return [_format_node(item) for item in node.elts]
    return [_format_node(node) if isinstance(node, ast.Constant) else expression]


def _format_node(node: ast.expr) -> str:
    if isinstance(node, ast.Constant) and isinstance(node.value, str):
        return node.value
    return ast.unparse(node)


def _quote_argument(text: str) -> str:
    # Not `shlex.quote`: the Windows command prompt does not recognize single quotes.
    return f'"{text}"' if not text or _SHELL_METACHARACTER.search(text) else text
