"""Algorithms 1 and 2: learning rules, traits and a writer together."""

from dataclasses import dataclass, field, fields, replace

import numpy as np
import pandas as pd
from scipy.special import expit

from kmem import lm1, lm2, prompts, traits
from kmem.corpus.splits import Data
from kmem.lm1 import LM1
from kmem.params import MOST_RULES, Params
from kmem.traits import Traits, top


@dataclass(frozen=True)
class Method:
    """Departures from the paper's algorithm. With none, it is the paper's. See `Params` for each."""

    name: str = "EM"
    threshold: float | None = None
    pool: int = 1
    gain: bool = False
    reseed: float = 0.0
    relabel: bool = False
    rule_dropout: float = 0.0
    fitted_prior: bool = False


PAPER = Method()


def plus(p: Params) -> Method:
    return Method("EM+", **{f.name: getattr(p, f"plus_{f.name}") for f in fields(Method)[1:]})


@dataclass(frozen=True)
class State:
    """Everything that one pass leaves. Pass 0 is the initialisation."""

    number: int
    rules: list[str]
    z: np.ndarray  # (training stories, rules)
    traits: Traits
    lm: LM1
    threshold: float
    loss: float = np.nan  # on validation learners
    scores: np.ndarray | None = None  # the E-step that began this pass
    rewrites: list[dict] = field(default_factory=list)

    def cold_start(self, stories: pd.DataFrame) -> list[list[str]]:
        """The rules asked of a new learner's story on each kanji (Section 3.2.2)."""
        return prompts.chosen(self.rules, self.traits.cold_start(stories.kanji) > self.threshold)


def run(p: Params, data: Data, method: Method = PAPER, rules: list[str] | None = None) -> list[State]:
    """Algorithm 1. Returns every pass; `best` picks the one to keep."""
    passes = [initialise(p, data, method, rules)]
    for number in range(1, p.iterations + 1):
        last = passes[-1]
        where = eligible(last, method) if method.relabel else None
        scores = e_step(p, last.lm, data.train, last.rules, method, where)
        rules, rewrites = rewrite_rules(p, data, last, scores, method)
        z = lm2.label(p, data.train, rules) if method.relabel else top(scores, p.rules_per_story)
        state = m_step(p, data, last.lm, number, rules, z, method)
        passes.append(replace(state, scores=scores, rewrites=rewrites))
        if number > 1 and state.loss >= last.loss:  # early stopping
            break
    return passes


def best(passes: list[State]) -> State:
    """The EM iteration with the lowest validation loss. The initialisation is not an iteration."""
    return min(passes[1:], key=lambda state: state.loss)


def seed_stories(p: Params, train: pd.DataFrame) -> pd.DataFrame:
    """Stories by randomly drawn training learners, all on different kanji."""
    kanji: dict[str, int] = {}
    learners = train.learner.drop_duplicates().sample(frac=1, random_state=p.seed)[: p.init_learners]
    for learner in learners:
        own = train[(train.learner == learner) & ~train.kanji.isin(kanji)].drop_duplicates("kanji")
        kanji |= {k: n for n, k in own.sample(frac=1, random_state=p.seed).kanji.head(p.init_stories).items()}
    return train.loc[list(kanji.values())]


def first_rules(p: Params, train: pd.DataFrame, method: Method = PAPER) -> list[str]:
    """K rules from LM2. From a larger pool, the K on which learners differ most, given the kanji."""
    rules = lm2.propose(p, seed_stories(p, train), min(p.K * method.pool, MOST_RULES))
    if len(rules) == p.K:
        return rules
    fitted = traits.fit(train, lm2.label(p, train, rules), None)
    chances = expit(fitted.h.loc[train.learner].to_numpy() + fitted.of_kanji(train.kanji))
    spread = (chances - fitted.cold_start(train.kanji)).var(0)
    return prompts.chosen(rules, top(spread[None], p.K))[0]


def initialise(p: Params, data: Data, method: Method = PAPER, rules: list[str] | None = None) -> State:
    """Algorithm 2: LM2 proposes rules and labels every story, and LM1 is tuned on those labels."""
    rules = rules or first_rules(p, data.train, method)
    return m_step(p, data, lm1.base(p), 0, rules, lm2.label(p, data.train, rules), method)


