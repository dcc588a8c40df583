"""The claims about EM and EM+, each judged from a run's tables against a bar that was fixed beforehand."""

import numpy as np
import pandas as pd

from kmem.beyond.personal import name
from kmem.corpus.splits import HISTORY

_OVER_SFT, _OVER_COLD = (f"{name(HISTORY)} minus SFT + selection, later stories", f"{name(HISTORY)} minus {name(0)}")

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


def judge(scores: pd.DataFrame) -> pd.DataFrame:
    found, rows = scores.drop_duplicates(["row", "metric"]).set_index(["row", "metric"]), []
    for claim, row, metric, bar, clear in BARS:
        if (row, metric) in found.index:
            value, low, high = found.loc[(row, metric), ["value", "low", "high"]]
            sign = -1 if metric == "loss" else 1
            met = sign * value >= bar and (not clear or np.minimum(sign * low, sign * high) > 0)
            target = f"{bar:g} or more" if bar or not clear else "below 0" if sign < 0 else "above 0"
            rows.append((claim, row, metric, target, value, low, high, "met" if met else "not met"))
    return pd.DataFrame(rows, columns=["claim", "comparison", "measure", "target", "value", "low", "high", "verdict"])


def findings(judged: pd.DataFrame) -> list[str]:
    """A sentence for each claim, with its first figure."""
    lines = []
    for claim, own in judged.groupby("claim", sort=False):
        met, first = int((own.verdict == "met").sum()), own.iloc[0]
        interval = f" ({first.low:.3f} to {first.high:.3f})" if np.isfinite(first.low) else ""
        figure = f"{SAYS[str(claim)]} {first.value:.3f}{interval}; the target is {first.target}."
        lines.append(f"“{claim}”: {met} of {len(own)} targets met. {figure}")
    return lines
