"""Messages name Python parameters, and the command line shows its own syntax for them."""

import inspect
import json

import pytest
from helpers import run_mmsa

import featurestore
import mmsa_utils
from featurestore.utils.log import logger
from mmsa_utils.cli import app, get_cli_parameters
from mmsa_utils.cli.messages import convert_message, use_cli_parameters

FUNCTION_BY_COMMAND = {
    "merge": "merge_stores",
    "subset": "subset_store",
    "export": "export_store",
    "drop": "drop_backbone",
    "remove": "remove_posts",
    "restore": "restore_posts",
    "figures": "write_figures",
    "add-labels": "add_labels",
}
# These commands also pass options to a second function.
DELEGATE_BY_COMMAND = {
    **dict.fromkeys(["run", "check", "extract", "predict", "label"], "read_posts"),
    "evaluate": "compare",
}
CLI_ONLY_PARAMETERS = {"json_output", "tweets"}


def get_parameter_names(function_name):
    package = featurestore if function_name in featurestore.__all__ else mmsa_utils
    return set(inspect.signature(getattr(package, function_name)).parameters)


@pytest.mark.parametrize(
    ("command", "message", "expected"),
    [
        ("evaluate", "`label` and `train_share`", "--label and --train-share"),
        ("evaluate", "`store` is empty", "STORE is empty"),
        ("extract", "`posts` and `store`", "SOURCE and --store"),
        ("extract", "`replace=True`", "--replace"),
        ("extract", "`replace=False`", "no --replace"),
        ("figures", "`posts=False`", "--no-posts"),
        ("check", "`day_first=True` or `day_first=False`", "--day-first or --month-first"),
        ("check", "`day_first`", "--day-first/--month-first"),
        ("evaluate", "`out=None`", "no --out"),
        ("evaluate", '`pooling="file"`, `folds=5`', "--pooling file, --folds 5"),
        ("evaluate", "`by=COLUMN`, `folds=N or more`", '--by COLUMN, --folds "N or more"'),
        ("evaluate", "`out=DIR/`", "--out DIR/"),
        ("evaluate", '`recipe="best(hidden=32)"`', '--recipe "best(hidden=32)"'),
        ("evaluate", "`features=['a', 'a+b']`", "--features a --features a+b"),
        ("extract", "`backbones=['a', 'b']`", "--backbones a,b"),
        ("check", '`columns={"tweet_id": ""}`', "--column tweet_id="),
        ("run", '`columns={"text": A, "event": "b.c"}`', "--column text=A --column event=b.c"),
        ("label", '`label_map={"0": "negative", 1: "no"}`', "--label-map 0=negative,1=no"),
        ("doctor", '`weights={"scene": FILE}`', "--weights scene=FILE"),
        ("collect", "`queries`, `allow_hosts=[HOST]`", "--query, --allow-host HOST"),
        ("info", "`device='cpu'`", "`device='cpu'`"),
        ("unknown", "`label`", "`label`"),
    ],
)
def test_parameter_is_converted(command, message, expected):
    with use_cli_parameters(get_cli_parameters(command)):
        assert convert_message(message) == expected


@pytest.mark.parametrize(
    "command", [command.name for command in app.registered_commands if command.name != "info"]
)
def test_cli_parameters_have_names_of_python_function(command):
    python_names = get_parameter_names(FUNCTION_BY_COMMAND.get(command, command))
    if command in DELEGATE_BY_COMMAND:
        python_names |= get_parameter_names(DELEGATE_BY_COMMAND[command])
    parameters = get_cli_parameters(command)
    matched_names = parameters.keys() & (python_names | CLI_ONLY_PARAMETERS)
    assert {parameters[name] for name in matched_names} == set(parameters.values())


def test_log_message_is_converted_only_during_command(capsys):
    with use_cli_parameters(get_cli_parameters("extract")):
        logger.warning("Pass `replace=True`.")
    logger.warning("Pass `replace=True`.")
    assert capsys.readouterr().err.splitlines() == ["Pass --replace.", "Pass `replace=True`."]


def test_error_is_converted(tmp_path):
    (tmp_path / "posts.csv").write_text("id,text,date\n1,a,01/02/2024\n")
    assert "--day-first or --month-first" in run_mmsa("check", tmp_path / "posts.csv").stderr


def test_printed_result_is_converted(monkeypatch):
    monkeypatch.setattr(mmsa_utils, "demo", lambda *_, **__: 'Pass `device="cpu"`.')
    assert run_mmsa("demo").stdout == "Pass --device cpu.\n"


def test_check_converts_problems_and_not_post_text(tmp_path, monkeypatch):
    path = tmp_path / "posts.csv"
    path.write_text("id,text\n1,my `prefix`\n")
    summary = mmsa_utils.check(path) | {"problems": ["Pass `prefix`."]}
    monkeypatch.setattr(mmsa_utils, "check", lambda *_, **__: summary)
    assert json.loads(run_mmsa("check", path, "--json").stdout)["problems"] == ["Pass --prefix."]
    stdout = run_mmsa("check", path).stdout
    assert "Pass --prefix." in stdout
    assert "my `prefix`" in stdout
