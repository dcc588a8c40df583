"""Generation that reads each shared prompt once, and gives a finished row's place to a waiting one."""

import math
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor

from kmem.engine import devices, kernels, tree
from kmem.support import progress
from kmem.support.errors import KmemError

MOST_ROWS = {"cpu": 256, "mps": 256, "cuda": 1024}
TOP_K = 40


@dataclass
class Request:
    """One text to write. With no seed it is greedy; with one, its draws do not depend on other requests."""

    prompt: Sequence[int]
    seed: int | None = None
    temperature: float = 1.0
    bias: Callable[[list[int]], dict[int, float]] | None = None  # tokens so far -> additions to logits
    plain: Sequence[int] = ()  # a second prompt: logits gain `guidance` times their lead over this one's
    guidance: float = 0.0
    unguided: Sequence[int] = ()  # tokens that gain nothing
    tokens: list[int] = field(default_factory=list)  # what was written, with the stop token if it came

    def __post_init__(self) -> None:
        self.rng = np.random.default_rng(self.seed or 0)
        # The same text after the plain prompt. It takes a row of its own, and chooses nothing.
        self.shadow = Request(self.plain, tokens=self.tokens) if self.guidance else None

    def choose(self, logits: np.ndarray) -> int:
        if self.seed is None:
            return int(logits.argmax())
        weights = np.exp((logits.astype(float) - logits.max()) / self.temperature).cumsum()
        return int(weights.searchsorted(self.rng.random() * weights[-1]))


