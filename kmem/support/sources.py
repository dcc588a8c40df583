"""Which of kmem's code a module depends on, so that a stored result is outdated by a change to it alone."""

import ast
import hashlib
from functools import cache
from importlib.util import resolve_name

from kmem.support.errors import KmemError
from kmem.support.files import PACKAGE

_PATHS = {".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts): path for path in PACKAGE.rglob("[!.]*.py")}
_SOURCES = {module: path.read_bytes() for module, path in _PATHS.items()}  # as this process found them


@cache
def _imports(module: str) -> set[str]:
    names: set[str] = set()
    for node in ast.walk(ast.parse(_SOURCES[module])):
        if isinstance(node, ast.Import):
            names.update(alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            origin = resolve_name("." * node.level + (node.module or ""), module.rpartition(".")[0])
            names.add(origin)
            names.update(f"{origin}.{alias.name}" for alias in node.names)
    return names & _SOURCES.keys() - {"kmem.params"}  # a stage gets every parameter as an argument


@cache
def _code(source: bytes) -> bytes:
    """Source without its comments, docstrings and layout."""
    tree = ast.parse(source)
    for node in ast.walk(tree):
        if isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef) and ast.get_docstring(node):
            del node.body[0]
    return ast.unparse(tree).encode()


def _unchanged(module: str) -> bool:
    try:
        return _code(_PATHS[module].read_bytes()) == _code(_SOURCES[module])
    except (FileNotFoundError, SyntaxError):
        return False


def dependencies(module: str) -> list[str]:
    """The module, and all of kmem's that it imports, directly or not."""
    found = [module] if module in _SOURCES else []
    for name in found:
        found.extend(_imports(name).difference(found))
    return sorted(found)


def fingerprint(module: str) -> str:
    """A hash of the code of a module's dependencies."""
    modules = dependencies(module)
    for name in modules:
        if not _unchanged(name):  # the old code would be stored as the new, or the reverse
            raise KmemError(f"{_PATHS[name]} has changed since it was imported. Restart the kernel, or run again.")
    return hashlib.sha256(b"\0".join(_code(_SOURCES[name]) for name in modules)).hexdigest()
