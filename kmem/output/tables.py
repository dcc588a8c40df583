"""The paper's tables that are not tables of scores. Rules are numbered from 1."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from kmem.backends import chat, recorded
from kmem.corpus import splits
from kmem.corpus.reading import read_stories
from kmem.corpus.splits import Data
from kmem.evaluation import judge
from kmem.evaluation.clustering import Clusters
from kmem.evaluation.scoreboard import published
from kmem.model import Model
from kmem.params import Params
from kmem.prompts import Template

STORY = ["learner", "kanji", "meaning", "keywords", "story"]


def numbers(rules: Iterable[int]) -> str:
    return ", ".join(str(k + 1) for k in rules)


def split_sizes(data: Data) -> pd.DataFrame:
    """Table 1."""
    rows = []
    for name in splits.SPLITS:
        stories = getattr(data, name)
        learners, count = published()["splits"][name]
        own = stories.learner.nunique()
        rows.append((name, own, len(stories), len(stories) / own, learners, count, count / learners))
    columns = ["learners", "stories", "stories_per_learner"]
    return pd.DataFrame(rows, columns=["split", *columns, *(f"published_{c}" for c in columns)])


def _if_recorded(table: pd.DataFrame, model: Model) -> pd.DataFrame:
    if model.lm2_name == recorded.name():
        return table.assign(note=f"The rules and labels are by {model.lm2_name}, and LM1 was trained anew on them")
    return table


def rules(model: Model) -> pd.DataFrame:
    """Tables 3, 5, 12 and 13. The first rules' fit is not measured: they are LM2's own labels."""
    table = model.rules.rename(columns={"share": "share_of_stories"}).reset_index()
    if model.fit is None:
        table = table.drop(columns=["fit", "fit_elsewhere"])
    return _if_recorded(table, model)


def story_rules(model: Model) -> pd.DataFrame:
    """Which training story has which rule."""
    z = model.z.astype(int).add_prefix("rule_")
    return model.stories[STORY].join(z).rename_axis("id").reset_index()


def held_out(stories: pd.DataFrame, template: Template) -> pd.DataFrame:
    """What each writer is asked, without the learners' answers."""
    asked = stories[STORY].drop(columns="story").assign(prompt=template.for_stories(stories))
    return asked.rename_axis("id").reset_index()


def changes(model: Model) -> pd.DataFrame:
    rows = [
        (number, rule, rewrite["old"], rewrite["proposed"], rewrite["outcome"])
        for number, done in enumerate(model.passes)
        for rule, rewrite in enumerate(done.rewrites, 1)
    ]
    return _if_recorded(pd.DataFrame(rows, columns=["iteration", "rule", "old", "proposed", "outcome"]), model)


def _examples() -> pd.DataFrame:
    """Model-written stories, so that showing a prompt quotes no learner."""
    sample = read_stories(splits.SAMPLE)
    return pd.concat([sample[sample.kanji == "休"].head(3), sample.head(1)])


def lm1_prompts(p: Params, rules: list[str]) -> pd.DataFrame:
    """Table 10."""
    one = _examples().head(1)
    earlier = _examples().iloc[-1].to_dict()
    template = Template.load(p.prompt, p.templates, p.subject)
    shown = {
        "EM": template.for_stories(one, [rules[: p.rules_per_story]]),
        "SFT, and EM with no rule on": template.for_stories(one),
        "ICL": template.for_stories(one.assign(earlier=[[earlier]])),
    }
    return pd.DataFrame([(name, text) for name, [text] in shown.items()], columns=["use", "prompt"])


def lm2_prompts(p: Params, rules: list[str]) -> pd.DataFrame:
    """Table 6."""
    shown = chat.shown(_examples().tail(2), rules, chat.templates(p.templates, p.subject), p.rules_per_story)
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


def case(model: Model, column: str, member: str) -> pd.DataFrame:
    """Tables 8 and 9: one learner's or one kanji's stories, each with the E-step's top three rules."""
    assert model.scores is not None
    own = (model.stories[column] == member).to_numpy()
    traits = (model.traits.h if column == "learner" else model.traits.g).loc[member]
    leaning = "; ".join(f"{k + 1} ({model.texts[k]})" for k in np.argsort(-traits.to_numpy())[:3])
    top = [numbers(np.argsort(-row, kind="stable")[:3]) for row in model.scores[own]]
    return model.stories[own][STORY].assign(top_rules=top, note=f"The top three rules for {member}: {leaning}")


def extremes(
    stories: pd.DataFrame, rules: list[str], written: pd.DataFrame, style: dict[str, np.ndarray]
) -> pd.DataFrame:
    """Table 11: the five best and five worst predictions, by MUD or else by style similarity."""
    metric = "luar_mud" if "luar_mud" in style else "style_similarity"
    table = stories[STORY].assign(prediction=written.text, rules=[numbers(map(rules.index, x)) for x in written.asked])
    table.insert(0, metric, style[metric][:, 0])
    table = table.sort_values(metric, ascending=False, kind="stable")
    ends = pd.concat({"best": table.head(5), "worst": table[5:].tail(5)}, names=["end"])
    return ends.reset_index("end")
