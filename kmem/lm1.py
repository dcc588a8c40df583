"""LM1, the model that scores and writes stories. An `LM1` only names weights; what it computes is stored."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from kmem.backends.machine import Machine
from kmem.engine import scoring, training, writing
from kmem.engine.loading import Adapter, Lora, Weights
from kmem.params import Params
from kmem.prompts import Asked, Template
from kmem.support import progress
from kmem.support.store import in_parts

PART = 4096  # pairs scored in one stage, and twice the texts written: a kill loses minutes at most


@dataclass(frozen=True)
class LM1:
    machine: Machine = field(compare=False, repr=False)
    weights: Weights
    template: Template
    recipe: training.Recipe
    restart: bool  # each pass begins from the base model
    max_new_tokens: int

    @classmethod
    def from_params(cls, p: Params, machine: Machine) -> "LM1":
        """LM1 before any fine-tuning."""
        weights = Weights(machine.locate(p.lm1), machine.precision, machine.device)
        lora = Lora(p.lora_rank, p.lora_alpha, p.lora_dropout, p.lora_targets)
        recipe = training.Recipe(lora, p.learning_rate, p.batch_size, p.epochs, p.seed)
        template = Template.load(p.prompt, p.templates, p.subject)
        return cls(machine, weights, template, recipe, p.restart, p.max_new_tokens)

    def with_adapter(self, adapter: Adapter | None) -> "LM1":
        return replace(self, weights=replace(self.weights, adapter=adapter))

    def score(self, stories: pd.DataFrame, asked: Asked | None, label: str) -> tuple[np.ndarray, np.ndarray]:
        """Each story's summed log-probability given its prompt, and its tokens, the end token included."""

        def score_part(part: list[tuple[str, str]]) -> np.ndarray:
            return self.machine.store.get(scoring.scores, self.weights, part)

        texts = list(zip(self.template.for_stories(stories, asked), stories.story))
        sums, tokens = np.reshape(in_parts(score_part, texts, PART, label), (-1, 2)).T
        return sums, tokens

    def score_rules(
        self, stories: pd.DataFrame, rules: list[str], where: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """`score` under each rule alone: (stories, rules) sums, and each story's tokens.

        The rule "" is no rule. Pairs outside the mask `where` are not scored, and get minus infinity.
        """
        sums = np.full((len(stories), len(rules)), -np.inf)
        tokens = np.ones(len(stories))
        i, k = np.nonzero(np.ones_like(sums) if where is None else where)
        alone = [[rule] if rule else [] for rule in rules]
        pairs = stories[["kanji", "meaning", "keywords", "story"]].astype(object).iloc[i]  # texts are not copied
        sums[i, k], tokens[i] = self.score(pairs, [alone[n] for n in k], "Scoring under each rule")
        return sums, tokens

    def loss(self, stories: pd.DataFrame, asked: Asked | None = None) -> float:
        """The mean negative log-probability of a story token."""
        sums, tokens = self.score(stories, asked, "Validation loss")
        return float(-sums.sum() / tokens.sum())

    def tune(self, stories: pd.DataFrame, asked: Asked | None, number: int, label: str) -> "LM1":
        """LM1 after one more pass over the stories. Each pass `number` shuffles them anew."""
        start = self.with_adapter(None) if self.restart else self
        texts = list(zip(self.template.for_stories(stories, asked), stories.story))
        recipe = replace(self.recipe, seed=self.recipe.seed * 100 + number)
        index = self.machine.store.index(training.adapter, start.weights, texts, recipe)
        checkpoint = index.with_suffix(".checkpoint")
        with progress.bar(label, len(texts) * recipe.epochs):
            file = self.machine.store.fill(index, lambda: training.adapter(start.weights, texts, recipe, checkpoint))
        checkpoint.unlink(missing_ok=True)
        return self.with_adapter(Adapter(recipe.lora, file.stem, file))

    def write(self, stories: pd.DataFrame, asked: Asked | None = None) -> list[tuple[str, bool]]:
        """The greedy story for each row, and whether it came to its end."""
        asks = [writing.Ask(prompt) for prompt in self.template.for_stories(stories, asked)]
        return draw(self.machine, self.weights, asks, self.max_new_tokens, "Writing")


def draw(
    machine: Machine, weights: Weights, asks: Sequence[writing.Ask], limit: int, label: str
) -> list[tuple[str, bool]]:
    """Each text, and whether it ended within `limit` tokens."""

    def write_part(part: list[writing.Ask]) -> list[tuple[str, bool]]:
        return machine.store.get(writing.texts, weights, part, limit)

    return in_parts(write_part, asks, PART // 2, label, key=lambda ask: ask.prompt)