def _top(logits: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """`logits.topk(k)`, by way of the k best of many small groups. Several times faster on a CPU."""
    groups = logits.unflatten(1, (math.gcd(logits.shape[1], 64), -1))
    best = groups.amax(1).topk(min(k, groups.shape[2])).indices
    values, at = groups.gather(2, best[:, None].expand(-1, groups.shape[1], -1)).flatten(1).float().topk(k)
    return values, at // best.shape[1] * groups.shape[2] + best.gather(1, at % best.shape[1])


def _extend(rows: Sequence[Request], logits: Tensor) -> None:
    """Add a token to each request. `rows` has their shadows too."""
    place = {id(r): n for n, r in enumerate(rows)}
    shadows = {id(r.shadow) for r in rows}
    requests = [r for r in rows if id(r) not in shadows]
    own = torch.tensor([place[id(r)] for r in requests], device=logits.device)
    plain = torch.tensor([place[id(r.shadow or r)] for r in requests], device=logits.device)
    biases = [
        (place[id(row)], *item)
        for r in requests
        for item in (r.bias(r.tokens).items() if r.bias else ())
        for row in filter(None, (r, r.shadow))
    ]
    if biases:
        at, tokens, amounts = (torch.tensor(x, device=logits.device) for x in zip(*biases))
        logits[at, tokens] += amounts.to(logits.dtype)
    greedy = all(r.seed is None and not r.guidance for r in requests)
    top, ids = (x[own] for x in _top(logits, 1 if greedy else min(TOP_K, logits.shape[1])))
    lead = top - logits[plain[:, None], ids]  # only likely tokens are weighed, so guidance finds no nonsense
    for r, likely, values, leads in zip(requests, *(x.cpu().numpy() for x in (ids, top, lead))):
        if r.guidance:
            values = values + r.guidance * np.where(np.isin(likely, r.unguided), np.minimum(leads, 0), leads)
        r.tokens.append(int(likely[r.choose(values)]))


class _Rows:
    """The requests being written, and a cache shaped (layers, key or value, rows, heads, tokens, size)."""

    def __init__(self, model: Any, wanted: int, length: int) -> None:
        config = model.config
        kind = model.device.type
        heads = getattr(config, "num_key_value_heads", None) or config.num_attention_heads
        size = getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads
        row_bytes = config.num_hidden_layers * 2 * heads * length * size * model.dtype.itemsize
        self.room = max(2, min(wanted, MOST_ROWS[kind], devices.cache_bytes(kind) // row_bytes))
        shape = (config.num_hidden_layers, 2, self.room, heads, length, size)
        self.cache = torch.zeros(shape, dtype=model.dtype, device=model.device)
        self.model = model
        self.live: list[Request] = []

    def admit(self, requests: Sequence[Request]) -> None:
        prompts = [np.asarray(r.prompt, np.int64) for r in requests]
        ends = []
        for t in tree.grow(prompts, devices.PROMPT_TOKENS):
            layers: list = []
            hidden = t.run(self.model, prompts, layers)
            pairs = torch.stack([torch.stack(kv) for kv in layers]).transpose(2, 3)
            for n, path in zip(t.members, t.paths):
                self.cache[:, :, len(self.live), :, : len(path)] = pairs[:, :, :, tree.send(path, self.model)]
                self.live.append(requests[n])
            ends.append(hidden[[int(path[-1]) for path in t.paths]])
        _extend(self.live[-len(requests) :], self.model.get_output_embeddings()(torch.cat(ends)))

    def step(self) -> None:
        # Rows and width are rounded up: oneDNN compiles a kernel for each new shape.
        model = self.model
        count = min(self.room, -(-len(self.live) // 4) * 4)
        tokens, positions = np.zeros((2, count), np.int64)
        for row, r in enumerate(self.live):
            tokens[row], positions[row] = r.tokens[-1], len(r.prompt) + len(r.tokens) - 1
        width = min(self.cache.shape[4], positions.max() // 16 * 16 + 16)
        rows = torch.arange(count, device=model.device)
        at = tree.send(positions, model)
        mask = tree.additive(torch.arange(width, device=model.device) <= at[:, None], model.dtype)[:, None, None]

        def attend(layer: int, q: Tensor, k: Tensor, v: Tensor, scale: float | None) -> Tensor:
            keys, values = self.cache[layer, :, :count]
            keys[rows, :, at], values[rows, :, at] = k, v
            return tree.attention(q[:, None], keys[:, :, :width], values[:, :, :width], mask, scale)

        hidden = tree.hidden_states(model, tokens, positions, attend)[: len(self.live)]
        _extend(self.live, model.get_output_embeddings()(hidden))

    def retire(self, finished: Callable[[Request], bool]) -> None:
        done = [n for n, r in enumerate(self.live) if finished(r)]
        progress.advance(sum(not self.live[n].shadow for n in done))  # a request and its shadow count once
        for row in reversed(done):
            last = self.live.pop()
            if row < len(self.live):
                used = len(last.prompt) + len(last.tokens)
                self.cache[:, :, row, :, :used] = self.cache[:, :, len(self.live), :, :used]
                self.live[row] = last


def _by_library(model: Any, requests: Sequence[Request], stop: list[int], limit: int) -> None:
    """transformers' own loop, on prompts of one length, with the tokens chosen here."""

    def run(sequences: list[list[int]], **more: Any) -> Any:
        ids = tree.send(sequences, model)
        settings = {"do_sample": False, "repetition_penalty": 1.0, "eos_token_id": stop, "pad_token_id": stop[0]}
        return model.generate(input_ids=ids, attention_mask=torch.ones_like(ids), **settings, **more)

    def choose(_: Tensor, logits: Tensor) -> Tensor:
        going = [n for n, r in enumerate(requests) if not r.tokens or r.tokens[-1] not in stop]
        rows = [requests[n] for n in going]
        parts = [logits[going]]
        if shadows := [r.shadow for r in rows if r.shadow]:  # read afresh, since families' caches differ
            texts = [[*r.prompt, *r.tokens] for r in shadows]
            parts += run(texts, max_new_tokens=1, output_logits=True, return_dict_in_generate=True).logits
        if going:
            _extend(rows + shadows, torch.cat(parts))
        chosen = tree.send([[r.tokens[-1]] for r in requests], model)
        return torch.full_like(logits, -math.inf).scatter_(1, chosen, 0.0)

    run([list(r.prompt) for r in requests], max_new_tokens=limit, logits_processor=[choose])
    progress.advance(len(requests))


def generate(model: Any, requests: Sequence[Request], stop: list[int], limit: int) -> None:
    """Fill each request's `tokens`, up to a stop token or `limit` of them."""
    length = max((max(len(r.prompt), len(r.plain)) for r in requests), default=0) + limit
    most = getattr(model.config, "max_position_embeddings", None) or length
    if length > most:
        raise KmemError(f"A prompt and its reply may take {length} tokens; this model reads {most}.")
    with kernels.inference(model):
        if not tree.serves(model, length):
            for sizes in {(len(r.prompt), len(r.plain)) for r in requests}:
                same = [r for r in requests if (len(r.prompt), len(r.plain)) == sizes]
                for start in range(0, len(same), 32):
                    _by_library(model, same[start : start + 32], stop, limit)
            return
        waiting = deque([r, r.shadow] if r.shadow else [r] for r in requests)
        rows = _Rows(model, sum(map(len, waiting)), length)
        with tree.own_attention(model):
            while waiting or rows.live:
                free = rows.room - len(rows.live)
                new: list[Request] = []
                while waiting and free >= max(rows.room / 4, len(new) + len(waiting[0])):
                    new += waiting.popleft()
                if new:
                    rows.admit(new)
                else:
                    rows.step()
                rows.retire(lambda r: r.tokens[-1] in stop or len(r.tokens) == limit)
