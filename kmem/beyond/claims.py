"""The claims about EM and EM+, each judged from a run's tables against a bar that was fixed beforehand."""

import pandas as pd

from kmem.beyond.personal import name
from kmem.corpus.splits import HISTORY
from kmem.evaluation.intervals import NO_INTERVAL

_OVER_SFT = f"{name(HISTORY)} minus SFT + selection, later stories"
_OVER_COLD = f"{name(HISTORY)} minus {name(0)}"

# claim, row, metric, the least value that meets it (for a loss, the most), and whether zero must be excluded
BARS = [
    ("EM beats SFT", "EM minus SFT", "bertscore_f1", 0, True),
    ("EM beats SFT", "EM minus SFT", "loss", 0, True),
    ("EM's rules matter", "EM minus EM shuffled", "bertscore_f1", 0, True),
    ("Decoding helps", "EM+ minus SFT", "bertscore_f1", 0.05, True),
    ("Decoding helps", "EM+ minus template", "bertscore_f1", 0, True),
    ("Decoding helps", "EM+ minus retrieval", "bertscore_f1", 0, True),
    ("Decoding helps", "EM+ minus SFT", "rouge1", 0, False),
    ("Decoding helps", "EM+", "keyword_coverage", 0.95, False),
    ("Rules help", _OVER_SFT, "loss", 0, True),
    ("Rules help", _OVER_SFT, "style_similarity", 0, True),
    ("Rules help", _OVER_COLD, "loss", 0, True),
    ("Rules help", _OVER_COLD, "style_similarity", 0, True),
    ("Rules steer", "EM+: all rules", "steering", 0.5, True),
    ("EM+ finds rules", "planted: EM+", "hidden_found", 0.75, False),
    ("EM+ finds rules", "planted: EM+", "auc_gain", 0, True),
]

# Each claim's first figure, in words.
SAYS = {
    "EM beats SFT": "EM's BERTScore F1 minus SFT's is",
    "EM's rules matter": "EM's F1 minus that of EM with shuffled rules is",
    "Decoding helps": "EM+'s F1 minus SFT's is",
    "Rules help": "Knowing ten of a learner's stories, EM+'s loss minus SFT's is",
    "Rules steer": "Asking EM+ for a rule changes the share of stories that follow it by",
    "EM+ finds rules": "The share of hidden planted styles that it finds is",
}


# The verdicts that decide nothing, and why.
UNDECIDED = {"no verdict": NO_INTERVAL, "not measured": "this run has no such score"}


def _target(metric: str, bar: float, excludes_zero: bool) -> str:
    if bar or not excludes_zero:
        return f"{bar:g} or more"
    return "below 0" if metric == "loss" else "above 0"


def _verdict(value: float, low: float, high: float, metric: str, bar: float, excludes_zero: bool) -> str:
    if excludes_zero and pd.isna(low):
        return "no verdict"
    reached = value <= bar if metric == "loss" else value >= bar
    clear = high < 0 if metric == "loss" else low > 0
    return "met" if reached and (clear or not excludes_zero) else "not met"


def judge(scores: pd.DataFrame) -> pd.DataFrame:
    """A row for each of BARS: met, not met, or one of UNDECIDED with the reason as its note."""
    found = scores.drop_duplicates(["row", "metric"]).set_index(["row", "metric"])[["value", "low", "high"]]
    found = found.reindex([(row, metric) for _, row, metric, _, _ in BARS]).astype(float)
    enough_learners = set(scores.row[scores.low.notna()])  # or no score in the row would have an interval
    rows = []
    for (claim, row, metric, bar, excludes_zero), (value, low, high) in zip(BARS, found.to_numpy()):
        if pd.isna(value):
            verdict = "not measured"
        elif row not in enough_learners:
            verdict = "no verdict"
        else:
            verdict = _verdict(value, low, high, metric, bar, excludes_zero)
        note = f"{verdict.capitalize()}: {UNDECIDED[verdict]}" if verdict in UNDECIDED else ""
        rows.append((claim, row, metric, _target(metric, bar, excludes_zero), value, low, high, verdict, note))
    columns = ["claim", "comparison", "measure", "target", "value", "low", "high", "verdict", "note"]
    return pd.DataFrame(rows, columns=columns)


def _targets(count: int) -> str:
    return "1 target" if count == 1 else f"{count} targets"


def findings(judged: pd.DataFrame) -> list[str]:
    """For each claim, how its targets fared, and its first figure."""
    lines = []
    for claim, own in judged.groupby("claim", sort=False):
        verdicts = own.verdict.tolist()
        decided = verdicts.count("met") + verdicts.count("not met")
        tally = []
        if decided:
            tally.append(f"{verdicts.count('met')} of {_targets(decided)} met")
        if "no verdict" in verdicts:
            tally.append(f"no verdict on {_targets(verdicts.count('no verdict'))} ({NO_INTERVAL})")
        if "not measured" in verdicts:
            tally.append(f"{_targets(verdicts.count('not measured'))} not measured")
        line = f"“{claim}”: {'; '.join(tally)}."
        first = own.iloc[0]
        if pd.notna(first.value):
            interval = f" ({first.low:.3f} to {first.high:.3f})" if pd.notna(first.low) else ""
            line += f" {SAYS[str(claim)]} {first.value:.3f}{interval}; the target is {first.target}."
        lines.append(line)
    return lines
