"""What a fit or a run asks of endpoints when nothing is cached.

Calls are an upper bound, except that a bad reply is asked for again. Tokens are a guess from typical lengths.
"""

from typing import NamedTuple

import pandas as pd

from kmem.backends.questions import MODERATION_BATCH
from kmem.corpus.splits import HISTORY, thin
from kmem.params import MOST_RULES, Params

PROMPT, RULE, STORY, VERDICT = 150, 30, 60, 900  # tokens, with the reply
JUDGED_ROWS = 4 + 3 + 2  # Table 2 without SFT, Table 4's switches, and two of the last notebook's writers
COMPLIANCE_ROWS = 2  # EM and EM top three


class Use(NamedTuple):
    role: str
    calls: int
    tokens: int


def _lm2(calls: int, rules: int, stories: int = 1) -> Use:
    """Calls whose prompts each hold so many rules and stories."""
    return Use("lm2", calls, calls * (PROMPT + RULE * rules + STORY * stories))


def _em(p: Params, train: int, K: int) -> list[Use]:
    proposals = _lm2(K, K, p.init_learners * p.init_stories)  # each round adds a rule or more
    labels = _lm2(train + min(train, p.fit_stories), K)
    return [proposals, labels, _lm2(p.iterations * K, K, p.exemplars)]


def _plus(p: Params, train: int) -> list[Use]:
    uses = _em(p, train, p.K)
    pool = min(p.K * p.plus_pool, MOST_RULES)
    if pool > p.K:
        uses += [_lm2(pool - p.K, pool, p.init_learners * p.init_stories), _lm2(train, pool)]
    if p.plus_relabel:
        uses.append(_lm2(p.iterations * train, p.K))
    return uses


def _moderation(everyone: pd.DataFrame) -> Use:
    """The filter reads some of the stories that were split, in two rounds."""
    return Use("moderation", len(everyone) // MODERATION_BATCH + 2, len(everyone) * STORY)


def of_fit(p: Params, method: str, stories: pd.DataFrame, everyone: pd.DataFrame) -> list[Use]:
    """`stories` and `everyone` are as `splits.select` gives them."""
    train = int((stories.split == "train").sum())
    fitting = _em(p, train, p.K) if method == "EM" else _plus(p, train)
    return [_moderation(everyone), *fitting]


def of_run(p: Params, stories: pd.DataFrame, everyone: pd.DataFrame) -> list[Use]:
    train = int((stories.split == "train").sum())
    held_out = stories[stories.split == p.evaluate_on]
    held = len(held_out)
    uses = [_moderation(everyone), *_plus(p, train)]
    uses += _em(p, train, p.K)
    for K in p.ablate_K:
        uses += _em(p, len(thin(stories, p.ablation_stories).query("split == 'train'")), K)
    for _ in range(1, p.seeds):  # these share the first rules and labels
        uses += [_lm2(min(train, p.fit_stories), p.K), _lm2(p.iterations * p.K, p.K, p.exemplars)]

    uses.append(_lm2(p.iterations * (min(train, p.fit_stories) + p.K * p.exemplars), p.K))  # each iteration's evidence

    selections = 2 * held + p.K * p.steer_kanji  # EM+ with and without history, and each rule alone
    verdicts = 2 * min(held, p.judge_stories or held) * (JUDGED_ROWS + len(p.ablate_K))  # in both orders
    return [
        *uses,
        _lm2(held, 0, 2),  # ZS LM2
        _lm2(held * COMPLIANCE_ROWS, p.rules_per_story),
        _lm2(selections * min(p.checked, p.candidates), p.K),
        _lm2(HISTORY * held_out.learner.nunique() + held, p.K),  # new learners' first and later stories
        Use("judge", verdicts, verdicts * VERDICT),
    ]
