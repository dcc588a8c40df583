"""What is measured of each written story. A metric is a sum over stories divided by another such sum."""

import re
from collections import Counter
from collections.abc import Iterable
from functools import cache
from itertools import pairwise
from types import SimpleNamespace

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from kmem.corpus import splits
from kmem.corpus.splits import Data
from kmem.evaluation import bertscore, judge, luar
from kmem.evaluation.writers import Systems
from kmem.params import Params
from kmem.support import keywords, store
from kmem.support.errors import KmemError

# For each system and metric, a (stories, 2) array of what each story adds above and below the line.
Measures = dict[str, dict[str, np.ndarray]]

ROUGE = ["rouge1", "rouge2", "rougeL"]
BERTSCORE = ["bertscore_p", "bertscore_r", "bertscore_f1"]


def ratio(above: ArrayLike, below: ArrayLike = 1) -> np.ndarray:
    """A story whose `above` is NaN is left out."""
    pairs = np.stack(np.broadcast_arrays(np.asarray(above, float), np.asarray(below, float)), 1)
    return np.where(np.isnan(pairs[:, :1]), 0, pairs)


@store.stage(version=1)
def rouge(references: list[str], candidates: list[str], stemmer: bool) -> np.ndarray:
    """F-measures. rouge-score sees only a-z and digits, so stories in other scripts are split here."""
    from rouge_score.rouge_scorer import RougeScorer

    latin = RougeScorer(ROUGE, use_stemmer=stemmer)
    other = RougeScorer(ROUGE, tokenizer=SimpleNamespace(tokenize=keywords.words))
    scorer = latin if np.mean([c.isascii() for c in "".join(references)]) > 0.5 else other
    return np.array([[s.fmeasure for s in scorer.score(*pair).values()] for pair in zip(references, candidates)])


def _masked(stories: pd.DataFrame, texts: Iterable[str]) -> list[str]:
    """Without the meaning and keywords, which every story on a kanji shares whoever wrote it."""
    patterns = (
        "|".join(rf"\b{re.escape(keywords.bare(word))}" for word in words) for words in keywords.wanted(stories)
    )
    return [re.sub(pattern, "_", text, flags=re.IGNORECASE) for pattern, text in zip(patterns, texts)]


@store.stage(version=1)
def ngram_overlaps(corpus: list[str], references: list[str], texts: list[str]) -> np.ndarray:
    """The Tanimoto coefficient of character n-grams. A cosine would reward a text for being long."""
    from sklearn.feature_extraction.text import TfidfVectorizer

    ngrams = TfidfVectorizer(analyzer="char", ngram_range=(1, 3), lowercase=False, sublinear_tf=True, norm=None)
    a, b = map(ngrams.fit(corpus).transform, (texts, references))
    shared, ours, theirs = (np.ravel(x.multiply(y).sum(1)) for x, y in ((a, b), (a, a), (b, b)))
    return shared / np.maximum(ours + theirs - shared, 1e-9)


def luar_cosines(p: Params, name: str, stories: pd.DataFrame, texts: pd.Series) -> np.ndarray:
    episodes = stories.learner.to_numpy() if p.luar_episode == "learner" else np.arange(len(stories))
    ours, theirs = (
        luar.embed(luar.load(name), [list(own) for _, own in side.groupby(episodes)], p.luar_tokens)
        for side in (texts, stories.story)
    )
    return (ours * theirs).sum(1)[pd.factorize(episodes, sort=True)[0]]


@cache
def _why_no_luar(name: str) -> str:
    if name == "none":
        return "it was set to none"
    try:
        luar.load(name)
    except KmemError as error:
        return str(error).rstrip(".")
    return ""


