"""Stages: costly results, stored under a key made from everything they depend on.

A stage is a pure function. Its key is a hash of its name, its version and the *contents* of its arguments,
so it cannot depend on a parameter that it was not given, and a changed input never meets a stale result.
`<stage>/<key>.json` is written last and names the result's file, whose own name is its SHA-256.
"""

import dataclasses
import functools
import hashlib
import inspect
import json
import os
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Generic, ParamSpec, TypeVar

import numpy as np
import pandas as pd
from filelock import FileLock
from safetensors.numpy import load_file, save

from kmem.support import progress
from kmem.support.errors import KmemError

FORMAT = 1
P = ParamSpec("P")
T = TypeVar("T")

root = Path(os.environ.get("KMEM_CACHE_DIR") or "runs/.cache").absolute()  # kmem.start sets it for a run
used: dict[str, float] = {}  # every stage asked for, with the seconds that it took when it was computed
computed: list[str] = []  # those that this process had to compute
_open: list[str] = []


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a scratch path that replaces `path` only once it is wholly written."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{os.urandom(4).hex()}.{path.name}")
    try:
        yield scratch
        with scratch.open("rb+") as file:
            os.fsync(file.fileno())
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def write(path: Path, content: str | bytes) -> None:
    with atomic(path) as scratch:
        scratch.write_bytes(content.encode() if isinstance(content, str) else content)


def _plain(value: Any) -> Any:
    if isinstance(value, pd.DataFrame):
        return value.to_dict("list")
    if isinstance(value, np.ndarray | np.generic | pd.Series | pd.Index):
        return value.tolist()
    if isinstance(value, pd.Timestamp) or value is pd.NaT:
        return str(value)
    if dataclasses.is_dataclass(value):  # a field with compare=False does not change results
        return {f.name: getattr(value, f.name) for f in dataclasses.fields(value) if f.compare}
    raise TypeError(f"A stage cannot be keyed on a {type(value).__name__}")


def digest(*values: Any) -> str:
    """A hash of the contents of plain data, arrays, tables and dataclasses."""
    return hashlib.sha256(json.dumps(values, default=_plain, sort_keys=True).encode()).hexdigest()[:32]


def checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _encode(value: Any) -> tuple[bytes, str]:
    if isinstance(value, pd.DataFrame):
        return value.to_parquet(), ".parquet"
    if isinstance(value, np.ndarray):
        value = {"": np.ascontiguousarray(value)}
    if isinstance(value, dict) and value and all(isinstance(v, np.ndarray) for v in value.values()):
        return save(value), ".safetensors"
    return json.dumps(value, ensure_ascii=False).encode(), ".json"


def read(path: Path) -> Any:
    if path.suffix == ".parquet":
        return pd.read_parquet(path)
    if path.suffix == ".safetensors":
        arrays = load_file(path)
        return arrays.get("", arrays)
    return json.loads(path.read_bytes())


def _intact(index: Path) -> dict[str, Any] | None:
    """A stage's record, or None if the stage is unfinished or its files are damaged."""
    try:
        record = json.loads(index.read_bytes())
        if record["format"] > FORMAT:
            raise KmemError(f"{index} was written by a newer kmem. Upgrade, or choose another cache_dir.")
        result = index.with_name(record["file"])
        return record if checksum(result) == result.stem else None
    except (FileNotFoundError, json.JSONDecodeError, UnicodeDecodeError):
        return None


class Stage(Generic[P, T]):
    """A function whose results are stored. They may be a table, an array, a dict of arrays or JSON data."""

    def __init__(self, compute: Callable[P, T], version: int) -> None:
        functools.update_wrapper(self, compute)
        self.compute, self.version, self.signature = compute, version, inspect.signature(compute)

    def index(self, *args: P.args, **kwargs: P.kwargs) -> Path:
        call = self.signature.bind(*args, **kwargs)
        call.apply_defaults()
        return root / self.compute.__name__ / f"{digest(self.version, dict(call.arguments))}.json"

    def done(self, *args: P.args, **kwargs: P.kwargs) -> bool:
        return _intact(self.index(*args, **kwargs)) is not None

    def file(self, *args: P.args, **kwargs: P.kwargs) -> Path:
        """The file that holds the result, computed now if need be. A second process waits for the first."""
        index = self.index(*args, **kwargs)
        name = f"{index.parent.name}/{index.stem}"
        if not (record := _intact(index)):
            index.parent.mkdir(parents=True, exist_ok=True)
            with FileLock(index.with_suffix(".lock")):
                if not (record := _intact(index)):
                    start = time.perf_counter()
                    _open.append(name)
                    try:
                        content, suffix = _encode(self.compute(*args, **kwargs))
                    finally:
                        _open.remove(name)
                    file = hashlib.sha256(content).hexdigest() + suffix
                    record = {"format": FORMAT, "file": file, "seconds": time.perf_counter() - start}
                    write(index.with_name(file), content)
                    write(index, json.dumps(record))
                    computed.append(name)
        if not _open:  # a stage's seconds include those of any stage inside it
            used[name] = record["seconds"]
        return index.with_name(record["file"])

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> T:
        return read(self.file(*args, **kwargs))  # so the first run sees exactly what a rerun will


def stage(version: int) -> Callable[[Callable[P, T]], Stage[P, T]]:
    """Store a function's results. Raise `version` when a change alters them."""
    return lambda compute: Stage(compute, version)


def in_parts(work: Callable[[list[T]], Any], items: Sequence[T], size: int, label: str, key: Any = None) -> list:
    """One result for each item, from a stage that is given the distinct items, sorted, `size` at a time."""
    distinct, results = sorted(dict.fromkeys(items), key=key), dict[T, Any]()
    with progress.bar(label, len(distinct)) as bar:
        for start in range(0, len(distinct), size):
            part = distinct[start : start + size]
            results.update(zip(part, work(part), strict=True))
            bar.update(len(results) - bar.n)
    return [results[item] for item in items]
