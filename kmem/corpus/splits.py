"""From a corpus to the stories of a run: the filters, the split by learner and the thinning (Section 4.1)."""

from dataclasses import dataclass
from pathlib import Path
from typing import TypeAlias

import numpy as np
import pandas as pd

from kmem.backends import encoders, questions
from kmem.backends.endpoint import Endpoint
from kmem.backends.machine import Machine
from kmem.corpus import koohii
from kmem.corpus.reading import read_stories
from kmem.params import Params
from kmem.support.errors import KmemError
from kmem.support.files import PACKAGE
from kmem.support.store import Store

SAMPLE = PACKAGE / "data/sample.csv"
SPLITS = ("train", "validation", "test")
PAPER_ROUND = ["train"] * 8 + ["validation", "test"]
BLOCK_ROUND = ["train"] * 3 + ["validation", "train", "test", "train", "test", "train", "train"]
HISTORY = 10  # the most stories that a new learner is known by

Source: TypeAlias = str | Path | pd.DataFrame


@dataclass(frozen=True)
class Data:
    """Tables with the columns learner, kanji, meaning, keywords, story, date and split."""

    train: pd.DataFrame
    validation: pd.DataFrame
    test: pd.DataFrame
    held_out: pd.DataFrame  # the one of those two that is scored
    history: pd.DataFrame  # the scored learners' earliest stories, on any kanji
    funnel: pd.DataFrame  # what each step left
    book: pd.DataFrame  # by kanji, for the whole corpus: its meaning and keywords


def in_english(stories: list[str]) -> np.ndarray:
    """Only Latin-script languages are weighed: many English stories quote Japanese."""
    from lingua import Language, LanguageDetectorBuilder

    names = "English French German Spanish Portuguese Italian Dutch Swedish Finnish Polish Indonesian"
    languages = [Language.from_str(name) for name in names.split()]
    detector = LanguageDetectorBuilder.from_languages(*languages).build()
    return np.array([found == Language.ENGLISH for found in detector.detect_languages_in_parallel_of(stories)])


def toxic(p: Params, machine: Machine, stories: list[str]) -> np.ndarray:
    if p.moderation == "none":
        return np.zeros(len(stories), bool)
    if p.moderation_url:
        return questions.moderate(Endpoint.from_params(p, machine, "moderation"), stories)
    return encoders.toxicity(machine, p.moderation, stories) > p.toxicity


def by_activity(stories: pd.DataFrame, column: str = "learner") -> pd.Series:
    """Counts, largest first, with ties in order of name."""
    return stories[column].value_counts().sort_index().sort_values(ascending=False, kind="stable")


def split(stories: pd.DataFrame, turns: list[str]) -> pd.DataFrame:
    """Deal learners to the splits in turn, most active first."""
    learners = by_activity(stories).index
    if len(learners) < len(turns):
        raise KmemError(
            f"Too few learners to split: {len(learners)} pass the filters, and {len(turns)} are needed. "
            "A learner needs `min_stories` stories."
        )
    return stories.assign(split=stories.learner.map(dict(zip(learners, np.resize(turns, len(learners)).tolist()))))


def subsample(stories: pd.DataFrame, share: float) -> pd.DataFrame:
    """Keep a share of each split's learners, at fixed intervals down its sorted list."""
    kept: list[str] = []
    for _, part in stories.groupby("split"):
        learners = by_activity(part).index
        kept += list(learners[(np.arange(max(1, round(share * len(learners)))) / share).astype(int)])
    return stories[stories.learner.isin(kept)]


def _on_first_kanji(stories: pd.DataFrame, counts: pd.Series, wanted: int) -> pd.DataFrame:
    return stories[stories.kanji.isin(counts.index[counts.cumsum() - counts < wanted])]


def dense_block(stories: pd.DataFrame, learners: int, size: int) -> pd.DataFrame:
    """The most active training learners on their most shared kanji, split again. Others stay unseen."""
    train = stories[stories.split == "train"]
    active = train[train.learner.isin(by_activity(train).index[:learners])]
    return split(_on_first_kanji(active, by_activity(active, "kanji"), size), BLOCK_ROUND)


def thin(stories: pd.DataFrame, size: int) -> pd.DataFrame:
    """Keep whole kanji, in a fixed random order, until training has `size` stories. 0 keeps all."""
    if not size:
        return stories
    train = stories[stories.split == "train"]
    counts = train.kanji.value_counts().sort_index().sample(frac=1, random_state=0)
    return stories[(stories.split != "train") | stories.index.isin(_on_first_kanji(train, counts, size).index)]


def in_order(stories: pd.DataFrame) -> pd.DataFrame:
    """By date, then by place in the corpus, which for Koohii is the frame."""
    return stories.sort_index().sort_values("date", kind="stable")


def _neighbours(stories: pd.DataFrame, step: int) -> list[dict | None]:
    """For each story, the one that its learner wrote `step` stories later, if there is one."""
    ordered = in_order(stories)
    other = ordered.index.to_series().groupby(ordered.learner).shift(-step)[stories.index]
    records = stories[["kanji", "meaning", "keywords", "story"]].to_dict("index")
    return [records.get(n) for n in other]


