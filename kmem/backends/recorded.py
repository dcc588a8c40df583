"""A large model's answers to the published run, replayed without a key. `python -m labelling record` makes them.

Each answer is kept under a hash of what was asked, so none can be given for another story or another text.
"""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from kmem.params import Params
from kmem.support import store
from kmem.support.errors import KmemError
from kmem.support.files import PACKAGE

FOLDER = PACKAGE / "data/recorded"

# The parameters that decide what LM2 is asked. The seed and LM1 only change which stories it would have seen.
ASKED_WITH = {"corpus", "subject", "hints", "min_stories", "subsample", "block_learners", "train_stories"}
ASKED_WITH |= {"prompt", "templates", "K", "ablate_K", "ablation_stories", "rules", "freeze_rules", "rules_per_story"}
ASKED_WITH |= {"iterations", "init_learners", "init_stories", "exemplars"}


class Unrecorded(KmemError):
    """The large model was never asked this."""


def read(name: str) -> dict[str, Any]:
    return json.loads((FOLDER / f"{name}.json").read_bytes())


def name() -> str:
    return f"{read('run')['lm2']} (recorded)"


def differences(p: Params) -> list[str]:
    """The parameters in which this run asks LM2 other things than the recorded run did."""
    theirs = read("run")["parameters"]
    ours = p.model_dump(mode="json", include=ASKED_WITH)
    if set(p.ablate_K) <= set(theirs["ablate_K"]):
        del ours["ablate_K"]
    return sorted(key for key, value in ours.items() if value != theirs.get(key))


def key(*asked: Any) -> str:
    return store.digest(*asked)[:16]


def answers(file: str, keys: list[str]) -> list[Any]:
    """All of them or none, since a score on those that happen to be known would be biased."""
    known = read(file)
    if missing := sum(key not in known for key in keys):
        raise Unrecorded(f"{missing:,} of the {len(keys):,} {file} needed were never recorded for these texts")
    return [known[key] for key in keys]


@dataclass(frozen=True)
class Recorded:
    """LM2's recorded answers. See `kmem.lm2.LM2` and `Chat`."""

    contents: list[Path] = field(default_factory=lambda: sorted(FOLDER.glob("*.json")), repr=False)  # keys its stages
    name: str = field(default_factory=name)

    def propose(self, stories: pd.DataFrame, K: int) -> list[str]:
        return read("run")["first_rules"][str(K)]

    def rewrite(self, exemplars: pd.DataFrame, others: list[str]) -> str:
        """What was written beside these rules, for the exemplars that are most like these."""
        shown = set(map(key, exemplars.kanji, exemplars.story))
        [found] = answers("rewrites", [key(others)])
        return max(found, key=lambda rewrite: len(shown.intersection(rewrite["exemplars"])))["proposed"]

    def label(self, stories: pd.DataFrame, rules: list[str], most: int) -> np.ndarray:
        labels = np.zeros((len(stories), len(rules)), dtype=bool)
        question = key(rules, most)
        for row, found in zip(labels, answers("labels", list(map(key, stories.kanji, stories.story)))):
            if question not in found:
                raise Unrecorded("No labels were recorded for these rules. Set lm2 to `catalogue` or a chat model.")
            row[[number - 1 for number in found[question]]] = True
        return labels

    def write(self, prompts: list[str]) -> list[str]:
        return [found["model_written_story"] for found in answers("stories", [key(prompt) for prompt in prompts])]

    def complies(self, stories: pd.DataFrame, asked: list[list[str]]) -> list[list[bool]]:
        keys = {n: key(*case) for n, case in enumerate(zip(stories.kanji, stories.story, asked)) if asked[n]}
        found = dict(zip(keys, answers("checks", list(keys.values()))))
        return [found[n]["follows"] if n in found else [] for n in range(len(asked))]
