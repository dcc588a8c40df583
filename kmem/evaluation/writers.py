"""The paper's writers. Each gives one table, with a row for every held-out story.

Its columns are `text`, whether it `ended` within the limit, the rules `asked` for, and the `nats` and `tokens` of
the learner's real story under the same prompt. No writer sees that story.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import expit

from kmem import em, prompts
from kmem.backends.chat import UNFINISHED, Chat
from kmem.backends.recorded import Recorded
from kmem.corpus import splits
from kmem.corpus.splits import Data
from kmem.lm1 import LM1
from kmem.model import Model
from kmem.traits import top

Rows = dict[str, pd.DataFrame]  # by writer


def table(stories: pd.DataFrame, texts: Sequence[str], asked: list[list[str]] | None = None) -> pd.DataFrame:
    return pd.DataFrame({"text": list(texts), "asked": asked or [[]] * len(stories)}, stories.index)


def likelihood(lm1: LM1, stories: pd.DataFrame, asked: list[list[str]] | None) -> dict[str, np.ndarray]:
    sums, tokens = lm1.score(stories, asked, "Held-out loss")
    return {"nats": -sums, "tokens": tokens}


def greedy(lm1: LM1, stories: pd.DataFrame, asked: list[list[str]] | None = None) -> pd.DataFrame:
    texts, ended = zip(*lm1.write(stories, asked))
    return table(stories, texts, asked).assign(ended=ended, **likelihood(lm1, stories, asked))


def zero_shot(chat: Chat | Recorded, lm1: LM1, stories: pd.DataFrame) -> pd.DataFrame:
    """A chat model's answers to LM1's prompts."""
    texts = chat.write(lm1.template.for_stories(stories))
    return table(stories, texts).assign(ended=[not text.endswith(UNFINISHED) for text in texts])


@dataclass(frozen=True)
class SFT:
    """LM1 after each pass of fine-tuning with no rules, and its validation losses."""

    tuned: list[LM1]
    losses: list[float]

    @property
    def kept(self) -> int:
        return int(np.argmin(self.losses))

    @property
    def lm1(self) -> LM1:
        return self.tuned[self.kept]


def sft(lm1: LM1, data: Data, iterations: int, name: str = "SFT") -> SFT:
    """The baseline is allowed as many passes as EM, and is stopped in the same way."""
    result = SFT([], [])
    for number in range(iterations + 1):
        lm1 = lm1.tune(data.train, None, number, f"{name}, pass {number}")
        result.tuned.append(lm1)
        result.losses.append(lm1.loss(data.validation))
        if em.stalled(result.losses):
            break
    return result


def icl(baseline: SFT, data: Data, iterations: int) -> pd.DataFrame:
    """One more pass from SFT's adapter, with the learner's previous story in the prompt."""
    lm1 = baseline.lm1.tune(splits.with_previous(data.train), None, iterations + 1, "ICL")
    return greedy(lm1, splits.with_previous(data.held_out))


def cold_start(model: Model, stories: pd.DataFrame) -> pd.DataFrame:
    return greedy(model.lm1, stories, model.cold_start(stories))


def likeliest_rules(model: Model, stories: pd.DataFrame) -> pd.DataFrame:
    """With as many rules as in training, whether or not they pass the threshold."""
    z = top(model.traits.cold_start(stories.kanji), model.p.rules_per_story)
    return greedy(model.lm1, stories, prompts.chosen(model.texts, z))


def other_switches(model: Model, stories: pd.DataFrame) -> Rows:
    """Table 4's other ways to switch rules on, with the model fixed."""
    g = model.traits.of_kanji(stories.kanji)
    h = np.broadcast_to(model.traits.h.mean().to_numpy(), g.shape)
    switches = {
        "Random": top(np.random.default_rng(model.p.seed).random(g.shape), model.p.rules_per_story),
        "h only": expit(h) > model.threshold,
        "g only": expit(g) > model.threshold,
    }
    return {name: greedy(model.lm1, stories, prompts.chosen(model.texts, z)) for name, z in switches.items()}


def matched_length(stories: pd.DataFrame, rows: Rows) -> Rows:
    """Each writer's stories, cut to as many words as the shortest that any of them wrote for that story."""
    words = {name: [text.split() for text in written.text] for name, written in rows.items()}
    lengths = [min(map(len, texts)) for texts in zip(*words.values())]
    return {
        f"{name}, matched length": table(stories, [" ".join(text[:n]) for text, n in zip(texts, lengths)])
        for name, texts in words.items()
    }
