"""Writing a file so that it is never left half written, and keeping what it replaces."""

import hashlib
import os
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import mkdtemp

PACKAGE = Path(__file__).parents[1]


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a scratch path that replaces `path` once it is wholly written. Links and permissions are kept."""
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{os.urandom(4).hex()}.{path.name}")
    try:
        if path.is_file():
            scratch.touch(0o600)  # private until it has the old file's permissions
        yield scratch
        with scratch.open("rb+") as file:
            os.fsync(file.fileno())
        if path.is_file():
            shutil.copymode(path, scratch)
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def write(path: Path, content: str | bytes) -> None:
    with atomic(path) as scratch:
        scratch.write_bytes(content.encode() if isinstance(content, str) else content)


def checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def same(path: Path, other: Path) -> bool:
    return path.is_file() and checksum(path) == checksum(other)


def copy(source: Path, target: Path) -> None:
    with atomic(target) as scratch:
        shutil.copy2(source, scratch)


def new_earlier(folder: Path) -> Path:
    """An empty `earlier/<time>/` in a folder, for what is about to be replaced there."""
    (folder / "earlier").mkdir(exist_ok=True)
    target = Path(mkdtemp(prefix=time.strftime("%Y-%m-%d_%H.%M.%S_"), dir=folder / "earlier"))
    shutil.copymode(folder, target)
    return target
