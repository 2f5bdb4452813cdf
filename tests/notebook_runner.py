"""Running notebooks in the test process, or in a JupyterLab server on the loopback interface."""

import ast
import json
import os
import subprocess
import sys
import time
from contextlib import contextmanager
from unittest.mock import patch

import nbformat
import numpy as np
from helpers import ROOT, write_posts
from PIL import Image

NOTEBOOK_PATHS = sorted((ROOT / "notebooks").glob("*.ipynb"))
SERVER_START_TIMEOUT_SECONDS = 60


def write_distinct_posts(directory, count):
    """As `write_posts`, with noise images, so that the posts are not one duplicate group."""
    write_posts(directory, count)
    for index in range(count):
        pixels = np.random.default_rng(index).integers(256, size=(30, 40, 3), dtype=np.uint8)
        Image.fromarray(pixels).save(directory / "images" / f"{index}.png")
    return directory


class NotebookRunner:
    """Executes a notebook's cells in this process, which saves the startup time of a kernel.

    `settings` override the variables of the settings cell. `outputs` collects the displayed values.
    """

    def __init__(self, number, **settings):
        cells = nbformat.read(NOTEBOOK_PATHS[number - 1], 4).cells
        _, settings_cell, *self.cells = [cell.source for cell in cells if cell.cell_type == "code"]
        self.variables = {}
        self.outputs = []
        self.completed_count = 0
        exec(settings_cell, self.variables)
        self.variables |= settings

    def run_cells(self, until=None):
        """Run the remaining cells, or up to the first cell that contains `until`, inclusive."""
        for source in self.cells[self.completed_count :]:
            self._execute_cell(source)
            self.completed_count += 1
            if until and until in source:
                break
        return self.variables

    def rerun_cell(self, substring):
        [source] = [source for source in self.cells if substring in source]
        self._execute_cell(source)

    def _execute_cell(self, source):
        module = ast.parse(source)
        last_expression = module.body.pop() if isinstance(module.body[-1], ast.Expr) else None
        with patch("IPython.display.display", self._record_output):
            exec(compile(module, "<cell>", "exec"), self.variables)
            if last_expression:
                self._record_output(eval(ast.unparse(last_expression), self.variables))

    def _record_output(self, value):
        """Render `value` as Jupyter would, so that an exception in its repr fails the test."""
        if value is None:
            return
        repr(value)
        if hasattr(value, "_repr_html_"):
            value._repr_html_()
        self.outputs.append(value)


def send_widget_message(widget, window_id, action, **fields):
    """Send the labeling widget a message as widget.js does, and return the reply."""
    replies = []
    widget.send = replies.append
    widget._handle_message(None, {"window": window_id, "action": action, **fields}, None)
    return replies[0]


@contextmanager
def start_jupyterlab(directory):
    """Yield a function from a notebook's file name to its URL."""
    config_directory = directory / ".jupyter"
    command = [
        *(sys.executable, "-m", "jupyterlab"),
        "--no-browser",
        "--allow-root",
        "--ip=127.0.0.1",
        "--expose-app-in-browser",
        "--LabApp.news_url=None",
        "--LabApp.extension_manager=readonly",
        "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
    ]
    variable_names = ("JUPYTER_RUNTIME_DIR", "JUPYTER_CONFIG_DIR")
    environment = os.environ | dict.fromkeys(variable_names, str(config_directory))
    server = subprocess.Popen(command, cwd=directory, env=environment, stderr=subprocess.DEVNULL)
    with server:
        try:
            server_info = _wait_for_server(config_directory)
            yield lambda name: f"{server_info['url']}lab/tree/{name}?token={server_info['token']}"
        finally:
            server.terminate()


def _wait_for_server(config_directory):
    deadline = time.monotonic() + SERVER_START_TIMEOUT_SECONDS
    while not list(config_directory.glob("jpserver-*.html")):
        assert time.monotonic() < deadline, "JupyterLab did not start before the timeout."
        time.sleep(0.1)
    return json.loads(next(config_directory.glob("jpserver-*.json")).read_text())


def run_all_cells(page):
    page.wait_for_selector(".jp-Notebook .jp-Cell")
    page.evaluate(
        """async () => {
            await jupyterapp.restored;
            const context = jupyterapp.shell.currentWidget.sessionContext;
            await context.ready;
            await context.session.kernel.info;
            await jupyterapp.commands.execute("notebook:run-all-cells");
        }"""
    )
