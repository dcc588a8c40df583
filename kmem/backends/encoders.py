"""The small encoder models: toxicity, entailment, and vectors of tokens and sentences."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
import torch

from kmem.backends import hub
from kmem.engine import devices, kernels
from kmem.support import progress, store
from kmem.support.errors import KmemError

PART = 1024  # texts in one stage
TOKENS = 1536  # in one batch


def _transformers() -> Any:
    import transformers

    transformers.logging.disable_progress_bar()
    transformers.logging.set_verbosity_error()  # each encoder is loaded without some head, on purpose
    return transformers


@dataclass(frozen=True)
class Encoder:
    """A model, the transformers class to load it with, and how much of it to run."""

    model: hub.Model
    kind: str = "AutoModel"
    layers: int | None = None
    precision: str = "float32"


@lru_cache(maxsize=2)
def _load(encoder: Encoder) -> tuple[Any, Any]:
    folder, cut = encoder.model.folder, {"num_hidden_layers": encoder.layers} if encoder.layers else {}
    network = getattr(_transformers(), encoder.kind).from_pretrained(folder, dtype=encoder.precision, **cut)
    tokenizer = _transformers().AutoTokenizer.from_pretrained(folder, **({"add_prefix_space": True} if cut else {}))
    return network.to(devices.device()), tokenizer


def unload() -> None:
    _load.cache_clear()


def _each(encoder: Encoder, texts: Sequence[Any], take: Callable[[Any, Any], Any]) -> list:
    """`take(output, mask)` for each text or pair of texts, run in batches of like length."""
    network, tokenizer = _load(encoder)
    options = {"truncation": True, "max_length": 512, "split_special_tokens": True}
    lengths = np.array([len(ids) for ids in tokenizer(list(texts), **options)["input_ids"]])
    order, results = np.argsort(-lengths, kind="stable").tolist(), dict[int, Any]()
    with kernels.inference(network):
        while len(results) < len(order):
            batch = order[len(results) : len(results) + max(1, TOKENS // lengths[order[len(results)]])]
            inputs = tokenizer([texts[n] for n in batch], padding=True, return_tensors="pt", **options)
            inputs = inputs.to(network.device)
            results.update(zip(batch, take(network(**inputs), inputs["attention_mask"].bool())))
            progress.advance(len(batch))
    return [results[n] for n in range(len(order))]


def token_vectors(encoder: Encoder, texts: Sequence[str]) -> list[torch.Tensor]:
    """For each text, a (tokens, hidden) array that includes the start and end tokens."""
    return _each(encoder, texts, lambda out, mask: [h[m] for h, m in zip(out.last_hidden_state, mask)])


def sentence_vectors(model: hub.Model, texts: Sequence[str]) -> np.ndarray:
    means = torch.stack([vectors.mean(0) for vectors in token_vectors(Encoder(model), texts)])
    return torch.nn.functional.normalize(means).cpu().numpy()


@store.stage(version=1)
def class_scores(model: hub.Model, texts: list[Any], label: str) -> np.ndarray:
    """The probability of the class `label`; if that is empty, of the likeliest of independent classes."""
    classifier = Encoder(model, "AutoModelForSequenceClassification")
    logits = torch.stack(_each(classifier, texts, lambda out, _: out.logits.cpu()))
    if not label:
        return logits.sigmoid().amax(1).numpy()
    classes = {name.lower(): n for n, name in _load(classifier)[0].config.id2label.items()}
    if label not in classes:
        raise KmemError(f"{model.name} has no class called {label}.")
    return logits.softmax(1)[:, classes[label]].numpy()


def toxicity(model: hub.Model, texts: Sequence[str]) -> np.ndarray:
    return np.array(store.in_parts(lambda part: class_scores(model, part, ""), texts, PART, "Toxicity filter"))


def entailment(model: hub.Model, pairs: Sequence[tuple[str, str]]) -> np.ndarray:
    """The probability that each pair's first text entails its second."""
    return np.array(store.in_parts(lambda x: class_scores(model, x, "entailment"), pairs, PART, "Checking rules"))
