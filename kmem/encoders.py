"""The small encoder models: toxicity, sentence vectors, entailment and BERTScore."""

import warnings
from collections.abc import Callable, Sequence
from contextlib import chdir
from dataclasses import dataclass
from functools import lru_cache
from importlib.resources import files
from typing import Any

import numpy as np
import torch

from kmem import devices, hub, kernels, progress, store
from kmem.errors import KmemError

PART = 1024  # texts in one stage
TOKENS = 1536  # in one batch
BERTSCORE = {  # the repository and the layer that bert-score uses
    "roberta-large": ("FacebookAI/roberta-large", 17),
    "roberta-base": ("FacebookAI/roberta-base", 10),
    "distilroberta-base": ("distilbert/distilroberta-base", 5),
}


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


def like_bertscore(name: str, precision: str) -> Encoder:
    repository, layers = BERTSCORE[name]
    return Encoder(hub.locate(repository), layers=layers, precision=precision)


@lru_cache(maxsize=2)
def _load(encoder: Encoder) -> tuple[Any, Any]:
    folder, cut = encoder.model.folder, {"num_hidden_layers": encoder.layers} if encoder.layers else {}
    network = getattr(_transformers(), encoder.kind).from_pretrained(folder, dtype=encoder.precision, **cut)
    tokenizer = _transformers().AutoTokenizer.from_pretrained(folder, **({"add_prefix_space": True} if cut else {}))
    return network.to(devices.device()), tokenizer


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


@store.stage(version=1)
def bertscores(model: hub.Model, name: str, pairs: list[tuple[str, str]]) -> np.ndarray:
    transformers = _transformers()
    from bert_score import BERTScorer

    # Given a folder, the library would neither find its baseline nor, on transformers 5, add RoBERTa's
    # prefix space. It also takes any path with "t5" in it for T5, so it is spared the path.
    with chdir(model.folder):
        scorer = BERTScorer(
            model_type=".",
            num_layers=BERTSCORE[name][1],
            lang="en",
            rescale_with_baseline=True,
            baseline_path=str(files("bert_score") / "rescale_baseline" / "en" / f"{name}.tsv"),
            device=str(devices.device()),
        )
    scorer._tokenizer = transformers.AutoTokenizer.from_pretrained(
        model.folder, add_prefix_space=True, model_max_length=512, split_special_tokens=True
    )
    references, candidates = map(list, zip(*pairs))
    with kernels.inference(scorer._model), warnings.catch_warnings(action="ignore", category=UserWarning):
        return torch.stack(scorer.score(candidates, references, batch_size=24), 1).numpy()


def bertscore(name: str, references: Sequence[str], candidates: Sequence[str]) -> np.ndarray:
    """Rescaled precision, recall and F1. An empty candidate gets 0, the score of an unrelated sentence."""
    model, scores = hub.locate(BERTSCORE[name][0]), np.zeros((len(candidates), 3))
    written = [n for n, text in enumerate(candidates) if text.strip()]
    pairs = [(references[n], candidates[n]) for n in written]
    found = store.in_parts(lambda part: bertscores(model, name, part), pairs, PART // 2, "BERTScore")
    scores[written] = np.reshape(found, (-1, 3))
    return scores