def with_previous(stories: pd.DataFrame) -> pd.DataFrame:
    """Each story with, in the list `earlier`, the one that its learner wrote before it."""
    return stories.assign(earlier=[[previous] if previous else [] for previous in _neighbours(stories, -1)])


def with_unseen(stories: pd.DataFrame) -> pd.DataFrame:
    """Each story with, as `example`, one of its learner's that `with_previous` does not give it: the next, if any."""
    pairs = zip(_neighbours(stories, 1), _neighbours(stories, -2))
    return stories.assign(example=[following or older for following, older in pairs])


def read(source: Source, store: Store) -> pd.DataFrame:
    """Every story of `koohii`, of the `sample`, or of a file or table."""
    name = source if isinstance(source, str) else ""
    if name == "koohii":
        table = store.get(koohii.stories, *(koohii.fetch(file, store.root) for file in koohii.FILES))
        return table.assign(keywords=table.keywords.map(list))
    table = read_stories(SAMPLE if name == "sample" else source)
    return table.assign(story=table.story.str.split().str.join(" ").astype(str))


def select(
    stories: pd.DataFrame, p: Params, store: Store
) -> tuple[pd.DataFrame, pd.DataFrame, dict[str, pd.DataFrame]]:
    """Every step that needs no large model: the stories in play, all that were split, and each step's."""
    steps = {"All stories": stories}
    if "entry" in stories:
        stories = stories[stories.entry.isin(["list", "hint"] if p.hints else ["list"])].drop(columns="entry")
        steps["Keyword-only kanji"] = stories
        stories = steps["In English"] = stories[store.get(in_english, stories.story.tolist())]
    stories = stories[stories.groupby("learner").story.transform("size") >= p.min_stories]
    everyone = stories = steps[f"Learners with {p.min_stories} or more"] = split(stories, PAPER_ROUND)
    if p.subsample < 1:
        everyone = stories = steps["Subsample of learners"] = subsample(stories, p.subsample)
    if p.block_learners and len(stories) > p.block_stories and stories.learner.nunique() > len(BLOCK_ROUND) + 1:
        stories = steps["Dense block"] = dense_block(stories, p.block_learners, p.block_stories)
        moved = everyone.learner.map(stories.groupby("learner").split.first())
        everyone = everyone.assign(split=moved.fillna(everyone.split.where(everyone.split == "train", "unused")))
    if p.train_stories:
        stories = steps["Thinned by kanji"] = thin(stories, p.train_stories)
    return stories, everyone, steps


def _earliest(stories: pd.DataFrame, everyone: pd.DataFrame, split: str) -> pd.DataFrame:
    """The first stories of a split's learners, on any kanji, with two to spare for the toxicity filter."""
    learners = stories.learner[stories.split == split]
    return in_order(everyone[everyone.learner.isin(learners)]).groupby("learner").head(HISTORY + 2)


def load(p: Params, machine: Machine, source: Source | None = None) -> Data:
    """The stories of `source`, which by default is the corpus that the parameters name."""
    corpus = read(p.corpus if source is None else source, machine.store)
    stories, everyone, steps = select(corpus, p, machine.store)

    # The toxicity filter is costly, so it sees only what the run can use. Who stays is settled on what a
    # validation run reads, so the model that is tested is the one that was tuned.
    used = everyone[everyone.index.isin(pd.concat([stories, _earliest(stories, everyone, "validation")]).index)]
    clean = everyone.drop(used.index[toxic(p, machine, used.story.tolist())])
    clean = clean[clean.groupby("learner").story.transform("size") >= p.min_stories]
    history = _earliest(stories, everyone, p.evaluate_on)
    unread = clean.loc[history.index.intersection(clean.index).difference(used.index)]
    clean = clean.drop(unread.index[toxic(p, machine, unread.story.tolist())])
    stories, history = (t[t.index.isin(clean.index)] for t in (stories, history))
    steps["Not toxic" if p.moderation != "none" else "Not moderated"] = stories
    if p.seen_kanji:
        trained = stories.kanji[stories.split == "train"]
        stories = steps["On kanji that training has"] = stories[stories.kanji.isin(trained)]
    if p.held_out_stories:
        early = in_order(stories).groupby("learner").cumcount().loc[stories.index] < p.held_out_stories
        stories = steps["Held-out learners' earliest"] = stories[early | (stories.split == "train")]

    parts = {name: stories[stories.split == name] for name in SPLITS}
    if empty := [name for name, part in parts.items() if part.empty]:
        raise KmemError(f"The toxicity filter left no {empty[0]} learner. The corpus is too small to split.")
    funnel = pd.DataFrame(
        [(step, len(t), t.learner.nunique(), t.kanji.nunique()) for step, t in steps.items()],
        columns=["step", "stories", "learners", "kanji"],
    )
    funnel.insert(2, "removed", -funnel.stories.diff().fillna(0).astype(int))
    scored = parts[p.evaluate_on]
    if p.half:
        scored = scored[scored.learner.isin(by_activity(scored).index[p.half - 1 :: 2])]
    return Data(
        **parts,
        held_out=scored,
        history=history.groupby("learner").head(HISTORY),
        funnel=funnel,
        book=corpus.drop_duplicates("kanji").set_index("kanji")[["meaning", "keywords"]],
    )