def rule_scores(
    p: Params, lm: LM1, stories: pd.DataFrame, rules: list[str], where: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Equation 2: (stories, rules) summed log-probabilities, and each story's tokens.

    The rule "" is no rule. Pairs outside the mask `where` are not scored, and get minus infinity.
    """
    sums, tokens = np.full((len(stories), len(rules)), -np.inf), np.ones(len(stories))
    i, k = np.nonzero(np.ones_like(sums) if where is None else where)
    alone = [[rule] if rule else [] for rule in rules]
    pairs = stories[["kanji", "meaning", "keywords", "story"]].astype(object).iloc[i]  # texts are not copied
    texts = prompts.for_stories(p, pairs, [alone[n] for n in k])
    sums[i, k], tokens[i] = lm1.score(lm, texts, pairs.story.tolist(), "Scoring under each rule")
    return sums, tokens


def e_step(
    p: Params, lm: LM1, stories: pd.DataFrame, rules: list[str], method: Method = PAPER, where: np.ndarray | None = None
) -> np.ndarray:
    """How well each rule explains each story: log-likelihood per token, or the gain over having no rule."""
    if not method.gain:
        sums, tokens = rule_scores(p, lm, stories, rules, where)
        return sums / tokens[:, None]
    where = None if where is None else np.c_[where, np.ones(len(where), bool)]
    sums, _ = rule_scores(p, lm, stories, [*rules, ""], where)
    return sums[:, :-1] - sums[:, -1:]


def idle(last: State, method: Method) -> np.ndarray:
    """The rules that few stories follow and no learner would be asked for. In the paper's algorithm, none."""
    keenest = expit(last.traits.h.max() + last.traits.g.mean()).to_numpy()
    return (last.z.mean(0) < method.reseed) & (keenest < last.threshold)


def eligible(last: State, method: Method) -> np.ndarray:
    """(stories, rules): which stories may be a rule's exemplars. In the paper's algorithm, all."""
    redrawn = idle(last, method)
    return np.where(redrawn, ~last.z[:, ~redrawn].any(1, keepdims=True), last.z | (not method.relabel))


def rewrite_rules(
    p: Params, data: Data, last: State, scores: np.ndarray, method: Method = PAPER
) -> tuple[list[str], list[dict]]:
    """Rewrite in order, so that rule k sees the new rules before it and the old ones after it."""
    rules, record = list(last.rules), []
    ranking = np.where(eligible(last, method), -scores, np.inf).argsort(0, kind="stable")
    for k, old in enumerate(last.rules):
        exemplars, others = data.train.iloc[ranking[: p.exemplars, k]], rules[:k] + rules[k + 1 :]
        new = lm2.rewrite(p, exemplars, others)
        if not new or new.casefold() in map(str.casefold, rules):
            outcome = "unchanged" if new == old else "kept: the new rule was empty or a repeat"
        else:
            rules[k], outcome = new, "rewritten"
        record.append({"old": old, "proposed": new, "outcome": outcome, "exemplars": exemplars.index.tolist()})
    return rules, record


def thinned(z: np.ndarray, share: float, seed: list[int]) -> np.ndarray:
    """Cut a share of the rows to one rule or, in half of those, to none."""
    rng = np.random.default_rng(seed)
    draw, one = rng.random((len(z), 1)), top(z * rng.random(z.shape), 1) & z
    return np.where(draw < share / 2, False, np.where(draw < share, one, z))


def m_step(
    p: Params, data: Data, lm: LM1, number: int, rules: list[str], z: np.ndarray, method: Method = PAPER
) -> State:
    """Fit h and g to z, fine-tune LM1 on each story with its rules, and take the validation loss."""
    fitted = traits.fit(data.train, z, None if method.fitted_prior else p.l2)
    shown = prompts.chosen(rules, thinned(z, method.rule_dropout, [p.seed, number]))
    label = f"{method.name}, K={len(rules)}, pass {number}"
    lm = lm1.tune(p, lm, prompts.for_stories(p, data.train, shown), data.train.story, number, label)
    state = State(number, rules, z, fitted, lm, method.threshold or p.threshold)
    texts = prompts.for_stories(p, data.validation, state.cold_start(data.validation))
    return replace(state, loss=lm1.loss(lm, texts, data.validation.story))
