"""From the values that a user gave to a run that is ready: checked parameters, a corpus and a folder."""

import os
import re
from pathlib import Path
from typing import Any

from kmem.backends import hub
from kmem.corpus import koohii
from kmem.params import FILES, PACKAGE, Hardware, Params, bundled, project, resolve
from kmem.support import store
from kmem.support.errors import KmemError

# These change no table, so they neither rename a run's folder nor outdate what is in it.
ASIDE = set(Hardware.model_fields) - {"precision"} | {"my_stories", "kept"}


def use(p: Params) -> None:
    """Point the store and the models at this run's cache and device."""
    from kmem.engine import devices

    store.root = cache(p)
    devices.wanted = p.device
    os.environ["USE_HUB_KERNELS"] = "NO"  # on a GPU, transformers would download unpinned code and run it


def cache(p: Params) -> Path:
    return Path(p.cache_dir or os.environ.get("KMEM_CACHE_DIR") or project() / "runs/.cache").expanduser().absolute()


def parameters(overrides: dict[str, Any]) -> Params:
    """Checked parameters that name a corpus. With none named and no way to download Koohii, the sample."""
    p = resolve(overrides)
    store.root = cache(p)
    if p.corpus in ("", "koohii"):
        try:
            for name in koohii.FILES:
                koohii.fetch(name)
        except koohii.Unreachable as error:
            if p.corpus:
                raise
            print(f"{error}\nGoing on with the bundled sample, whose stories are model-written.")
            return p.model_copy(update={"corpus": "sample"})
    return p.model_copy(update={"corpus": p.corpus or "koohii"})


def folder(p: Params) -> Path:
    """`runs/<profile>`, followed by whatever differs from that profile."""
    if p.run_dir:
        chosen = Path(p.run_dir).expanduser().resolve()
        if chosen == bundled("notebooks").parent.resolve():
            raise KmemError("run_dir is the project's own folder, whose notebooks would be overwritten.")
        return chosen
    usual = resolve({"profile": p.profile}).model_dump()
    usual["corpus"] = usual["corpus"] or "koohii"
    changed = {name: value for name, value in p if name not in ASIDE and value != usual[name]}
    parts = (v if v == "sample" else f"{k}{'-' * isinstance(v, str)}{_short(v)}" for k, v in changed.items())
    label = "-".join([Path(p.profile).stem, *parts])
    safe = re.sub(r"[^\w.-]+", "_", label)[:70]
    exact = safe == label and all(_short(v) == str(v) for v in changed.values())
    return project() / "runs" / (safe if exact else f"{safe}-{store.digest(changed)[:6]}")


def _short(value: Any) -> str:
    return Path(value).name if isinstance(value, str) else str(value)


def fingerprint(p: Params) -> str:
    """What a run's outputs depend on: its parameters, the files that they name, and kmem itself."""
    named = [Path(getattr(p, name)) for name in FILES.keys() - ASIDE if getattr(p, name) not in FILES[name]]
    files = [f for path in (PACKAGE, *sorted(named)) for f in (path, *sorted(path.rglob("*"))) if f.is_file()]
    sums = [store.checksum(f) for f in files if f.suffix != ".pyc" and not f.name.startswith(".")]
    models = [p.lm1, p.judge, p.moderation, p.checker, p.luar_crud, p.luar_mud]
    local = [hub.locate(name) for name in models if Path(name).expanduser().is_dir()]
    return store.digest(p.model_dump(exclude=ASIDE), sums, local)
