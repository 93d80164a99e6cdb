"""The example notebook runs in a Jupyter kernel, at a reduced size."""

import json
import re
from importlib.util import find_spec
from pathlib import Path

from tests.support import skip_unless_required

NOTEBOOK = Path(__file__).parents[1] / "examples/own_transformer.ipynb"


def test_notebook_reports_own_transformer_beside_et_coherent(tmp_path, monkeypatch):
    if not (find_spec("nbclient") and find_spec("ipykernel")):
        skip_unless_required("needs nbclient and ipykernel")
    import nbformat
    from nbclient import NotebookClient

    notebook = nbformat.read(NOTEBOOK, as_version=4)
    assert not any(cell.get("outputs") or cell.get("execution_count") for cell in notebook.cells)
    for cell in notebook.cells:
        cell.source = re.sub(r"(?m)^(\w+_ROWS) = \d+", r"\1 = 120", cell.source)
        cell.source = re.sub(r"(?m)^EPOCHS = \d+", "EPOCHS = 1", cell.source)
    for variable in ("IPYTHONDIR", "JUPYTER_DATA_DIR"):  # ignores the user's kernels and profile
        monkeypatch.setenv(variable, str(tmp_path / variable))
    NotebookClient(notebook, timeout=600, startup_timeout=180, resources={"metadata": {"path": tmp_path}}).execute()

    results = json.loads((tmp_path / "report/metrics.json").read_text())["results"]
    assert [(each["model"], each["dataset"]) for each in results] == [
        ("SmallTransformer", "test1"),
        ("et-coherent", "test1"),
    ]
    assert (tmp_path / "report/index.html").is_file()
