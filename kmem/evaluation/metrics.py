"""What is measured of each written story. A metric is a sum over stories divided by another such sum."""

import re
from collections import Counter
from collections.abc import Iterable
from itertools import pairwise
from types import SimpleNamespace

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from kmem.support import keywords

# For each writer and metric, a (stories, 2) array of what each story adds above and below the line.
Measures = dict[str, dict[str, np.ndarray]]

ROUGE = ["rouge1", "rouge2", "rougeL"]
BERTSCORE = ["bertscore_p", "bertscore_r", "bertscore_f1"]


def ratio(above: ArrayLike, below: ArrayLike = 1) -> np.ndarray:
    """A story whose `above` is NaN is left out."""
    pairs = np.stack(np.broadcast_arrays(np.asarray(above, float), np.asarray(below, float)), 1)
    return np.where(np.isnan(pairs[:, :1]), 0, pairs)


def rouge(references: list[str], candidates: list[str], stemmer: bool) -> np.ndarray:
    """F-measures. rouge-score sees only a-z and digits, so stories in other scripts are split here."""
    from rouge_score.rouge_scorer import RougeScorer

    latin = RougeScorer(ROUGE, use_stemmer=stemmer)
    other = RougeScorer(ROUGE, tokenizer=SimpleNamespace(tokenize=keywords.words))
    scorer = latin if np.mean([c.isascii() for c in "".join(references)]) > 0.5 else other
    return np.array([[s.fmeasure for s in scorer.score(*pair).values()] for pair in zip(references, candidates)])


def masked(stories: pd.DataFrame, texts: Iterable[str]) -> list[str]:
    """Without the meaning and keywords, which every story on a kanji shares whoever wrote it."""
    patterns = (
        "|".join(rf"\b{re.escape(keywords.bare(word))}" for word in words) for words in keywords.wanted(stories)
    )
    return [re.sub(pattern, "_", text, flags=re.IGNORECASE) for pattern, text in zip(patterns, texts)]


def ngram_overlaps(corpus: list[str], references: list[str], texts: list[str]) -> np.ndarray:
    """The Tanimoto coefficient of character n-grams. A cosine would reward a text for being long."""
    from sklearn.feature_extraction.text import TfidfVectorizer

    ngrams = TfidfVectorizer(analyzer="char", ngram_range=(1, 3), lowercase=False, sublinear_tf=True, norm=None)
    a, b = map(ngrams.fit(corpus).transform, (texts, references))
    shared, ours, theirs = (np.ravel(x.multiply(y).sum(1)) for x, y in ((a, b), (a, a), (b, b)))
    return shared / np.maximum(ours + theirs - shared, 1e-9)


def novelty(stories: pd.DataFrame, texts: pd.Series) -> np.ndarray:
    """Diversity: the share of a story's word pairs that the writer used for no other kanji."""
    pairs = [list(pairwise(keywords.words(text))) for text in texts]
    kanji = Counter(pair for pair, _ in {(pair, k) for own, k in zip(pairs, stories.kanji) for pair in own})
    return ratio([sum(kanji[pair] == 1 for pair in set(own)) for own in pairs], [len(own) or 1 for own in pairs])
