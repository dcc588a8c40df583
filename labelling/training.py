"""Training the catalogue's classifier on the recorded labels, and scoring it."""

from pathlib import Path

import numpy as np
import pandas as pd
import torch
from safetensors.torch import save_file
from sklearn.metrics import f1_score, precision_recall_curve, precision_recall_fscore_support
from sklearn.model_selection import GroupKFold
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from kmem.backends import catalogue, classifier, encoders
from kmem.backends.classifier import Classifier
from kmem.backends.machine import Machine

ANSWERS = Path(__file__).parent / "answers"
EPOCHS, BATCH, FOLDS = 12, 64, 4


def _train(vectors: list[Tensor], hashes: list[Tensor], labels: np.ndarray, rows: np.ndarray) -> Classifier:
    torch.manual_seed(0)
    rng = np.random.default_rng(0)
    targets = torch.tensor(labels).float()
    model = Classifier(labels.shape[1])
    model.by_marks.weight.data.zero_()
    model.by_vectors.bias.data = targets[rows].mean(0).logit()
    dense = {"params": [*model.detectors.parameters(), *model.by_vectors.parameters()], "lr": 5e-3}
    sparse = {"params": model.by_marks.parameters(), "lr": 5e-2, "eps": 3e-2}  # so that a rare word moves little
    optimizer = torch.optim.AdamW([dense, sparse], fused=True)
    steps = len(rows) // BATCH + 1
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0, EPOCHS * steps)
    lengths = np.array([len(vectors[n]) for n in rows])
    for _ in range(EPOCHS):
        batches = np.array_split(rows[np.argsort(lengths * rng.uniform(0.7, 1.3, len(rows)))], steps)
        for batch in (batches[n] for n in rng.permutation(steps)):
            found = model([vectors[n] for n in batch], [hashes[n] for n in batch])
            (binary_cross_entropy_with_logits(found, targets[batch], reduction="sum") / BATCH).backward()
            optimizer.step()
            optimizer.zero_grad()
            schedule.step()
    return model


def _threshold(truth: np.ndarray, scores: np.ndarray) -> float:
    """The one that gives the best F1."""
    precision, recall, thresholds = precision_recall_curve(truth, scores)
    return float(thresholds[np.argmax((precision * recall / (precision + recall + 1e-9))[:-1])])


def _labels(stories: pd.DataFrame) -> pd.DataFrame:
    return catalogue.recorded().loc[stories.story.map(catalogue.story_hash)]


def train(machine: Machine, stories: pd.DataFrame) -> None:
    """Write the weights and each rule's scores. Thresholds come from cross-validation on training learners."""
    own, validation = stories[stories.split == "train"], stories[stories.split == "validation"]
    encoder = encoders.Encoder(machine.locate(classifier.ENCODER), machine.device)
    vectors = [tokens.clone() for tokens in encoders.token_vectors(encoder, own.story.tolist())]
    hashes, labels = list(map(classifier.hashed, own.story)), _labels(own).to_numpy()

    held_out = np.zeros(labels.shape)
    for fitted, rest in GroupKFold(FOLDS).split(own, groups=own.learner):
        model = _train(vectors, hashes, labels, fitted)
        held_out[rest] = model.read([vectors[n] for n in rest], [hashes[n] for n in rest])
    thresholds = np.array([_threshold(truth, scores) for truth, scores in zip(labels.T, held_out.T)])
    model = _train(vectors, hashes, labels, np.arange(len(own)))
    model.by_vectors.bias.data -= torch.tensor(thresholds)
    save_file({name: tensor.half() for name, tensor in model.state_dict().items()}, catalogue.WEIGHTS)

    ids = [entry["id"] for entry in catalogue.entries().values()]
    truth = _labels(validation)
    found = classifier.logits(encoder, catalogue.WEIGHTS, validation.story.tolist()) > 0
    second = pd.read_csv(ANSWERS / "second_reading.csv", index_col="story_hash", dtype=str)
    second = second.model_labelled_rules.str.get_dummies(" ").loc[truth.index, ids]
    precision, recall, f1, count = precision_recall_fscore_support(truth, found, zero_division=0)
    scores = {
        "id": ids,
        "share": labels.mean(0),
        "cross_validated_f1": f1_score(labels, held_out >= thresholds, average=None),
        "validation_stories": count,
        "found": found.sum(0),
        "precision": precision,
        "recall": recall,
        "f1": f1,
        "second_reading_f1": f1_score(truth, second, average=None),
    }
    pd.DataFrame(scores).to_csv(catalogue.SCORES, index=False, float_format="%.4f")


def entailment(machine: Machine, checker: str, stories: pd.DataFrame) -> None:
    """How well the entailment model labels every fourth rule, given its text alone as if it were a user's."""
    sample = stories[stories.split == "validation"].sample(200, random_state=0)
    truth = _labels(sample).iloc[:, ::4]
    unlisted = [rule.removesuffix(".") for rule in truth]
    found = catalogue.Catalogue(machine, checker).logits(sample.story.tolist(), unlisted) > 0
    counts = {"stories": len(sample), "following": truth.sum(), "found": found.sum(0), "right": (truth & found).sum()}
    pd.DataFrame(counts).to_csv(ANSWERS.parent / "entailment.csv", index_label="rule")
