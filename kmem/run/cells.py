"""A notebook's parameters. A kernel keeps a name whose line was deleted, so the cells that were run are read too."""

import ast
from pathlib import Path
from typing import Any

from kmem.params import Params

KNOWN = set(Params.model_fields)
PLAIN = str | int | float | list | tuple | dict | Path | None
INJECTED = "# Parameters"  # the first line of papermill's cell


def _nodes(cell: str) -> list[ast.AST]:
    try:
        return list(ast.walk(ast.parse(cell)))
    except SyntaxError:
        return []


def _assigned(*cells: str) -> set[str]:
    nodes = [node for cell in cells for node in _nodes(cell)]
    return {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}


def _only_sets_values(cell: str) -> bool:
    return not any(isinstance(node, ast.Call | ast.Attribute | ast.Subscript) for node in _nodes(cell))


def _is_rerun(cell: str, earlier: str) -> bool:
    """Whether this is the earlier cell again, edited or not: it begins alike, or sets most of its parameters."""
    first_line = cell.partition("\n")[0]
    names = _assigned(earlier) & KNOWN
    if first_line == earlier.partition("\n")[0]:
        return True
    return first_line != INJECTED and len(names & _assigned(cell)) > len(names) / 2


def _runs_of_parameters_cell(cells: list[str]) -> list[int]:
    """Each place in the history where the first cell to set a parameter was run."""
    runs = [next((n for n, cell in enumerate(cells) if _assigned(cell) & KNOWN), 0)]
    for n in range(runs[0] + 1, len(cells)):
        if _is_rerun(cells[n], cells[runs[-1]]):
            runs.append(n)
    return runs


def parameters(namespace: dict[str, Any]) -> dict[str, Any]:
    """The parameters that are set, less those that an earlier pass through the notebook left behind.

    So that a misspelt name is caught, every plain value counts that was set by that cell, by papermill's, or by
    a cell of values alone that was run since the last start.
    """
    if cells := namespace.get("In"):
        *earlier, own = _runs_of_parameters_cell(cells)
        outdated = [cell for n, cell in enumerate(cells[:own]) if n in earlier or not _only_sets_values(cell)]
        deleted = _assigned(*outdated) - _assigned(*cells[own:])
        last_start = max((n for n, cell in enumerate(cells[:-1]) if "kmem.start(" in cell), default=0)
        injected = [cell for cell in cells[own:] if cell.startswith(INJECTED)][-1:]
        added = filter(_only_sets_values, cells[max(own, last_start) :])
        checked = _assigned(cells[own], *injected, *added)
    else:
        deleted = set()
        checked = set(namespace)
    checked = {name for name in checked if not name.startswith(("_", "PAPERMILL"))}
    return {
        name: value
        for name, value in namespace.items()
        if name in KNOWN - deleted or (name in checked and isinstance(value, PLAIN))
    }
