"""Running many token sequences as one prefix tree, so that what they share is computed once.

The tree's nodes are laid out depth first in one row, with restarted positions. In that order a block of
neighbours can attend only to itself and to the ancestors of its first node. So attention is one small
batched call over blocks, and its cost follows the tree's depth, not the row's length.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel

# Families with plain causal attention, whose logits are the output layer's and nothing more.
FAMILIES = {"llama", "mistral", "qwen2", "qwen3", "smollm3", "gemma", "olmo2", "phi", "gpt2", "gpt_neox"}

# cuDNN compiles a kernel for each new shape, which only large trees repay.
NO_COMPILING = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]

# attend(layer number, queries, keys, values, scale) -> outputs, all shaped (tokens, heads, head size)
Attend = Callable[[int, Tensor, Tensor, Tensor, float | None], Tensor]


def _attention(module: Any, q: Tensor, k: Tensor, v: Tensor, mask: None, **more: Any) -> tuple[Tensor, None]:
    q, k, v = (x[0].transpose(0, 1) for x in (q, k, v))
    return more["attend"](module.layer_idx, q, k, v, more.get("scaling"))[None], None


def serves(model: Any, longest: int) -> bool:
    """Whether the tree gives exactly this model's answers on sequences of up to `longest` tokens."""
    config = model.config
    head = model.get_output_embeddings()
    rope = (getattr(config, "rope_parameters", None) or {}).get("rope_type", "default")
    adapters = getattr(model, "peft_config", {}).values()
    return (
        config.model_type in FAMILIES
        and rope in ("default", "llama3", "linear", "yarn")  # the others depend on the batch's length
        and longest <= (getattr(config, "sliding_window", None) or longest)
        and type(head) is nn.Linear
        and not (torch.is_grad_enabled() and head.weight.requires_grad)
        and not getattr(config, "scale_attn_by_inverse_layer_idx", False)
        and all(a.peft_type == "LORA" and not a.alora_invocation_tokens for a in adapters)
        and len({p.device for p in model.parameters()}) == 1
    )


@contextmanager
def own_attention(model: Any) -> Iterator[None]:
    """Let `hidden_states` choose the model's attention."""
    from transformers import AttentionInterface

    AttentionInterface.register("kmem", _attention)
    usual = model.config._attn_implementation
    model.config._attn_implementation = "kmem"
    try:
        yield
    finally:
        model.config._attn_implementation = usual


def send(array: Any, model: Any) -> Tensor:
    return torch.as_tensor(array).to(model.device, non_blocking=model.device.type == "cuda")


def hidden_states(model: Any, tokens: np.ndarray, positions: np.ndarray, attend: Attend) -> Tensor:
    """The last hidden state of each token, shaped (tokens, hidden)."""
    body = (model.get_base_model() if hasattr(model, "get_base_model") else model).base_model
    ids = send(tokens, model)[None]
    at = send(positions, model)[None]
    return body(input_ids=ids, position_ids=at, use_cache=False, attend=attend).last_hidden_state[0]


def additive(allowed: Tensor, dtype: torch.dtype) -> Tensor:
    return torch.zeros_like(allowed, dtype=dtype).masked_fill_(~allowed, torch.finfo(dtype).min)


