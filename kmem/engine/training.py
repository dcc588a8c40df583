"""One pass of LoRA fine-tuning, on the prefix tree that scores: no padding, and logits only for stories."""

import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save

from kmem.engine import kernels, loading, parallel
from kmem.engine.scoring import token_scores
from kmem.engine.tokens import Pair
from kmem.support import files, progress
from kmem.support.errors import KmemError

TOKENS = {"cpu": 1536, "mps": 1536, "cuda": 4096}  # in one backward pass; a larger batch takes several
CHECKPOINT_SECONDS = 120


@dataclass(frozen=True)
class Recipe:
    lora: loading.Lora
    learning_rate: float
    batch_size: int
    epochs: int
    seed: int


def _saved(checkpoint: Path | None) -> dict[str, torch.Tensor]:
    if checkpoint:
        with suppress(FileNotFoundError, SafetensorError):  # a damaged checkpoint only costs time
            return load_file(checkpoint)
    return {}


def _save(checkpoint: Path, optimizer: torch.optim.Optimizer, step: int) -> None:
    tensors = {"step": torch.tensor(step)}
    for n, p in enumerate(optimizer.param_groups[0]["params"]):
        tensors |= {f"{n}.{name}": x.detach() for name, x in {"weight": p, **optimizer.state[p]}.items()}
    files.write(checkpoint, save(tensors))


def _restore(tensors: dict[str, torch.Tensor], optimizer: torch.optim.Optimizer) -> int:
    if not tensors:
        return 0
    for n, p in enumerate(optimizer.param_groups[0]["params"]):
        p.data.copy_(tensors[f"{n}.weight"])
        optimizer.state[p] = {k: tensors[f"{n}.{k}"].to(p.device) for k in ("step", "exp_avg", "exp_avg_sq")}
    return int(tensors["step"])


def train(
    model: Any,
    pairs: Sequence[Pair],
    learning_rate: float,
    batch_size: int,
    epochs: int,
    seed: int,
    checkpoint: Path | None = None,
) -> None:
    """Minimise the mean loss of continuation tokens with AdamW, at a rate that falls linearly to zero."""
    rng = np.random.default_rng(seed)
    orders = [rng.permutation(len(pairs)).tolist() for _ in range(epochs)]
    batches = [order[n : n + batch_size] for order in orders for n in range(0, len(order), batch_size)]
    parameters = [p for p in model.parameters() if p.requires_grad]
    optimizer = torch.optim.AdamW(parameters, learning_rate, weight_decay=0.0, fused=True)
    first = _restore(parallel.from_main(lambda: _saved(checkpoint)), optimizer)
    progress.advance(sum(map(len, batches[:first])))
    saved_at = time.monotonic()
    with torch.enable_grad(), kernels.tuned(model.train()):
        for step in range(first, len(batches)):
            batch = [pairs[n] for n in batches[step]]
            tokens = sum(len(continuation) for _, continuation in batch)
            torch.manual_seed(hash((seed, step, parallel.rank())))  # so that a resumed pass drops out alike
            if mine := parallel.share(batch):
                for _, log_p in token_scores(model, mine, TOKENS[model.device.type]):
                    (-log_p.sum() / tokens).backward()
            parallel.sum_gradients(parameters)
            torch.nn.utils.clip_grad_norm_(parameters, 1.0, foreach=model.device.type != "mps")
            optimizer.param_groups[0]["lr"] = learning_rate * (1 - step / len(batches))
            optimizer.step()
            optimizer.zero_grad()
            progress.advance(len(batch))
            if checkpoint and parallel.rank() == 0 and time.monotonic() - saved_at > CHECKPOINT_SECONDS:
                _save(checkpoint, optimizer, step + 1)
                saved_at = time.monotonic()
    model.eval()
    if not all(p.isfinite().all() for p in parameters):
        raise KmemError("Training diverged. Lower learning_rate.")


@parallel.everywhere
def adapter(weights: loading.Weights, texts: list[tuple[str, str]], recipe: Recipe, checkpoint: Path) -> dict:
    """The adapter's arrays, in float16, after a pass over prompts and replies. Weights with none get a new one."""
    from peft import get_peft_model_state_dict

    loaded = loading.load(weights)
    loaded.weights = None
    if not weights.adapter:
        torch.manual_seed(recipe.seed)
        loaded.wrap(recipe.lora)
    pairs = loaded.tokens.pairs(texts)
    train(loaded.model, pairs, recipe.learning_rate, recipe.batch_size, recipe.epochs, recipe.seed, checkpoint)
    tensors = get_peft_model_state_dict(loaded.model, save_embedding_layers=False)
    return {name: tensor.half().cpu().numpy() for name, tensor in tensors.items()}
