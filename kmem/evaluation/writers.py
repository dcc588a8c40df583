"""The writers that are compared. Each gives one table, with a row for every held-out story.

Its columns are `text`, the rules `asked` for, and the `nats` and `tokens` of the learner's real story under
the same prompt. No writer sees that story.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit

from kmem import em, lm1, prompts
from kmem.backends.chat import Chat
from kmem.beyond import selection
from kmem.corpus import splits
from kmem.corpus.splits import Data
from kmem.em import State
from kmem.lm1 import LM1
from kmem.params import Params
from kmem.traits import top

Systems = dict[str, pd.DataFrame]


def _likelihood(lm: LM1, stories: pd.DataFrame, texts: list[str]) -> dict[str, np.ndarray]:
    sums, tokens = lm1.score(lm, texts, stories.story, "Held-out loss")
    return {"nats": -sums, "tokens": tokens}


def _table(stories: pd.DataFrame, text: Sequence[str], asked: list | None = None) -> pd.DataFrame:
    return pd.DataFrame({"text": list(text), "asked": asked or [[]] * len(stories)}, stories.index)


def greedy(p: Params, lm: LM1, stories: pd.DataFrame, asked: list | None = None, **more: Any) -> pd.DataFrame:
    texts = prompts.for_stories(p, stories, asked, **more)
    return _table(stories, lm1.write(lm, texts, p.max_new_tokens), asked).assign(**_likelihood(lm, stories, texts))


def selected(p: Params, lm: LM1, stories: pd.DataFrame, asked: list, library: pd.DataFrame) -> pd.DataFrame:
    likelihood = _likelihood(lm, stories, prompts.for_stories(p, stories, asked))
    return selection.best(p, lm, stories, asked, library).assign(asked=asked, **likelihood)


def sft_passes(p: Params, data: Data) -> list[tuple[LM1, float]]:
    """Fine-tuning with no rules, allowed as many passes as EM and stopped in the same way."""
    train, validation = prompts.for_stories(p, data.train), prompts.for_stories(p, data.validation)
    lm, passes = lm1.base(p), list[tuple[LM1, float]]()
    for number in range(p.iterations + 1):
        lm = lm1.tune(p, lm, train, data.train.story, number, f"SFT, pass {number}")
        passes.append((lm, lm1.loss(lm, validation, data.validation.story)))
        if number and passes[-1][1] >= passes[-2][1]:
            break
    return passes


def sft(p: Params, data: Data) -> LM1:
    return min(sft_passes(p, data), key=lambda lm_and_loss: lm_and_loss[1])[0]


def with_layout(p: Params, data: Data) -> pd.DataFrame:
    """SFT, with its last pass done again with each kanji's layout in the prompt."""
    before = [lm1.base(p), *(lm for lm, _ in sft_passes(p, data))]
    number, texts = before.index(sft(p, data)) - 1, prompts.for_stories(p, data.train, layout=True)
    lm = lm1.tune(p, before[number], texts, data.train.story, number, "SFT + layout")
    return greedy(p, lm, data.held_out, layout=True)


def icl(p: Params, data: Data) -> pd.DataFrame:
    """One more pass from SFT's adapter, with the learner's previous story in the prompt."""
    texts = prompts.for_stories(p, data.train, examples=splits.previous(data.train))
    lm = lm1.tune(p, sft(p, data), texts, data.train.story, p.iterations + 1, "ICL")
    return greedy(p, lm, data.held_out, examples=splits.previous(data.held_out))


def with_rules(p: Params, data: Data, state: State) -> pd.DataFrame:
    return greedy(p, state.lm, data.held_out, state.cold_start(data.held_out))


def paper(p: Params, data: Data) -> Systems:
    """Table 2's rows. The catalogue writes no stories, so it has no zero-shot row."""
    stories, rows = data.held_out, {"ZS LM1": greedy(p, lm1.base(p), data.held_out)}
    if p.lm2 != "catalogue":
        rows["ZS LM2"] = _table(stories, Chat.from_params(p).write(prompts.for_stories(p, stories)))
    rows["SFT"] = greedy(p, sft(p, data), stories)
    return rows | {"EM": with_rules(p, data, em.best(em.run(p, data))), "ICL": icl(p, data)}


def other_K(p: Params, data: Data) -> dict[int, State]:
    return {K: em.best(em.run(p.model_copy(update={"K": K}), data)) for K in p.ablate_K}


def ablations(p: Params, data: Data) -> Systems:
    """Table 4's rows: other numbers of rules, and other ways to switch rules on with the model fixed."""
    rows = {f"K={K}": with_rules(p, data, state) for K, state in other_K(p, data).items()}
    state, stories = em.best(em.run(p, data)), data.held_out
    g = state.traits.of_kanji(stories.kanji)
    switches = {
        "Random": top(np.random.default_rng(p.seed).random(g.shape), p.rules_per_story),
        "h only": expit(state.traits.h.mean().to_numpy() + 0 * g) > p.threshold,
        "g only": expit(g) > p.threshold,
    }
    return rows | {name: greedy(p, state.lm, stories, prompts.chosen(state.rules, z)) for name, z in switches.items()}


def shuffled(p: Params, data: Data, passes: list[State]) -> State:
    """EM's own passes, with each story given another story's rules."""
    order, lm = np.random.default_rng(p.seed).permutation(len(data.train)), lm1.base(p)
    for real in passes[: em.best(passes).number + 1]:
        state = em.m_step(p, data, lm, real.number, real.rules, real.z[order], em.Method("EM shuffled"))
        lm = state.lm
    return state


def template(stories: pd.DataFrame) -> pd.DataFrame:
    parts = (" and ".join(f"a {word}" for word in words) or "mystery" for words in stories.keywords)
    return _table(stories, [f"The {meaning} is {named}." for meaning, named in zip(stories.meaning, parts)])


def retrieval(p: Params, data: Data) -> pd.DataFrame:
    """The most central training story on the kanji. For a kanji with none, the template."""
    peers = selection.peers(data.library, data.held_out)
    known = sorted({own for own in peers if own})
    central = {own: own[np.argmax(a)] for own, a in zip(known, selection.agreement(p, [(own, ()) for own in known]))}
    return _table(data.held_out, [central.get(own, plain) for own, plain in zip(peers, template(data.held_out).text)])


def controls(p: Params, data: Data) -> Systems:
    """Rows that the paper lacks, which credit each gain to its cause."""
    stories, passes, plus = data.held_out, em.run(p, data), em.best(em.run(p, data, em.plus(p)))
    state = em.best(passes)
    three = prompts.chosen(state.rules, top(state.traits.cold_start(stories.kanji), p.rules_per_story))
    return {
        "template": template(stories),
        "retrieval": retrieval(p, data),
        "EM top three": greedy(p, state.lm, stories, three),
        "EM shuffled": with_rules(p, data, shuffled(p, data, passes)),
        "SFT + layout": with_layout(p, data),
        "SFT + selection": selected(p, sft(p, data), stories, [[]] * len(stories), data.library),
        "EM+ greedy": with_rules(p, data, plus),
        "EM+": selected(p, plus.lm, stories, plus.cold_start(stories), data.library),
    }
