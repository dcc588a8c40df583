"""LM2 as a chat model behind an endpoint."""

import json
import re
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from kmem.backends.calls import advice
from kmem.backends.endpoint import REFUSED, BadReply, Endpoint
from kmem.backends.machine import Machine
from kmem.backends.questions import Question, ask, fields
from kmem.params import MOST_RULES, Params
from kmem.prompts import Template
from kmem.support.errors import KmemError

TEMPLATES = ("propose", "label", "rewrite", "comply")
RULE_LENGTH = 300  # characters; the prompts ask for far fewer
UNFINISHED = " […]"  # ends a text that the token limit cut off
_MARKUP = re.compile(r"<(?=\||/?s>)|\[(?=/?INST|RESULT|Response)|#(?=##)|[\x85\u2028\u2029]", re.IGNORECASE)


def quote(text: str) -> str:
    """A JSON string on one line, which cannot pose as a heading, a verdict or a control token."""
    return _MARKUP.sub(lambda found: f"\\u{ord(found[0]):04x}", json.dumps(text, ensure_ascii=False))


def _fill(template: Template, **values: Any) -> str:
    return template.render(quote=quote, **values)


def templates(folder: str, subject: str) -> dict[str, Template]:
    return {name: Template.load(name, folder, subject) for name in TEMPLATES}


def _records(stories: pd.DataFrame) -> list[dict[Any, Any]]:
    return stories[["kanji", "meaning", "keywords", "story"]].to_dict("records")


def shown(stories: pd.DataFrame, rules: list[str], text: dict[str, Template], most: int) -> dict[str, str]:
    """LM2's prompts, rendered on the first story. It needs no endpoint."""
    one = _records(stories.head(1))
    return {
        "propose": _fill(text["propose"], stories=one, count=len(rules), rules=[]),
        "label": _fill(text["label"], **one[0], rules=rules, most=most),
        "rewrite": _fill(text["rewrite"], stories=one, rules=rules[1:]),
        "comply": _fill(text["comply"], **one[0], rules=rules[:most]),
    }


def _array(items: dict[str, Any], least: int, most: int) -> dict[str, Any]:
    return {"type": "array", "items": items, "minItems": least, "maxItems": most}


def _string(least: int, most: int) -> dict[str, Any]:
    return {"type": "string", "minLength": least, "maxLength": most}


def _rule(text: str) -> str:
    """A rule on one line. If the schema's length limit cut it short, only its finished sentences."""
    if len(text) >= RULE_LENGTH:
        text = "".join(re.findall(r".*[.!?](?=\s|$)", text, re.DOTALL))
    return " ".join(text.split()) if any(c.isalpha() for c in text) else ""


def _new(known: list[str], reply: str) -> list[str]:
    """The rules in a reply that differ from the known ones and each other by more than case or stops."""
    rules: dict[str, str] = {}
    for rule in filter(None, [*known, *map(_rule, json.loads(reply)["rules"])]):
        rules.setdefault(re.sub(r"\W", "", rule.casefold()), rule)
    return [*rules.values()][len(known) :]


def _text(reply: str | BadReply) -> str:
    if isinstance(reply, str):
        return reply
    return reply.text + UNFINISHED if reply.text else ""


def _few(questions: list[Question]) -> int:
    """How many prompts may go without a good reply: 2%, or three, but never more than half."""
    return min(max(3, len(questions) // 50), len(questions) // 2)


@dataclass(frozen=True)
class Chat:
    """See `kmem.lm2.LM2`. Each reply is stored already, so the methods need no caching of their own."""

    endpoint: Endpoint
    prompts: dict[str, Template] = field(repr=False)

    @classmethod
    def from_params(cls, p: Params, machine: Machine) -> "Chat":
        return cls(Endpoint.from_params(p, machine, "lm2"), templates(p.templates, p.subject))

    @property
    def name(self) -> str:
        return self.endpoint.model

    def most_rules(self, stories: pd.DataFrame) -> int:
        return MOST_RULES

    def propose(self, stories: pd.DataFrame, K: int) -> list[str]:
        """K different rules. A reply that adds none is a bad one, so there are K rounds at the most."""
        rules: list[str] = []
        while count := K - len(rules):
            prompt = _fill(self.prompts["propose"], stories=_records(stories), count=count, rules=rules)
            schema = fields(rules=_array(_string(10, RULE_LENGTH), count, count))
            new = partial(_new, rules)
            [reply] = ask(self.endpoint, [Question(prompt, schema, new, 40 * count)], "Proposing new rules")
            rules = rules + new(str(reply))
        return rules

    def label(self, stories: pd.DataFrame, rules: list[str], most: int) -> np.ndarray:
        """One call for each story. One of the few that get no good reply follows no rule."""
        schema = fields(rules=_array({"type": "integer", "enum": [*range(1, len(rules) + 1)]}, 0, most))
        questions = [
            Question(_fill(self.prompts["label"], **story, rules=rules, most=most), schema, reply_tokens=20)
            for story in _records(stories)
        ]
        labels = np.zeros((len(stories), len(rules)), dtype=bool)
        for row, reply in zip(labels, ask(self.endpoint, questions, "Labelling", _few(questions))):
            if isinstance(reply, str):
                row[[int(number) - 1 for number in json.loads(reply)["rules"]]] = True
        return labels

    def rewrite(self, exemplars: pd.DataFrame, others: list[str]) -> str:
        """The new rule. It is empty if the model finds none, or always refuses these stories."""
        prompt = _fill(self.prompts["rewrite"], stories=_records(exemplars), rules=others)
        schema = fields(patterns=_string(0, 400), rule=_string(0, RULE_LENGTH))
        [reply] = ask(self.endpoint, [Question(prompt, schema, reply_tokens=150)], "Rewriting a rule", 1)
        if isinstance(reply, str):
            return _rule(json.loads(reply)["rule"])
        if reply.reason == REFUSED:
            return ""
        raise KmemError(
            f"{self.endpoint} could not rewrite a rule: its reply was {reply.reason}. "
            f"{advice(self.endpoint, reply.reason)}."
        )

    def write(self, prompts: list[str]) -> list[str]:
        """Free text. It ends in UNFINISHED if it was cut off each time, and is empty if there was none."""
        questions = [Question(prompt) for prompt in prompts]
        replies = ask(self.endpoint, questions, "Writing", _few(questions), unfinished=True)
        return [_text(reply) for reply in replies]

    def complies(self, stories: pd.DataFrame, asked: list[list[str]]) -> list[list[bool]]:
        """Whether each story follows each rule asked of it (Section 5.1). Empty if it got no good reply."""
        questions = {
            i: Question(
                _fill(self.prompts["comply"], **story, rules=rules),
                fields(follows=_array({"type": "boolean"}, len(rules), len(rules))),
                reply_tokens=20,
            )
            for i, (story, rules) in enumerate(zip(_records(stories), asked, strict=True))
            if len(rules)
        }
        batch = [*questions.values()]
        replies = dict(zip(questions, ask(self.endpoint, batch, "Checking compliance", _few(batch))))
        found = {i: json.loads(reply)["follows"] for i, reply in replies.items() if isinstance(reply, str)}
        return [found.get(i, []) for i in range(len(asked))]
