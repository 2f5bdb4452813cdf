import json
import shlex

from helpers import run_mmsa

from featurestore import export_store
from mmsa_utils import RECIPES, Results, evaluate, write_figures

RECIPE = RECIPES["best"].vary(bags=2, epochs=2, min_steps=0, hidden=8, learning_rate=0.02)
ROW_COUNT = 150


def write_two_folds(directory):
    directory.mkdir()
    for index in range(2):
        remainders_by_split = {"train": (2, 3, 4), "val": (1 - index,), "test": (index,)}
        for split, remainders in remainders_by_split.items():
            ids = [str(tweet_id) for tweet_id in range(ROW_COUNT) if tweet_id % 5 in remainders]
            (directory / f"{split}_{index + 1}.txt").write_text("\n".join(ids))
    return directory


def run_script(path):
    """Run the mmsa commands in a script, and return the JSON output of the last one."""
    lines = path.read_text("utf-8").splitlines()
    commands = [shlex.split(line)[1:] for line in lines if not line.startswith("#")]
    commands[-1].append("--json")
    for command in commands:
        process = run_mmsa(*command)
        assert process.returncode == 0, process.stderr
    return json.loads(process.stdout)


def test_script_reproduces_scores_from_exported_store(make_synthetic_store, tmp_path, monkeypatch):
    store = make_synthetic_store(ROW_COUNT)
    results_directory = tmp_path / "results"
    paper_directory = tmp_path / "paper"
    expected = evaluate(
        store,
        ["text", "text+image"],
        recipe=RECIPE,
        folds=write_two_folds(tmp_path / "splits"),
        ids=range(ROW_COUNT - 20),
        seed=3,
        seeds=[7, 5],
        by="event",
        learning_curve=True,
        out=results_directory,
    )
    loaded = Results.load(results_directory)
    assert repr(loaded) == repr(expected)
    assert loaded.setting.seeds == [7, 5]
    assert "torch" in loaded.setting.versions

    # Without the store, the slow embedding map is skipped.
    loaded.setting.store = str(tmp_path / "missing" / store.path.name)
    names = write_figures(loaded, paper_directory, formats=["svg"])
    assert {"by_group", "seeds", "learning_curve", "table_seeds", "methods.tex"} < set(names)
    texts = {path.name: path.read_text("utf-8") for path in paper_directory.glob("[mr]*.*")}
    assert "seeds 7 and 5" in texts["methods.txt"]
    assert r"training sets~\cite{nadeau2003}." in texts["methods.tex"]
    assert "{nadeau2003," in texts["references.bib"]
    assert str(tmp_path) not in "".join(texts.values())

    export_store(store, paper_directory / store.path.name, keep=["event"])
    monkeypatch.chdir(paper_directory)
    actual = run_script(paper_directory / "repeat.sh")
    for row, expected_row in zip(actual["results"], expected.to_dict()["results"], strict=True):
        assert row | {"notes": ""} == expected_row | {"notes": ""}
    assert len(actual["learning_curve"]) == 8

    # A new evaluation removes the outputs of experiments that it does not have.
    evaluate(store, "text", recipe=RECIPE, folds=3, out=results_directory)
    assert not list(results_directory.glob("*seeds*"))
