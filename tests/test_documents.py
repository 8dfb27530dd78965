"""Every example that a reader can copy runs, and the source keeps its layers."""

import ast
import doctest
import importlib
import re
from pathlib import Path

import nbclient
import nbformat
import pytest

ROOT = Path(__file__).parent.parent
PAGES = [
    p
    for p in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")))
    if "```python" in p.read_text("utf-8")
]
SOURCES = sorted((ROOT / "heckselect").rglob("*.py"))
LAYERS = [
    "types",
    "errors",
    "progress",
    "numerics",
    "outcomes",
    "data",
    "formula",
    "layout",
    "blocks",
    "conditioning",
    "sample",
    "estimation",
    "partitioned",
    "results",
    "neural",
    "storage",
    "models",
    "simulate",
    "plots",
    "sklearn",
    "__init__",
]
SOLE_USERS = {"patsy": "formula", "torch": "neural", "dask": "partitioned", "sklearn": "sklearn"}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_run(page, tmp_path, monkeypatch, capsys):
    """A `text` block that follows an example is what it prints."""
    monkeypatch.chdir(tmp_path)
    blocks = re.findall(
        r"```python\n(.*?)```(?:\s*```text\n(.*?)```)?", page.read_text("utf-8"), re.S
    )
    scope = {"__name__": "example"}
    assert blocks
    for code, shown in blocks:
        exec(compile(code, page.name, "exec"), scope)
        printed = capsys.readouterr().out
        assert not shown or printed == shown


@pytest.mark.parametrize(
    "path", [p for p in SOURCES if ">>> " in p.read_text("utf-8")], ids=lambda p: p.stem
)
def test_docstring_examples(path):
    module = importlib.import_module(".".join(path.relative_to(ROOT).with_suffix("").parts))
    outcome = doctest.testmod(module)
    assert outcome.attempted and not outcome.failed


@pytest.mark.parametrize("path", sorted(ROOT.glob("vignettes/*.ipynb")), ids=lambda path: path.stem)
def test_notebooks_run(path, tmp_path, monkeypatch):
    notebook = nbformat.read(path, as_version=4)
    assert all(cell.execution_count for cell in notebook.cells if cell.cell_type == "code")
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    nbclient.NotebookClient(
        notebook, timeout=200, resources={"metadata": {"path": tmp_path}}
    ).execute()


def test_imports_point_one_way():
    backwards = set()
    for path in SOURCES:
        layer = path.relative_to(ROOT).with_suffix("").parts[1]
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            names = (
                [node.module]
                if isinstance(node, ast.ImportFrom)
                else [a.name for a in node.names]
                if isinstance(node, ast.Import)
                else []
            )
            for package, *inner in (name.split(".") for name in names):
                assert SOLE_USERS.get(package, layer) == layer, path
                if (
                    package == "heckselect"
                    and inner
                    and LAYERS.index(inner[0]) > LAYERS.index(layer)
                ):
                    backwards.add((layer, inner[0]))
    assert backwards == {("results", "storage")}
