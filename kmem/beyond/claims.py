"""The claims about EM+, each judged from a run's tables against a target that was fixed beforehand."""

from typing import NamedTuple

import pandas as pd

from kmem.evaluation.intervals import NO_INTERVAL


class Target(NamedTuple):
    claim: str
    row: str
    metric: str
    bar: float  # the least value that meets it or, for a loss, the most
    no_effect: float = 0  # the interval must be clear of this


TARGETS = [
    Target("It writes better", "EM+ minus SFT", "bertscore_f1", 0.05),
    Target("It writes better", "EM+", "win_rate", 0.7, no_effect=0.5),
    Target("It knows the learner", "EM+ with history minus SFT, knowing 3 or more", "loss", -0.1),
    Target("It knows the learner", "EM+ with history minus SFT + selection, knowing 3 or more", "style_similarity", 0),
    Target("The rules carry something", "EM+ minus SFT + history, cold", "loss", 0),
    Target("The rules carry something", "EM+ minus SFT + history, cold", "style_similarity", 0),
    Target("The rules carry something", "EM+ with history minus SFT + history, knowing 10", "loss", 0),
    Target("The rules carry something", "EM+ with history minus SFT + history, knowing 10", "style_similarity", 0),
    Target("The rules steer", "all rules", "steering", 0.7),
]

# Each claim's first figure, in words.
SAYS = {
    "It writes better": "At a cold start, EM+'s BERTScore F1 minus SFT's is",
    "It knows the learner": "With three or more of their stories, EM+'s loss minus SFT's is",
    "The rules carry something": "At a cold start, EM+'s loss minus that of the same writer without rules is",
    "The rules steer": "Asking EM+ for a rule changes the share of stories that follow it by",
}

# The verdicts that decide nothing, and why.
UNDECIDED = {"no verdict": NO_INTERVAL, "not measured": "this run has no such score"}


def _in_words(target: Target) -> str:
    if target.metric == "loss":
        return f"{target.bar:g} or less" if target.bar else "below 0"
    return f"{target.bar:g} or more" if target.bar else "above 0"


def _verdict(target: Target, value: float, low: float, high: float) -> str:
    if pd.isna(value):
        return "not measured"
    if pd.isna(low):
        return "no verdict"
    if target.metric == "loss":
        met = value <= target.bar and high < target.no_effect
    else:
        met = value >= target.bar and low > target.no_effect
    return "met" if met else "not met"


def judge(scores: pd.DataFrame, medians: pd.DataFrame) -> pd.DataFrame:
    """A row for each target: met, not met, or one of UNDECIDED with the reason as its note."""
    keys = [(target.row, target.metric) for target in TARGETS]
    found = scores.set_index(["row", "metric"])[["value", "low", "high"]].reindex(keys).astype(float)
    middle = medians.set_index(["row", "metric"]).value.reindex(keys)
    rows = []
    for target, (value, low, high), median in zip(TARGETS, found.to_numpy(), middle):
        verdict = _verdict(target, value, low, high)
        note = f"{verdict.capitalize()}: {UNDECIDED[verdict]}" if verdict in UNDECIDED else ""
        rows.append((*target[:3], _in_words(target), value, low, high, median, verdict, note))
    columns = ["claim", "comparison", "measure", "target", "value", "low", "high", "median", "verdict", "note"]
    return pd.DataFrame(rows, columns=columns)


def findings(judged: pd.DataFrame) -> list[str]:
    """For each claim, how its targets fared, and its first figure."""
    lines = []
    for claim, own in judged.groupby("claim", sort=False):
        tally = ", ".join(f"{count} {verdict}" for verdict, count in own.verdict.value_counts(sort=False).items())
        line = f"“{claim}”: of its targets, {tally}."
        first = own.iloc[0]
        if pd.notna(first.value):
            interval = f" ({first.low:.3f} to {first.high:.3f})" if pd.notna(first.low) else ""
            line += f" {SAYS[str(claim)]} {first.value:.3f}{interval}; the target is {first.target}."
        lines.append(line)
    return lines
