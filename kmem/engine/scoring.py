"""The log-probability of continuations given prompts: the E-step's work, and the training loss."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from kmem.engine import kernels, loading, parallel, tree
from kmem.engine.tokens import Pair
from kmem.support import progress
from kmem.support.errors import KmemError

TOKENS = {"cpu": 2048, "mps": 2048, "cuda": 16384}  # in one forward pass
LOGITS = {"cpu": 6 << 20, "mps": 32 << 20, "cuda": 256 << 20}  # in memory at once
PAIRS = 16384  # sorted and held at once, so that working memory does not grow with the input


class _LogProbability(torch.autograd.Function):
    """log softmax(head(hidden))[target], a few rows at a time. No logits are kept for the backward pass."""

    @staticmethod
    def forward(ctx: Any, hidden: Tensor, targets: Tensor, head: Any, learning: bool) -> Tensor:
        step = max(1, LOGITS[hidden.device.type] // head.out_features)
        values, slopes = [], []
        for h, target in zip(hidden.detach().split(step), targets.split(step)):
            row = head.weight[target]
            if h.is_cuda and head.bias is None and h.dtype != torch.float32:
                logits = torch.mm(h, head.weight.T, out_dtype=torch.float32)
            else:  # a bfloat16 logit near 20 is rounded to the nearest 1/8, so the one that matters is redone
                exact = (h.float() * row.float()).sum(1)
                if head.bias is not None:
                    exact = exact + head.bias[target]
                logits = head(h).float().scatter_(1, target[:, None], exact[:, None])
            log_p = torch.log_softmax(logits, 1, out=logits)
            values.append(log_p.gather(1, target[:, None])[:, 0])
            if learning:
                slopes.append(row - kernels.backwards(head, log_p.exp_().to(h.dtype)))
        if learning:
            ctx.save_for_backward(torch.cat(slopes))
        return torch.cat(values)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None, None]:  # type: ignore[override]
        (slopes,) = ctx.saved_tensors
        return (grad[:, None] * slopes).to(slopes.dtype), None, None, None


Batches = Iterator[tuple[list[int], Tensor]]


def _by_tree(model: Any, inputs: list[np.ndarray], targets: list[np.ndarray], size: int) -> Batches:
    for t in tree.grow(inputs, size):
        with tree.own_attention(model):
            hidden = t.run(model, inputs)
        nodes = np.concatenate([path[-len(targets[n]) :] for n, path in zip(t.members, t.paths)])
        wanted = tree.send(np.concatenate([targets[n] for n in t.members]), model)
        hidden = hidden.index_select(0, tree.send(nodes, model))
        yield (t.members, _LogProbability.apply(hidden, wanted, model.get_output_embeddings(), hidden.requires_grad))


def _by_library(model: Any, inputs: list[np.ndarray], targets: list[np.ndarray], size: int) -> Batches:
    """The model's own forward pass, on batches of one length, so that nothing depends on a neighbour."""
    lengths = np.array([len(x) for x in inputs])
    for length in np.unique(lengths):
        same = np.flatnonzero(lengths == length)
        batches = math.ceil(len(same) * length * 4 / size)
        for members in np.array_split(same, min(len(same), batches)):
            ids = tree.send(np.stack([inputs[n] for n in members]), model)
            logits = model(input_ids=ids, attention_mask=torch.ones_like(ids), use_cache=False).logits
            log_p = [
                row[-len(targets[n]) :].float().log_softmax(1).gather(1, tree.send(targets[n], model)[:, None])
                for n, row in zip(members, logits)
            ]
            yield members.tolist(), torch.cat(log_p)[:, 0]


def token_scores(model: Any, pairs: Sequence[Pair], size: int) -> Batches:
    """Yield pair numbers with their tokens' log-probabilities, end to end, about `size` tokens a time."""
    whole = [np.concatenate([np.asarray(x, np.int64) for x in pair]) for pair in pairs]
    longest = max(map(len, whole)) - 1
    limit = getattr(model.config, "max_position_embeddings", None)
    if limit and longest > limit:
        raise KmemError(f"A prompt and its continuation take {longest} tokens; this model reads {limit}.")
    vocabulary = model.get_input_embeddings().weight.shape[0]
    if not all(x.min() >= 0 and x.max() < vocabulary for x in whole):
        raise KmemError(f"A token id lies outside this model's vocabulary of {vocabulary}.")
    inputs = [x[:-1] for x in whole]
    targets = [x[len(prompt) :] for x, (prompt, _) in zip(whole, pairs)]
    if tree.serves(model, longest):
        return _by_tree(model, inputs, targets, size)
    return _by_library(model, inputs, targets, size)


def loglikelihood(model: Any, pairs: Sequence[Pair]) -> np.ndarray:
    """Each continuation's summed log-probability, given its prompt, in the order of `pairs`.

    `model` is a transformers or peft causal LM, and `pairs` holds (prompt ids, continuation ids).
    Shared prefixes are found and computed once. An empty continuation scores 0. The model is left as it was.
    """
    if not all(len(prompt) for prompt, _ in pairs):
        raise KmemError("Every prompt needs at least one token, such as the tokenizer's BOS.")
    scores = np.zeros(len(pairs))
    todo = [n for n, (_, continuation) in enumerate(pairs) if len(continuation)]
    if len(todo) > PAIRS:  # keep prompts that start alike in one part
        todo.sort(key=lambda n: np.asarray(pairs[n][0], np.int32).tobytes())
    with kernels.inference(model):
        for start in range(0, len(todo), PAIRS):
            part = todo[start : start + PAIRS]
            batches = []
            for batch in token_scores(model, [pairs[n] for n in part], TOKENS[model.device.type]):
                batches.append(batch)
                progress.advance(len(batch[0]))
            owners = [part[n] for members, _ in batches for n in members]
            log_p = torch.cat([values for _, values in batches]).cpu().double().numpy()
            np.add.at(scores, np.repeat(owners, [len(pairs[n][1]) for n in owners]), log_p)
    return scores


@parallel.everywhere
def scores(weights: loading.Weights, texts: list[tuple[str, str]]) -> np.ndarray:
    """For each prompt and reply, the reply's summed log-probability and its count of tokens."""
    loaded = loading.load(weights)
    pairs = loaded.tokens.pairs(parallel.share(texts))
    counts = [len(reply) for _, reply in pairs]
    return np.array(parallel.gather(list(zip(loglikelihood(loaded.model, pairs), counts))))