def attention(q: Tensor, k: Tensor, v: Tensor, mask: Tensor, scale: float | None) -> Tensor:
    """Attention for `q` of shape (blocks, queries, heads, size) and `k`, `v` of (blocks, heads, keys, size).

    Query heads that share a key head are stacked, so that keys are never repeated. `mask` is additive.
    """
    blocks, queries, heads, size = q.shape
    if q.is_cuda and blocks * queries > 8192 and q.dtype != torch.float32:  # cuDNN needs no stacking
        out = F.scaled_dot_product_attention(
            q.transpose(1, 2), k, v, mask[:, :, :queries], scale=scale, enable_gqa=True
        )
        return out.transpose(1, 2).flatten(0, 1)
    q = q.unflatten(2, (k.shape[1], -1)).permute(0, 2, 3, 1, 4).flatten(2, 3)
    if q.device.type == "cpu" and q.dtype == torch.bfloat16:  # the fused kernel would compute in float32
        scores = (q * (scale or size**-0.5)) @ k.transpose(2, 3)
        out = scores.add_(mask).softmax(-1) @ v
    else:
        with sdpa_kernel(NO_COMPILING):
            out = F.scaled_dot_product_attention(q, k, v, mask, scale=scale)
    return out.unflatten(2, (-1, queries)).permute(0, 3, 1, 2, 4).reshape(blocks * queries, heads, size)


@dataclass
class Tree:
    members: list[int]  # the sequences that it holds
    paths: list[np.ndarray]  # each one's nodes, from the root

    def run(self, model: Any, sequences: Sequence[np.ndarray], keep: list | None = None) -> Tensor:
        """Every node's last hidden state. Each layer's keys and values are appended to `keep`."""
        depth = max(map(len, self.paths))
        nodes = 1 + max(path[-1] for path in self.paths)
        unit = 16 if model.device.type == "cpu" else 32
        block = max(2 * unit, depth // 128 * 32)
        size = math.ceil(nodes / block) * block
        tokens, positions = np.zeros(size, np.int64), np.zeros(size, np.int64)
        last = np.arange(size)  # each node's last descendant: j is an ancestor of i if j <= i <= last[j]
        for member, path in zip(self.members, self.paths):
            tokens[path] = sequences[member]
            positions[path] = np.arange(len(path))
            last[path] = np.maximum(last[path], path[-1])

        queries = np.arange(size).reshape(-1, block)
        above = [np.flatnonzero(last[:first] >= first) for first in queries[:, 0]]
        room_above = math.ceil(max(map(len, above)) / unit) * unit
        keys = np.full((len(queries), block + room_above), -1)
        keys[:, :block] = queries
        for row, ancestors in zip(keys, above):
            row[block : block + len(ancestors)] = ancestors
        i = send(queries, model)[:, :, None]
        j = send(keys, model)[:, None]
        end = send(last[keys], model)[:, None]
        heads = model.config.num_attention_heads
        stacked = heads // (getattr(model.config, "num_key_value_heads", None) or heads)
        mask = additive((j >= 0) & (j <= i) & (i <= end), model.dtype).repeat(1, stacked, 1)[:, None]
        gather = j.flatten().clamp(min=0)

        def attend(layer: int, q: Tensor, k: Tensor, v: Tensor, scale: float | None) -> Tensor:
            if keep is not None:
                keep.append((k, v))
            k, v = (x.index_select(0, gather).unflatten(0, keys.shape).transpose(1, 2) for x in (k, v))
            return attention(q.unflatten(0, queries.shape), k, v, mask, scale)

        return hidden_states(model, tokens, positions, attend)


def grow(sequences: Sequence[np.ndarray], size: int) -> Iterator[Tree]:
    """Sort the sequences, and deal them into trees of about `size` nodes."""
    tree = Tree([], [])
    nodes = 0
    previous = np.zeros(0, np.int64)
    for member in sorted(range(len(sequences)), key=lambda n: sequences[n].tobytes()):
        sequence = sequences[member]
        both = min(len(sequence), len(previous))
        differ = np.flatnonzero(sequence[:both] != previous[:both])
        shared = int(differ[0]) if len(differ) else both
        if tree.members and nodes + len(sequence) - shared > max(size, 2 * shared):
            yield tree
            tree = Tree([], [])
            nodes = 0
            shared = 0
        new = np.arange(nodes, nodes + len(sequence) - shared)
        tree.paths.append(np.concatenate([tree.paths[-1][:shared], new]) if shared else new)
        tree.members.append(member)
        nodes += len(new)
        previous = sequence
    if tree.members:
        yield tree
