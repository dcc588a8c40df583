"""Writing by selection: draw candidates, prefer those that do what was asked, and take the most central.

The most central is the choice of minimum Bayes risk: the candidate that agrees best with the other
candidates and with what training learners wrote on that kanji.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from kmem import lm1, lm2, prompts
from kmem.backends import encoders
from kmem.engine import devices
from kmem.evaluation import bertscore
from kmem.lm1 import LM1, Ask
from kmem.params import Params
from kmem.support import keywords, store

PEERS = 16  # the most training stories that a candidate is compared with

Group = tuple[tuple[str, ...], tuple[str, ...]]  # candidates, and training stories on their kanji


@store.stage(version=1)
def agreements(model: encoders.Encoder, groups: list[Group]) -> list[list[float]]:
    vectors = bertscore.vectors(model, [text for group in groups for side in group for text in side])
    results = []
    for candidates, peers in groups:
        n, f1 = len(candidates), bertscore.between([vectors[text] for text in (*candidates, *peers)])[..., 2]
        among = (f1[:n, :n].sum(1) - f1.diagonal()[:n]) / max(1, n - 1)
        results.append((among + f1[:n, n:].sum(1) / max(1, len(peers))).tolist())
    return results


def agreement(p: Params, groups: Sequence[Group]) -> list[list[float]]:
    model = bertscore.encoder(p.selector, devices.precision(p.precision))
    return store.in_parts(lambda part: agreements(model, part), groups, 48, "Comparing candidates", lambda g: g[::-1])


def peers(library: pd.DataFrame, stories: pd.DataFrame) -> list[tuple[str, ...]]:
    by_kanji = {kanji: tuple(own.head(PEERS)) for kanji, own in library.groupby("kanji").story}
    return [by_kanji.get(kanji, ()) for kanji in stories.kanji]


def ranked(p: Params, lm: LM1, stories: pd.DataFrame, asked: list[list[str]], library: pd.DataFrame) -> pd.DataFrame:
    """Every row's candidates, best first: `row`, `story`, and whether it `passed` by naming every keyword.

    A copy of a training story or of a rule is dropped, and so is one that did not pass where another did.
    """
    wanted = keywords.wanted(stories)
    asks = []
    for prompt, plain, words in zip(prompts.for_stories(p, stories, asked), prompts.for_stories(p, stories), wanted):
        ask = Ask(prompt, None, p.temperature, words, p.nudge, plain, p.guidance if prompt != plain else 0.0)
        asks += [replace(ask, seed=int(store.digest(p.seed, prompt, n)[:8], 16)) for n in range(p.candidates)]
    table = pd.DataFrame(lm1.draw(lm, asks, p.candidate_tokens, "Drawing candidates"), columns=["story", "ended"])
    table["row"] = np.arange(len(table)) // p.candidates
    known = keywords.runs(library.story)
    table = table.drop_duplicates(["row", "story"])
    table = table[(table.story != "") & ~table.story.map(lambda story: keywords.copies(story, known))]
    table = table.loc[[not _quotes(story, asked[row]) for story, row in zip(table.story, table.row)]]
    table["missing"] = [len(keywords.missing(s, wanted[row])) for s, row in zip(table.story, table.row)]
    table["passed"] = table.ended & (table.missing == 0)
    table = table[table.passed | ~table.groupby("row").passed.transform("any")]

    others = peers(library, stories)
    groups = [(tuple(own), others[row]) for row, own in table.groupby("row").story]
    table["agreement"] = [value for values in agreement(p, groups) for value in values]
    table = table.sort_values(["row", "ended", "missing", "agreement"], ascending=[True, False, True, False])
    table["obeyed"] = _obeyed(p, table, stories, asked)
    return table.sort_values(["row", "passed", "obeyed"], ascending=[True, False, False], kind="stable")


def _quotes(story: str, rules: list[str]) -> bool:
    return any(" ".join(keywords.words(rule)) in " ".join(keywords.words(story)) for rule in rules)


def _obeyed(p: Params, table: pd.DataFrame, stories: pd.DataFrame, asked: list[list[str]]) -> pd.Series:
    """How many of its rules each of the leading candidates follows, by LM2's labels."""
    counts = pd.Series(0, table.index)
    leading = table[table.passed & (table.groupby("row").cumcount() < p.checked)]
    leading = leading[[bool(asked[row]) for row in leading.row]]
    if len(leading):
        rules = sorted({rule for row in leading.row for rule in asked[row]})
        labels = lm2.label(p, stories.iloc[leading.row].assign(story=leading.story.to_numpy()), rules)
        wanted = np.array([np.isin(rules, asked[row]) for row in leading.row])
        counts[leading.index] = (labels & wanted).sum(1)
    return counts


def best(p: Params, lm: LM1, stories: pd.DataFrame, asked: list[list[str]], library: pd.DataFrame) -> pd.DataFrame:
    """For each row the first of `ranked`, as `text`. It is empty if every candidate was a copy."""
    first = ranked(p, lm, stories, asked, library).groupby("row").first().reindex(range(len(stories)))
    return pd.DataFrame(
        {"text": first.story.fillna("").tolist(), "passed": first.passed.eq(True).tolist()}, stories.index
    )
