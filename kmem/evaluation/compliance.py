"""Do written stories follow their rules (Section 5.1)?"""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from kmem.backends import catalogue, encoders
from kmem.backends.catalogue import Catalogue
from kmem.backends.machine import Machine
from kmem.backends.recorded import Unrecorded
from kmem.evaluation.metrics import ratio
from kmem.evaluation.scoreboard import Scoreboard
from kmem.evaluation.writers import Rows
from kmem.lm2 import LM2


def entailed(machine: Machine, checker: str, pairs: Iterable[tuple[str, str]]) -> np.ndarray:
    """Whether the entailment model finds that each (story, rule) pair's story follows the rule."""
    return encoders.entailment(machine, checker, [(story, catalogue.hypothesis(rule)) for story, rule in pairs]) > 0.5


def _verdicts(lm2: LM2, stories: pd.DataFrame, asked: list[list[str]]) -> tuple[list[list[bool]], str]:
    """Whether each story follows each of its rules, and a note on who said so."""
    backend = lm2.backend
    if isinstance(backend, Catalogue):
        pairs = [(text, rule) for text, rules in zip(stories.story, asked) for rule in rules]
        found = entailed(backend.machine, backend.checker, pairs)
        parts = np.split(found, np.cumsum(list(map(len, asked)))[:-1])
        return [part.tolist() for part in parts], f"checked by {backend.checker}"
    try:
        return backend.complies(stories, asked), f"checked by {backend.name}"
    except Unrecorded as error:
        return [[]] * len(asked), f"not run: {error}"


def compliance(board: Scoreboard, rows: Rows, lm2: LM2) -> pd.DataFrame:
    """The mean share of its rules that a story follows. LM2 checks, as in the paper, unless it is the catalogue."""
    metric = "entailed_compliance" if isinstance(lm2.backend, Catalogue) else "compliance"
    tables = []
    for name, written in rows.items():
        counts = written.asked.map(len).to_numpy()
        verdicts, note = _verdicts(lm2, board.stories.assign(story=written.text), written.asked.tolist())
        checked = [bool(verdict) for verdict in verdicts]
        measures = {
            metric: ratio([sum(verdict) / len(verdict) if verdict else np.nan for verdict in verdicts]),
            "share_checked": ratio(checked),
            "rules_per_prompt": ratio(counts),
            "share_with_no_rule": ratio(counts == 0),
        }
        if any(checked):
            note = f"{sum(checked)} stories {note}"
        elif not counts.any():
            note = "no prompt had a rule"
        table = board.table({name: measures})
        table.loc[table.metric == metric, "note"] = note
        tables.append(table)
    return pd.concat(tables, ignore_index=True)
