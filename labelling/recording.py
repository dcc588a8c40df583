"""Record a large model's answers to a run, so that `lm2: recorded` and `judge: recorded` can replay them.

After that run every stage and reply is in the cache. Only what another machine could need is asked anew: the first
labels of stories that this one's toxicity filter removed, and zero-shot stories for both held-out splits.
"""

import json
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from kmem import em
from kmem.backends import recorded
from kmem.backends.chat import Chat
from kmem.backends.machine import Machine
from kmem.corpus import splits
from kmem.evaluation import evidence, judge
from kmem.lm1 import LM1
from kmem.lm2 import LM2
from kmem.params import Params
from kmem.support import files, keywords
from publish.full import QUOTE_WORDS

WITHHELD = "[withheld: it repeats a learner's words]"
CHECKED = ["EM", "EM top three"]
Answers = dict[str, Any]  # by the hash of what was asked


@dataclass(frozen=True)
class Listener(LM2):
    """An LM2 that notes its answers."""

    labels: Answers = field(default_factory=lambda: defaultdict(dict))  # by story, then by question
    rewrites: Answers = field(default_factory=lambda: defaultdict(list))

    def label(self, stories: pd.DataFrame, rules: list[str], most: int) -> np.ndarray:
        z = super().label(stories, rules, most)
        question = recorded.key(rules, most)
        for kanji, story, row in zip(stories.kanji, stories.story, z):
            self.labels[recorded.key(kanji, story)][question] = (row.nonzero()[0] + 1).tolist()
        return z

    def rewrite(self, exemplars: pd.DataFrame, others: list[str], old: str, corpus: pd.DataFrame) -> str:
        proposed = super().rewrite(exemplars, others, old, corpus)
        shown = list(map(recorded.key, exemplars.kanji, exemplars.story))
        self.rewrites[recorded.key(others)].append({"old": old, "proposed": proposed, "exemplars": shown})
        return proposed


def zero_shot(chat: Chat, lm1: LM1, stories: pd.DataFrame) -> Answers:
    prompts = lm1.template.for_stories(stories)
    return {
        recorded.key(prompt): {"kanji": kanji, "model_written_story": text}
        for prompt, kanji, text in zip(prompts, stories.kanji, chat.write(prompts))
    }


def checks(chat: Chat, stories: pd.DataFrame, written: pd.DataFrame) -> Answers:
    asked = list(map(list, written.asked))
    verdicts = chat.complies(stories.assign(story=written.text), asked)
    return {
        recorded.key(kanji, text, rules): {"kanji": kanji, "text": text, "rules": rules, "follows": follows}
        for kanji, text, rules, follows in zip(stories.kanji, written.text, asked, verdicts)
        if rules
    }


def verdicts(p: Params, machine: Machine, cases: pd.DataFrame) -> Answers:
    found = {}
    for n, winners in judge.verdicts(p, machine, cases).iterrows():
        case = cases.loc[n]
        reference = recorded.key(case.kanji, case.story)
        for order, (a, b) in judge.ORDERS.items():
            if winners[order] != "same":
                better = {a: "A", b: "B", "unreadable": ""}[winners[order]]
                about = {"kanji": case.kanji, "reference": reference, "a": case[a], "b": case[b]}
                found[recorded.key(judge.prompt(p, case, case[a], case[b]))] = about | {"better": better}
    return found


def withheld(answers: Answers, real: pd.Series) -> Answers:
    """Without any judged text that repeats a learner's story. Its hash still finds the verdict."""
    known = keywords.phrases(real, QUOTE_WORDS)
    for answer in answers.values():
        for name in answer.keys() & {"text", "a", "b"}:
            if not known.isdisjoint(keywords.phrases([answer[name]], QUOTE_WORDS)):
                answer[name] = WITHHELD
    return answers


def save(name: str, answers: Answers) -> None:
    """JSON, with an answer on each line."""
    lines = [f"{json.dumps(key)}: {json.dumps(answers[key], ensure_ascii=False)}" for key in sorted(answers)]
    files.write(recorded.FOLDER / f"{name}.json", "{\n" + ",\n".join(lines) + "\n}\n")


def fits(p: Params, machine: Machine) -> None:
    """LM2's part in every EM that notebooks 3 and 4 fit, and its zero-shot stories."""
    data = splits.load(p, machine)
    unfiltered, _, _ = splits.select(splits.read(p.corpus, machine.store), p, machine.store)
    chat = Chat.from_params(p, machine)
    lm1 = LM1.from_params(p, machine)
    lm2 = Listener(chat, machine.store)
    first = em.initialise(p, data, lm1, lm2, em.first_rules(p, data.train, lm2))
    evidence.by_iteration(em.iterate(first, data, lm2), lm2)
    lm2.label(unfiltered[unfiltered.split == "train"], first.texts, p.rules_per_story)
    for seed in range(p.seed + 1, p.seed + p.seeds):
        em.with_other_seed(first, data, lm2, seed)
    first_rules = {K: em.with_other_K(p, data, lm1, lm2, K).passes[0].texts for K in p.ablate_K} | {p.K: first.texts}

    parameters = p.model_dump(mode="json", include=recorded.ASKED_WITH)
    stories = zero_shot(chat, lm1, unfiltered[unfiltered.split != "train"])
    save("run", {"lm2": p.lm2, "judge": p.judge, "parameters": parameters, "first_rules": first_rules})
    save("rewrites", lm2.rewrites)
    save("labels", lm2.labels)
    save("stories", stories)


def readings(p: Params, machine: Machine, written: pd.DataFrame, judged: list[str]) -> None:
    """The compliance checks and the judge's verdicts. `written` has `text` and `asked`, by row and story."""
    stories = splits.load(p, machine).held_out
    real = splits.read(p.corpus, machine.store).story
    checked: Answers = {}
    for row in CHECKED:
        checked |= checks(Chat.from_params(p, machine), stories, written.loc[row])
    cases = judge.cases(p, stories, written.text["SFT"])
    every = pd.concat([cases.assign(ours=written.text[row]) for row in judged], ignore_index=True)
    save("checks", withheld(checked, real))
    save("verdicts", withheld(verdicts(p, machine, every), real))


def record(p: Params, machine: Machine, run: Path) -> None:
    def read(name: str) -> pd.DataFrame:
        return pd.concat(map(pd.read_parquet, sorted(run.glob(f"scores/*{name}*.parquet"))))

    written = read("written")
    judged = read("measures").xs("win_rate", level="metric").index.unique("row").tolist()
    fits(p, machine)
    readings(p, machine, written[~written.index.duplicated()], judged)
