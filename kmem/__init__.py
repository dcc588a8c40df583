"""kmem: learn the rules behind kanji mnemonics by EM, and write new stories with them."""

import os
from importlib import import_module
from typing import Any

# PyTorch's idle threads spin for so long that any other busy program can make a run ten times slower.
os.environ.setdefault("GOMP_SPINCOUNT", "20000")

# Imported on first use, so that a bad parameter is refused before torch has loaded.
_PUBLIC = {
    "KmemError": "support.errors",
    "Model": "model",
    "compare": "run.scores",
    "fit": "run.models",
    "label": "run.models",
    "load": "run.models",
    "loglikelihood": "engine.scoring",
    "read_stories": "corpus.reading",
    "score": "run.scores",
    "start": "run.notebooks",
}
__all__ = list(_PUBLIC)


def __getattr__(name: str) -> Any:
    if name not in _PUBLIC:
        raise AttributeError(f"module 'kmem' has no attribute {name!r}")
    return getattr(import_module(f"kmem.{_PUBLIC[name]}"), name)


def __dir__() -> list[str]:
    return __all__
