"""The paper's tables that are not tables of scores. Rules are numbered from 1."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from kmem import prompts
from kmem.backends import chat
from kmem.corpus import splits
from kmem.corpus.reading import read_stories
from kmem.corpus.splits import Data
from kmem.em import State
from kmem.evaluation import judge
from kmem.evaluation.clustering import Clusters
from kmem.evaluation.scoreboard import published
from kmem.params import Params

STORY = ["learner", "kanji", "meaning", "keywords", "story"]


def numbers(rules: Iterable[int]) -> str:
    return ", ".join(str(k + 1) for k in rules)


def split_sizes(data: Data) -> pd.DataFrame:
    """Table 1."""
    rows = []
    for name in splits.SPLITS:
        stories, (learners, count) = getattr(data, name), published()["splits"][name]
        own = stories.learner.nunique()
        rows.append((name, own, len(stories), len(stories) / own, learners, count, count / learners))
    columns = ["learners", "stories", "stories_per_learner"]
    return pd.DataFrame(rows, columns=["split", *columns, *(f"published_{c}" for c in columns)])


def rules(state: State) -> pd.DataFrame:
    """Tables 3, 5, 12 and 13."""
    return pd.DataFrame(
        {"rule": range(1, len(state.rules) + 1), "text": state.rules, "share_of_stories": state.z.mean(0)}
    )


def changes(passes: list[State]) -> pd.DataFrame:
    rows = [
        (state.number, k + 1, r["old"], r["proposed"], r["outcome"])
        for state in passes
        for k, r in enumerate(state.rewrites)
    ]
    return pd.DataFrame(rows, columns=["iteration", "rule", "old", "proposed", "outcome"])


def _examples() -> pd.DataFrame:
    """Model-written stories, so that showing a prompt quotes no learner."""
    sample = read_stories(splits.SAMPLE)
    return pd.concat([sample[sample.kanji == "休"].head(3), sample.head(1)])


def lm1_prompts(p: Params, rules: list[str]) -> pd.DataFrame:
    """Table 10."""
    one, earlier = _examples().head(1), _examples().iloc[-1].to_dict()
    shown = {
        "EM": prompts.for_stories(p, one, [rules[: p.rules_per_story]]),
        "SFT, and EM with no rule on": prompts.for_stories(p, one),
        "ICL": prompts.for_stories(p, one, examples=[earlier]),
    }
    return pd.DataFrame([(name, text) for name, [text] in shown.items()], columns=["use", "prompt"])


def lm2_prompts(p: Params, rules: list[str]) -> pd.DataFrame:
    """Table 6."""
    shown = chat.shown(_examples().tail(2), rules, p.templates, p.rules_per_story)
    note = "The catalogue reads no prompt. These are what a chat model would be sent." if p.lm2 == "catalogue" else ""
    return pd.DataFrame(shown.items(), columns=["use", "prompt"]).assign(note=note)


def judge_prompt(p: Params) -> pd.DataFrame:
    """Appendix E."""
    case, a, b, earlier = _examples().to_dict("records")
    return pd.DataFrame(
        {"use": ["judge"], "prompt": [judge.prompt(p, case | {"example": earlier}, a["story"], b["story"])]}
    )


def _cluster_row(trait: str, number: int, size: int, means: np.ndarray, **more: str) -> dict:
    about = {"trait": trait, "cluster": number, "size": size, **more}
    return about | {"top_rules": numbers(np.argsort(-means)[:3])} | {f"rule_{k + 1}": x for k, x in enumerate(means)}


def clusters(by_trait: dict[str, Clusters]) -> pd.DataFrame:
    """Table 7."""
    return pd.DataFrame(
        _cluster_row(trait, n, (c.labels == n).sum(), centre.to_numpy(), representative=c.representatives()[n])
        for trait, c in by_trait.items()
        for n, centre in c.centres.iterrows()
    )


def published_clusters() -> pd.DataFrame:
    return pd.DataFrame(
        _cluster_row(trait, n + 1, size, np.array(means))
        for trait, rows in published()["clusters"].items()
        for n, (size, means) in enumerate(rows)
    )


def case(data: Data, state: State, column: str, member: str) -> pd.DataFrame:
    """Tables 8 and 9: one learner's or one kanji's stories, each with the E-step's top three rules."""
    assert state.scores is not None
    own = (data.train[column] == member).to_numpy()
    traits = (state.traits.h if column == "learner" else state.traits.g).loc[member]
    leaning = "; ".join(f"{k + 1} ({state.rules[k]})" for k in np.argsort(-traits.to_numpy())[:3])
    top = [numbers(np.argsort(-row, kind="stable")[:3]) for row in state.scores[own]]
    return data.train[own][STORY].assign(top_rules=top, note=f"The top three rules for {member}: {leaning}")


def extremes(data: Data, rules: list[str], written: pd.DataFrame, likeness: dict[str, np.ndarray]) -> pd.DataFrame:
    """Table 11: the five best and five worst predictions, by MUD or else by style similarity."""
    metric = "luar_mud" if "luar_mud" in likeness else "style_similarity"
    table = data.held_out[STORY].assign(
        prediction=written.text, rules=[numbers(map(rules.index, x)) for x in written.asked]
    )
    table.insert(0, metric, likeness[metric][:, 0])
    table = table.sort_values(metric, ascending=False, kind="stable")
    ends = pd.concat({"best": table.head(5), "worst": table[5:].tail(5)}, names=["end"])
    return ends.reset_index("end")
