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
    """F-measures. rouge-score's own tokenizer drops all but a-z and digits, so stories are split here."""
    from nltk.stem.porter import PorterStemmer
    from rouge_score.rouge_scorer import RougeScorer

    stem = PorterStemmer().stem

    def tokenize(text: str) -> list[str]:
        return [stem(word) if stemmer and len(word) > 3 else word for word in keywords.words(text)]

    scorer = RougeScorer(ROUGE, tokenizer=SimpleNamespace(tokenize=tokenize))
    scores = np.ones((len(references), len(ROUGE)))  # even a story of one word, which has no pair, matches itself
    for n, (reference, candidate) in enumerate(zip(references, candidates)):
        if reference != candidate:
            scores[n] = [score.fmeasure for score in scorer.score(reference, candidate).values()]
    return scores


def masked(stories: pd.DataFrame, texts: Iterable[str]) -> list[str]:
    """Without the meaning and keywords, which every story on a kanji shares whoever wrote it."""
    results = []
    for words, text in zip(keywords.wanted(stories), texts):
        names = [name for word in words for name in keywords.alternatives(word)]
        results.append(re.sub("|".join(rf"\b{re.escape(name)}" for name in names), "_", text, flags=re.IGNORECASE))
    return results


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
