"""Run each notebook on the synthetic sample, and save it with small outputs.

python docs/scripts/notebooks.py [NUMBER ...]
"""

import base64
import io
import json
import sys
import tempfile
from pathlib import Path

import nbformat
from nbclient import NotebookClient
from PIL import Image

NOTEBOOK_DIRECTORY = Path(__file__).resolve().parents[2] / "notebooks"
WIDGET_MIME_TYPE = "application/vnd.jupyter.widget-view+json"


def compact_outputs(outputs):
    """Drop progress bars, and reduce figures to screen size and 64 colors."""
    for output in outputs:
        data = output.get("data", {})
        is_progress_bar = WIDGET_MIME_TYPE in data and output.output_type != "execute_result"
        if is_progress_bar or output.get("name") == "stderr":
            continue
        if WIDGET_MIME_TYPE in data:
            output.data = {"text/plain": "The labelling box appears here when you run the cell."}
        elif "image/png" in data:
            image = Image.open(io.BytesIO(base64.b64decode(data["image/png"]))).convert("RGB")
            file = io.BytesIO()
            image.reduce(2).quantize(64, Image.Quantize.FASTOCTREE).save(file, "PNG", optimize=True)
            output.data = {"image/png": base64.b64encode(file.getvalue()).decode()}
        elif "text/html" in data:
            del data["text/plain"]
        yield output


def execute_notebook(path, work_directory):
    notebook = nbformat.read(path, 4)
    metadata = notebook.metadata.copy()
    options = {"record_timing": False, "store_widget_state": False, "coalesce_streams": True}
    NotebookClient(notebook, resources={"metadata": {"path": work_directory}}, **options).execute()
    for cell in notebook.cells:
        if cell.cell_type == "code":
            cell.outputs = list(compact_outputs(cell.outputs))
    text = json.dumps(notebook | {"metadata": metadata})
    for path_prefix in (f"{Path(work_directory).resolve()}/", f"{sys.prefix}/"):
        text = text.replace(path_prefix, "")
    nbformat.write(nbformat.reads(text, 4), path)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as work_directory:
        for path in sorted(NOTEBOOK_DIRECTORY.glob("*.ipynb")):
            if path.name[0] in sys.argv[1:] or not sys.argv[1:]:
                execute_notebook(path, work_directory)
                print(f"{path.name}: {path.stat().st_size // 1000} kB", flush=True)
