"""The win rate: which of two stories a judge finds more like the learner's own (Section 4.2.2)."""

import re
from collections.abc import Mapping
from typing import Any

import pandas as pd

from kmem import lm1
from kmem.backends.chat import quote
from kmem.backends.endpoint import Endpoint
from kmem.backends.machine import Machine
from kmem.backends.questions import Question, ask
from kmem.engine.loading import Weights
from kmem.engine.writing import Ask
from kmem.params import Params
from kmem.prompts import Template

_VERDICT = re.compile(
    r"(?:(?:\[RESULT\]|\bResult:)[\s:*(\[\"'“]*(?:Response )?|\[Response )([AB])(?:[^\w\n]|</s>)*$",
    re.IGNORECASE | re.MULTILINE,
)
_WINS = {"ours": 1.0, "same": 0.5, "theirs": 0.0}


def prompt(p: Params, case: Mapping[Any, Any] | pd.Series, a: str, b: str) -> str:
    """What the judge reads, with `a` and `b` as responses A and B."""
    example = case["example"] if isinstance(case["example"], Mapping) else None  # pandas may make None NaN
    target = {name: case[name] for name in ("kanji", "meaning", "keywords", "story")}
    return Template.load("judge", p.templates, p.subject).render(quote=quote, **target, example=example, a=a, b=b)


def choice(reply: str) -> str:
    """A or B, from a verdict that ends a line. Empty if there is none, or if verdicts disagree."""
    letters = {letter.upper() for letter in _VERDICT.findall(reply)}
    return letters.pop() if len(letters) == 1 else ""


def _replies(p: Params, machine: Machine, prompts: list[str]) -> list[str]:
    if not prompts:
        return []
    if not p.judge_url:
        weights = Weights(machine.locate(p.judge), machine.precision, machine.device)
        return [text for text, _ in lm1.draw(machine, weights, list(map(Ask, prompts)), p.judge_tokens, "Judging")]
    questions = [Question(text, accept=choice, reply_tokens=300) for text in prompts]
    replies = ask(Endpoint.from_params(p, machine, "judge"), questions, "Judging", spare=len(questions))
    return [reply if isinstance(reply, str) else "" for reply in replies]


def verdicts(p: Params, machine: Machine, cases: pd.DataFrame) -> pd.DataFrame:
    """For each case, the winner with ours shown `first` and `second`, and `win`, their mean where readable.

    `cases` has the columns kanji, meaning, keywords, story (the reference), example, ours and theirs.
    """
    rows = cases.to_dict("records")
    differ = [i for i, case in enumerate(rows) if case["ours"].strip() != case["theirs"].strip()]
    orders = {"first": ("ours", "theirs"), "second": ("theirs", "ours")}
    asked = [(i, order, a, b) for i in differ for order, (a, b) in orders.items()]
    replies = _replies(p, machine, [prompt(p, rows[i], rows[i][a], rows[i][b]) for i, _, a, b in asked])
    winners = {order: ["same"] * len(rows) for order in orders}
    for (i, order, a, b), reply in zip(asked, replies, strict=True):
        winners[order][i] = {"A": a, "B": b}.get(choice(reply), "unreadable")
    table = pd.DataFrame(winners, index=cases.index, dtype=str)
    return table.assign(win=table.map(_WINS.get).astype(float).mean(axis=1))
