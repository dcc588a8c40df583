"""A run's folder. kmem replaces only files that it wrote and nobody has changed, and deletes no result.

`.parts/written/<name>` holds the checksum of each file that kmem wrote. A result that is outdated, or was edited,
moves to `earlier/<time>/`.
"""

import re
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import mkdtemp
from typing import Any

from filelock import FileLock

from kmem.params import ASIDE, FILES, Params, bundled, project
from kmem.run import settings
from kmem.support import files, store
from kmem.support.errors import KmemError


@dataclass(frozen=True)
class Folder:
    path: Path
    fingerprint: str  # of all that its results depend on

    @property
    def parts(self) -> Path:
        return self.path / ".parts"

    def _mark(self, name: str) -> Path:
        return self.parts / "written" / name

    def claim(self, names: Iterable[str] = ()) -> None:
        """Make the folder this run's, and see at once that no file of someone else's has one of these names."""
        known = self.parts / "fingerprint"
        if known.exists():
            with FileLock(self.parts / "lock"):
                if known.read_text(errors="replace") != self.fingerprint:
                    self.set_aside(self._everything(), "A run with other parameters or code")
                    known.unlink()
        for name in names:
            self._refuse_if_foreign(name)
        files.write(self.parts / "marks_everything", "")
        files.write(known, self.fingerprint)

    def _everything(self) -> list[str]:
        marks = self.parts / "written"
        names = [mark.relative_to(marks).as_posix() for mark in marks.rglob("[!.]*") if mark.is_file()]
        found = list(self.parts.glob("0*.json"))
        if not (self.parts / "marks_everything").exists():  # format 1 marked tables and figures alone
            patterns = ["report.html", "run.json", "*/style.png", "model/model.json", f"model/{'[0-9a-f]' * 64}.*"]
            found += [path for pattern in patterns for path in self.path.glob(pattern)]
            found += [path for path in self.path.glob("notebooks/0*.ipynb") if b'"papermill"' in path.read_bytes()]
        return names + [path.relative_to(self.path).as_posix() for path in found]

    def set_aside(self, names: Iterable[str], what: str) -> None:
        names = set(names)
        if present := sorted(name for name in names if (self.path / name).exists()):
            (self.path / "earlier").mkdir(exist_ok=True)
            target = Path(mkdtemp(prefix=time.strftime("%Y-%m-%d_%H.%M.%S_"), dir=self.path / "earlier"))
            target.chmod(self.path.stat().st_mode)
            print(f"{what} was in {self.path}. It is kept in {target}.")
            for name in present:
                (target / name).parent.mkdir(parents=True, exist_ok=True)
                (self.path / name).rename(target / name)
        for name in names:
            self._mark(name).unlink(missing_ok=True)

    @contextmanager
    def held(self) -> Iterator[None]:
        with FileLock(self.parts / "lock", is_singleton=True):
            known = self.parts / "fingerprint"
            if not known.exists() or known.read_text() != self.fingerprint:
                raise KmemError(f"Another run has taken over {self.path}. Run this notebook again from its start.")
            yield

    def _refuse_if_foreign(self, name: str) -> None:
        if (self.path / name).exists() and not self._mark(name).exists():
            raise KmemError(f"{self.path / name} is not kmem's, and is left alone. Move it, or choose another run_dir.")

    @contextmanager
    def replacing(self, name: str) -> Iterator[Path]:
        """The path of a file that is about to be written."""
        path, mark = self.path / name, self._mark(name)
        with self.held():
            self._refuse_if_foreign(name)
            if path.exists() and files.checksum(path) != mark.read_text(errors="replace"):
                self.set_aside([name], f"An edited or unfinished {name}")
            files.write(mark, "")
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield path
        finally:
            if path.exists():
                files.write(mark, files.checksum(path))

    def write(self, name: str, content: str | bytes) -> None:
        with self.held(), self.replacing(name) as path:
            files.write(path, content)


def of_run(p: Params) -> Folder:
    """`run_dir`, else `runs/<profile>` followed by whatever differs from that profile."""
    if not p.run_dir:
        return Folder(project() / "runs" / _name(p), _fingerprint(p))
    path = Path(p.run_dir).expanduser().resolve()
    if path == bundled("notebooks").parent.resolve():
        raise KmemError("run_dir is the project's own folder, whose notebooks would be overwritten.")
    return Folder(path, _fingerprint(p))


def _name(p: Params) -> str:
    usual = settings.profile(p.profile).model_dump()
    usual["corpus"] = usual["corpus"] or "koohii"
    changed = {name: value for name, value in p if name not in ASIDE and value != usual[name]}
    parts = [Path(p.profile).stem]
    exact = True  # the name tells every value in full
    for name, value in changed.items():
        shown = _shown(name, value)
        exact = exact and shown == str(value)
        if value == "sample":
            parts.append(shown)
        else:
            parts.append(f"{name}-{shown}" if isinstance(value, str) else f"{name}{shown}")
    label = "-".join(parts)
    safe = re.sub(r"[^\w.-]+", "_", label)[:70]
    return safe if exact and safe == label else f"{safe}-{store.digest(changed)[:6]}"


def _shown(name: str, value: Any) -> str:
    if name == "rules":
        return ""
    return Path(value).name if isinstance(value, str) else str(value)


def _fingerprint(p: Params) -> str:
    """What a run's outputs depend on: its parameters, the files that they name, and kmem itself."""
    from kmem.backends import hub

    named = [Path(getattr(p, name)) for name in FILES.keys() - ASIDE if getattr(p, name) not in FILES[name]]
    paths = [path for top in (files.PACKAGE, *sorted(named)) for path in (top, *sorted(top.rglob("*")))]
    paths = [path for path in paths if path.is_file() and path.suffix != ".pyc" and not path.name.startswith(".")]
    paths = [path for path in paths if ".ipynb_checkpoints" not in path.parts]
    models = [p.lm1, p.judge, p.moderation, p.checker, p.luar_crud, p.luar_mud]
    local = [hub.locate(name) for name in models if Path(name).expanduser().is_dir()]
    return store.digest(p.model_dump(exclude=ASIDE), paths, local)
