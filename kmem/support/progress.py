"""One text progress bar, which reads the same in JupyterLab and in a terminal."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

from tqdm import tqdm

_bars: list[tqdm] = []


@contextmanager
def bar(label: str, total: int, unit: str = "stories") -> Iterator[tqdm]:
    """Show a bar, with the time left, for work that lasts more than a moment."""
    with tqdm(
        None, label, total, unit=f" {unit}", delay=2, mininterval=2, ncols=100, position=0, disable=not total
    ) as b:
        _bars.append(b)
        try:
            yield b
        finally:
            _bars.pop()


def muted() -> AbstractContextManager[tqdm]:
    """For work that should not move the open bar."""
    return bar("", 0)


def advance(count: int) -> None:
    """Move the innermost open bar, if there is one."""
    if _bars:
        _bars[-1].update(count)
