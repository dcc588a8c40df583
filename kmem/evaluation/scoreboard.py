"""Long tables of scores: row, metric, value, low, high, published, note."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np
import pandas as pd
import yaml

from kmem.evaluation import intervals, metrics
from kmem.evaluation.metrics import Measures
from kmem.evaluation.scorer import Scorer
from kmem.support.files import PACKAGE

TABLE_2 = ["ZS LM1", "ZS LM2", "SFT", "EM", "ICL"]
HEADLINE = ["bertscore_f1", "rouge1", "style_similarity", "loss"]
BY_SEED = [*HEADLINE, "length_ratio", "looping_or_cut_off"]
ENDS = ["value", "low", "high"]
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


def with_note(table: pd.DataFrame, note: str) -> pd.DataFrame:
    notes = table.note if "note" in table else pd.Series("", table.index)
    return table.assign(note=(notes + "; " + note).str.removeprefix("; "))


@dataclass(frozen=True)
class Scoreboard:
    """Turns what was measured of each of these stories into scores with intervals."""

    stories: pd.DataFrame
    resamples: int
    seed: int

    def _estimate(self, measure: np.ndarray, minus: np.ndarray | None = None) -> tuple[float, float, float]:
        return intervals.estimate(self.stories.learner.tolist(), measure, minus, self.resamples, self.seed)

    @property
    def _note(self) -> str:
        return intervals.NO_INTERVAL if self.stories.learner.nunique() < intervals.FEWEST else ""

    def table(self, measures: Measures) -> pd.DataFrame:
        rows = []
        for row, own in measures.items():
            for metric, measure in own.items():
                value = self._estimate(measure)
                note = "no story to count" if np.isnan(value[0]) else self._note
                rows.append((row, metric, *value, _paper(row, metric), note))
        return pd.DataFrame(rows, columns=intervals.COLUMNS)

    def as_in_paper(self, measures: Measures, rows: list[str], scorer: Scorer) -> pd.DataFrame:
        """These rows of `table`, with an empty cell and the reason wherever the paper's model could not be had."""
        found = self.table({row: measures[row] for row in rows if row in measures})
        for name, note in scorer.notes.items():
            own = (found.row == name) | (found.metric == name)
            found.loc[own] = with_note(found[own], note)
        not_run = scorer.not_run
        empty = []
        for row in rows:
            for metric in ORDER:
                if reason := not_run.get(row) or not_run.get(metric) or not_run.get(f"{metric} of {row}"):
                    empty.append((row, metric, np.nan, np.nan, np.nan, _paper(row, metric), f"not run: {reason}"))
        both = pd.concat([found, pd.DataFrame(empty, columns=found.columns)])
        rank = {name: n for n, name in enumerate([*rows, *ORDER])}
        both = both.sort_values(["row", "metric"], key=lambda names: names.map(rank), kind="stable")
        return both.astype(found.dtypes).reset_index(drop=True)

    def differences(self, measures: Measures, pairs: Iterable[tuple[str, str]], suffix: str = "") -> pd.DataFrame:
        """Paired differences: both writers are scored on each subset of learners."""
        rows = []
        for a, b in pairs:
            for metric in measures[a]:
                if metric in measures[b] and not metric.endswith(("win_rate", "empty", "unreadable", "disagreed")):
                    value = self._estimate(measures[a][metric], measures[b][metric])
                    in_paper = round(_paper(a, metric) - _paper(b, metric), 4)
                    rows.append((f"{a} minus {b}{suffix}", metric, *value, in_paper, self._note))
        return pd.DataFrame(rows, columns=intervals.COLUMNS)

    def medians(self, measures: Measures, pairs: Iterable[tuple[str, str]], suffix: str = "") -> pd.DataFrame:
        """The median learner's difference, which a few unusual learners cannot move."""

        def by_learner(measure: np.ndarray) -> pd.Series:
            totals = pd.DataFrame(measure).groupby(self.stories.learner.to_numpy()).sum()
            return totals[0] / totals[1]

        rows = []
        for a, b in pairs:
            for metric in HEADLINE:
                if metric in measures[a] and metric in measures[b]:
                    difference = by_learner(measures[a][metric]) - by_learner(measures[b][metric])
                    rows.append((f"{a} minus {b}{suffix}", metric, difference.median()))
        return pd.DataFrame(rows, columns=intervals.COLUMNS[:3]).reindex(columns=intervals.COLUMNS).assign(note="")

    def among(self, measures: Measures, chosen: np.ndarray) -> tuple["Scoreboard", Measures]:
        """The same for some of the stories."""
        some = {row: {metric: values[chosen] for metric, values in own.items()} for row, own in measures.items()}
        return replace(self, stories=self.stories[chosen]), some

    def over_seeds(self, measures: Measures, pairs: Sequence[tuple[str, str]], seeds: list[int]) -> pd.DataFrame:
        """Paired differences over learners and seeds, then each seed's. Later seeds' rows are named as `EM, seed 1`."""
        names = {name for pair in pairs for name in pair}
        runs = {seed: {name: measures[f"{name}, seed {seed}"] for name in names} for seed in seeds[1:]}
        runs = {seeds[0]: {name: measures[name] for name in names}} | runs
        runs = {seed: {name: {key: run[name][key] for key in BY_SEED} for name in names} for seed, run in runs.items()}
        together = {
            name: {key: np.sum([run[name][key] for run in runs.values()], 0) for key in BY_SEED} for name in names
        }
        pooled = self.differences(together, pairs).set_index(["row", "metric"])
        each = {seed: self.differences(run, pairs) for seed, run in runs.items()}
        for key, values in pd.concat(each).groupby(["row", "metric"]).value:
            pooled.loc[key, ENDS] = intervals.with_seeds(tuple(pooled.loc[key, ENDS]), values)
        apart = [table.assign(row=table.row + f", seed {seed}") for seed, table in each.items() if len(seeds) > 1]
        return pd.concat([pooled.reset_index(), *apart], ignore_index=True)
