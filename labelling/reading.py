"""Asking a large model about Koohii's stories, through kmem's ordinary chat path."""

import json

import pandas as pd

from kmem.backends import catalogue
from kmem.backends.chat import Chat, quote
from kmem.backends.machine import Machine
from kmem.backends.questions import Question, ask, fields
from kmem.corpus import splits
from kmem.prompts import chosen
from kmem.run import settings

SITTING = 400  # stories in a request for new rules
NEW_RULES = 12


def stories(machine: Machine) -> pd.DataFrame:
    """The training and validation learners' stories, before any thinning or toxicity filter."""
    p = settings.resolve({"block_learners": 0})
    everyone, _, _ = splits.select(splits.read("koohii", machine.store), p, machine.store)
    return everyone[everyone.split != "test"]


def discover(chat: Chat, train: pd.DataFrame, sittings: int) -> list[list[str]]:
    """For each of several samples of stories, the rules that the catalogue lacks."""
    shuffled = train.sample(frac=1, random_state=0)
    schema = fields(rules={"type": "array", "items": {"type": "string"}})
    questions = []
    for start in range(0, sittings * SITTING, SITTING):
        sample = shuffled[start : start + SITTING].to_dict("records")
        prompt = chat.prompts["propose"].render(
            quote=quote, stories=sample, count=NEW_RULES, rules=[*catalogue.entries()]
        )
        questions.append(Question(prompt, schema))
    return [json.loads(str(reply))["rules"] for reply in ask(chat.endpoint, questions, "Looking for new rules")]


def label(chat: Chat, stories: pd.DataFrame) -> pd.DataFrame:
    """For each distinct story, its hash and the ids of all the catalogue's rules that it follows."""
    stories = stories.drop_duplicates("story")
    entries = list(catalogue.entries().values())
    z = chat.label(stories, [f"{entry['rule']} That is: {entry['means']}." for entry in entries], len(entries))
    followed = [" ".join(ids) for ids in chosen([entry["id"] for entry in entries], z)]
    table = pd.DataFrame({"story_hash": stories.story.map(catalogue.story_hash), "model_labelled_rules": followed})
    return table.sort_values("story_hash")
