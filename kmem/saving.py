"""A fitted model as a folder. `model.json` is written last, and lists the other files with their checksums."""

import hashlib
import json
import logging
from contextlib import ExitStack
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from pydantic import BaseModel, NonNegativeInt
from safetensors import SafetensorError
from safetensors.numpy import load_file
from safetensors.numpy import save as safetensors

from kmem.backends.machine import Machine
from kmem.engine.loading import Adapter, Lora
from kmem.lm1 import LM1
from kmem.model import Model, Pass
from kmem.params import ASIDE, FILES, Params, stored
from kmem.support import files
from kmem.support.errors import KmemError
from kmem.traits import Traits

FORMAT = 2
RECORD = "model.json"
NAMES = {
    "adapter": "adapter_model.safetensors",
    "config": "adapter_config.json",
    "arrays": "assignments.safetensors",
    "stories": "stories.parquet",
    "book": "book.parquet",
    "prompt": "prompt.jinja",
}


class _Pass(BaseModel):
    texts: list[str]
    loss: float
    rewrites: list[dict] = []


class Record(BaseModel):
    """What `model.json` holds."""

    format: int
    name: str
    parameters: dict[str, Any]
    sample: bool
    lm1: str
    lm2: str
    lora: Lora
    threshold: float
    iteration: NonNegativeInt
    passes: list[_Pass]
    h: dict[str, list[float]]
    g: dict[str, list[float]]
    variance: list[float]
    files: dict[str, str]  # by role
    checksums: dict[str, str]  # by file


def contents(model: Model) -> dict[str, bytes]:
    """Each file of a model's folder, by name."""
    base = model.lm1.weights.base
    adapter = model.lm1.weights.adapter
    assert adapter
    local = Path(base.name).expanduser().is_dir()
    config = {"peft_type": "LORA", "task_type": "CAUSAL_LM", **adapter.lora.config()}
    config["base_model_name_or_path"] = base.folder if local else base.name
    config["revision"] = None if local else base.revision
    arrays = {f"z{number}": done.z for number, done in enumerate(model.passes)}
    arrays |= {name: array for name, array in (("scores", model.scores), ("fit", model.fit)) if array is not None}
    by_role = {
        "adapter": adapter.read(),
        "config": json.dumps(config, indent=1).encode(),
        "arrays": safetensors({name: np.ascontiguousarray(array) for name, array in arrays.items()}),
        "stories": model.stories.to_parquet(),
        "book": model.book.reset_index().to_parquet(),
        "prompt": model.lm1.template.text.encode(),
    }
    record = {
        "format": FORMAT,
        "name": model.name,
        "parameters": model.p.model_dump(exclude={*ASIDE, *FILES, "lm2", "precision"}),
        "sample": model.p.corpus == "sample",
        "lm1": base.folder if local else f"{base.name}@{base.revision}",
        "lm2": model.lm2_name,
        "lora": asdict(adapter.lora),
        "threshold": model.threshold,
        "iteration": model.iteration,
        "passes": [{"texts": done.texts, "loss": done.loss, "rewrites": done.rewrites} for done in model.passes],
        "h": model.traits.h.T.to_dict("list"),
        "g": model.traits.g.T.to_dict("list"),
        "variance": model.traits.variance.tolist(),
        "files": NAMES,
        "checksums": {NAMES[role]: hashlib.sha256(content).hexdigest() for role, content in by_role.items()},
    }
    named = {NAMES[role]: content for role, content in by_role.items()}
    return named | {RECORD: json.dumps(record, ensure_ascii=False).encode()}


def _from_format_1(record: dict[str, Any]) -> dict[str, Any]:
    """Format 1 holds EM+ alone, without z, and names each file by its checksum."""
    return record | {
        "name": "EM+",
        "parameters": record["parameters"] | {"plus_history": 0},  # it was never shown a learner's other stories
        "lm2": "catalogue" if record["from_catalogue"] else "a chat model",
        "threshold": record["parameters"]["plus_threshold"],
        "iteration": 0,
        "passes": [{"texts": record["rules"], "loss": np.nan}],
        "checksums": {name: Path(name).stem for name in record["files"].values()},
    }


