"""The keyless stand-in for LM2: a fixed list of rules, which it can choose among but not add to.

Koohii's training and validation stories have a large model's recorded labels. Any other text is read by a classifier
that was trained on those.
"""

import hashlib
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Any

import numpy as np
import pandas as pd
import yaml
from scipy.special import bdtrc, logit

from kmem.backends import classifier, encoders
from kmem.backends.machine import Machine
from kmem.params import MOST_RULES
from kmem.support import store
from kmem.support.errors import KmemError
from kmem.support.files import PACKAGE
from kmem.traits import followed

RULES = PACKAGE / "data/catalogue.yaml"
LABELS = PACKAGE / "data/koohii_labels.csv"
WEIGHTS = PACKAGE / "data/classifier.safetensors"
SCORES = PACKAGE / "data/classifier_scores.csv"
RECOGNISED = 0.7  # the least F1, by cross-validation on training learners
BY_CHANCE = 0.05  # how often exemplars that were drawn at random may change a rule


@cache
def entries() -> dict[str, dict[str, Any]]:
    """By each rule's text: its id, what it is about and means, a question and a hypothesis."""
    return {entry["rule"]: entry for entry in yaml.safe_load(RULES.read_bytes())}


def story_hash(story: str) -> str:
    return hashlib.sha256(" ".join(story.split()).encode(errors="replace")).hexdigest()[:16]


@cache
def recorded() -> pd.DataFrame:
    """The large model's labels: booleans by story hash and rule."""
    ids = pd.read_csv(LABELS, index_col="story_hash", dtype=str).model_labelled_rules.str.get_dummies(" ")
    return pd.DataFrame({rule: ids[entry["id"]] == 1 for rule, entry in entries().items()})


@cache
def recognised() -> list[str]:
    """The rules that the classifier can be trusted with."""
    f1 = pd.read_csv(SCORES, index_col="id").cross_validated_f1
    return [rule for rule, entry in entries().items() if f1[entry["id"]] >= RECOGNISED]


def hypothesis(rule: str) -> str:
    """What an entailment model is asked of a story, to tell if it follows the rule."""
    if rule in entries():
        return entries()[rule]["hypothesis"]
    return f"The text follows this advice: {rule}"


@dataclass(frozen=True)
class Catalogue:
    machine: Machine = field(compare=False, repr=False)
    checker: str  # the entailment model, which labels a rule that is not in the catalogue
    offers_all: bool = False  # even the rules that the classifier is poor at
    contents: str = field(default_factory=lambda: store.digest(RULES, LABELS, WEIGHTS, SCORES))
    name: str = "catalogue"

    def logits(self, texts: list[str], rules: list[str]) -> np.ndarray:
        """(texts, rules) scores, positive where a text follows a rule. Of recorded labels, the rarest is highest."""
        labels = recorded().reindex(list(map(story_hash, texts))).reset_index(drop=True).astype(float)
        scores = (2 * labels - 1) * (1 - recorded().mean())
        unknown = labels.index[labels.isna().any(axis=1)]
        if len(unknown):
            encoder = encoders.Encoder(self.machine.locate(classifier.ENCODER), self.machine.device)
            classify = partial(self.machine.store.get, classifier.logits, encoder, WEIGHTS)
            scores.loc[unknown] = np.array(store.in_parts(classify, [texts[n] for n in unknown], 2048, "Labelling"))
        for rule in set(rules) - entries().keys():
            pairs = [(text, hypothesis(rule)) for text in texts]
            scores[rule] = logit(encoders.entailment(self.machine, self.checker, pairs))
        scores.loc[[not text.strip() for text in texts]] = -1.0
        return scores[rules].to_numpy()

    def _offered(self, texts: list[str]) -> list[str]:
        if self.offers_all or all(story_hash(text) in recorded().index for text in texts):
            return list(entries())
        return recognised()

    def most_rules(self, stories: pd.DataFrame) -> int:
        return min(MOST_RULES, len(self._offered(stories.story.tolist())))

    def propose(self, stories: pd.DataFrame, K: int) -> list[str]:
        """The rules that most of these stories follow. Ties go to the rule that is commoner on Koohii."""
        rules = self._offered(stories.story.tolist())
        if len(rules) < K:
            raise KmemError(f"The catalogue recognises {len(rules)} rules in such stories. Lower K, or give `rules`.")
        counts = (self.logits(stories.story.tolist(), rules) > 0).sum(0) + recorded()[rules].mean()
        return counts.nlargest(K).index.tolist()

    def label(self, stories: pd.DataFrame, rules: list[str], most: int) -> np.ndarray:
        return followed(self.logits(stories.story.tolist(), rules), most)

    def rewrite(
        self, exemplars: pd.DataFrame, others: list[str], old: str, corpus: list[str], keep: bool = True
    ) -> str:
        """The old rule, unless another is more striking in the exemplars, and too striking for chance.

        A rule is as striking as its count in the exemplars is unlikely, given its share of the whole corpus.
        Without `keep`, the most striking other rule is taken in any case.
        """
        rules = [old, *(rule for rule in self._offered(corpus) if rule not in (old, *others))]
        found = pd.DataFrame(self.logits(corpus, rules) > 0, corpus)
        counts = found[~found.index.duplicated()].loc[exemplars.story].sum().to_numpy()
        chance = bdtrc(counts - 1, len(exemplars), found.mean().to_numpy())
        if not keep and len(rules) > 1:
            return rules[1 + chance[1:].argmin()]
        return rules[chance.argmin()] if chance.min() < BY_CHANCE / len(rules) else old
