"""LM1's three jobs, as every process runs them. One model is in memory at a time."""

from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from peft import LoraConfig, get_peft_model, get_peft_model_state_dict, set_peft_model_state_dict
from transformers import AutoModelForCausalLM, AutoTokenizer

from kmem.backends import hub
from kmem.engine import decoding, devices, parallel, training
from kmem.engine.scoring import loglikelihood
from kmem.engine.tokens import Tokens
from kmem.lm1 import LM1, Ask, Lora, Recipe
from kmem.support import store

transformers.logging.disable_progress_bar()


@dataclass
class Loaded:
    base: tuple[hub.Model, str]
    adapter: str | None  # None while the weights are being changed
    model: Any
    tokens: Tokens
    lora: Lora | None = None

    def wrap(self, lora: Lora | None) -> None:
        """Give the model LoRA layers of this shape, or none. Layers that already fit are left in place."""
        if lora != self.lora:
            self.model, self.lora = self.model.unload() if self.lora else self.model, None
            self.model, self.lora = with_lora(self.model, lora) if lora else self.model, lora


_loaded: list[Loaded] = []


def unload() -> None:
    _loaded.clear()
    devices.release()


def with_lora(model: Any, lora: Lora) -> Any:
    targets = lora.targets if lora.targets == "all-linear" else lora.targets.replace(",", " ").split()
    config = LoraConfig(r=lora.rank, lora_alpha=lora.alpha, lora_dropout=lora.dropout, target_modules=targets)
    return get_peft_model(model, config)


def load(lm: LM1) -> Loaded:
    if not _loaded or _loaded[0].base != (lm.model, lm.precision):
        unload()
        folder = hub.folder(lm.model)
        model = AutoModelForCausalLM.from_pretrained(folder, dtype=lm.precision, use_kernels=False)
        tokens = Tokens(AutoTokenizer.from_pretrained(folder))
        _loaded.append(Loaded((lm.model, lm.precision), "", model.to(devices.device()), tokens))
    held = _loaded[0]
    if held.adapter != lm.adapter:
        held.adapter = None
        held.wrap(lm.lora)
        if lm.lora:
            weights = parallel.from_main(lambda: store.read(store.root / lm.adapter))
            set_peft_model_state_dict(held.model, {k: torch.from_numpy(w) for k, w in weights.items()})
        held.adapter = lm.adapter
    return held


def score(lm: LM1, pairs: list[tuple[str, str]]) -> np.ndarray:
    held, mine = load(lm), parallel.share(pairs)
    ids = held.tokens.pairs([prompt for prompt, _ in mine], [story for _, story in mine])
    return np.array(parallel.gather(list(zip(loglikelihood(held.model, ids), (len(c) for _, c in ids)))))


def tune(lm: LM1, pairs: list[tuple[str, str]], recipe: Recipe, checkpoint: Path) -> dict[str, np.ndarray]:
    held = load(lm)
    held.adapter = None
    if not lm.lora:
        torch.manual_seed(recipe.seed)
        held.wrap(recipe.lora)
    ids = held.tokens.pairs([prompt for prompt, _ in pairs], [story for _, story in pairs])
    training.train(held.model, ids, recipe.learning_rate, recipe.batch_size, recipe.epochs, recipe.seed, checkpoint)
    weights = get_peft_model_state_dict(held.model, save_embedding_layers=False)
    return {name: w.float().cpu().numpy() for name, w in weights.items()}


def write(lm: LM1, asks: list[Ask], limit: int) -> list[tuple[str, bool]]:
    held, mine = load(lm), parallel.share(asks)
    tokens, configured = held.tokens, held.model.generation_config.eos_token_id
    stop = sorted({*tokens.stops, *np.ravel([] if configured is None else configured).tolist()})
    echoes, requests = cache(tokens.echoes), []
    for a, ids, plain in zip(mine, tokens.prompts([a.prompt for a in mine]), tokens.prompts([a.plain for a in mine])):
        bias = tokens.nudge(a.words, a.nudge) if a.nudge else None
        guide = (plain, a.guidance, echoes(a.prompt, a.plain)) if a.guidance else ()
        requests.append(decoding.Request(ids, a.seed, a.temperature, bias, *guide))
    decoding.generate(held.model, requests, stop, limit)
    return parallel.gather([(tokens.text(r.tokens), r.tokens[-1] in stop) for r in requests])
