"""Markdown tables of `results/`. In a page, each stands between `<!-- results: NAME -->` and `<!-- end -->`."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from kmem.beyond.claims import UNDECIDED
from kmem.evaluation.scoreboard import TABLE_2
from kmem.support import files

PAGES = ["README.md", "docs/results.md", "docs/beyond.md"]
COMPARED = ["bertscore_f1", "rouge1", "style_similarity", "loss"]
NAMES = {
    "bertscore_f1": "BERTScore F1",
    "rouge1": "ROUGE-1",
    "length_ratio": "length ratio",
    "style_similarity": "style similarity",
    "keyword_coverage": "keyword coverage",
    "hidden_found": "share of hidden styles found",
    "auc_gain": "gain in AUC",
    "bertscore_p": "precision",
    "win_rate": "win rate",
    "looping_or_cut_off": "looping or cut off",
    "rules_per_prompt": "rules a prompt",
    "share_with_no_rule": "prompts with no rule",
}


def markdown(head: Sequence[str], rows: Iterable[Sequence[Any]]) -> str:
    """A table whose cells stay text."""
    lines = [[re.sub(r"[\\`*_<>\[\]|$~&]", r"\\\g<0>", " ".join(str(c).split())) for c in row] for row in (head, *rows)]
    lines.insert(1, ["---"] * len(head))
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def figure(score: Any) -> str:
    """A value with its interval, to a fourth place where a third would hide a sign."""
    if pd.isna(score.value):
        return ""
    ends = [] if pd.isna(score.low) else [score.low, score.high]
    places = 4 if any(0 < abs(x) < 0.001 for x in (score.value, *ends)) else 3
    text = f"{score.value:.{places}f}"
    if ends:
        text += f" ({score.low:.{places}f} to {score.high:.{places}f})"
    return text


def _scores(path: Path) -> pd.DataFrame:
    return pd.read_csv(path).set_index(["row", "metric"])


def _grid(scores: pd.DataFrame, rows: Sequence[str], metrics: Sequence[str], paper: bool = False) -> str:
    def cell(row: str, metric: str) -> str:
        if (row, metric) not in scores.index:
            return ""
        score = scores.loc[row, metric]
        if paper and pd.notna(score.published):
            return f"{figure(score)}; the paper's {score.published:.3f}"
        return figure(score)

    head = ["", *(NAMES.get(metric, metric) for metric in metrics)]
    return markdown(head, ([row, *(cell(row, metric) for metric in metrics)] for row in rows))


def _gains(results: Path) -> str:
    scores = _scores(results / "beyond.csv")
    rows = []
    for name in ("EM", "ICL", "SFT + selection", "EM+"):
        row = [name]
        for metric in ("bertscore_f1", "rouge1"):
            score = scores.loc[f"{name} minus SFT", metric]
            published = "" if pd.isna(score.published) else f"{score.published:.3f}"
            row += [published, figure(score)]
        rows.append(row)
    return markdown(["Gain over SFT", "BERTScore F1: the paper", "kmem", "ROUGE-1: the paper", "kmem"], rows)


def _claims(results: Path) -> str:
    rows = []
    for c in pd.read_csv(results / "claims.csv").itertuples():
        verdict = f"{c.verdict}: {UNDECIDED[c.verdict]}" if c.verdict in UNDECIDED else c.verdict
        rows.append([c.claim, c.comparison, NAMES.get(c.measure, c.measure), figure(c), c.target, verdict])
    return markdown(["Claim", "Comparison", "Measure", "Figure", "Target", "Verdict"], rows)


def _confirmed_claims(results: Path) -> str:
    rows = []
    for c in pd.read_csv(results / "confirmed/claims.csv").itertuples():
        target = c.target.lstrip("'")  # which kept a spreadsheet from reading it as a formula
        median = "" if pd.isna(c.median) else f"{c.median:.3f}"
        rows.append([c.claim, c.comparison, NAMES.get(c.measure, c.measure), figure(c), median, target, c.verdict])
    return markdown(["Claim", "Comparison", "Measure", "Figure", "Median learner", "Target", "Verdict"], rows)


def _confirmed_rows(results: Path) -> str:
    scores = _scores(results / "confirmed/beyond.csv")
    rows = [row for row in scores.index.unique(0) if " minus " not in row]
    return _grid(scores, rows, ["bertscore_f1", "style_similarity", "loss", "win_rate", "looping_or_cut_off"])


def _confirmed_share(results: Path) -> str:
    scores = _scores(results / "confirmed/share.csv")
    return _grid(scores, scores.index.unique(0), scores.index.unique(1))


def _sizes(results: Path) -> str:
    splits = {
        name: pd.read_csv(results / folder / "table_01.csv") for name, folder in (("Main", ""), ("Smaller", "smaller"))
    }
    rows = ([name, *(f"{s.stories:,} by {s.learners}" for s in own.itertuples())] for name, own in splits.items())
    return markdown(["Run", "Training stories, by learners", "Validation", "Test"], rows)


def _seeds(results: Path) -> str:
    smaller = pd.read_csv(results / "smaller/seeds.csv").query("row == 'EM minus SFT'")
    parts = {f"Smaller, seed {seed}": own.set_index("metric") for seed, own in smaller.groupby("seed")}
    parts = {"Main, seed 0": _scores(results / "beyond.csv").loc["EM minus SFT"]} | parts
    return _grid(pd.concat(parts), list(parts), COMPARED)


def _stability(results: Path) -> str:
    pairs = pd.read_csv(results / "smaller/stability.csv")
    rules = pd.read_csv(results / "smaller/rules.csv")
    rows = []
    for method, file in (("EM", "table_03.csv"), ("EM+", "rules_plus.csv")):
        own = pairs[pairs.method == method]
        by_seed = rules[rules.method == method].groupby("seed").text.agg(set)
        main = set(pd.read_csv(results / file).text)
        between_seeds = ", ".join(map(str, own.shared))
        with_main = ", ".join(str(len(main & found)) for found in by_seed)
        always = len(set.intersection(*by_seed))
        rows.append([method, between_seeds, with_main, f"{own.shared_by_chance.mean():.1f}", always])
    return markdown(["", "Each two seeds", "Each seed and the main run", "By chance", "All three seeds"], rows)


def _rules(results: Path) -> str:
    rules = [pd.read_csv(results / name).text for name in ("table_03.csv", "rules_plus.csv")]
    return markdown(["Learned by EM", "Learned by EM+"], zip(*rules))


def _stories(results: Path) -> str:
    stories = pd.read_csv(results / "generated.csv", keep_default_na=False).itertuples()
    rows = ([f"{s.kanji} {s.meaning}", s.writer, s.rules or "none", s.model_written_story] for s in stories)
    return markdown(["Kanji", "Writer", "Rules asked for", "Model-written story"], rows)


def _table_2(results: Path) -> str:
    metrics = ["bertscore_f1", "rouge1", "length_ratio"]
    return _grid(_scores(results / "table_02.csv"), ["ZS LM1", "SFT", "EM", "ICL"], metrics, paper=True)


def _controls(results: Path) -> str:
    rows = ["EM", "EM shuffled", "EM top three", "Random", "h only", "g only", "ICL", "SFT + layout"]
    rows += ["template", "retrieval", "SFT + selection", "EM+ greedy", "EM+"]
    pairs = [*(f"{name} minus SFT" for name in rows), "EM+ minus SFT + selection"]
    scores = _scores(results / "beyond.csv")
    return _grid(scores, [pair for pair in pairs if pair in scores.index], COMPARED)


def _other_K(results: Path) -> str:
    scores = _scores(results / "smaller/other_K.csv")
    return _grid(scores, [row for row in scores.index.unique(0) if "minus" in row], COMPARED)


def _validation_rules(results: Path) -> str:
    rules = pd.read_csv(results / "validation/table_03.csv").itertuples()
    rows = ([r.rule, r.text, *(f"{x:.0%}" for x in (r.share_of_stories, r.fit, r.fit_elsewhere))] for r in rules)
    return markdown(["", "Rule", "Stories given it", "Fit", "Elsewhere"], rows)


def _validation_evidence(results: Path) -> str:
    table = pd.read_csv(results / "validation/rule_evidence.csv", index_col=["iteration", "after"])
    shares = table.select_dtypes("number").map("{:.0%}".format, na_action="ignore").fillna("")
    head = ["Iteration", "After", "Fit", "Elsewhere", "Exemplars on their rule", "Any story", "Distinct exemplars"]
    return markdown(head, shares.reset_index().itertuples(index=False))


def _validation_table_2(results: Path) -> str:
    metrics = ["bertscore_f1", "rouge1", "length_ratio", "win_rate", "looping_or_cut_off"]
    return _grid(_scores(results / "validation/table_02.csv"), TABLE_2, metrics, paper=True)


def _validation_table_4(results: Path) -> str:
    scores = _scores(results / "validation/table_04.csv")
    return _grid(scores, scores.index.unique(0), ["bertscore_f1", "win_rate", "looping_or_cut_off"], paper=True)


def _validation_gains(results: Path) -> str:
    scores = _scores(results / "validation/differences.csv")
    rows = ["EM minus SFT", "EM, matched length minus SFT, matched length", "ICL minus SFT"]
    return _grid(scores, rows, ["bertscore_f1", "bertscore_p", "rouge1", "loss"], paper=True)


def _validation_compliance(results: Path) -> str:
    scores = _scores(results / "validation/compliance.csv")
    return _grid(scores, scores.index.unique(0), ["compliance", "rules_per_prompt", "share_with_no_rule"], paper=True)


TABLES = {
    "confirmed claims": _confirmed_claims,
    "confirmed rows": _confirmed_rows,
    "confirmed share": _confirmed_share,
    "validation rules": _validation_rules,
    "validation evidence": _validation_evidence,
    "validation table 2": _validation_table_2,
    "validation table 4": _validation_table_4,
    "validation gains": _validation_gains,
    "validation compliance": _validation_compliance,
    "gains": _gains,
    "rules": _rules,
    "stories": _stories,
    "sizes": _sizes,
    "table 2": _table_2,
    "claims": _claims,
    "controls": _controls,
    "seeds": _seeds,
    "other K": _other_K,
    "stability": _stability,
}


def filled(page: str, results: Path) -> str:
    pattern = r"(<!-- results: (.+?) -->).*?(<!-- end -->)"
    return re.sub(pattern, lambda m: f"{m[1]}\n\n{TABLES[m[2]](results)}\n\n{m[3]}", page, flags=re.DOTALL)


def write(root: Path) -> None:
    for name in PAGES:
        files.write(root / name, filled((root / name).read_text(encoding="utf-8"), root / "results"))
