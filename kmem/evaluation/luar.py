"""LUAR authorship embeddings (Rivera-Soto et al., 2021), from the published weights but no remote code.

Whatever goes wrong with a model is a KmemError, which the scorer turns into empty cells with a reason.
"""

import pickle
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn.functional import scaled_dot_product_attention
from tqdm import tqdm

from kmem.backends import hub
from kmem.backends.encoders import Encoder
from kmem.backends.machine import Machine
from kmem.engine import devices
from kmem.engine.loading import Pretrained
from kmem.support.errors import KmemError

WEIGHTS, PICKLED = "model.safetensors", "pytorch_model.bin"
UNUSED = ("transformer.pooler.", "transformer.embeddings.position_ids")
VOCABULARY, LAYERS, SIZE = 50265, 6, 512  # fixed, so that a file with a layer missing is not a smaller model
KNOWN_TOKENS = {"Hello world": [0, 31414, 232, 2], "Hello": [0, 31414, 2, 1]}  # RoBERTa's, with its padding
BATCH = 32


@contextmanager
def _failing(what: str) -> Iterator[None]:
    try:
        yield
    except KmemError:
        raise
    except Exception as error:
        raise KmemError(f"{what}. {hub.cause(error)}") from None


def load(machine: Machine, name: str) -> Pretrained:
    """LUAR's weights on disk, once they are known to be whole."""
    with _failing(f"{name} does not load as LUAR"):
        model = machine.locate(name)
        if not Path(model.folder, WEIGHTS).is_file():
            model = machine.locate(name, also=(PICKLED,))
        machine.store.get(loads, model)
    return model


def loads(model: Pretrained) -> bool:
    """A stage, so that a rerun need not load the model to know."""
    _network(model)
    _tokenizer(model)
    return True


def _tensors(model: Pretrained) -> dict[str, Tensor]:
    if Path(model.folder, WEIGHTS).is_file():
        return load_file(Path(model.folder, WEIGHTS))
    try:
        return torch.load(Path(model.folder, PICKLED), "cpu", weights_only=True)
    except FileNotFoundError:
        raise KmemError(f"{model.name} has neither {WEIGHTS} nor {PICKLED}.") from None
    except pickle.UnpicklingError:
        raise KmemError(f"{model.name}: {PICKLED} is damaged, or holds more than tensors.") from None


def _network(model: Pretrained) -> Any:
    """A DistilRoBERTa backbone and a linear head, as wide as the tensors are, and loaded strictly."""
    from transformers import RobertaConfig, RobertaModel

    tensors = {name: tensor for name, tensor in _tensors(model).items() if not name.startswith(UNUSED)}
    for name, tensor in tensors.items():
        blank = name.endswith("weight") and "token_type" not in name and not tensor.any()
        if blank or not tensor.is_floating_point() or not tensor.isfinite().all():
            raise KmemError(f"{model.name} is damaged: {name} is all zeros, or is not finite floats.")
    inner, width = tensors["transformer.encoder.layer.0.intermediate.dense.weight"].shape
    config = RobertaConfig(
        vocab_size=VOCABULARY,
        hidden_size=width,
        num_hidden_layers=LAYERS,
        num_attention_heads=max(1, width // 64),  # every RoBERTa has heads of 64
        intermediate_size=inner,
        max_position_embeddings=514,
        type_vocab_size=1,
        layer_norm_eps=1e-5,
    )
    network = nn.Module()
    network.transformer = RobertaModel(config, add_pooling_layer=False)
    network.linear = nn.Linear(width, SIZE)
    network.load_state_dict(tensors)
    return network.eval().requires_grad_(False)


def _tokenizer(model: Pretrained) -> Any:
    from transformers import RobertaTokenizer

    tokenizer = RobertaTokenizer.from_pretrained(model.folder, split_special_tokens=True)
    if len(tokenizer) != VOCABULARY or tokenizer([*KNOWN_TOKENS], padding=True).input_ids != [*KNOWN_TOKENS.values()]:
        raise KmemError(f"{model.name} lacks RoBERTa's tokenizer, which its weights need.")
    return tokenizer


def embed(machine: Machine, model: Pretrained, episodes: list[list[str]], tokens: int) -> np.ndarray:
    """A unit vector for each episode, which is one author's texts, each read up to `tokens` tokens."""
    with _failing(f"{model.name} failed while embedding"):
        return machine.store.get(embeddings, Encoder(model, machine.device), episodes, tokens)


def embeddings(encoder: Encoder, episodes: list[list[str]], tokens: int) -> np.ndarray:
    if not all(len(episode) for episode in episodes):
        raise KmemError("LUAR cannot embed an episode that has no texts.")
    network = _network(encoder.model).to(encoder.device)
    tokenizer = _tokenizer(encoder.model)

    # Texts meet only after pooling, so they are batched by length alone and no episode is ever padded.
    texts = sorted({text for episode in episodes for text in episode}, key=lambda text: (len(text), text))
    pooled: dict[str, torch.Tensor] = {}
    for start in tqdm(range(0, len(texts), BATCH), "LUAR", leave=False, delay=1):
        batch = texts[start : start + BATCH]
        inputs = tokenizer(batch, padding=True, truncation=True, max_length=tokens, return_tensors="pt")
        states = network.transformer(**inputs.to(encoder.device)).last_hidden_state
        mask = inputs["attention_mask"][..., None]
        pooled.update(zip(batch, ((states * mask).sum(1) / mask.sum(1)).cpu()))

    head = network.linear.cpu()
    vectors = np.empty((len(episodes), SIZE), dtype=np.float32)
    for vector, episode in zip(vectors, episodes):
        means = torch.stack([pooled[text] for text in episode])[None]
        embedding = head(scaled_dot_product_attention(means, means, means).amax(1))[0]
        vector[:] = (embedding / embedding.norm()).numpy()
    del network
    devices.release()
    if not np.allclose(np.linalg.norm(vectors, axis=1), 1, atol=1e-3):
        raise KmemError(f"{encoder.model.name} gave embeddings that are zero or not finite.")
    return vectors
