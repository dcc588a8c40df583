"""Which folder a run's results go to, and what they depend on."""

import re
from pathlib import Path
from typing import Any

from kmem.backends import recorded
from kmem.params import ASIDE, FILES, Params, project
from kmem.run import settings
from kmem.run.results import Folder
from kmem.support import files, store
from kmem.support.errors import KmemError


def of_run(p: Params) -> Folder:
    """`run_dir`, else `runs/<profile>` followed by whatever differs from that profile."""
    if not p.run_dir:
        return Folder(project() / "runs" / _name(p), _fingerprint(p))
    path = Path(p.run_dir).expanduser().resolve()
    if (path / "params/quick.yaml").exists() or path.is_relative_to(files.PACKAGE.resolve()):
        raise KmemError(f"run_dir is {path}, a project's own folder, where results would be taken for its source.")
    if path.is_file():
        raise KmemError(f"run_dir is {path}, which is a file.")
    return Folder(path, _fingerprint(p))


def _name(p: Params) -> str:
    usual = settings.profile(p.profile).model_dump()
    usual["corpus"] = usual["corpus"] or "koohii"
    if usual["lm2"] == "recorded" and recorded.differences(p):
        usual["lm2"] = "catalogue"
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

    paths = [path for path in sorted(files.PACKAGE.rglob("[!.]*")) if path.is_file() and path.suffix != ".pyc"]
    paths = [path for path in paths if ".ipynb_checkpoints" not in path.parts]
    for name in sorted(FILES.keys() - ASIDE):
        if getattr(p, name) not in FILES[name]:
            named = Path(getattr(p, name))
            paths += sorted(named.glob("*.jinja")) if named.is_dir() else [named]
    models = [p.lm1, p.judge, p.moderation, p.checker, p.luar_crud, p.luar_mud]
    local = [hub.locate(name) for name in models if Path(name).expanduser().is_dir()]
    return store.digest(p.model_dump(exclude=ASIDE), paths, local)
