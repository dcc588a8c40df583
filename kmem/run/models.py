"""Fitting a model, finding one that was fitted, and labelling: `kmem.fit`, `kmem.load` and `kmem.label`."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import pandas as pd

from kmem import em, saving
from kmem.backends import catalogue
from kmem.backends.machine import Machine
from kmem.beyond import plus
from kmem.corpus import splits
from kmem.lm1 import LM1
from kmem.lm2 import LM2
from kmem.model import Model
from kmem.params import Hardware, Params, project, stored
from kmem.run import settings
from kmem.support.errors import KmemError
from kmem.support.store import Store

FOLDERS = {"EM": "em_model", "EM+": "model"}  # in a run
KINDS: dict[str, type[Model]] = {"EM": Model, "EM+": plus.Plus}
LARGEST_FIRST = ["paper", "reference", "quick"]


def fitted(name: str, p: Params, machine: Machine, source: splits.Source | None = None) -> Model:
    data = splits.load(p, machine, source)
    lm1 = LM1.from_params(p, machine)
    if name == "EM":
        return em.fit(p, data, lm1, LM2.from_params(p, machine))
    return plus.fit(p, data, lm1, plus.reader(p, machine))


def _check_name(name: str) -> None:
    if name not in FOLDERS:
        raise KmemError(f"The methods are 'EM' and 'EM+', not {name!r}.")


def fit(stories: splits.Source, method: str = "EM", **parameters: Any) -> Model:
    """Fit the paper's EM, or EM+, to a file, a DataFrame, "koohii" or "sample". Any parameter can be named.

    The stories are filtered and split as in the paper, and thinned only if a profile or a parameter says so.
    """
    from kmem.run import preflight

    _check_name(method)
    whole = {} if "profile" in parameters else {"block_learners": 0}
    named = isinstance(stories, str | Path)
    corpus = {"corpus": stories if named else ""}
    p = settings.resolve(whole | parameters | corpus | {"ablate_K": ()})
    machine = Machine.from_params(p)
    source = None if named else stories
    preflight.check_fit(p, machine, method, source)
    return fitted(method, p, machine, source)


def find(run: str | Path | None, name: str) -> Path:
    """A model's own folder: the one given, or in the run given, else in the largest or latest run in `runs/`."""
    _check_name(name)
    if run:
        path = Path(run).expanduser()
        places = [path / FOLDERS[name], path]
    else:
        path = project() / "runs"
        places = [path / profile / FOLDERS[name] for profile in LARGEST_FIRST]
        others = [*path.glob(f"*/{FOLDERS[name]}"), *path.glob(f"*/earlier/*/{FOLDERS[name]}")]
        places += sorted(others, key=os.path.getmtime, reverse=True)
    found = [place for place in places if (place / saving.RECORD).exists()]
    if not found and (path / FOLDERS["EM+"] / saving.RECORD).exists():
        raise KmemError(f"{path} holds only EM+. Ask for that by name, or run it again to fit EM too.")
    earlier = sorted(path.glob(f"earlier/*/{FOLDERS[name]}/{saving.RECORD}"))
    if not found and earlier:
        raise KmemError(f"{path} has not fitted {name} yet. An earlier run's is in {earlier[-1].parents[1]}.")
    if not found:
        raise KmemError(
            f"There is no fitted {name} model in {path}. Make one first with `./run_all.sh` or `kmem run` "
            "(`kmem run smoke` makes a toy one in minutes), or name a finished run."
        )
    if len(found) == 1:  # reading a record checks every file, which loading will do anyway
        return found[0]
    real = (place for place in found if not saving.read_record(place)["sample"])
    return next(real, found[0])


def load(run: str | Path | None = None, name: str = "", **hardware: Any) -> Model:
    """A run's EM, its EM+ by name, or the model in a folder that `Model.save` wrote. `device` can be named too."""
    folder = find(run, name or "EM")
    if unknown := hardware.keys() - Hardware.model_fields.keys():
        raise KmemError(f"A fitted model's {', '.join(unknown)} cannot be changed.")
    record = saving.read_record(folder)
    if name and name != record["name"]:
        raise KmemError(f"{folder} holds {record['name']}, not {name}.")
    here = settings.resolve(hardware).model_dump(include=set(Hardware.model_fields))
    try:
        p = stored(record["parameters"] | {"lm1": record["lm1"]} | here)  # so that `auto` chooses as in the run
    except (ValueError, LookupError, TypeError):
        p = stored(here)  # `saving.load` says that the record is damaged
    return saving.load(folder, Machine.from_params(p), KINDS)


def label(stories: Iterable[str]) -> pd.DataFrame:
    """Which rules each story follows: booleans, with a column for each id that the catalogue can recognise."""
    is_list = pd.api.types.is_list_like(stories) and not isinstance(stories, pd.DataFrame)
    texts = list(stories) if is_list else []
    if not is_list or not all(isinstance(text, str) for text in texts):
        raise KmemError('Give a list of texts, as in kmem.label(["A person rests by a tree."]).')
    p = settings.resolve({})
    rules = catalogue.recognised()
    scores = catalogue.Catalogue(Machine.choose(Store(p.cache())), p.checker).logits(texts, rules)
    index = stories.index if isinstance(stories, pd.Series) else None
    return pd.DataFrame(scores > 0, index, [catalogue.entries()[rule]["id"] for rule in rules])
