"""The small encoder models: toxicity, entailment, and token vectors."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

import numpy as np
import torch

from kmem.backends.machine import Machine
from kmem.engine import kernels
from kmem.engine.loading import Pretrained
from kmem.support import progress
from kmem.support.errors import KmemError
from kmem.support.store import in_parts

PART = 1024  # texts in one stage
TOKENS = {"cpu": 1536, "mps": 1536, "cuda": 32768}  # in one batch


@dataclass(frozen=True)
class Encoder:
    """A model, the transformers class to load it with, and how much of it to run."""

    model: Pretrained
    device: str = field(compare=False)
    kind: str = "AutoModel"
    layers: int | None = None
    precision: str = "float32"


@lru_cache(maxsize=2)
def _load(encoder: Encoder) -> tuple[Any, Any]:
    import transformers

    transformers.logging.set_verbosity_error()  # each encoder is loaded without some head, on purpose
    depth = {"num_hidden_layers": encoder.layers} if encoder.layers else {}
    spacing = {"add_prefix_space": True} if encoder.layers else {}  # as BERTScore was defined
    network = encoder.model.open(encoder.kind, dtype=encoder.precision, **depth)
    return network.to(encoder.device), encoder.model.open("AutoTokenizer", **spacing)


def unload() -> None:
    _load.cache_clear()


def _each(encoder: Encoder, texts: Sequence[Any], take: Callable[[Any, Any], Any]) -> list:
    """`take(output, mask)` for each text or pair of texts, run in batches of like length."""
    network, tokenizer = _load(encoder)
    options = {"truncation": True, "max_length": 512, "split_special_tokens": True}
    lengths = np.array([len(ids) for ids in tokenizer(list(texts), **options)["input_ids"]])
    order = np.argsort(-lengths, kind="stable").tolist()
    results: dict[int, Any] = {}
    with kernels.inference(network):
        while len(results) < len(order):
            room = TOKENS[network.device.type] // lengths[order[len(results)]]
            batch = order[len(results) : len(results) + max(1, room)]
            inputs = tokenizer([texts[n] for n in batch], padding=True, return_tensors="pt", **options)
            inputs = inputs.to(network.device)
            results.update(zip(batch, take(network(**inputs), inputs["attention_mask"].bool())))
            progress.advance(len(batch))
    return [results[n] for n in range(len(order))]


def token_vectors(encoder: Encoder, texts: Sequence[str]) -> list[torch.Tensor]:
    """For each text, a (tokens, hidden) array that includes the start and end tokens."""
    return _each(encoder, texts, lambda out, mask: out.last_hidden_state[mask].split(mask.sum(1).tolist()))


def class_scores(classifier: Encoder, texts: list[Any], label: str) -> np.ndarray:
    """The probability of the class `label`; if that is empty, of the likeliest of independent classes."""
    logits = torch.stack(_each(classifier, texts, lambda out, _: out.logits.cpu()))
    if not label:
        return logits.sigmoid().amax(1).numpy()
    classes = {name.lower(): n for n, name in _load(classifier)[0].config.id2label.items()}
    if label not in classes:
        raise KmemError(f"{classifier.model.name} has no class called {label}.")
    return logits.softmax(1)[:, classes[label]].numpy()


def _classify(machine: Machine, name: str, texts: Sequence[Any], label: str, task: str) -> np.ndarray:
    classifier = Encoder(machine.locate(name), machine.device, "AutoModelForSequenceClassification")
    return np.array(in_parts(lambda part: machine.store.get(class_scores, classifier, part, label), texts, PART, task))


def toxicity(machine: Machine, name: str, texts: Sequence[str]) -> np.ndarray:
    return _classify(machine, name, texts, "", "Toxicity filter")


def entailment(machine: Machine, name: str, pairs: Sequence[tuple[str, str]]) -> np.ndarray:
    """The probability that each pair's first text entails its second."""
    return _classify(machine, name, pairs, "entailment", "Checking rules")
