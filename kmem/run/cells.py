"""A notebook's parameters. They are found in the cells that were run, since a kernel also keeps deleted names."""

import ast
from typing import Any

from kmem.params import Params

PLAIN = str | int | float | list | tuple | dict | None


def _assigned(cell: str) -> set[str]:
    try:
        statements = ast.parse(cell).body
    except SyntaxError:
        return set()
    assignments = [node for node in statements if isinstance(node, ast.Assign | ast.AnnAssign)]
    nodes = [node for assignment in assignments for node in ast.walk(assignment)]
    return {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}


def parameters(namespace: dict[str, Any]) -> dict[str, Any]:
    """What the parameters cell set when it last ran, with papermill's cell and any other that followed it.

    Up to the cell that starts the run, every plain value counts, so that a misspelt name is caught.
    """
    cells = namespace.get("In")
    if not cells:
        names = set(namespace)
    else:
        own = [
            n for n, cell in enumerate(cells) if "profile" in _assigned(cell) and not cell.startswith("# Parameters")
        ]
        names = set()
        started = False
        for cell in cells[max(own, default=0) :]:
            names |= _assigned(cell) & Params.model_fields.keys() if started else _assigned(cell)
            started = started or "kmem.start(" in cell
    return {
        name: value
        for name, value in namespace.items()
        if name in names
        and not name.startswith(("_", "PAPERMILL"))
        and (name in Params.model_fields or isinstance(value, PLAIN))
    }
