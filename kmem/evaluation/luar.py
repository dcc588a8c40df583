"""LUAR authorship embeddings (Rivera-Soto et al., 2021), from the published weights but no remote code."""

import pickle
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import nn
from torch.nn.functional import normalize, scaled_dot_product_attention
from tqdm import tqdm

from kmem.backends.encoders import Encoder
from kmem.backends.machine import Machine
from kmem.engine import devices
from kmem.engine.loading import Pretrained
from kmem.support.errors import KmemError

WEIGHTS, PICKLED = "model.safetensors", "pytorch_model.bin"
UNUSED = ("transformer.pooler.", "transformer.embeddings.position_ids")
BATCH = 32


def load(machine: Machine, name: str) -> Pretrained:
    """LUAR's weights on disk. Raises KmemError if they cannot be had, or are not LUAR's."""
    model = machine.locate(name)
    if not Path(model.folder, WEIGHTS).is_file():
        model = machine.locate(name, also=(PICKLED,))
    machine.store.get(size, model)
    return model


def size(model: Pretrained) -> int:
    """The embedding's size. It is stored only if the model loads, so a rerun need not load it to know."""
    return _open(model)[0].linear.out_features


def _network(tensors: dict[str, Any]) -> Any:
    """A RoBERTa backbone and a linear head, sized by the tensors and loaded strictly."""
    from transformers import RobertaConfig, RobertaModel

    vocabulary, width = tensors["transformer.embeddings.word_embeddings.weight"].shape
    config = RobertaConfig(
        vocab_size=vocabulary,
        hidden_size=width,
        num_hidden_layers=len({name.split(".")[3] for name in tensors if ".encoder.layer." in name}),
        num_attention_heads=max(1, width // 64),  # every RoBERTa has heads of 64
        intermediate_size=len(tensors["transformer.encoder.layer.0.intermediate.dense.bias"]),
        max_position_embeddings=514,
        type_vocab_size=1,
        layer_norm_eps=1e-5,
    )
    network = nn.Module()
    network.transformer = RobertaModel(config, add_pooling_layer=False)
    network.linear = nn.Linear(width, len(tensors["linear.bias"]))
    network.load_state_dict({name: tensor for name, tensor in tensors.items() if not name.startswith(UNUSED)})
    return network.eval().requires_grad_(False)


def _open(model: Pretrained) -> tuple[Any, Any]:
    from transformers import RobertaTokenizer

    weights, pickled = Path(model.folder, WEIGHTS), Path(model.folder, PICKLED)
    if not (weights.is_file() or pickled.is_file()):
        raise KmemError(f"{model.name} has neither {WEIGHTS} nor {PICKLED}.")
    try:
        tensors = load_file(weights) if weights.is_file() else torch.load(pickled, "cpu", weights_only=True)
        network = _network(tensors)
        tokenizer = RobertaTokenizer.from_pretrained(model.folder, split_special_tokens=True)
    except KeyError as error:
        raise KmemError(f"{model.name} is not a LUAR model: it has no tensor {error}.") from None
    except pickle.UnpicklingError:
        raise KmemError(f"{model.name}: {PICKLED} is damaged, or holds more than tensors.") from None
    except (OSError, EOFError, ValueError, RuntimeError, SafetensorError) as error:
        raise KmemError(f"{model.name} does not load as LUAR: {' '.join(str(error).split())[:300]}") from None
    if len(tokenizer) != network.transformer.config.vocab_size:
        raise KmemError(f"{model.name} has no tokenizer that matches its weights.")
    return network, tokenizer


def embed(machine: Machine, model: Pretrained, episodes: list[list[str]], tokens: int) -> np.ndarray:
    """A unit vector for each episode, which is one author's texts, each read up to `tokens` tokens."""
    return machine.store.get(embeddings, Encoder(model, machine.device), episodes, tokens)


def embeddings(encoder: Encoder, episodes: list[list[str]], tokens: int) -> np.ndarray:
    if not all(len(episode) for episode in episodes):
        raise KmemError("LUAR cannot embed an episode that has no texts.")
    network, tokenizer = _open(encoder.model)
    network.to(encoder.device)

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
    vectors = np.empty((len(episodes), head.out_features), dtype=np.float32)
    for vector, episode in zip(vectors, episodes):
        means = torch.stack([pooled[text] for text in episode])[None]
        vector[:] = normalize(head(scaled_dot_product_attention(means, means, means).amax(1)))[0].numpy()
    del network
    devices.release()
    return vectors
