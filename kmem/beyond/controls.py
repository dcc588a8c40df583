"""Writers that the paper lacks, which credit each gain to its cause. Each gives a table as in `writers`."""

from dataclasses import replace

import numpy as np
import pandas as pd

from kmem import em
from kmem.backends.machine import Machine
from kmem.beyond import history
from kmem.beyond.selection import Selector
from kmem.corpus.splits import Data
from kmem.evaluation import writers
from kmem.lm1 import LM1
from kmem.model import Model
from kmem.params import Params


def selected(selector: Selector, lm1: LM1, stories: pd.DataFrame) -> pd.DataFrame:
    """A writer with no rules, decoded as EM+ is."""
    asked: list[list[str]] = [[]] * len(stories)
    return selector.best(lm1, stories, asked).assign(asked=asked, **writers.likelihood(lm1, stories, asked))


def shuffled(model: Model, data: Data) -> Model:
    """The model's own passes again, with each story given another story's rules."""
    order = np.random.default_rng(model.p.seed).permutation(len(data.train))
    control = replace(model, name="EM shuffled", lm1=model.lm1.with_adapter(None), passes=[], iteration=-1, fit=None)
    for real in model.passes[: model.iteration + 1]:
        control = em.m_step(control, data, real.texts, real.z[order])
    return control


def with_history(lm1: LM1, data: Data, p: Params) -> writers.SFT:
    """SFT on EM+'s own prompts, less their rules."""
    taught = replace(data, train=history.for_training(data.train, p.plus_history, p.seed))
    return writers.sft(lm1, taught, p.iterations, "SFT + history")


def template(stories: pd.DataFrame) -> pd.DataFrame:
    parts = (" and ".join(f"a {word}" for word in words) or "mystery" for words in stories.keywords)
    return writers.table(stories, [f"The {meaning} is {named}." for meaning, named in zip(stories.meaning, parts)])


def retrieval(selector: Selector, machine: Machine, stories: pd.DataFrame) -> pd.DataFrame:
    """The most central training story on the kanji. For a kanji with none, the template."""
    peers = selector.peers(stories)
    groups = sorted({own for own in peers if own})
    agreements = selector.agreement(machine, [(own,) for own in groups])
    central = {own: own[np.argmax(agreement)] for own, agreement in zip(groups, agreements)}
    return writers.table(stories, [central.get(own, plain) for own, plain in zip(peers, template(stories).text)])
