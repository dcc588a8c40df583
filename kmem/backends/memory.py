"""How much memory a run's language models take at work, worked out from their configs before any is loaded."""

from dataclasses import dataclass

from kmem.backends import hub
from kmem.engine import devices
from kmem.params import Params

TRAINING_TOKENS = {"cpu": 1536, "mps": 1536, "cuda": 4096}  # in one backward pass
BESIDE_ON_CUDA = 3e9  # two encoders, a batch of logits and CUDA's own code. Elsewhere they can be swapped out.
ADAPTER_BYTES = 16  # for each LoRA weight: itself, its gradient and AdamW's two moments, all float32


@dataclass(frozen=True)
class Shape:
    """A Llama-like model. A size that its config gives under another name counts as nothing."""

    layers: int
    width: int
    inner: int
    keys: int  # the width of a token's keys, and of its values
    weights: int

    @classmethod
    def of(cls, name: str) -> "Shape":
        config = hub.config(name)
        layers = config.get("num_hidden_layers", 0)
        width = config.get("hidden_size", 0)
        inner = config.get("intermediate_size") or 4 * width
        heads = config.get("num_attention_heads") or 1
        head = config.get("head_dim") or width // heads
        keys = head * (config.get("num_key_value_heads") or heads)
        layer = width * (2 * heads * head + 2 * keys + 3 * inner * config.get("num_local_experts", 1))
        embeddings = 1 if config.get("tie_word_embeddings") else 2
        return cls(layers, width, inner, keys, layers * layer + embeddings * config.get("vocab_size", 0) * width)


def _training(shape: Shape, rank: int, device: str, size: int) -> float:
    adapter = shape.layers * rank * (10 * shape.width + 3 * shape.inner) * ADAPTER_BYTES
    activations = shape.layers * (12 * shape.width + 5 * shape.inner) * TRAINING_TOKENS[device]
    return adapter + (shape.weights + activations) * size


def _writing(shape: Shape, device: str, size: int) -> float:
    """While a batch of prompts is read, its keys and values are held up to four times over, beside the cache."""
    token = 4 * 2 * shape.layers * shape.keys + 4 * shape.inner
    reading = token * devices.PROMPT_TOKENS * size
    cache = reading if device == "cuda" else devices.CACHE_BYTES[device]  # see `devices.cache_bytes`
    return shape.weights * size + reading + cache


def needs(p: Params, device: str, precision: str) -> dict[str, float]:
    """About how many bytes LM1 and a local judge take. Only one of them is in memory at a time."""
    size = 2 if precision == "bfloat16" else 4
    found = {f"lm1 ({p.lm1})": _training(Shape.of(p.lm1), p.lora_rank, device, size)}
    if p.has_local_judge:
        found[f"judge ({p.judge})"] = _writing(Shape.of(p.judge), device, size)
    beside = BESIDE_ON_CUDA if device == "cuda" else 0
    return {model: need + beside for model, need in found.items()}


def shortage(p: Params, device: str, precision: str) -> str:
    """Which model is too large for the device, or nothing if they all fit."""
    have = devices.memory(device)
    for model, need in needs(p, device, precision).items():
        if need > have:
            holder = "the GPU" if device == "cuda" else "this machine"
            return f"{model} needs about {need / 1e9:.1f} GB in {precision}, and {holder} has {have / 1e9:.1f}"
    return ""
