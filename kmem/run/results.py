"""Writing to a run's folder. kmem replaces only files that it wrote, and loses no finished or edited result.

Before such a result goes, the whole run is copied to `earlier/<time>/`, which opens like any other run.
In `.parts`, `written/` holds the checksum of each file that kmem wrote, and `finished/` each result as it was when
its notebook last finished.
"""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock

from kmem.support import files
from kmem.support.errors import KmemError

UNMARKED_IN_FORMAT_1 = [
    "report.html",
    "run.json",
    ".parts/0*.json",
    "example/kmem.apkg",
    "example/style.png",
    "yours/kmem.apkg",
    "yours/style.png",
    "model/model.json",
    f"model/{'[0-9a-f]' * 64}.*",
]


@dataclass(frozen=True)
class Folder:
    path: Path
    fingerprint: str  # of all that its results depend on

    @property
    def parts(self) -> Path:
        return self.path / ".parts"

    def _mark(self, name: str) -> Path:
        return self.parts / "written" / name

    def _finished(self, name: str) -> Path:
        return self.parts / "finished" / name

    def _is_this_runs(self) -> bool:
        known = self.parts / "fingerprint"
        return known.exists() and known.read_text(errors="replace") == self.fingerprint

    def _owned(self) -> set[str]:
        """The names of the files here that kmem wrote, edited since or not."""
        marks = self.parts / "written"
        paths = [self.path / mark.relative_to(marks) for mark in marks.rglob("*")]
        if (self.parts / "fingerprint").exists() and not (self.parts / "format").exists():
            paths += [path for pattern in UNMARKED_IN_FORMAT_1 for path in self.path.glob(pattern)]
            paths += [path for path in self.path.glob("notebooks/[0-9]*.ipynb") if b'"papermill"' in path.read_bytes()]
        return {path.relative_to(self.path).as_posix() for path in paths if path.is_file()}

    def intact(self, name: str) -> bool:
        """Whether a file is as kmem wrote it."""
        path = self.path / name
        mark = self._mark(name)
        if path.is_symlink() or not path.is_file() or not mark.is_file():
            return False
        return files.checksum(path) == mark.read_text(errors="replace")

    def check(self, names: Iterable[str]) -> None:
        """Refuse if anything of someone else's has one of these names."""
        owned = self._owned()
        for name in names:
            if name not in owned and os.path.lexists(self.path / name):
                raise KmemError(
                    f"{self.path / name} is not kmem's, and is left alone. Move it, or choose another run_dir."
                )

    def claim(self, names: Iterable[str] = ()) -> None:
        """Make the folder this run's, unless `check` refuses one of the names that it will write."""
        self.check(names)
        with FileLock(self.parts / "lock", is_singleton=True):
            if not self._is_this_runs():
                self.set_aside(self._owned(), "A run with other parameters or code")
                files.write(self.parts / "format", "2")
                files.write(self.parts / "fingerprint", self.fingerprint)

    @contextmanager
    def held(self) -> Iterator[None]:
        with FileLock(self.parts / "lock", is_singleton=True):
            if not self._is_this_runs():
                raise KmemError(f"Another run has taken over {self.path}. Run this notebook again from its start.")
            yield

    def _copy_run(self) -> Path:
        """Copy the run as it last finished, with any edits made to it, to a new folder in `earlier/`."""
        target = files.new_earlier(self.path)
        for name in self._owned():
            if self._finished(name).exists() and self.intact(name):
                files.copy(self._finished(name), target / name)
            else:
                files.copy(self.path / name, target / name)
        return target

    def _keep(self, sources: dict[str, Path], what: str) -> None:
        """See that `earlier/` has these files, by name. One copy of the run can serve many changes."""

        def has_all(copy: Path) -> bool:
            return all(files.same(copy / name, source) for name, source in sources.items())

        kept = next(filter(has_all, self.path.glob("earlier/*")), None) or self._copy_run()
        print(f"{what} was in {self.path}. It is kept in {kept}.")

    def set_aside(self, names: Iterable[str], what: str) -> None:
        """Remove those of these files that are kmem's, once `earlier/` has the run that they belong to."""
        outdated = self._owned().intersection(names)
        if outdated:
            print(f"{what} was in {self.path}. It is kept in {self._copy_run()}.")
        for name in outdated:
            for path in (self.path / name, self._finished(name), self._mark(name)):
                path.unlink(missing_ok=True)

    def write(self, name: str, content: str | bytes) -> None:
        path = self.path / name
        with self.held():
            self.check([name])
            if path.exists() and not self.intact(name):
                self._keep({name: path}, f"An edited or damaged {name}")
                path.unlink()  # it may be a link to a file of the user's
            self._mark(name).parent.mkdir(parents=True, exist_ok=True)
            self._mark(name).touch()  # so that the file is known as kmem's even if this process is killed
            files.write(path, content)
            files.write(self._mark(name), files.checksum(path))

    def finish(self, names: Iterable[str], what: str) -> None:
        """These results are finished. If they differ from those that were, `earlier/` gets those."""
        with self.held():
            finished = {name: self._finished(name) for name in names if self.intact(name)}
            before = {name: path for name, path in finished.items() if path.exists()}
            if replaced := {name: path for name, path in before.items() if not files.same(path, self.path / name)}:
                self._keep(replaced, what)
            for name, path in finished.items():
                files.write(path, (self.path / name).read_bytes())
