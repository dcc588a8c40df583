"""The tables in docs/catalogue.md, from the files that the other steps wrote."""

import re
from pathlib import Path

import pandas as pd

from kmem.backends import catalogue
from publish.pages import markdown

PAGE = Path(__file__).parents[1] / "docs/catalogue.md"


def _scores() -> pd.DataFrame:
    table = pd.read_csv(catalogue.SCORES).merge(pd.DataFrame(catalogue.entries().values()))
    return table.assign(offered=table.rule.isin(catalogue.recognised()))


def _pooled(right: pd.Series, found: pd.Series, following: pd.Series) -> list[str]:
    return [f"{right.sum() / found.sum():.2f}", f"{right.sum() / following.sum():.2f}"]


def _summary() -> str:
    table = _scores()
    offered = table[table.offered]
    groups = {
        "Offered": offered,
        "of them, about meaning": offered[offered.about == "meaning"],
        "of them, about form": offered[offered.about == "form"],
        "Not offered": table[~table.offered],
    }
    rows = []
    for name, own in groups.items():
        pooled = _pooled(own.recall * own.validation_stories, own.found, own.validation_stories)
        rows.append([name, len(own), *pooled, f"{own.f1.mean():.2f}", f"{own.second_reading_f1.mean():.2f}"])
    return markdown(["Rules", "Count", "Precision", "Recall", "Mean F1", "A second reading's mean F1"], rows)


def _rules() -> str:
    rows = []
    for row in _scores().sort_values("cross_validated_f1", ascending=False).itertuples():
        f1s = [f"{f1:.2f}" for f1 in (row.cross_validated_f1, row.f1, row.second_reading_f1)]
        rows.append([row.id, row.rule, row.about, f"{row.share:.1%}", "yes" if row.offered else "", *f1s])
    head = ["Id", "Rule", "About", "Share", "Offered", "Cross-validated F1", "F1", "A second reading's F1"]
    return markdown(head, rows)


def _entailment() -> str:
    table = pd.read_csv(Path(__file__).parent / "entailment.csv")
    f1 = 2 * table.right / (table.found + table.following)
    row = [len(table), table.stories[0], *_pooled(table.right, table.found, table.following), f"{f1.mean():.2f}"]
    return markdown(["Rules", "Stories", "Precision", "Recall", "Mean F1"], [row])


def filled() -> str:
    tables = {"summary": _summary, "rules": _rules, "entailment": _entailment}
    pattern = r"(<!-- labelling: (.+?) -->).*?(<!-- end -->)"
    text = PAGE.read_text(encoding="utf-8")
    return re.sub(pattern, lambda m: f"{m[1]}\n\n{tables[m[2]]()}\n\n{m[3]}", text, flags=re.DOTALL)


def write() -> None:
    PAGE.write_text(filled(), encoding="utf-8")
