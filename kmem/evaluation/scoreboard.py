"""Long tables of scores: row, metric, value, low, high, published, note."""

from collections.abc import Iterable
from functools import cache
from typing import Any

import numpy as np
import pandas as pd
import yaml

from kmem.corpus.splits import Data
from kmem.evaluation import intervals, metrics, writers
from kmem.evaluation.metrics import Measures
from kmem.evaluation.writers import Systems
from kmem.params import PACKAGE, Params

TABLE_2 = ["ZS LM1", "ZS LM2", "SFT", "EM", "ICL"]
HEADLINE = ["bertscore_f1", "rouge1", "style_similarity", "loss", "keyword_coverage"]
ORDER = [
    *metrics.BERTSCORE,
    *metrics.ROUGE,
    *("length_ratio", "luar_crud", "luar_mud", "win_rate", "style_similarity", "ngram_win_rate"),
]


@cache
def published() -> dict[str, Any]:
    return yaml.safe_load((PACKAGE / "data/published.yaml").read_bytes())


def _paper(row: str, metric: str) -> float:
    return published()["scores"].get(row, {}).get(metric, np.nan)


def score(p: Params, data: Data, rows: Systems) -> Measures:
    """Every metric for each writer's rows, win rates included."""
    measures = metrics.measure(p, data, rows)
    metrics.contests(p, data, rows, measures, writers.greedy(p, writers.sft(p, data), data.held_out).text)
    return measures


def table(p: Params, learners: Iterable[str], measures: Measures) -> pd.DataFrame:
    rows = []
    for row, own in measures.items():
        for metric, measure in own.items():
            value = intervals.estimate(list(learners), measure, None, p.resamples, p.seed)
            note = "no story to count" if np.isnan(value[0]) else ""
            rows.append((row, metric, *value, _paper(row, metric), note))
    return pd.DataFrame(rows, columns=intervals.COLUMNS)


def as_in_paper(p: Params, data: Data, measures: Measures, rows: list[str]) -> pd.DataFrame:
    """`table`, with an empty cell and the reason wherever the paper's model could not be had."""
    absent, found = metrics.not_run(p), table(p, data.held_out.learner, measures)
    empty = [
        (row, metric, np.nan, np.nan, np.nan, _paper(row, metric), f"not run: {reason}")
        for row in rows
        for metric in ORDER
        if (reason := absent.get(row) or absent.get(metric))
    ]
    both = pd.concat([found[found.row.isin(rows)], pd.DataFrame(empty, columns=found.columns)])
    rank = {name: n for n, name in enumerate([*rows, *ORDER])}
    both = both.sort_values(["row", "metric"], key=lambda names: names.map(rank), kind="stable")
    return both.astype(found.dtypes).reset_index(drop=True)


def differences(
    p: Params, learners: Iterable[str], measures: Measures, pairs: Iterable[tuple[str, str]]
) -> pd.DataFrame:
    """Paired differences: both systems are scored on each resample of learners."""
    rows = [
        (
            f"{a} minus {b}",
            metric,
            *intervals.estimate(list(learners), measures[a][metric], measures[b][metric], p.resamples, p.seed),
            round(_paper(a, metric) - _paper(b, metric), 4),
            "",
        )
        for a, b in pairs
        for metric in measures[a]
        if metric in measures[b] and not metric.endswith(("win_rate", "empty", "unreadable", "disagreed"))
    ]
    return pd.DataFrame(rows, columns=intervals.COLUMNS)


def seen_and_unseen(p: Params, data: Data, measures: Measures) -> pd.DataFrame:
    """The headline metrics, apart for kanji that LM1 was and was not trained on."""
    seen, parts = data.held_out.kanji.isin(data.train.kanji).to_numpy(), []
    for name, rows in (("seen", seen), ("unseen", ~seen)):
        count = [(f"{name} kanji", "stories", rows.sum(), np.nan, np.nan, np.nan, "a count")]
        parts.append(pd.DataFrame(count, columns=intervals.COLUMNS))
        if rows.any():
            some = {f"{r}, {name} kanji": {k: m[k][rows] for k in HEADLINE if k in m} for r, m in measures.items()}
            parts.append(table(p, data.held_out.learner[rows], some))
    return pd.concat(parts, ignore_index=True)
