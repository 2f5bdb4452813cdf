"""Each notebook runs to its end on the synthetic sample, and displays what its saved copy shows."""

import shutil
from dataclasses import replace

import nbformat
import pandas as pd
import pytest
from matplotlib.figure import Figure
from nbclient import NotebookClient
from notebook_runner import NOTEBOOK_PATHS, NotebookRunner

from featurestore import extract, subset_store
from mmsa_utils import RECIPES

FAST_SETTINGS = {"FOLDS": 3, "RECIPE": "paper(epochs=2)"}
DEFAULT_POST_COUNT = 80
# Notebook 8 embeds the texts with a backbone that `sample_store` lacks.
POST_COUNTS = {8: 12}
SKIPPED_CELL_COUNTS = {7: 1, 9: 2}


def list_outputs(notebook):
    return [output for cell in notebook.cells for output in cell.get("outputs", [])]


def count_figures(notebook):
    return sum("image/png" in output.get("data", {}) for output in list_outputs(notebook))


def read_notebook(number):
    return nbformat.read(NOTEBOOK_PATHS[number - 1], 4)


def create_sample_workspace(directory, sample, sample_store, post_count):
    """Fill the synthetic sample's workspace with its first posts and their existing embeddings."""
    posts = pd.read_csv(sample / "posts.csv").head(post_count)
    posts_directory = shutil.copytree(sample, directory / "posts")
    posts.to_csv(posts_directory / "posts.csv", index=False)
    subset_store(sample_store, directory / "store.h5", ids=posts["tweet_id"])


@pytest.fixture
def fast_recipes(monkeypatch):
    """Shorten the training of notebooks 6 and 9, which do not use the setting RECIPE."""
    for name, recipe in RECIPES.items():
        fast_recipe = replace(recipe, epochs=2, min_steps=0, bags=min(recipe.bags, 2))
        monkeypatch.setitem(RECIPES, name, fast_recipe)


@pytest.mark.parametrize("number", range(1, len(NOTEBOOK_PATHS) + 1))
def test_saved_notebook_is_small_and_has_all_outputs(number):
    notebook = read_notebook(number)
    common_cells = [cell.source for cell in read_notebook(1).cells[1:3]]
    assert [cell.source for cell in notebook.cells[1:3]] == common_cells
    plot_call_count = sum(cell.source.count("keep(plots.") for cell in notebook.cells)
    assert count_figures(notebook) == plot_call_count
    assert str(list_outputs(notebook)).count("Skipped:") == SKIPPED_CELL_COUNTS.get(number, 0)
    assert NOTEBOOK_PATHS[number - 1].stat().st_size < 250_000


@pytest.mark.parametrize(
    "number", [number for number in range(1, len(NOTEBOOK_PATHS) + 1) if number != 4]
)
def test_notebook_runs_on_the_sample(
    number, sample, sample_store, fast_recipes, tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    # One render instead of three files. The test of notebook 4 writes the files.
    monkeypatch.setattr("mmsa_utils.plots.save", lambda figure, *_: figure.draw_without_rendering())
    post_count = POST_COUNTS.get(number, DEFAULT_POST_COUNT)
    create_sample_workspace(
        tmp_path / "mmsa-work" / "synthetic-sample", sample, sample_store, post_count
    )
    runner = NotebookRunner(number, **FAST_SETTINGS)
    runner.run_cells()
    figure_count = sum(isinstance(output, Figure) for output in runner.outputs)
    assert figure_count == count_figures(read_notebook(number))
    output = capsys.readouterr()
    assert "Data: the synthetic sample" in output.out + output.err
    assert output.out.count("Skipped") == SKIPPED_CELL_COUNTS.get(number, 0)


def test_notebook_4_runs_in_a_new_kernel_with_only_the_store(sample, sample_store, tmp_path):
    posts_directory = shutil.copytree(sample, tmp_path / "posts")
    shutil.copy(sample_store.path, tmp_path / "only.h5")
    extract(posts_directory, tmp_path / "only.h5", ["roberta"])  # Only updates the image paths.
    shutil.rmtree(posts_directory)
    notebook = read_notebook(4)
    expected_figure_count = count_figures(notebook)
    notebook.cells[2].source += f"\nglobals().update({FAST_SETTINGS}, STORE='only.h5')"
    import_check = "print({'transformers', 'open_clip', 'torchvision'} & set(sys.modules))"
    notebook.cells.append(nbformat.v4.new_code_cell(import_check))
    NotebookClient(notebook, resources={"metadata": {"path": tmp_path}}).execute()
    assert notebook.cells[-1].outputs[0].text == "set()\n"
    assert count_figures(notebook) == expected_figure_count
    assert "Skipped" not in str(list_outputs(notebook))
    assert list(tmp_path.glob("mmsa-work/*/figures/heatmap.pdf"))
