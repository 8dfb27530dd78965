"""Whatever the package prints, a redirected Windows console can print too."""

import ast
from pathlib import Path

PACKAGE = Path(__file__).parent.parent / "heckselect"


def printable_strings(tree):
    """All but docstrings, and the patterns that read data."""
    exempt = set()
    for node in ast.walk(tree):
        if isinstance(node, ast.Expr):
            exempt.add(node.value)
        elif isinstance(node, ast.Call) and ast.unparse(node.func).startswith("re.") and node.args:
            exempt.update(ast.walk(node.args[0]))
    for node in ast.walk(tree):
        if isinstance(node, ast.Constant) and isinstance(node.value, str) and node not in exempt:
            yield node


def test_messages_are_ascii():
    found = [
        f"{path.relative_to(PACKAGE)}:{node.lineno}: {node.value!a}"
        for path in sorted(PACKAGE.rglob("*.py"))
        if path.name not in ("plots.py", "shared_text.py")  # drawn labels, and docstrings' text
        for node in printable_strings(ast.parse(path.read_text("utf-8")))
        if not node.value.isascii()
    ]
    assert found == []
