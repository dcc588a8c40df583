"""The keyless stand-in for LM2: a fixed list of rules, and a classifier trained on their examples.

It can only choose among its rules. It never writes a new one.
"""

import re
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Any

import numpy as np
import pandas as pd
import yaml
from scipy.special import expit, logit

from kmem.backends import encoders
from kmem.backends.encoders import Encoder
from kmem.backends.machine import Machine
from kmem.support import progress, store
from kmem.support.files import PACKAGE
from kmem.traits import followed

ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
LENIENCE = 1.0  # an example shows one rule alone, and so more plainly than a real story does


@cache
def entries() -> dict[str, dict[str, Any]]:
    """Each rule's text, with its id, question, hypothesis and model-written examples."""
    return {entry["rule"]: entry for entry in yaml.safe_load((PACKAGE / "data/catalogue.yaml").read_bytes())}


def _examples() -> list[list[str]]:
    return [entry["examples"] for entry in entries().values()]


def _marks(text: str) -> list[str]:
    """A story's words and punctuation, with its first word and the kinds of character in it."""
    words = re.findall(r"[a-z]+|[^\w\s]", text.lower().replace("“", '"').replace("”", '"'))
    kinds = {"CAPITALS": r"\b[A-Z]{3}", "Name": r"[a-z,] [A-Z][a-z]", "digit": r"\d", "kana": "[぀-ヿ]"}
    kinds |= {"kanji": "[一-鿿]", "short": r"^(\S+\s+){0,7}\S+$", "long": r"^(\S+\s+){45}"}
    return [*words, f"^{words[:1]}", *(f"<{kind}>" for kind, pattern in kinds.items() if re.search(pattern, text))]


_trained: dict[str, Any] = {}


def catalogue_logits(encoder: Encoder, examples: list[list[str]], texts: list[str]) -> np.ndarray:
    """(texts, rules) log-odds, from one logistic regression a rule on marks and sentence vectors."""
    from sklearn import clone
    from sklearn.feature_extraction.text import CountVectorizer
    from sklearn.linear_model import LogisticRegression

    def features(marks: Any, stories: list[str]) -> np.ndarray:
        return np.hstack([marks.transform(stories).toarray(), 4 * encoders.sentence_vectors(encoder, stories)])

    if (key := store.digest(encoder, examples)) not in _trained:
        flat = [story for stories in examples for story in stories]
        owner = np.repeat(np.arange(len(examples)), [len(stories) for stories in examples])
        marks = CountVectorizer(analyzer=_marks, binary=True, min_df=2).fit(flat)
        with progress.muted():
            x = features(marks, flat)
        model = LogisticRegression(C=0.1, class_weight="balanced", solver="liblinear", random_state=0)
        _trained[key] = marks, [clone(model).fit(x, owner == k) for k in range(len(examples))]
    marks, models = _trained[key]
    x = features(marks, texts)
    return np.stack([model.decision_function(x) for model in models], 1) + LENIENCE


def hypothesis(rule: str) -> str:
    """What an entailment model is asked of a story, to tell if it follows the rule."""
    if rule in entries():
        return entries()[rule]["hypothesis"]
    return f"The text follows this advice: {rule}"


@dataclass(frozen=True)
class Catalogue:
    machine: Machine = field(compare=False, repr=False)
    checker: str  # the entailment model, which labels a rule that is not in the catalogue
    contents: str = field(default_factory=lambda: store.digest(entries()))
    name: str = "catalogue"

    def logits(self, texts: list[str], rules: list[str]) -> np.ndarray:
        """(texts, rules) log-odds that a text follows a rule."""
        encoder = Encoder(self.machine.locate(ENCODER), self.machine.device)
        classify = partial(self.machine.store.get, catalogue_logits, encoder, _examples())
        found = pd.DataFrame(store.in_parts(classify, texts, 2048, "Labelling"), columns=list(entries()))
        for rule in set(rules) - entries().keys():
            pairs = [(text, hypothesis(rule)) for text in texts]
            found[rule] = logit(encoders.entailment(self.machine, self.checker, pairs))
        return found[rules].to_numpy()

    def propose(self, stories: pd.DataFrame, K: int) -> list[str]:
        rules: list[str] = []
        for _ in range(K):
            rules.append(self.rewrite(stories, rules))
        return rules

    def label(self, stories: pd.DataFrame, rules: list[str], most: int) -> np.ndarray:
        return followed(self.logits(stories.story.tolist(), rules), most)

    def rewrite(self, exemplars: pd.DataFrame, others: list[str]) -> str:
        """The rule that fits the exemplars best, discounted by its greatest correlation with another rule."""
        rules = list(entries())
        fit = expit(self.logits(exemplars.story.tolist(), rules)).mean(0)
        alike = np.corrcoef(self.logits([story for stories in _examples() for story in stories], rules).T)
        overlap = alike[:, [rules.index(rule) for rule in others if rule in rules]].max(1, initial=0)
        return rules[np.where(np.isin(rules, others), -1, fit * (1 - overlap)).argmax()]


def story_hash(story: str) -> str:
    import hashlib
    return hashlib.sha256(" ".join(story.split()).encode()).hexdigest()[:16]
