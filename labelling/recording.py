"""Record a large model's answers to a run, so that `lm2: recorded` and `judge: recorded` can replay them.

After that run every stage and reply is in the cache. Only what another machine or seed could need is asked anew:
every rule in every training story, and zero-shot stories for both held-out splits.
"""

import json
from collections import defaultdict
from typing import Any

import pandas as pd

from kmem import em
from kmem.backends import recorded
from kmem.backends.chat import Chat
from kmem.backends.machine import Machine
from kmem.corpus import splits
from kmem.evaluation import judge, writers
from kmem.lm1 import LM1
from kmem.lm2 import LM2
from kmem.model import Model
from kmem.params import Params
from kmem.support import files, keywords
from publish.full import QUOTE_WORDS

WITHHELD = "[withheld: it repeats a learner's words]"
Answers = dict[str, Any]  # by the hash of what was asked


def rewrites(model: Model) -> Answers:
    found = {}
    for last, done in zip(model.passes, model.passes[1:]):
        for k, rewrite in enumerate(done.rewrites):
            others = done.texts[:k] + last.texts[k + 1 :]
            found[recorded.key(others, rewrite["old"])] = {"old": rewrite["old"], "proposed": rewrite["proposed"]}
    return found


def labels(chat: Chat, model: Model, train: pd.DataFrame) -> Answers:
    """By story, then by question: the numbers of its rules."""
    questions = [(model.passes[0].texts, model.p.rules_per_story), *((done.texts, model.p.K) for done in model.passes)]
    found: Answers = defaultdict(dict)
    for rules, most in questions:
        for kanji, story, row in zip(train.kanji, train.story, chat.label(train, rules, most)):
            found[recorded.key(kanji, story)][recorded.key(rules, most)] = (row.nonzero()[0] + 1).tolist()
    return found


def zero_shot(chat: Chat, lm1: LM1, stories: pd.DataFrame) -> Answers:
    prompts = lm1.template.for_stories(stories)
    return {
        recorded.key(prompt): {"kanji": kanji, "model_written_story": text}
        for prompt, kanji, text in zip(prompts, stories.kanji, chat.write(prompts))
    }


def checks(chat: Chat, stories: pd.DataFrame, written: pd.DataFrame) -> Answers:
    verdicts = chat.complies(stories.assign(story=written.text), written.asked.tolist())
    return {
        recorded.key(kanji, text, rules): {"kanji": kanji, "text": text, "rules": rules, "follows": follows}
        for kanji, text, rules, follows in zip(stories.kanji, written.text, written.asked, verdicts)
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
        for field in answer.keys() & {"text", "a", "b"}:
            if not known.isdisjoint(keywords.phrases([answer[field]], QUOTE_WORDS)):
                answer[field] = WITHHELD
    return answers


def save(name: str, answers: Answers) -> None:
    """JSON, with an answer on each line."""
    lines = [f"{json.dumps(key)}: {json.dumps(answers[key], ensure_ascii=False)}" for key in sorted(answers)]
    files.write(recorded.FOLDER / f"{name}.json", "{\n" + ",\n".join(lines) + "\n}\n")


def record(p: Params, machine: Machine) -> None:
    data = splits.load(p, machine)
    stories = data.held_out
    corpus = splits.read(p.corpus, machine.store)
    unfiltered, _, _ = splits.select(corpus, p, machine.store)  # another machine's toxicity filter may differ
    chat = Chat.from_params(p, machine)
    lm1 = LM1.from_params(p, machine)
    model = em.fit(p, data, lm1, LM2(chat, machine.store))

    sft = writers.sft(lm1, data, p.iterations)
    baseline = writers.greedy(sft.lm1, stories)
    ours = writers.cold_start(model, stories)
    rows = [writers.greedy(lm1, stories), writers.zero_shot(chat, lm1, stories), writers.icl(sft, data, p.iterations)]
    rows += [ours, *writers.other_switches(model, stories).values()]
    cases = judge.cases(p, stories, baseline.text)
    judged = pd.concat([cases.assign(ours=written.text) for written in rows], ignore_index=True)
    checked = checks(chat, stories, ours) | checks(chat, stories, writers.likeliest_rules(model, stories))

    answers = {
        "rewrites": rewrites(model),
        "labels": labels(chat, model, unfiltered[unfiltered.split == "train"]),
        "stories": zero_shot(chat, lm1, unfiltered[unfiltered.split != "train"]),
        "checks": withheld(checked, corpus.story),
        "verdicts": withheld(verdicts(p, machine, judged), corpus.story),
        "run": {
            "lm2": p.lm2,
            "judge": p.judge,
            "parameters": p.model_dump(mode="json", include=recorded.ASKED_WITH),
            "rules": [done.texts for done in model.passes],
        },
    }
    for name, own in answers.items():
        save(name, own)
