"""The win rate: which of two stories a judge finds more like the learner's own (Section 4.2.2)."""

import re
import runpy
import shlex
import sys
from collections.abc import Mapping
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any

import pandas as pd

from kmem import lm1
from kmem.backends import recorded
from kmem.backends.chat import quote
from kmem.backends.endpoint import Endpoint
from kmem.backends.machine import Machine
from kmem.backends.questions import Question, ask, without_thinking
from kmem.corpus import splits
from kmem.engine.loading import Weights
from kmem.engine.writing import Ask
from kmem.params import Params
from kmem.prompts import Template
from kmem.support.errors import KmemError

PROMETHEUS_PACKAGE = "prometheus-eval==0.1.20"
ORDERS = {"first": ("ours", "theirs"), "second": ("theirs", "ours")}  # responses A and B

_VERDICT = re.compile(
    r"(?:(?:\[RESULT\]|\bResult:)[\s:*(\[\"'“]*(?:Response )?|\[Response )([AB])(?:[^\w\n]|</s>)*$",
    re.IGNORECASE | re.MULTILINE,
)
_WINS = {"ours": 1.0, "same": 0.5, "theirs": 0.0}


@cache
def _prometheus_form() -> str:
    """The system text and pairwise prompt of Prometheus 2, from its authors' package.

    Only its file of prompts is run: importing the package would need LiteLLM, FastChat and all that they need.
    """
    try:
        path = metadata.distribution("prometheus-eval").locate_file("prometheus_eval/prompts.py")
    except metadata.PackageNotFoundError:
        raise KmemError(
            "The judge is Prometheus, whose prompt is in its authors' package. Install that with:\n"
            f"  {shlex.quote(sys.executable)} -m pip install --no-deps {PROMETHEUS_PACKAGE}"
        ) from None
    prompts = runpy.run_path(str(path))
    return f"{prompts['REL_SYSTEM_PROMPT']}\n{prompts['RELATIVE_PROMPT']}"


def _for_prometheus(text: str) -> str:
    """The sections of the bundled prompt, in Prometheus's form. No quoted story can pose as a heading."""
    sections = dict(re.findall(r"^###([\w ]+):\n(.*?)\n\n(?=###)", text, re.DOTALL | re.MULTILINE))
    return _prometheus_form().format(
        instruction=sections["Instruction"],
        response_A=sections["Response A"],
        response_B=sections["Response B"],
        reference_answer=sections["Reference Answer"],
        rubric=sections["Score Rubric"],
    )


def prompt(p: Params, case: Mapping[Any, Any] | pd.Series, a: str, b: str) -> str:
    """What the judge reads, with `a` and `b` as responses A and B."""
    example = case["example"] if isinstance(case["example"], Mapping) else None  # pandas may make None NaN
    target = {name: case[name] for name in ("kanji", "meaning", "keywords", "story")}
    text = Template.load("judge", p.templates, p.subject).render(quote=quote, **target, example=example, a=a, b=b)
    users_own = p.templates and Path(p.templates, "judge.jinja").is_file()
    if "prometheus" in p.judge.lower() and not users_own:
        return _for_prometheus(text)
    return text


def choice(reply: str) -> str:
    """A or B, from a verdict that ends a line. Empty if there is none, or if verdicts disagree."""
    letters = {letter.upper() for letter in _VERDICT.findall(reply)}
    return letters.pop() if len(letters) == 1 else ""


def _replies(p: Params, machine: Machine, prompts: list[str]) -> list[str]:
    if not prompts:
        return []
    if p.judge == "recorded":
        return [
            f"[RESULT] {found['better']}" for found in recorded.answers("verdicts", list(map(recorded.key, prompts)))
        ]
    if p.has_local_judge:
        weights = Weights(machine.locate(p.judge), machine.precision, machine.device)
        drawn = lm1.draw(machine, weights, list(map(Ask, prompts)), p.judge_tokens, "Judging")
        return [without_thinking(text) for text, _ in drawn]
    questions = [Question(text, accept=choice, reply_tokens=300) for text in prompts]
    replies = ask(Endpoint.from_params(p, machine, "judge"), questions, "Judging", spare=len(questions))
    return [reply if isinstance(reply, str) else "" for reply in replies]


def name(p: Params) -> str:
    return f"{recorded.read('run')['judge']} (recorded)" if p.judge == "recorded" else p.judge


def cases(p: Params, stories: pd.DataFrame, baseline: pd.Series) -> pd.DataFrame:
    """The stories that the judge reads, each with the baseline's text and an example that no writer was given."""
    every = splits.with_unseen(stories).assign(theirs=baseline)
    return every.sample(frac=1, random_state=0).head(p.judge_stories or len(every))


def verdicts(p: Params, machine: Machine, cases: pd.DataFrame) -> pd.DataFrame:
    """For each case, the winner with ours shown `first` and `second`, and `win`, their mean where readable.

    `cases` has the columns kanji, meaning, keywords, story (the reference), example, ours and theirs.
    """
    rows = cases.to_dict("records")
    differ = [i for i, case in enumerate(rows) if case["ours"].strip() != case["theirs"].strip()]
    asked = [(i, order, a, b) for i in differ for order, (a, b) in ORDERS.items()]
    replies = _replies(p, machine, [prompt(p, rows[i], rows[i][a], rows[i][b]) for i, _, a, b in asked])
    winners = {order: ["same"] * len(rows) for order in ORDERS}
    for (i, order, a, b), reply in zip(asked, replies, strict=True):
        winners[order][i] = {"A": a, "B": b}.get(choice(reply), "unreadable")
    table = pd.DataFrame(winners, index=cases.index, dtype=str)
    return table.assign(win=table.map(_WINS.get).astype(float).mean(axis=1))
