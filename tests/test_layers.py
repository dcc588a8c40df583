import ast
import re

from whole import ROOT


def test_imports_point_down_the_map_in_the_docs():
    rows = re.findall(r"^\|.*\|(.*`.*)\|$", (ROOT / "docs/code.md").read_text(), re.MULTILINE)
    depth = {module: n for n, row in enumerate(rows) for module in re.findall(r"`(\w+)`", row)}
    files = {path.stem: path for path in ROOT.glob("kmem/[!_]*.py")}
    assert depth.keys() == files.keys()
    upward = []
    for module, path in files.items():
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("kmem"):
                names = node.module.split(".")[1:] or [alias.name for alias in node.names]
                upward += [(module, name) for name in names if depth[name] < depth[module]]
    assert not upward