def read_record(folder: Path) -> dict[str, Any]:
    """`model.json` in today's format, once every file that it lists has been found intact."""
    try:
        values = json.loads((folder / RECORD).read_bytes())
        newer = values["format"] > FORMAT
        if not newer:
            record = Record(**(_from_format_1(values) if values["format"] == 1 else values))
            if all(files.checksum(folder / name) == record.checksums[name] for name in record.files.values()):
                return record.model_dump()
    except (OSError, ValueError, LookupError, TypeError, AttributeError):
        newer = False
    if newer:
        raise KmemError(f"{folder} was written by a newer kmem. Upgrade to open it.")
    raise _damaged(folder)


def _damaged(folder: Path) -> KmemError:
    return KmemError(f"The model in {folder} is damaged, or is not kmem's. Repeat its run, which reuses its stages.")


def save(model: Model, folder: Path) -> None:
    """Only an intact model of kmem's is replaced, and it moves to `earlier/`."""
    new = contents(model)
    changed = [name for name in new if (folder / name).exists() and (folder / name).read_bytes() != new[name]]
    if changed:
        try:
            own = {RECORD, *read_record(folder)["files"].values()}
        except KmemError:
            own = set()
        if foreign := [name for name in changed if name not in own]:
            raise KmemError(f"{folder / foreign[0]} is not as kmem wrote it, and is left alone. Choose another folder.")
        earlier = files.new_earlier(folder)
        for name in own:
            files.copy(folder / name, earlier / name)
        logging.getLogger("kmem").warning(f"Another model was in {folder}. It is kept in {earlier}.")
    with ExitStack() as written:  # nothing is replaced until all is on disk
        for name in reversed(new):
            written.enter_context(files.atomic(folder / name)).write_bytes(new[name])


def load(folder: Path, machine: Machine, kinds: dict[str, type[Model]]) -> Model:
    """The model, as the class that `kinds` gives for its name. Its parameters are keyless, whatever the run's were."""
    record = read_record(folder)
    try:
        paths = {role: folder.absolute() / name for role, name in record["files"].items()}
        source = {"lm1": record["lm1"], "prompt": str(paths["prompt"]), "corpus": "sample" if record["sample"] else ""}
        p: Params = stored(record["parameters"] | source)
        adapter = Adapter(Lora(**record["lora"]), record["checksums"][paths["adapter"].name], paths["adapter"])
        traits = Traits(pd.DataFrame(record["h"]).T, pd.DataFrame(record["g"]).T, np.array(record["variance"]))
        if record["format"] > 1:
            stories = _table(paths["stories"])
            arrays = load_file(paths["arrays"])
        else:
            stories = _table(paths["library"])
            arrays = {"z0": np.zeros((0, len(traits.variance)), bool)}
        passes = [Pass(**done, z=arrays[f"z{number}"]) for number, done in enumerate(record["passes"])]
        book = _table(paths["book"]).set_index("kanji")
        rules = len(passes[record["iteration"]].texts)
        if {traits.h.shape[1], traits.g.shape[1], len(traits.variance)} != {rules}:
            raise _damaged(folder)
    except (OSError, ValueError, LookupError, SafetensorError):
        raise _damaged(folder) from None
    lm1 = LM1.from_params(p, machine).with_adapter(adapter)
    if record["format"] == 1:  # its template may ask for a field that no prompt has any more
        lm1 = replace(lm1, template=replace(lm1.template, text='{% set layout = "" %}' + lm1.template.text))
    return kinds.get(record["name"], Model)(
        name=record["name"],
        p=p,
        lm1=lm1,
        lm2_name=record["lm2"],
        traits=traits,
        threshold=record["threshold"],
        stories=stories,
        book=book,
        passes=passes,
        iteration=record["iteration"],
        scores=arrays.get("scores"),
        fit=arrays.get("fit"),
    )


def _table(path: Path) -> pd.DataFrame:
    table = pd.read_parquet(path)
    return table.assign(keywords=table.keywords.map(list)) if "keywords" in table else table
