"""A fitted EM+ model as a folder that stands alone: it needs neither the cache nor the corpus."""

import hashlib
import json
import os
import shutil
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from kmem import em
from kmem.backends import hub
from kmem.corpus import splits
from kmem.corpus.splits import Data
from kmem.engine import devices
from kmem.evaluation import clustering
from kmem.lm1 import LM1, Lora
from kmem.params import FILES, Params, project
from kmem.prompts import template
from kmem.run.settings import ASIDE
from kmem.support import store
from kmem.support.errors import KmemError
from kmem.traits import Traits

FORMAT = 1
LARGEST_FIRST = ["paper", "reference", "quick", "quick-sample", "smoke"]


@dataclass(frozen=True)
class Fitted:
    p: Params  # keyless, whatever the run was: nothing here calls an endpoint
    from_catalogue: bool
    rules: list[str]
    traits: Traits
    centres: pd.DataFrame  # of the learner clusters
    lm: LM1
    library: pd.DataFrame  # training stories, which selection compares candidates with
    book: pd.DataFrame  # by kanji: its meaning and keywords in the corpus

    def keywords(self, kanji: str) -> list[str]:
        return list(self.book.keywords.get(kanji, []))


def _keep(folder: Path, content: bytes, suffix: str) -> str:
    name = hashlib.sha256(content).hexdigest() + suffix
    store.write(folder / name, content)
    return name


def save(p: Params, data: Data, folder: Path) -> None:
    """Files are named by their contents and `model.json` is written last, so a folder is never half new."""
    state = em.best(em.run(p, data, em.plus(p)))
    assert state.lm.lora
    book = splits.read(p).drop_duplicates("kanji")[["kanji", "meaning", "keywords"]]
    adapter = store.root / state.lm.adapter
    with store.atomic(folder / adapter.name) as scratch:
        shutil.copyfile(adapter, scratch)
    files = {
        "adapter": adapter.name,
        "library": _keep(folder, data.library[["learner", "kanji", "story"]].to_parquet(), ".parquet"),
        "book": _keep(folder, book.to_parquet(), ".parquet"),
        "prompt": _keep(folder, template(p.prompt, p.templates).encode(), ".jinja"),
    }
    base = state.lm.model
    record = {
        "format": FORMAT,
        "parameters": p.model_dump(exclude={*ASIDE, *FILES, "lm2", "precision"}),
        "sample": p.corpus == "sample",
        "lm1": base.folder if Path(base.name).expanduser().is_dir() else f"{base.name}@{base.revision}",
        "lora": asdict(state.lm.lora),
        "from_catalogue": p.lm2 == "catalogue",
        "rules": state.rules,
        "h": state.traits.h.T.to_dict("list"),
        "g": state.traits.g.T.to_dict("list"),
        "variance": state.traits.variance.tolist(),
        "centres": clustering.cluster(p, state.traits.h).centres.T.to_dict("list"),
        "files": files,
    }
    store.write(folder / "model.json", json.dumps(record, ensure_ascii=False))
    for old in {*folder.glob("*.safetensors"), *folder.glob("*.parquet"), *folder.glob("*.jinja")}:
        if old.name not in files.values():
            old.unlink(missing_ok=True)


def find(run: Path | None = None) -> Path:
    """The model of the given run, else of the largest profile in `runs/`, else of the latest run."""
    runs = project() / "runs"
    latest = sorted(runs.glob("*/model/model.json"), key=os.path.getmtime, reverse=True)
    places = [run] if run else [runs / name for name in LARGEST_FIRST] + [path.parents[1] for path in latest]
    if found := next((place / "model" for place in places if (place / "model/model.json").exists()), None):
        return found
    raise KmemError(
        f"There is no fitted model in {run or runs}. Make one first with `./run_all.sh` or `kmem run` "
        "(`kmem run smoke` makes a toy one in minutes), or point --run at a finished run."
    )


def load(folder: Path) -> Fitted:
    record = json.loads((folder / "model.json").read_bytes())
    if record["format"] > FORMAT:
        raise KmemError(f"{folder} was written by a newer kmem. Upgrade to open it.")
    files = {role: folder.absolute() / name for role, name in record["files"].items()}
    if not all(path.exists() for path in files.values()) or store.checksum(files["adapter"]) != files["adapter"].stem:
        raise KmemError(f"The model in {folder} is damaged. Repeat its run, which will reuse its stages.")
    source = {"prompt": str(files["prompt"]), "corpus": "sample" if record["sample"] else ""}
    p = Params(**record["parameters"] | source | ({} if record["from_catalogue"] else {"checked": 0}))
    h, g, centres = (pd.DataFrame(record[name]).T for name in ("h", "g", "centres"))
    lm = LM1(hub.locate(record["lm1"]), devices.precision("auto"), Lora(**record["lora"]), str(files["adapter"]))
    traits = Traits(h, g, np.array(record["variance"]))
    library, book = pd.read_parquet(files["library"]), pd.read_parquet(files["book"]).set_index("kanji")
    return Fitted(p, record["from_catalogue"], record["rules"], traits, centres, lm, library, book)
