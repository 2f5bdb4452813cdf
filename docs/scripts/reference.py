"""Generate docs/commands.md and docs/python.md from the code.

python docs/scripts/reference.py
"""

import inspect
import re
from pathlib import Path

import docstring_parser
import typer

import featurestore
import mmsa_utils
from mmsa_utils import data_checks, plots, tables
from mmsa_utils.cli import app

DOCS_DIRECTORY = Path(__file__).resolve().parents[1]
HEADER = "<!-- Written by docs/scripts/reference.py. Change the code, and run it again. -->"
PUBLIC_MODULES = {
    "featurestore": featurestore,
    "mmsa_utils": mmsa_utils,
    "mmsa_utils.plots": plots,
    "mmsa_utils.tables": tables,
    "mmsa_utils.data_checks": data_checks,
}
# featurestore exports these for mmsa_utils, not for users.
INTERNAL_NAMES = {
    *("ExtractionOptions", "SpanTagger", "TokenEncoder", "TokenizedText", "Trial", "open_store"),
    *("embed_posts", "format_backbone_title", "get_backbone_name", "is_store"),
    *("measure_stage_rates", "read_checkpoint", "read_lines", "read_pair_list", "read_resnet"),
    *("read_table", "resolve_annotators", "run_extraction", "to_snake_case"),
}
# Users get instances of these from other functions.
CLASSES_WITHOUT_CONSTRUCTOR = ("Results", "Model", "Workspace")
MAX_SIGNATURE_WIDTH = 88


def render_commands():
    blocks = [
        HEADER,
        "# Commands",
        "This page lists every command and option, as `mmsa COMMAND --help` does. "
        "Commands write progress to stderr and results to stdout.",
    ]
    for name, command in typer.main.get_command(app).commands.items():
        arguments = [
            parameter.name.upper()
            for parameter in command.params
            if parameter.param_type_name == "argument"
        ]
        rows = ["| parameter | meaning | default |", "|---|---|---|"]
        rows += map(render_option_row, command.params)
        blocks += [f"## {' '.join(['mmsa', name, *arguments])}", command.help, "\n".join(rows)]
    return "\n\n".join(blocks) + "\n"


def render_option_row(parameter):
    spellings = [parameter.name.upper()]
    if parameter.param_type_name == "option":
        value = "" if parameter.is_flag else f" {parameter.metavar or parameter.name.upper()}"
        spellings = [option + value for option in (*parameter.opts, *parameter.secondary_opts)]
    names = ", ".join(f"`{spelling}`" for spelling in spellings).replace("|", " or ")
    if parameter.required:
        default = "required"
    elif parameter.default in (None, "") or parameter.default is False:
        default = ""
    else:
        default = f"`{parameter.default}`"
    return f"| {names} | {parameter.help or ''} | {default} |"


def iter_public_objects(module):
    """Yield (qualified name, object) for a module's public functions, classes and their members."""
    for name in sorted(module.__all__, key=str.lower):
        value = getattr(module, name)
        if name in INTERNAL_NAMES or not (inspect.isroutine(value) or inspect.isclass(value)):
            continue
        yield name, value
        if not inspect.isclass(value):
            continue
        project_classes = [
            base for base in reversed(value.__mro__) if base.__module__.startswith(module.__name__)
        ]
        for member_name in {key: None for base in project_classes for key in vars(base)}:
            # scikit-learn adds the set_*_request methods.
            if member_name.startswith("_") or member_name.endswith("_request"):
                continue
            member = getattr(value, member_name)
            if inspect.isroutine(member) or isinstance(member, property):
                yield f"{name}.{member_name}", member


def get_parameters(name, value):
    """Return the parameters that a user passes, or None if users do not call `value`."""
    if isinstance(value, property) or inspect.ismethoddescriptor(value):
        return None
    if inspect.isclass(value):
        has_constructor = "__init__" in vars(value) and not issubclass(value, Exception)
        if not has_constructor or name in CLASSES_WITHOUT_CONSTRUCTOR:
            return None
    parameters = inspect.signature(value).parameters.values()
    return [parameter for parameter in parameters if parameter.name != "self"]


def render_python_api():
    blocks = [
        HEADER,
        "# Python reference",
        "This page lists every public function and class. Import each from the module in its "
        "section's heading.",
        "An error that your files or arguments cause is a subclass of `featurestore.InputError`. "
        "Messages go through the standard logger `disaster_mmsa`: call "
        '`logging.getLogger("disaster_mmsa").setLevel("ERROR")` to silence them and the progress '
        "bars.",
    ]
    for module_name, module in PUBLIC_MODULES.items():
        blocks.append(f"## {module_name}")
        for name, value in iter_public_objects(module):
            blocks.append(f"#### {name}" if "." in name else f"### {name}")
            blocks += [render_signature(name, value), *render_docstring(value)]
    return "\n\n".join(filter(None, blocks)) + "\n"


def render_signature(name, value):
    parameters = get_parameters(name, value)
    if parameters is None:
        is_exception = inspect.isclass(value) and issubclass(value, Exception)
        if not is_exception:
            return ""
        return f"Subclass of {' and '.join(f'`{base.__name__}`' for base in value.__bases__)}."
    fields = []
    for parameter in parameters:
        has_star = any(field.startswith("*") for field in fields)
        if parameter.kind is parameter.KEYWORD_ONLY and not has_star:
            fields.append("*")
        annotation = format_annotation(parameter.annotation)
        text = str(parameter.replace(annotation=parameter.empty, default=parameter.empty))
        default = "" if parameter.default is parameter.empty else f" = {parameter.default!r}"
        fields.append(f"{text}: {annotation}{default}")
    result = ""
    if not inspect.isclass(value):
        result = f" -> {format_annotation(inspect.signature(value).return_annotation)}"
    signature = f"{name}({', '.join(fields)}){result}"
    if len(signature) > MAX_SIGNATURE_WIDTH:
        lines = "".join(f"    {field},\n" for field in fields)
        signature = f"{name}(\n{lines}){result}"
    return f"```text\n{signature}\n```"


def format_annotation(annotation):
    """Return an annotation without module prefixes, which vary between Python versions."""
    text = annotation if isinstance(annotation, str) else inspect.formatannotation(annotation)
    text = re.sub(r"ForwardRef\('(.*?)'\)", r"\1", text)
    return (
        re.sub(r"\b(?:[a-z_]\w*\.)+", "", text)
        .replace("NoneType", "None")
        .replace("BaseResults", "Results")
    )


def render_docstring(value):
    text = inspect.cleandoc(value.__doc__ or "")
    if inspect.isclass(value) and text.startswith(f"{value.__name__}("):  # A dataclass's default.
        return []
    docstring = docstring_parser.parse(text, docstring_parser.DocstringStyle.GOOGLE)
    blocks = [docstring.description and docstring.description.strip()]
    blocks.append(render_list((item.arg_name, item.description) for item in docstring.params))
    if docstring.returns:
        label = "Yields" if docstring.returns.is_generator else "Returns"
        blocks.append(f"**{label}:** {' '.join(docstring.returns.description.split())}")
    if docstring.raises:
        exceptions = render_list((item.type_name, item.description) for item in docstring.raises)
        blocks += ["**Raises:**", exceptions]
    return blocks


def render_list(items):
    return "\n".join(f"- `{name}`: {' '.join(text.split())}" for name, text in items)


PAGES = {
    DOCS_DIRECTORY / "commands.md": render_commands,
    DOCS_DIRECTORY / "python.md": render_python_api,
}

if __name__ == "__main__":
    for path, render_page in PAGES.items():
        path.write_text(render_page(), encoding="utf-8")
