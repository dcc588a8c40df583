"""BERTScore (Zhang et al., 2020), with bert-score's layers and baselines.

That library's own scorer loses RoBERTa's prefix space on transformers 5, and batches texts in the order of
a set, so that its last digits change from run to run. The tests compare kmem's values with it.
"""

from collections.abc import Sequence
from importlib.metadata import distribution

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from kmem.backends import encoders
from kmem.backends.encoders import Encoder
from kmem.backends.machine import Machine
from kmem.support import progress, store

MODELS = {  # the repository and the layer that bert-score uses
    "roberta-large": ("FacebookAI/roberta-large", 17),
    "roberta-base": ("FacebookAI/roberta-base", 10),
    "distilroberta-base": ("distilbert/distilroberta-base", 5),
}

Group = tuple[tuple[str, ...], ...]  # candidates, then each set of stories that they are compared with


def encoder(machine: Machine, name: str, precision: str = "float32") -> Encoder:
    repository, layers = MODELS[name]
    return Encoder(machine.locate(repository), machine.device, layers=layers, precision=precision)


def vectors(model: Encoder, texts: Sequence[str]) -> dict[str, Tensor]:
    distinct = sorted(set(texts))
    with progress.muted():
        return dict(zip(distinct, encoders.token_vectors(model, [text.strip() for text in distinct])))


def between(texts: list[Tensor]) -> Tensor:
    """Unscaled precision, recall and F1, shaped (candidate, reference, 3), between every two texts' vectors."""
    x = torch.nn.functional.normalize(torch.cat(texts).float())
    sizes = [len(text) for text in texts]
    nearest = torch.stack([part.amax(1) for part in (x @ x.T).split(sizes, 1)], 1)
    precision = torch.stack([part[1:-1].mean(0) for part in nearest.split(sizes)]).nan_to_num()
    f1 = (2 * precision * precision.T / (precision + precision.T)).nan_to_num()
    return torch.stack([precision, precision.T, f1], 2)


def bertscores(model: Encoder, pairs: list[tuple[str, str]]) -> np.ndarray:
    found = vectors(model, [text for pair in pairs for text in pair])
    return np.array([between([found[text] for text in pair])[1, 0].tolist() for pair in pairs])


def score(machine: Machine, name: str, references: Sequence[str], candidates: Sequence[str]) -> np.ndarray:
    """Rescaled precision, recall and F1. An empty candidate gets 0, the score of an unrelated sentence."""
    model = encoder(machine, name)
    pairs = list(zip(references, candidates))
    raw = np.array(store.in_parts(lambda part: machine.store.get(bertscores, model, part), pairs, 256, "BERTScore"))
    encoders.unload()
    baselines = distribution("bert-score").locate_file(f"bert_score/rescale_baseline/en/{name}.tsv")
    baseline = pd.read_csv(str(baselines), index_col="LAYER").loc[model.layers].to_numpy()
    written = np.array([bool(text.strip()) for text in candidates], bool)
    return np.where(written[:, None], (raw - baseline) / (1 - baseline), 0)


def agreements(model: Encoder, groups: list[Group]) -> list[list[list[float]]]:
    """For each candidate, its mean F1 with the other candidates, then with each set of stories. An empty set's is 0."""
    found = vectors(model, [text for group in groups for side in group for text in side])
    results = []
    for group in groups:
        sizes = list(map(len, group))
        f1 = between([found[text] for side in group for text in side])[: sizes[0], :, 2].cpu().fill_diagonal_(0)
        sums = torch.stack([part.sum(1) for part in f1.split(sizes, 1)], 1)
        results.append((sums / torch.tensor([sizes[0] - 1, *sizes[1:]]).clamp(min=1)).tolist())
    return results
