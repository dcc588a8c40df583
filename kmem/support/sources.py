"""Which of kmem's code a module depends on, so that a stored result is outdated by a change to it alone."""

import ast
import hashlib
from functools import cache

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
        elif isinstance(node, ast.ImportFrom) and node.module:
            names.add(node.module)
            names.update(f"{node.module}.{alias.name}" for alias in node.names)
    return names & _SOURCES.keys()


@cache
def _code(module: str) -> bytes:
    """A module's source, without its comments and layout."""
    return ast.unparse(ast.parse(_SOURCES[module])).encode()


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
        if _PATHS[name].read_bytes() != _SOURCES[name]:  # the old code would be stored as the new, or the reverse
            raise KmemError(f"{_PATHS[name]} has changed since it was imported. Restart the kernel, or run again.")
    return hashlib.sha256(b"".join(map(_code, modules))).hexdigest()
