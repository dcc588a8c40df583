"""Naming a model's weights, and loading them. One language model is in memory at a time.

transformers and peft are imported only when a model is loaded, so a finished run reopens without them.
"""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import safetensors.torch

from kmem.engine import devices, parallel
from kmem.engine.tokens import Tokens
from kmem.support import files
from kmem.support.errors import KmemError


@dataclass(frozen=True)
class Pretrained:
    """A model on disk. Stages are keyed on its name and revision, not on where it lies."""

    name: str
    revision: str
    folder: str = field(compare=False)

    def open(self, kind: str, **options: Any) -> Any:
        """Load it with the transformers class of that name. Another machine of a parallel run downloads it."""
        import transformers

        transformers.logging.disable_progress_bar()
        if Path(self.folder).is_dir():
            return getattr(transformers, kind).from_pretrained(self.folder, **options)
        return getattr(transformers, kind).from_pretrained(self.name, revision=self.revision, **options)


@dataclass(frozen=True)
class Lora:
    rank: int
    alpha: float
    dropout: float
    targets: str

    def config(self) -> dict[str, Any]:
        """The same in peft's words."""
        targets = self.targets if self.targets == "all-linear" else self.targets.replace(",", " ").split()
        return {"r": self.rank, "lora_alpha": self.alpha, "lora_dropout": self.dropout, "target_modules": targets}


@dataclass(frozen=True)
class Adapter:
    lora: Lora
    checksum: str
    file: Path = field(compare=False)

    def read(self) -> bytes:
        if not self.file.is_file() or files.checksum(self.file) != self.checksum:
            raise KmemError(f"{self.file} was removed or replaced while in use. Load or fit the model again.")
        return self.file.read_bytes()


@dataclass(frozen=True)
class Weights:
    base: Pretrained
    precision: str
    device: str = field(compare=False)
    adapter: Adapter | None = None


@dataclass
class Loaded:
    base: tuple[Pretrained, str, str]
    model: Any
    tokens: Tokens
    weights: Weights | None = None  # None while they are being changed
    lora: Lora | None = None

    def wrap(self, lora: Lora | None) -> None:
        """Give the model LoRA layers of this shape, or none. Layers that already fit are left in place."""
        if lora == self.lora:
            return
        if self.lora:
            self.model = self.model.unload()
            self.lora = None
        if lora:
            self.model = with_lora(self.model, lora)
            self.lora = lora


_in_memory: list[Loaded] = []


def unload() -> None:
    _in_memory.clear()
    devices.release()


def with_lora(model: Any, lora: Lora) -> Any:
    from peft import LoraConfig, get_peft_model

    return get_peft_model(model, LoraConfig(**lora.config()))


def load(weights: Weights) -> Loaded:
    from peft import set_peft_model_state_dict

    base = (weights.base, weights.precision, weights.device)
    if not _in_memory or _in_memory[0].base != base:
        unload()
        model = weights.base.open("AutoModelForCausalLM", dtype=weights.precision, use_kernels=False)
        _in_memory.append(Loaded(base, model.to(weights.device), Tokens(weights.base.open("AutoTokenizer"))))
    loaded = _in_memory[0]
    if loaded.weights != weights:
        loaded.weights = None
        loaded.wrap(weights.adapter.lora if weights.adapter else None)
        if weights.adapter:
            set_peft_model_state_dict(loaded.model, safetensors.torch.load(parallel.from_main(weights.adapter.read)))
        loaded.weights = weights
    return loaded
