"""Do written stories follow their rules (Section 5.1)?"""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from kmem.backends import catalogue, encoders
from kmem.backends.chat import Chat
from kmem.backends.machine import Machine
from kmem.evaluation.metrics import ratio
from kmem.evaluation.scoreboard import Scoreboard
from kmem.evaluation.writers import Rows
from kmem.lm2 import LM2


def entailed(machine: Machine, checker: str, pairs: Iterable[tuple[str, str]]) -> np.ndarray:
    """Whether the entailment model finds that each (story, rule) pair's story follows the rule."""
    return encoders.entailment(machine, checker, [(story, catalogue.hypothesis(rule)) for story, rule in pairs]) > 0.5


def compliance(board: Scoreboard, rows: Rows, lm2: LM2) -> pd.DataFrame:
    """The mean share of its rules that a story follows. A chat LM2 checks, as in the paper; the catalogue may not."""
    backend = lm2.backend
    tables = []
    for name, written in rows.items():
        counts = written.asked.map(len).to_numpy()
        if isinstance(backend, Chat):
            metric = "compliance"
            checker = backend.name
            verdicts = backend.complies(board.stories.assign(story=written.text), written.asked.tolist())
        else:
            metric = "entailed_compliance"
            checker = backend.checker
            pairs = [(text, rule) for text, rules in zip(written.text, written.asked) for rule in rules]
            found = entailed(backend.machine, checker, pairs)
            verdicts = [part.tolist() for part in np.split(found, counts.cumsum()[:-1])]
        checked = [bool(verdict) for verdict in verdicts]
        measures = {
            metric: ratio([sum(verdict) / len(verdict) if verdict else np.nan for verdict in verdicts]),
            "share_checked": ratio(checked),
            "rules_per_prompt": ratio(counts),
            "share_with_no_rule": ratio(counts == 0),
        }
        table = board.table({name: measures})
        note = f"{sum(checked)} stories checked by {checker}" if any(checked) else "no prompt had a rule"
        table.loc[table.metric == metric, "note"] = note
        tables.append(table)
    return pd.concat(tables, ignore_index=True)
