"""Outside mmsa_utils/cli, a string names an option only as part of a complete mmsa command.

Python users see the same messages, so those name the parameter, and `convert_message` the option.
"""

import ast
import re

from helpers import ROOT

from mmsa_utils.cli import app, get_cli_parameters

COMMAND_NAMES = [command.name for command in app.registered_commands]
# A command extends to the end of its sentence or line.
COMPLETE_COMMAND = re.compile(rf"\bmmsa (?:{'|'.join(COMMAND_NAMES)}|\{{}})(?:(?!\. ).)*")
# This module builds complete commands from one string per argument.
SCRIPT_GENERATOR = ROOT / "mmsa_utils" / "tables" / "reproduction.py"
OPTION = re.compile(r"(?<![\w-])--(?:[a-z][a-z-]*|\{})")


def iter_strings(node):
    """Yield the line number and text of each string, with {} for each field of an f-string."""
    if isinstance(node, ast.Constant) and isinstance(node.value, str):
        yield node.lineno, node.value
    elif isinstance(node, ast.JoinedStr):
        parts = (part.value if isinstance(part, ast.Constant) else "{}" for part in node.values)
        yield node.lineno, "".join(parts)
        for part in node.values:
            if isinstance(part, ast.FormattedValue):
                yield from iter_strings(part)
    else:
        for child in ast.iter_child_nodes(node):
            yield from iter_strings(child)


def find_bare_options(text):
    return OPTION.findall(COMPLETE_COMMAND.sub("", text))


def test_option_is_allowed_only_inside_command():
    assert find_bare_options("Run mmsa extract a.csv --store a.h5. Pass --limit.") == ["--limit"]


def test_no_string_outside_cli_has_bare_option():
    option_names = {"--{}"}  # Options of other programs, such as pip, are allowed.
    for command_name in COMMAND_NAMES:
        for parameter in get_cli_parameters(command_name).values():
            option_names |= {parameter.name, parameter.negated_name}
    violations = [
        f"{path.relative_to(ROOT)}:{line_number}: {option}"
        for path in [*ROOT.glob("featurestore/**/*.py"), *ROOT.glob("mmsa_utils/**/*.py")]
        if path != SCRIPT_GENERATOR and not path.is_relative_to(ROOT / "mmsa_utils" / "cli")
        for line_number, text in iter_strings(ast.parse(path.read_text("utf-8")))
        for option in find_bare_options(text)
        if option in option_names
    ]
    assert not violations, "\n".join(violations)