def not_run(p: Params) -> dict[str, str]:
    """The rows and metrics whose model cannot be had, each with the reason."""
    reasons = {
        "ZS LM2": "the catalogue writes no stories; set lm2 to a chat model" * (p.lm2 == "catalogue"),
        "luar_crud": _why_no_luar(p.luar_crud),
        "luar_mud": _why_no_luar(p.luar_mud),
        "win_rate": "no judge was named; set judge" * (p.judge == "none"),
    }
    return {name: reason for name, reason in reasons.items() if reason}


def _novelty(stories: pd.DataFrame, texts: pd.Series) -> np.ndarray:
    """Diversity: the share of a story's word pairs that the writer used for no other kanji."""
    pairs = [list(pairwise(keywords.words(text))) for text in texts]
    kanji = Counter(pair for pair, _ in {(pair, k) for own, k in zip(pairs, stories.kanji) for pair in own})
    return ratio([sum(kanji[pair] == 1 for pair in set(own)) for own in pairs], [len(own) or 1 for own in pairs])


def likeness(p: Params, data: Data, stories: pd.DataFrame, texts: pd.Series) -> dict[str, np.ndarray]:
    """How like the learners' own the texts are in style: by each LUAR that loads, and by n-grams."""
    models = {m: getattr(p, m) for m in ("luar_crud", "luar_mud") if m not in not_run(p)}
    found = {metric: luar_cosines(p, name, stories, texts) for metric, name in models.items()}
    sides = _masked(data.train, data.train.story), _masked(stories, stories.story), _masked(stories, texts)
    return {metric: ratio(x) for metric, x in (found | {"style_similarity": ngram_overlaps(*sides)}).items()}


def measure(p: Params, data: Data, systems: Systems, stories: pd.DataFrame | None = None) -> Measures:
    """Every metric that compares a system's stories with the learners' own."""
    stories = data.held_out if stories is None else stories
    references, known = stories.story.tolist(), keywords.runs(data.library.story)
    wanted = keywords.wanted(stories)
    written = [system.text.tolist() for system in systems.values()]
    bert = bertscore.score(p.bertscore, references * len(written), [t for texts in written for t in texts])
    measures: Measures = {}
    for (name, system), texts, b in zip(systems.items(), written, np.split(bert, len(written))):
        r = rouge(references, texts, p.rouge_stemmer)
        m = measures[name] = dict(zip(BERTSCORE + ROUGE, map(ratio, np.hstack([b, r]).T)))
        m["length_ratio"] = ratio([len(t.split()) for t in texts], [len(t.split()) for t in references])
        m |= likeness(p, data, stories, system.text)
        if "nats" in system:
            m["loss"] = ratio(system.nats, system.tokens)
        m["keyword_coverage"] = ratio([not keywords.missing(*pair) for pair in zip(texts, wanted)])
        m["diversity"] = _novelty(stories, system.text)
        m["copied"] = ratio([keywords.copies(text, known) for text in texts])
        m["empty"] = ratio(system.text == "")
        if "passed" in system:
            m["none_passed"] = ratio(~system.passed)
    return measures


def contests(p: Params, data: Data, systems: Systems, measures: Measures, sft: pd.Series) -> None:
    """Add each system's win rates against SFT's texts to `measures`: by character n-grams, and by the judge."""
    stories = data.held_out
    cases = stories.assign(example=splits.previous(stories), theirs=sft)
    to_beat = likeness(p, data, stories, sft)["style_similarity"][:, 0]
    for name, system in systems.items():
        m = measures[name]
        lead = m["style_similarity"][:, 0] - to_beat
        m["ngram_win_rate"] = ratio((np.sign(lead) + 1) / 2)
        if p.judge != "none":
            v = judge.verdicts(p, cases.assign(ours=system.text))
            unreadable = (v["first"] == "unreadable").astype(int) + (v["second"] == "unreadable")
            m["win_rate"], m["judge_unreadable"] = ratio(v.win), ratio(unreadable, 2)
            m["judge_disagreed"] = ratio((v["first"] != v["second"]) & (unreadable == 0))
