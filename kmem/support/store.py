"""Stages: costly results, stored under a key made from everything they depend on.

A stage is a pure function. Its key is a hash of the *contents* of its arguments, and of the source of its module
and of all that this imports. So neither a changed input nor changed code meets a stale result.
`<stage>/<key>.json` is written last and names the result's file, whose own name is its SHA-256.
"""

import dataclasses
import hashlib
import json
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import pandas as pd
from filelock import FileLock
from pydantic import BaseModel, Field, ValidationError
from safetensors.numpy import load_file, save

from kmem.support import files, progress, sources
from kmem.support.errors import KmemError

FORMAT = 1
REPLIES = "reply"  # the folder of endpoints' replies, which were paid for and cannot be computed again
T = TypeVar("T")


def _plain(value: Any) -> Any:
    if isinstance(value, pd.DataFrame):
        return value.to_dict("list")
    if isinstance(value, np.ndarray | np.generic | pd.Series | pd.Index):
        return value.tolist()
    if isinstance(value, pd.Timestamp) or value is pd.NaT:
        return str(value)
    if isinstance(value, Path):
        return files.checksum(value)
    if dataclasses.is_dataclass(value):  # a field with compare=False does not change results
        return {f.name: getattr(value, f.name) for f in dataclasses.fields(value) if f.compare}
    raise TypeError(f"A stage cannot be keyed on a {type(value).__name__}")


def digest(*values: Any) -> str:
    """A hash of the contents of plain data, arrays, tables, files and dataclasses."""
    return hashlib.sha256(json.dumps(values, default=_plain, sort_keys=True).encode()).hexdigest()[:32]


def _encode(value: Any) -> tuple[bytes, str]:
    if isinstance(value, pd.DataFrame):
        return value.to_parquet(), ".parquet"
    if isinstance(value, np.ndarray):
        value = {"": value}
    if isinstance(value, dict) and value and all(isinstance(v, np.ndarray) for v in value.values()):
        return save({name: np.ascontiguousarray(array) for name, array in value.items()}), ".safetensors"
    return json.dumps(value, ensure_ascii=False).encode(), ".json"


def read(path: Path) -> Any:
    if path.suffix == ".parquet":
        return pd.read_parquet(path)
    if path.suffix == ".safetensors":
        arrays = load_file(path)
        return arrays.get("", arrays)
    return json.loads(path.read_bytes())


class Index(BaseModel):
    """What `<stage>/<key>.json` holds."""

    format: int
    file: str = Field("", pattern=r"^[0-9a-f]{64}\.\w+$")  # a newer format may have neither of these
    seconds: float = Field(0, ge=0, allow_inf_nan=False)


def read_index(index: Path) -> Index | None:
    try:
        return Index.model_validate_json(index.read_bytes(), strict=True)
    except (FileNotFoundError, ValidationError):
        return None


def intact(index: Path) -> tuple[Path, float] | None:
    """A stored result's file and the seconds that it took, or None if it is unfinished or damaged."""
    record = read_index(index)
    if not record:
        return None
    if record.format > FORMAT:
        raise KmemError(f"{index} was written by a newer kmem. Upgrade, or choose another cache_dir.")
    result = index.parent / record.file
    if result.is_file() and files.checksum(result) == result.stem:
        return result, record.seconds
    return None


@dataclass
class Store:
    """A folder of results, each a table, an array, a dict of arrays or JSON data."""

    root: Path
    seconds: dict[str, float] = field(default_factory=dict)  # what each stage asked for took when it was computed
    computed: list[str] = field(default_factory=list)  # those that had to be computed
    _unfinished: list[str] = field(default_factory=list)

    def index(self, stage: Callable, *args: Any) -> Path:
        folder = f"{stage.__module__.rpartition('.')[2]}.{stage.__name__}"
        return self.root / folder / f"{digest(sources.fingerprint(stage.__module__), args)}.json"

    def fill(self, index: Path, compute: Callable[[], Any]) -> Path:
        """The file that holds a result, computed now if need be. A second process waits for the first."""
        name = f"{index.parent.name}/{index.stem}"
        found = intact(index)
        if not found:
            index.parent.mkdir(parents=True, exist_ok=True)
            with FileLock(index.with_suffix(".lock")):
                found = intact(index) or self._compute(name, index, compute)
        result, seconds = found
        if not self._unfinished:  # a stage's seconds include those of any stage inside it
            self.seconds[name] = seconds
        return result

    def _compute(self, name: str, index: Path, compute: Callable[[], Any]) -> tuple[Path, float]:
        start = time.perf_counter()
        self._unfinished.append(name)
        try:
            content, suffix = _encode(compute())
        finally:
            self._unfinished.remove(name)
        seconds = time.perf_counter() - start
        result = index.with_name(hashlib.sha256(content).hexdigest() + suffix)
        files.write(result, content)
        files.write(index, Index(format=FORMAT, file=result.name, seconds=seconds).model_dump_json())
        self.computed.append(name)
        return result, seconds

    def get(self, stage: Callable[..., T], *args: Any) -> T:
        """`stage(*args)`. It is always read from its file, so the first run sees exactly what a rerun will."""
        return read(self.fill(self.index(stage, *args), lambda: stage(*args)))


def in_parts(work: Callable[[list[T]], Any], items: Sequence[T], size: int, label: str, key: Any = None) -> list:
    """One result for each item, from a stage that is given the distinct items, sorted, `size` at a time."""
    distinct = sorted(dict.fromkeys(items), key=key)
    results: dict[T, Any] = {}
    with progress.bar(label, len(distinct)) as bar:
        for start in range(0, len(distinct), size):
            part = distinct[start : start + size]
            results.update(zip(part, work(part), strict=True))
            bar.update(len(results) - bar.n)
    return [results[item] for item in items]
