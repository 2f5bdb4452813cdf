import os
import re
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import docstring_parser
import pytest
from helpers import ROOT

from featurestore import extract, read_posts
from featurestore.backbones.registry import REGISTRY

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
# The pages whose shell and Python blocks form one sequence, and the files that it writes.
WALKTHROUGH_OUTPUTS = {
    ROOT / "README.md": ["mmsa-demo/comparison.pdf"],
    ROOT / "docs" / "tutorial.md": ["figure-1.pdf", "table-1.tex", "my-brief.html"],
}


def read_code_blocks(page):
    return re.findall(r"```(\w+)\n(.*?)```", page.read_text("utf-8"), re.DOTALL)


def read_python_blocks(page):
    return [code for language, code in read_code_blocks(page) if language == "python"]


@pytest.fixture(scope="module")
def reference():
    return runpy.run_path(str(ROOT / "docs/scripts/reference.py"))


@pytest.fixture(scope="module")
def example_directory(sample, tmp_path_factory):
    """The paths that the docs name, filled with a part of the synthetic sample."""
    directory = tmp_path_factory.mktemp("docs")
    data_directory = directory / "data"
    posts = read_posts(sample).head(30).drop(columns="source").assign(tweet_id=range(30))
    for name in ("MVSA_Single", "new"):
        (data_directory / name).mkdir(parents=True)
        posts.to_csv(data_directory / name / "posts.csv", index=False)
    for name in ("photo.jpg", "image.jpg"):
        shutil.copy(posts["image_path"][0], directory / name)
    extract(data_directory / "MVSA_Single", data_directory / "mvsa.h5", ["clip_image", "roberta"])
    return directory


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if read_python_blocks(page) and page not in WALKTHROUGH_OUTPUTS],
    ids=lambda page: page.name,
)
def test_python_examples_run(page, example_directory, tmp_path, monkeypatch):
    shutil.copytree(example_directory, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(REGISTRY, "length", None)  # Unregisters the example's backbone afterwards.
    exec("\n".join(read_python_blocks(page)), {})


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_relative_links_resolve(page):
    targets = re.findall(r"\]\(([^)#:]+)(?:#[^)]*)?\)", page.read_text("utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


@pytest.mark.parametrize("page", WALKTHROUGH_OUTPUTS, ids=lambda page: page.stem)
def test_walkthrough_blocks_run_in_order(page, tmp_path):
    """The installation blocks are skipped, because they ran before these tests could."""
    search_path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    environment = os.environ | {"PATH": search_path}
    stdout = ""
    for language, code in read_code_blocks(page):
        if language == "text":  # Only words are compared, because scores vary between machines.
            assert [word for word in re.findall(r"[A-Za-z]{4,}", code) if word not in stdout] == []
        elif "pip install" not in code:
            command = ["bash", "-ec", code] if language == "sh" else [sys.executable, "-c", code]
            process = subprocess.run(
                command, cwd=tmp_path, env=environment, capture_output=True, text=True
            )
            assert process.returncode == 0, process.stderr
            stdout += process.stdout
    assert [name for name in WALKTHROUGH_OUTPUTS[page] if not (tmp_path / name).exists()] == []


def test_reference_pages_are_up_to_date(reference):
    for path, render_page in reference["PAGES"].items():
        assert path.read_text("utf-8") == render_page(), "Run python docs/scripts/reference.py"


def test_public_parameters_are_documented(reference):
    undocumented = []
    for module in reference["PUBLIC_MODULES"].values():
        for name, value in reference["iter_public_objects"](module):
            docstring = docstring_parser.parse(value.__doc__ or "")
            documented = {item.arg_name.lstrip("*") for item in docstring.params}
            for parameter in reference["get_parameters"](name, value) or []:
                if parameter.name not in documented:
                    undocumented.append(f"{name}: {parameter.name}")
    assert undocumented == []
